"""The private server's process. It prints its address, and ends when its input does.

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
_SETTINGS = {
    "API_BASE_PATH": "/api",
    "CSRF_PROTECTION_ENABLED": "false",
    "DATABASE_MIGRATE_ON_START": "false",  # done here, under a lock
    "DATABASE_TIMEOUT": "60",  # another run may be writing
    "EVENTS_STREAM_OUT_ENABLED": "false",
    "MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "REGISTER_BLOCKS_ON_START": "false",
    "SERVICES_DB_VACUUM_ENABLED": "false",
    "SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000000",  # so one last batch holds all that is left
    "SERVICES_TASK_RUN_RECORDER_ENABLED": "true",
    "SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "SERVICES_TRIGGERS_ENABLED": "false",
    "UI_ENABLED": "false",
}


def own_origin_only(application: Application, origin: str) -> Application:
    """Refuse any request or web socket that a page from another origin makes."""

    async def checked(scope: Any, receive: Any, send: Any) -> None:
        if dict(scope.get("headers", ())).get(b"origin", origin.encode()) == origin.encode():
            await application(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body"})

    return checked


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
    from prefect.server.schemas.states import TERMINAL_STATES, Crashed, State

    database = provide_database_interface()
    for id in flow_runs:
        async with database.session_context(
            begin_transaction=True, with_for_update=True
        ) as session:
            run = await session.get(database.FlowRun, id)
            if run is not None and run.state_type not in TERMINAL_STATES:
                crashed: State = Crashed(message="The process was killed.")
                await set_flow_run_state(session, id, crashed, force=True)


async def _serve(
    listener: socket.socket, origin: str, busy: threading.Lock, ended: threading.Event
) -> None:
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from prefect.server.utilities.messaging.memory import METRICS

    application = create_app(ephemeral=True)
    flow_runs: set[UUID] = set()
    server = uvicorn.Server(
        uvicorn.Config(
            own_origin_only(_noting_flow_runs(application, flow_runs), origin),
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=3600,
            timeout_graceful_shutdown=_DRAIN_SECONDS // 4,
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
        while not ended.is_set() and not serving.done():
            await asyncio.sleep(0.02)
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
    listener = socket.create_server((HOST, 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    origin = f"http://{HOST}:{listener.getsockname()[1]}"
    os.environ.update({f"PREFECT_SERVER_{name}": value for name, value in _SETTINGS.items()})
    os.environ["PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS"] = origin

    from prefect.settings import get_current_settings

    if not get_current_settings().api.url:  # a profile may name a server, making this one needless
        asyncio.run(_serve(listener, origin, busy, ended))
    os._exit(0)


if __name__ == "__main__":
    main()
