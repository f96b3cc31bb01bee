"""Prefect's server, its UI and a worker for the deployments, which start and stop together."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fullcount.errors import FullcountError, ParameterError
from fullcount.flows import server
from fullcount.workspace.folder import Workspace

POLL_SECONDS = 1

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_log = logging.getLogger(__name__)

Ready = Callable[[str, list[str]], None]


def serve(port: int | None, workspace: Path, runs: int, ready: Ready) -> None:
    """Serve the current folder until a signal to stop, with up to `runs` runs at once.

    Without a `port`, the server is the one that Prefect's settings name. `ready` is given the
    API's address and the deployments' names, once they can be run.
    """
    with ExitStack() as stack:
        own = None if port is None else stack.enter_context(_whole_server(port))

        from prefect.settings import get_current_settings

        from fullcount.flows.serving_deployments import Deployments

        if own is None and not get_current_settings().api.url:
            raise ParameterError("--join needs a server to join. Set PREFECT_API_URL to its API.")
        deployments = Deployments(Path.cwd(), Workspace.create(workspace).root)
        listed = deployments.listed()
        stack.enter_context(server.connected(own))

        from prefect.runner import Runner

        runner = Runner(
            "fullcount", POLL_SECONDS, prefetch_seconds=0, limit=runs, pause_on_shutdown=False
        )

        async def attend() -> None:
            first = {each.full_name: each for each in [*listed, *deployments.changed()]}
            for deployment in first.values():
                await runner.aadd_deployment(deployment)
            working = asyncio.create_task(runner.start())
            while runner.last_polled is None and not working.done():
                await asyncio.sleep(0.05)
            stopping = _await_stop()  # after the runner has set its own handler
            try:
                ready(str(get_current_settings().api.url), list(first))
                while not stopping and not working.done():
                    if own is not None and own.process.poll() is not None:
                        raise FullcountError("Prefect's server has ended. Serve again.")
                    for deployment in deployments.changed():
                        await runner.aadd_deployment(deployment)
                        _log.info("Filled in the form of %s", deployment.full_name)
                    await asyncio.sleep(POLL_SECONDS)
            finally:
                if not working.done():
                    _log.info("Stopping. Runs in progress are cancelled; finished stages are kept.")
                    await runner.astop()
                await working

        asyncio.run(attend())


def _await_stop() -> list[int]:
    """Return a list to which each signal to stop is added.

    A terminal sends Ctrl-C to the runs too, which would crash before the worker could cancel them.
    They inherit this thread's mask, so it is blocked here and an idle thread takes it.
    """
    stopping: list[int] = []
    for number in _STOPS:
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(number, lambda number, _: stopping.append(number))
    if hasattr(signal, "pthread_sigmask"):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    return stopping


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
