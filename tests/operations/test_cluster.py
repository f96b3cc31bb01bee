"""A real `dask scheduler` with two worker processes, on loopback."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from fullcount.errors import ParameterError
from fullcount.tables import prepared
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace

pytestmark = [
    pytest.mark.xdist_group("operations-cluster"),
    pytest.mark.skipif(os.name != "posix", reason="needs signals"),
]


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(
    office, cli, task_runs, monkeypatch
):
    from distributed import Client

    records = pq.read_metadata(office.folder / "persons-census.parquet").num_rows
    monkeypatch.setattr(prepared, "PARTITION_ROWS", records // 3 + 1)
    address = f"tcp://127.0.0.1:{office.free_port()}"
    local = ["--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--host"]
    office.hear(office.start("dask", "scheduler", *local, address), "Scheduler at")
    worker = ["worker", address, "--no-nanny", "--nthreads", 1, "--preload", "fullcount.tasks"]
    workers = {
        name: office.start("dask", *worker, "--name", name, *local, "127.0.0.1") for name in "ab"
    }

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
            names = {at: one["name"] for at, one in client.scheduler_info()["workers"].items()}
            busy = office.until(lambda: [at for at, keys in client.processing().items() if keys])
            victim = workers[names[busy[0]]]
            victim.kill()
            return victim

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


def test_a_worker_with_other_code_or_without_the_workspace_is_refused(tmp_path):
    from fullcount.tasks.stage import Job, stage

    job = Job(Workspace.create(tmp_path), "branch", print, {}, None, 10)
    with pytest.raises(ParameterError, match="another version of fullcount"):
        stage.fn("fold", replace(job, code="other"))
    with pytest.raises(ParameterError, match="same path on every machine"):
        stage.fn("fold", replace(job, workspace=Workspace(Path(tmp_path, "elsewhere"))))
