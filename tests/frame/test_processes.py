"""The example command in processes of its own, each with its private server."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import httpx
import psutil
import pytest

from fullcount.errors import FullcountError
from fullcount.flows.server import Guest, PrivateServer

pytestmark = pytest.mark.xdist_group("frame-processes")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("prefect") / "home"


@pytest.fixture
def start(home, tmp_path):
    (tmp_path / "people.csv").write_text("area,name\n" + "01,x\n" * 100)
    (tmp_path / "p.yaml").write_text("file: people.csv")
    started = []

    def start(*more, **environment):
        environment |= {"PREFECT_HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
        process = subprocess.Popen(
            [sys.executable, "-m", "frame_example", "tally", "p.yaml", "--json", *more],
            cwd=tmp_path,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def recorded(home, branch):
    """Return the state of a branch's flow run, and the number of its completed task runs."""
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        query = (
            "select state_type, (select count(*) from task_run where flow_run_id = flow_run.id "
            "and state_type = 'COMPLETED') from flow_run where name = ?"
        )
        return database.execute(query, [branch]).fetchone()


def test_two_runs_on_a_new_database_finish_and_lose_no_task_record(start, home):
    runs = {branch: start("--branch", branch, "--set", "folds=100") for branch in "ab"}
    for branch, process in runs.items():
        out, err = process.communicate(timeout=300)
        assert process.returncode == 0, err
        assert json.loads(out)["total"] == 100
        assert all(line[3] == ":" or "chatter" in line for line in err.splitlines()), err
        assert recorded(home, branch) == ("COMPLETED", 102)
    assert not (home / "prefect.db").stat().st_mode & 0o077


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("stop", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_stopped_run_takes_its_server_along_and_resumes(start, cli, home, tmp_path, stop, status):
    from frame_example import COMMANDS

    process = start("--branch", stop, HOLD_WHILE=str(tmp_path), FULLCOUNT_WORKERS="1")
    assert any("fold-1" in line for line in process.stderr)
    (server,) = psutil.Process(process.pid).children()
    process.send_signal(getattr(signal, stop))
    assert process.wait(timeout=60) == status
    assert "Traceback" not in process.stderr.read()
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while server.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert recorded(home, stop)[0] == "CRASHED"
    workspace = tmp_path / "fullcount-workspace"
    assert not list(workspace.glob("branches/*"))
    done = cli("tally", tmp_path / "p.yaml", "--workspace", workspace, "--json", commands=COMMANDS)
    assert done.json["total"] == 100
    assert done.stderr.count("reused") == 2


def test_a_home_too_long_for_a_socket_is_served_without_guests(tmp_path):
    home = tmp_path / ("long" * 30)
    host = PrivateServer(home, port=0)
    try:
        login = tuple(host.password.split(":"))
        assert httpx.get(f"{host.url()}/health", auth=login, trust_env=False).json() is True
        assert Guest.admitted(home) is None
    finally:
        host.stop()


def test_a_database_that_cannot_be_opened_is_explained(tmp_path):
    (tmp_path / "prefect.db").write_text("not a database, though it has the name of one")
    server = PrivateServer(tmp_path)
    with pytest.raises(FullcountError, match=r"not a database.*Set PREFECT_HOME"):
        server.url()
    server.stop()
