"""What fullcount puts around Prefect's web application."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

Application = Callable[[Any, Any, Any], Awaitable[None]]

_TRIES = 8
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


def noting_flow_runs(application: Application, flow_runs: set[UUID]) -> Application:
    """Collect the flow runs whose state is set through this server."""

    async def noting(scope: Any, receive: Any, send: Any) -> None:
        path = re.fullmatch("/api/flow_runs/([0-9a-f-]{36})/set_state", scope["path"])

        async def answer(message: Any) -> None:
            if path and message.get("status") in (200, 201):
                flow_runs.add(UUID(path[1]))
            await send(message)

        await application(scope, receive, answer)

    return noting
