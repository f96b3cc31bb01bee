"""The private server's process. It prints its address, and ends when its input does.

With a port as its argument, it also runs the UI and the scheduler, for `fullcount serve`.

Prefect records a task run from events, which wait in a queue in the server's memory, and its own
temporary server is stopped with that queue still full. This one stops listening, lets the
recorder empty the queue, and only then stops the recorder, whose last act is to write its batch.
"""

import asyncio
import gc
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from fullcount.flows.server import HOST, prefect_home

Application = Callable[[Any, Any, Any], Awaitable[None]]

_DRAIN_SECONDS = 60
_TRIES = 8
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
_LOOPBACK = re.compile(rb"http://((?:127\.0\.0\.1|localhost)(?::\d+)?)")
_FETCHED_FROM_GITHUB = "/api/collections/"
_POLICY = (
    b"content-security-policy",
    b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'",
)


def enclosed(application: Application) -> Application:
    """Refuse what a page from another origin asks, and let neither UI nor server call out.

    The origin is compared with the request's own host, so a tunnel may use another port.
    """

    async def checked(scope: Any, receive: Any, send: Any) -> None:
        async def answer(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), _POLICY]
            await send(message)

        headers = dict(scope["headers"])
        local = _LOOPBACK.fullmatch(headers.get(b"origin", b""))
        own = b"origin" not in headers or (local and local[1] == headers.get(b"host"))
        if own and not scope["path"].startswith(_FETCHED_FROM_GITHUB):
            await application(scope, receive, answer)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 404 if own else 403})
            await send({"type": "http.response.body"})

    return checked


def patient(application: Application) -> Application:
    """Ask again when SQLite is busy. Prefect's client does so itself, but its UI does not."""

    async def retried(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await application(scope, receive, send)
        heard: list[Any] = []
        unheard: list[Any] = []
        tries, busy = 0, True

        async def hear() -> Any:
            if unheard:
                return unheard.pop(0)
            heard.append(await receive())
            return heard[-1]

        async def answer(message: Any) -> None:
            nonlocal busy
            busy |= message.get("status") == 503 and tries < _TRIES
            if not busy:
                await send(message)

        while busy:
            await asyncio.sleep(0.1 * tries)
            tries, busy, unheard = tries + 1, False, list(heard)
            try:
                await application(scope | {"headers": list(scope["headers"])}, hear, answer)
            except Exception:
                if not busy:  # the framework raises a fault again once it has answered
                    raise
        return None

    return retried


def _noting_flow_runs(application: Application, flow_runs: set[UUID]) -> Application:
    """Collect the flow runs whose state is set through this server."""

    async def noting(scope: Any, receive: Any, send: Any) -> None:
        path = re.fullmatch("/api/flow_runs/([0-9a-f-]{36})/set_state", scope["path"])

        async def answer(message: Any) -> None:
            if path and message.get("status") in (200, 201):
                flow_runs.add(UUID(path[1]))
            await send(message)

        await application(scope, receive, answer)

    return noting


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


async def _serve(
    listener: socket.socket, origin: str, whole: bool, busy: threading.Lock, ended: threading.Event
) -> None:
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from prefect.server.utilities.messaging.memory import METRICS

    application = create_app(ephemeral=not whole)
    flow_runs: set[UUID] = set()
    server = uvicorn.Server(
        uvicorn.Config(
            enclosed(_noting_flow_runs(patient(application) if whole else application, flow_runs)),
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=3600,
            timeout_graceful_shutdown=2 if whole else _DRAIN_SECONDS // 4,
        )
    )
    with FileLock(prefect_home() / "fullcount-database.lock"):
        busy.acquire()  # from here on, the process ends in good order
        await provide_database_interface().create_db()
    async with application.router.lifespan_context(application):
        gc.freeze()
        gc.enable()
        print(f"{origin}/api", flush=True)
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: ended.set())
        await asyncio.to_thread(ended.wait)
        server.should_exit = True
        await serving
        await _mark_crashed(flow_runs)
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
    whole = len(sys.argv) > 1
    listener = socket.create_server((HOST, int(sys.argv[1]) if whole else 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    origin = f"http://{HOST}:{listener.getsockname()[1]}"
    settings = _SETTINGS | (_WITH_UI if whole else _FOR_ONE_RUN)
    settings["API_CORS_ALLOWED_ORIGINS"] = origin
    settings["UI_STATIC_DIRECTORY"] = str(prefect_home() / "fullcount-ui")  # not site-packages
    os.environ.update({f"PREFECT_SERVER_{name}": value for name, value in settings.items()})

    from prefect.settings import get_current_settings

    if whole or not get_current_settings().api.url:  # a profile may make this server needless
        asyncio.run(_serve(listener, origin, whole, busy, ended))
    os._exit(0)


if __name__ == "__main__":
    main()
