"""Prefect's server, its UI and a worker for the deployments, which start and stop together."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fullcount.errors import ParameterError
from fullcount.flows import server
from fullcount.workspace.folder import Workspace

Ready = Callable[[str, list[str]], None]


def serve(port: int | None, workspace: Path, runs: int, ready: Ready) -> None:
    """Serve the current folder until a signal to stop, with up to `runs` runs at once.

    Without a `port`, the server is the one that Prefect's settings name. `ready` is given the
    API's address and the deployments' names, once they can be run.
    """
    with ExitStack() as stack:
        own = None if port is None else stack.enter_context(_whole_server(port))

        # The server warms up during these imports.
        from prefect.settings import get_current_settings

        from fullcount.flows.serving_deployments import Deployments
        from fullcount.flows.serving_worker import work

        if own is None and not get_current_settings().api.url:
            raise ParameterError("--join needs a server to join. Set PREFECT_API_URL to its API.")
        deployments = Deployments(Path.cwd(), Workspace.create(workspace).root)
        with server.connected(own):
            asyncio.run(work(deployments, runs, own, ready))


@contextmanager
def _whole_server(port: int) -> Iterator[server.PrivateServer]:
    home = server.prefect_home()
    server.password(home)  # makes the folder, or says why it cannot
    home.mkdir(0o700, parents=True, exist_ok=True)
    try:
        socket.create_server((server.HOST, port)).close()
    except OSError as fault:
        cause = os.strerror(fault.errno or 0).lower()
        raise ParameterError(f"Port {port} cannot be used: {cause}. Give another --port.") from None
    try:
        lock = FileLock(home / "fullcount-serve.lock").acquire(timeout=0)
    except Timeout:
        raise ParameterError(
            f"Another `fullcount serve` is using the database in {home}, and the two would take "
            "each other's runs. Stop it, or set PREFECT_HOME to another folder."
        ) from None
    with lock:
        whole = server.PrivateServer(home, port)
        try:
            yield whole
        finally:
            whole.stop()
