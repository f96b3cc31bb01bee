"""Fixtures for tests of flows and commands: one Prefect server for each pytest process."""

import io
import json
import os
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest


def pytest_configure(config):
    """Before Prefect is imported, keep the tests off the developer's own server and database."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    home = tempfile.TemporaryDirectory(prefix="prefect-home-", ignore_cleanup_errors=True)
    config.add_cleanup(home.cleanup)
    os.environ["PREFECT_HOME"] = home.name


@pytest.fixture(scope="session")
def prefect_server():
    """The private server that flows in this process use. Its `environment` points others at it."""
    from fullcount.flows import server

    private = server.private()
    private.environment = {
        **os.environ,
        "PREFECT_API_URL": private.url(),
        "PREFECT_API_AUTH_STRING": private.password,
    }
    yield private
    server.stop()


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)


@pytest.fixture(scope="session")
def cli(prefect_server):
    """Run a command in this process: `cli("branches", "--workspace", folder, "--json")`."""
    from fullcount.cli import COMMANDS
    from fullcount.cli.running import run

    def invoke(*arguments, commands=COMMANDS):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = run([str(argument) for argument in arguments], commands)
        return Finished(status, out.getvalue(), err.getvalue())

    return invoke


@pytest.fixture(scope="session")
def prefect_client(prefect_server):
    """A client of that server."""
    from prefect.client.orchestration import get_client

    from fullcount.flows import server

    with server.connected():
        client = get_client(sync_client=True)
    with client:
        yield client


@pytest.fixture(scope="session")
def task_runs(prefect_client):
    """Return a flow run's task runs by name, once the server has recorded all that were sent."""
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.events.worker import EventsWorker

    def read(flow_run, expected=1):
        """Records arrive in batches, so this waits for `expected` of them, all finished."""
        EventsWorker.drain_all()
        deadline = time.monotonic() + 30
        while True:
            chosen = FlowRunFilter(id={"any_": [flow_run]})
            runs = prefect_client.read_task_runs(flow_run_filter=chosen)
            if len(runs) >= expected and all(run.state and run.state.is_final() for run in runs):
                return {run.name: run for run in runs}
            assert time.monotonic() < deadline, f"only {len(runs)} task runs were recorded"
            time.sleep(0.1)

    return read
