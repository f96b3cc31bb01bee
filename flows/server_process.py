"""The private server's process. It prints its address, and ends when its input does.

Given a port and a socket's path, it also runs the UI and the scheduler, for `fullcount serve`.
Commands that knock there are its guests, each on a port of its own, and it stays for the last.

Prefect records a task run from events, which wait in a queue in the server's memory, and its own
temporary server is stopped with that queue still full. This one stops listening, lets the
recorder empty the queue, and only then stops the recorder, whose last act is to write its batch.
"""

import asyncio
import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from fullcount.flows.server import HOST, STAYING, password, prefect_home
from fullcount.flows.server_wrappers import Application, enclosed, noting_flow_runs, patient

_DRAIN_SECONDS = 60
_GRACE_SECONDS = 15
_LEAVING_SECONDS = 1  # a guest that has just gone takes a moment to clear away
_SETTINGS = {
    "API_BASE_PATH": "/api",
    "API_MAX_PARAMETER_SIZE": "0",  # its own limit is half of ours on a parameter file
    "CSRF_PROTECTION_ENABLED": "false",
    "DATABASE_MIGRATE_ON_START": "false",  # done here, under a lock
    "DATABASE_TIMEOUT": "60",  # another run may be writing
    "MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "REGISTER_BLOCKS_ON_START": "false",
    "SERVICES_DB_VACUUM_ENABLED": "false",
    "SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000000",  # so one last batch holds all that is left
    "SERVICES_TASK_RUN_RECORDER_ENABLED": "true",
    "SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
_FOR_ONE_RUN = {
    "EVENTS_STREAM_OUT_ENABLED": "false",
    "SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "SERVICES_TRIGGERS_ENABLED": "false",
    "UI_ENABLED": "false",
}
_WITH_UI = {"UI_ENABLED": "true", "UI_API_URL": "/api", "UI_SERVE_BASE": "/"}


async def _mark_crashed(flow_runs: set[UUID]) -> None:
    """Close the runs of a parent that was killed, which would show as running for ever."""
    from prefect.server.database import provide_database_interface
    from prefect.server.models.flow_runs import set_flow_run_state
    from prefect.server.schemas.states import Crashed, State

    database = provide_database_interface()
    for id in flow_runs:
        async with database.session_context(
            begin_transaction=True, with_for_update=True
        ) as session:
            run = await session.get(database.FlowRun, id)
            if run is not None and run.state_type in ("PENDING", "RUNNING", "CANCELLING"):
                crashed: State = Crashed(message="The process was killed.")
                await set_flow_run_state(session, id, crashed, force=True)


def _listen(port: int) -> tuple[socket.socket, str]:
    listener = socket.create_server((HOST, port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://{HOST}:{listener.getsockname()[1]}"


@asynccontextmanager
async def _answering(
    application: Application, listener: socket.socket, grace: int, failed: Callable[[], object]
) -> AsyncIterator[None]:
    """Answer on a port during the block. Then close the runs that were left open through it."""
    import uvicorn

    class Server(uvicorn.Server):
        def capture_signals(self) -> Any:
            """Signals are the process's to handle, for it may have several ports."""
            return nullcontext()

    flow_runs: set[UUID] = set()
    server = Server(
        uvicorn.Config(
            enclosed(noting_flow_runs(application, flow_runs)),
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=3600,
            timeout_graceful_shutdown=grace,
        )
    )
    serving = asyncio.create_task(server.serve([listener]))
    serving.add_done_callback(lambda _: failed())
    try:
        yield
    finally:
        server.should_exit = True
        await serving
        await _mark_crashed(flow_runs)


@asynccontextmanager
async def _hosting(application: Application, door: Path) -> AsyncIterator[None]:
    """Admit guests during the block, and then wait for those that are still running."""
    guests: set[Any] = set()

    async def host(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not entrance.is_serving():
            return writer.close()
        guests.add(guest := asyncio.current_task())
        try:
            listener, origin = _listen(0)
            async with _answering(application, listener, _GRACE_SECONDS, writer.close):
                writer.write(f"{origin}/api {password(prefect_home())}\n".encode())
                with suppress(OSError):
                    await reader.read(1)
        finally:
            guests.discard(guest)
            writer.close()
        return None

    try:
        entrance = await asyncio.start_unix_server(host, door, start_serving=False)
    except AttributeError, OSError:  # Windows, or a path too long for a socket
        yield
        return
    await entrance.start_serving()
    try:
        yield
    finally:
        entrance.close()
        door.unlink(missing_ok=True)
        await _outlast(guests)


async def _outlast(guests: set[Any]) -> None:
    """Wait for the guests, and say so if they are not just leaving."""
    if staying := guests and (await asyncio.wait(guests, timeout=_LEAVING_SECONDS))[1]:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a further one does not wait for them
        with suppress(OSError):
            print(STAYING, flush=True)
        await asyncio.wait(staying)


async def _serve(
    listener: socket.socket,
    origin: str,
    door: Path | None,
    busy: threading.Lock,
    ended: threading.Event,
) -> None:
    """With a `door` for guests, this is the whole server, UI and scheduler included."""
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from prefect.server.utilities.messaging.memory import METRICS

    application = create_app(ephemeral=not door)
    answer, grace = (patient(application), 2) if door else (application, _GRACE_SECONDS)
    with FileLock(prefect_home() / "fullcount-database.lock"):
        busy.acquire()  # from here on, the process ends in good order
        await provide_database_interface().create_db()
    async with application.router.lifespan_context(application):
        gc.freeze()
        gc.enable()
        async with (
            _hosting(answer, door) if door else nullcontext(),
            _answering(answer, listener, grace, ended.set),
        ):
            print(f"{origin}/api", flush=True)
            await asyncio.to_thread(ended.wait)
        events, deadline = METRICS["events"], time.monotonic() + _DRAIN_SECONDS
        while events["consumed"] < events["published"] and time.monotonic() < deadline:
            await asyncio.sleep(0.005)


def main() -> None:
    """Serve until a line or the end arrives on standard input, as when the parent is killed."""
    gc.disable()  # collecting during the imports is a quarter of the start-up time
    os.umask(0o077)
    busy, ended = threading.Lock(), threading.Event()

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        if busy.acquire(blocking=False):
            os._exit(0)
        ended.set()

    threading.Thread(target=watch, daemon=True).start()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: ended.set())
    port, door = (int(sys.argv[1]), Path(sys.argv[2])) if sys.argv[1:] else (0, None)
    listener, origin = _listen(port)
    settings = _SETTINGS | (_WITH_UI if door else _FOR_ONE_RUN)
    settings["API_CORS_ALLOWED_ORIGINS"] = origin
    settings["UI_STATIC_DIRECTORY"] = str(prefect_home() / "fullcount-ui")  # not site-packages
    os.environ.update({f"PREFECT_SERVER_{name}": value for name, value in settings.items()})

    from prefect.settings import get_current_settings

    if door or not get_current_settings().api.url:  # a profile may make this server needless
        asyncio.run(_serve(listener, origin, door, busy, ended))
    os._exit(0)


if __name__ == "__main__":
    main()
