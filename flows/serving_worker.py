"""The worker of `fullcount serve`, which starts each run in a process of its own."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

from prefect import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.settings import get_current_settings

from fullcount.errors import FullcountError
from fullcount.flows.server import PrivateServer
from fullcount.flows.serving_deployments import Deployments
from fullcount.flows.standby import standing_by

POLL_SECONDS = 0.5

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_log = logging.getLogger(__name__)


async def work(
    deployments: Deployments,
    runs: int,
    own: PrivateServer | None,
    ready: Callable[[str, list[str]], None],
) -> None:
    """Register the deployments and run them, until a signal to stop or the server's end."""
    runner = Runner(
        "fullcount", POLL_SECONDS, prefetch_seconds=0, limit=runs, pause_on_shutdown=False
    )
    # Its complaint that runs are waiting for a slot comes at every poll.
    logging.getLogger("prefect.runner").addFilter(lambda line: "at capacity" not in str(line.msg))
    first = {each.full_name: each for each in [*deployments.listed(), *deployments.changed()]}
    for deployment in first.values():
        await _register(runner, deployment)
    working = asyncio.create_task(runner.start())
    while runner.last_polled is None and not working.done():
        await asyncio.sleep(0.05)
    stopping = _await_stop()  # after the runner has set its own handler
    async with standing_by():
        try:
            if not working.done():
                ready(str(get_current_settings().api.url), list(first))
            while not stopping and not working.done():
                if own is not None and own.ended():
                    raise FullcountError("Prefect's server has ended. Serve again.")
                for deployment in deployments.changed():
                    await _register(runner, deployment)
                    _log.info("Filled in the form of %s", deployment.full_name)
                await asyncio.sleep(POLL_SECONDS)
        finally:
            if not working.done():
                _log.info("Stopping. Runs in progress are cancelled; finished stages are kept.")
                await runner.astop()
            await working


async def _register(runner: Runner, deployment: RunnerDeployment) -> None:
    """A pause made in the UI stands, and so do its schedules if the file gives none."""
    async with get_client() as client:
        with suppress(ObjectNotFound):
            deployment.paused = (await client.read_deployment_by_name(deployment.full_name)).paused
    if not deployment.schedules:
        deployment.model_fields_set.discard("schedules")
    await runner.aadd_deployment(deployment)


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
