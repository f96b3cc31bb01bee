"""The example command, in this process and on the shared server."""

import base64
import json
import os
import socket
from pathlib import Path
from unittest.mock import patch

import httpx
import pandas as pd
import pytest
from frame_example import COMMANDS, Tally, tally
from prefect import settings
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.flows import load_flow_from_entrypoint
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from fullcount.errors import FullcountError
from fullcount.flows import runners
from fullcount.flows.frame import Run, flow
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace

pytestmark = pytest.mark.xdist_group("frame")


@pytest.fixture
def people(tmp_path):
    (tmp_path / "people.csv").write_text("area,name\n01,Zzmarker\n" + "02,x\n03,y\n03,z\n" * 15)
    return tmp_path / "people.csv"


@pytest.fixture
def run(cli, people, tmp_path):
    (tmp_path / "p.yaml").write_text("file: people.csv")
    start = ("tally", tmp_path / "p.yaml", "--workspace", tmp_path / "w", "--json")
    return lambda *more: cli(*start, *more, commands=COMMANDS)


def test_a_run_is_named_tagged_linked_and_explained(run, prefect_client, task_runs):
    done = run("--branch", "First")
    assert (done.status, done.json["total"], done.json["standard_error"]) == (0, 46, None)
    assert len(pd.read_parquet(done.json["tables"]["area,name"])) == 46
    assert Path(done.json["copy"]).read_text().startswith("area,name")
    assert "chatter" in done.stderr
    flow_run = prefect_client.read_flow_run(done.json["flow_run"])
    assert flow_run.name == "First"
    assert {"branch:First", "command:tally"} <= set(flow_run.tags)
    assert len(json.dumps(flow_run.parameters)) < 1000
    tasks = task_runs(flow_run.id, 5)
    upstream = {name: {link.id for link in task.task_inputs["job"]} for name, task in tasks.items()}
    assert upstream["fold-1"] == {tasks["stage-1-load"].id}
    assert upstream["stage-2-add"] == {tasks[f"fold-{number}"].id for number in range(3)}
    chosen = ArtifactFilter(key={"any_": ["first-stage-1-load"]})
    (artifact,) = prefect_client.read_artifacts(artifact_filter=chosen)
    assert "| 01 | &lt;10 |" in artifact.data
    assert "| 03 | hidden |" in artifact.data
    chosen = ArtifactFilter(key={"any_": ["first-report"]})
    (artifact,) = prefect_client.read_artifacts(artifact_filter=chosen)
    assert done.json["report"] in artifact.data
    assert "Rows: **46**" in artifact.data


def test_a_child_branch_reuses_what_it_shares(run, tmp_path):
    run("--set", "folds=2")
    done = run("--from", "tally", "--branch", "child")
    assert done.stderr.count("reused") == 4
    run("--from", "tally", "--branch", "child", "--set", "folds=1")
    child = find_branch(Workspace.open(tmp_path / "w"), "child")
    assert (child.label, child.parent, child.parameters["folds"]) == ("child@2", "tally@1", 1)
    assert [stage["reused"] for stage in child.stages.values()] == [True, False, False]


@pytest.mark.parametrize(("fault", "status"), [("data", 2), ("unexpected", 1), ("flow", 1)])
def test_a_failure_quotes_no_record(run, prefect_client, task_runs, tmp_path, fault, status):
    done = run("--branch", fault, "--set", f"fault={fault}", "--set", "folds=1")
    assert done.status == done.json["status"] == status
    assert "Traceback" not in done.stderr
    assert "Zzmarker" not in done.stdout + done.stderr
    (kept,) = tmp_path.glob("w/withheld/*")
    assert str(kept) in done.stderr
    assert "Zzmarker" in kept.read_text()
    assert not list(tmp_path.glob("w/branches/*"))
    (failed,) = prefect_client.read_flow_runs(flow_run_filter=FlowRunFilter(name={"any_": [fault]}))
    assert failed.state.is_failed()
    task_runs(failed.id, 2)
    APILogWorker.drain_all()
    files = [file for file in Path(os.environ["PREFECT_HOME"]).rglob("*") if file.is_file()]
    recorded = b"".join(file.read_bytes() for file in files)
    pickled = b"".join(
        base64.b64decode(f.read_bytes()) for f in files if f.parent.name == "storage"
    )
    assert kept.name.encode() in pickled and b"Zzmarker" not in pickled
    assert kept.name.encode() in recorded
    assert b"Zzmarker" not in recorded


def test_a_lost_artifact_stops_the_sending_and_adds_no_branch(run, tmp_path):
    with patch("fullcount.tasks.artifacts.create_markdown_artifact", side_effect=OSError) as send:
        assert run().status == 1
    assert send.call_count == 1
    assert not list(tmp_path.glob("w/branches/*/*"))


@pytest.mark.parametrize("odd", [False, True])
def test_spread_stages_keep_their_order_and_report_the_first_fault(run, tmp_path, odd):
    with patch("fullcount.flows.frame.one_left_over", return_value=odd):
        assert "fold-0 failed" in run("--set", "fault=unexpected").json["error"]
        assert run().json["total"] == 46
    stages = find_branch(Workspace.open(tmp_path / "w"), "tally").stages
    assert list(stages) == ["stage-1-load", "fold-0", "fold-1", "fold-2", "stage-2-add"]


def length(file: Path) -> int:
    return len(file.read_text())


@flow
def twice(parameters: Tally, workspace: Path):
    first = tally(parameters, workspace, "inner")
    with Run("twice", parameters, workspace, "outer") as run:
        assert run.earlier(first, "stage-2-add", int).load() == 46
        run.stage("before", length, file=parameters.file)
        parameters.file.write_text("a new delivery")
        run.stage("after", length, file=parameters.file)


def test_flows_nest_and_a_run_sees_one_version_of_a_file(people, prefect_client, tmp_path):
    with pytest.raises(ValueError, match="changed while the run"):
        twice({"file": str(people), "folds": 1}, str(tmp_path / "w"))
    inner = find_branch(Workspace.open(tmp_path / "w"), "inner")
    assert prefect_client.read_flow_run(inner.flow_run).parent_task_run_id


def chatty(fail: bool) -> int:
    print("Zzprinted")
    return 1 // (not fail)


def test_a_profile_makes_prefect_store_log_and_retry_nothing_more(prefect_client, tmp_path):
    eager = {
        settings.PREFECT_RESULTS_PERSIST_BY_DEFAULT: True,
        settings.PREFECT_TASKS_DEFAULT_PERSIST_RESULT: True,
        settings.PREFECT_LOCAL_STORAGE_PATH: tmp_path / "storage",
        settings.PREFECT_LOGGING_LOG_PRINTS: True,
        settings.PREFECT_FLOW_DEFAULT_RETRIES: 1,
    }
    runs = []
    with temporary_settings(eager), pytest.raises(FullcountError):

        @flow
        def printing(workspace: Path):
            with Run("printing", Tally(file=tmp_path), workspace, "printing") as run:
                runs.append(print("Zzprinted"))
                run.stage("passes", chatty, fail=False)
                run.submit("fails", chatty, fail=True).result()

        printing(tmp_path / "w")
    APILogWorker.drain_all()
    (failure,) = (tmp_path / "storage").iterdir()  # Prefect always keeps a flow's exception
    assert len(runs) == 1 and b"FullcountError" in base64.b64decode(failure.read_bytes())
    said = [log.message for log in prefect_client.read_logs(sort="TIMESTAMP_DESC", limit=20)]
    assert any("passes: ran" in line for line in said) and "Zzprinted" not in said


def test_parameters_as_large_as_a_file_may_be_are_taken(people, prefect_server, tmp_path):
    assert tally(Tally(file=people, folds=1, fault="x" * 2**20), tmp_path / "w").version == 1


def test_prefect_finds_its_telemetry_switched_off():
    from prefect._internal.analytics import is_telemetry_enabled

    from fullcount.tasks import NO_TELEMETRY

    plain = {name: os.environ[name] for name in ("PREFECT_HOME", "DO_NOT_TRACK")}
    with patch.dict(os.environ, plain, clear=True):  # in CI it is off whatever is set
        assert not is_telemetry_enabled()
    read = settings.Settings()
    assert all(getattr(settings, name).value_from(read) is False for name in NO_TELEMETRY)


def test_a_flow_can_be_deployed_with_a_typed_form():
    schema = load_flow_from_entrypoint("frame_example.tally").parameters.model_dump_for_openapi()
    assert "Dask" in schema["definitions"]["Tally"]["properties"]["runner"]["description"]
    assert schema["required"] == ["parameters"]
    assert all(field["description"] for field in schema["properties"].values())


def test_the_server_wants_its_password_and_its_own_origin(prefect_server):
    url, auth = prefect_server.url(), tuple(prefect_server.password.split(":"))
    assert url.startswith("http://127.0.0.1:")
    assert (prefect_server.home / "fullcount-password").stat().st_mode & 0o777 == 0o600
    with httpx.Client(base_url=url, trust_env=False) as client:
        assert client.post("/flows/filter").status_code == 401
        assert client.post("/flows/filter", auth=("fullcount", "")).status_code == 401
        assert client.post("/flows/filter", auth=auth).status_code == 200
        foreign = {"Origin": "http://page.invalid"}
        assert client.post("/flows/filter", auth=auth, headers=foreign).status_code == 403
        assert client.options("/flows/filter", headers=foreign).status_code == 403
        server = client.get("/admin/settings", auth=auth).json()["server"]
    assert server["analytics_enabled"] is False
    with pytest.raises(InvalidStatus, match="403"):
        address = url.replace("http", "ws") + "/events/in"
        connect(address, origin=foreign["Origin"], subprotocols=["prefect"], proxy=None)


def test_a_server_that_the_user_names_is_used_or_explained(run, prefect_server):
    named = {PREFECT_API_URL: prefect_server.url()}
    with temporary_settings(named):
        assert "PREFECT_API_AUTH_STRING" in run().stderr
    with temporary_settings({**named, PREFECT_API_AUTH_STRING: prefect_server.password}):
        assert run("--set", "folds=1").status == 0
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{closed.getsockname()[1]}"}):
            done = run()
    assert done.status == 2
    assert "does not answer" in done.stderr


def test_folds_run_on_dask_workers(run, task_runs, monkeypatch):
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with LocalCluster(n_workers=1, **settings) as cluster:
        runner = f"runner={cluster.scheduler_address}"
        # The address is a silent port, and a notebook's own client must not take its place.
        with Client(cluster), socket.create_server(("127.0.0.1", 0)) as other:
            monkeypatch.setattr(runners, "_CONNECT_SECONDS", 0.2)
            elsewhere = run("--set", f"runner=tcp://127.0.0.1:{other.getsockname()[1]}")
            monkeypatch.undo()
        done, failed = run("--set", runner), run("--set", runner, "--set", "fault=data")
    assert done.json["total"] == 46, done.stderr
    assert "fold-2" in done.stderr
    assert "fold-2" in task_runs(done.json["flow_run"], 5)
    assert failed.status == 2
    assert "no Dask scheduler answers" in elsewhere.stderr
