"""Keeps one process waiting for the worker's next run, which then starts at once."""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import Process, TaskStatus
from prefect.settings import get_current_settings
from prefect.utilities.processutils import run_process

from fullcount.flows import standby_process

# Prefect's worker has no setting for how a process starts. This module's docstring offers its
# `run_process` as the way in, and with a Prefect that lacks it every run starts afresh.
_STARTER = "prefect.runner._starter_engine"
_FOR_ONE_RUN = "PREFECT__"  # such variables are not settings, and are read once a run has begun


@asynccontextmanager
async def standing_by() -> AsyncIterator[None]:
    """In this block, Prefect's worker gives a run to the waiting process where it can."""
    starter: Any = sys.modules.get(_STARTER)
    if os.name != "posix" or getattr(starter, "run_process", None) is not run_process:
        yield
        return
    standby = _Standby()
    starter.run_process = standby.run
    try:
        yield
    finally:
        starter.run_process = run_process
        await standby.close()


class _Waiting:
    """A process that Prefect's own `run_process` looks after. This is its `task_status`."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self.settings, self.process = settings, None
        command = [sys.executable, "-m", standby_process.__name__, str(time.time_ns())]
        options: dict[str, Any] = {"task_status": self, "task_status_handler": lambda one: one}
        self.task = asyncio.create_task(
            run_process(command, stream_output=True, env=settings, **options)
        )

    def started(self, process: Any) -> None:
        self.process = process

    async def take(self, variables: Mapping[str, str]) -> Process | None:
        """Give the process its run, unless it has died."""
        process: Process | None = self.process
        if process is not None and process.stdin is not None and process.returncode is None:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
                await process.stdin.send(json.dumps(variables).encode() + b"\n")
                return process
        return None

    async def end(self) -> None:
        with anyio.CancelScope(shield=True):
            self.task.cancel()
            await asyncio.gather(self.task, return_exceptions=True)


class _Standby:
    def __init__(self) -> None:
        settings = get_current_settings().to_environment_variables(exclude_unset=True)
        self._waiting: _Waiting | None = _Waiting(_settings_in(os.environ | settings))
        self._closed = False

    async def run(
        self,
        command: list[str],
        *,
        env: Mapping[str, str],
        task_status: TaskStatus[Any],
        task_status_handler: Callable[[Process], Any],
        **options: Any,
    ) -> Process:
        """Stand in for `run_process`. The next process is started once this run is over."""
        waiting, self._waiting, settings = self._waiting, None, _settings_in(env)
        plain = command[1:] == ["-m", standby_process.ENGINE] and not options.get("cwd")
        try:
            if waiting and plain and waiting.settings == settings:
                own = {name: text for name, text in env.items() if name not in settings}
                if process := await waiting.take(own):
                    task_status.started(task_status_handler(process))
                    return await asyncio.shield(waiting.task)
            if waiting:
                await waiting.end()
            status: dict[str, Any] = {
                "task_status": task_status,
                "task_status_handler": task_status_handler,
            }
            return await run_process(command, env=env, **status, **options)
        finally:
            if waiting:
                await waiting.end()
            if not (self._waiting or self._closed):
                self._waiting = _Waiting(settings)

    async def close(self) -> None:
        self._closed = True
        if self._waiting:
            await self._waiting.end()


def _settings_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in environment.items() if not name.startswith(_FOR_ONE_RUN)}
