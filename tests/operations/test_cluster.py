"""A real `dask scheduler` with two worker processes, on loopback."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from frame_example import COMMANDS
from marked_records import MARK, leaks, write_marked

from fullcount.errors import ParameterError
from fullcount.tables import prepared
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace

pytestmark = [
    pytest.mark.xdist_group("operations-cluster"),
    pytest.mark.skipif(os.name != "posix", reason="needs signals"),
]


@pytest.fixture(scope="module")
def cluster(office):
    """The manual's commands on free ports. Only one worker has a nanny, so the other can die."""
    manual = (Path(__file__).parents[2] / "docs" / "operations.md").read_text(encoding="utf-8")
    port = str(office.free_port())
    manual = manual.replace("\\\n", "").replace("8786", port).replace("8787", "0")
    scheduler, worker = (line.split() for line in re.findall("^(dask .*) &$", manual, re.MULTILINE))
    scheduler = office.start(*scheduler, "--port", port)
    office.hear(scheduler, "Scheduler at")
    workers = {"a": office.start(*worker, "--name", "a", "--no-nanny")}
    workers["b"] = office.start(*worker, "--name", "b")
    return SimpleNamespace(address=f"tcp://127.0.0.1:{port}", scheduler=scheduler, workers=workers)


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(
    office, cluster, cli, task_runs, monkeypatch
):
    from distributed import Client

    records = pq.read_metadata(office.folder / "persons-census.parquet").num_rows
    monkeypatch.setattr(prepared, "PARTITION_ROWS", records // 3 + 1)
    address, workers = cluster.address, cluster.workers

    def select(workspace, *more):
        folder = office.folder / workspace
        done = cli("select", office.folder / "under.yaml", "--workspace", folder, "--json", *more)
        assert done.status == 0, done.stderr
        return find_branch(Workspace.open(folder), "person-undercoverage")

    here = select("here")
    for process in workers.values():
        office.hear(process, "Registered to")

    def kill_one_at_work():
        with Client(address, set_as_default=False) as client:
            known = client.scheduler_info()["workers"]
            # By default a worker of one thread is killed for using more than one core's memory.
            assert not any(one["memory_limit"] for one in known.values())
            (at,) = (at for at, one in known.items() if one["name"] == "a")
            office.until(lambda: client.processing()[at])
            workers["a"].kill()
            return workers["a"]

    with ThreadPoolExecutor(1) as thread:
        killing = thread.submit(kill_one_at_work)
        there = select("there", "--set", f"runner={address}")
        victim = killing.result()
    assert victim.wait() == -signal.SIGKILL
    assert there.summary == here.summary
    assert {name: stage["result"] for name, stage in there.stages.items()} == {
        name: stage["result"] for name, stage in here.stages.items()
    }
    (survivor,) = (process for process in workers.values() if process is not victim)
    partitions = [f"stage-{stage}-partition-{number}" for stage in (5, 7) for number in (1, 2, 3)]
    for work in ("stage-5-fold-1", "stage-5-fold-2", "stage-7-replicates", *partitions):
        assert work in survivor.said()
    tasks = task_runs(there.flow_run, len(there.stages))
    assert all(task.state.is_completed() for task in tasks.values())
    assert not office.beyond_loopback()


def test_a_cluster_listens_on_loopback_and_logs_no_record(office, cluster, cli, tmp_path):
    worker, folder = cluster.workers["b"], write_marked(tmp_path)
    office.hear(worker, "Registered to")
    given = ["--workspace", folder / "w", "--set", f"runner={cluster.address}"]
    done = [cli("select", folder / "select.yaml", *given, "--stages", "1-5")]
    assert done[0].status == 0, done[0].stderr
    (folder / "people.csv").write_text(f"area,name\n01,{MARK}\n")
    (folder / "tally.yaml").write_text("{file: people.csv, folds: 1}")
    for fault in ("data", "unexpected"):
        arguments = ["tally", folder / "tally.yaml", *given, "--set", f"fault={fault}"]
        done.append(cli(*arguments, commands=COMMANDS))
    assert [MARK in file.read_text() for file in folder.glob("w/withheld/*")] == [True, True]
    assert "withheld" in worker.said() and "stage-5-partition-1" in worker.said()
    processes = [cluster.scheduler, *cluster.workers.values()]
    assert not leaks("".join([*(one.said() for one in processes), *(one.stderr for one in done)]))
    family = [cluster.scheduler, worker, *worker.children(recursive=True)]
    listening = [at for one in family for at in one.net_connections() if at.status == "LISTEN"]
    assert len(listening) >= 5 and {at.laddr.ip for at in listening} == {"127.0.0.1"}
    assert not office.beyond_loopback()


def test_a_worker_with_other_code_or_without_the_workspace_is_refused(tmp_path):
    from fullcount.tasks.stage import Job, stage

    job = Job(Workspace.create(tmp_path), "branch", print, {}, None, 10)
    with pytest.raises(ParameterError, match="another version of fullcount"):
        stage.fn("fold", replace(job, code="other"))
    with pytest.raises(ParameterError, match="same path on every machine"):
        stage.fn("fold", replace(job, workspace=Workspace(Path(tmp_path, "elsewhere"))))
