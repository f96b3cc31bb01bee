"""Where submitted stages run: on threads, or on the workers of a Dask scheduler."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from fullcount.errors import ParameterError
from fullcount.threads import workers

_CONNECT_SECONDS = 10


@contextmanager
def open_runner(address: str, futures: Iterable[Any]) -> Iterator[TaskRunner[Any]]:
    """Yield a started runner. On leaving, those of `futures` that have not begun are cancelled."""
    with ExitStack() as stack:
        if address == "threads":
            runner: TaskRunner[Any] = stack.enter_context(ThreadPoolTaskRunner(workers()))
        else:
            runner = _dask_runner(address, stack)
        try:
            yield runner
        except BaseException as fault:
            for future in futures:
                future.wrapped_future.cancel()
            if address == "threads" and not isinstance(fault, Exception):
                stack.pop_all()  # Ctrl-C does not wait for the stages that are running
            raise


def _dask_runner(address: str, stack: ExitStack) -> TaskRunner[Any]:
    from prefect_dask.task_runners import DaskTaskRunner

    runner = DaskTaskRunner(address=address, client_kwargs={"timeout": _CONNECT_SECONDS})
    stack.enter_context(runner)
    try:
        client = runner.client
    except (OSError, ValueError):
        raise ParameterError(
            f"`runner`: no Dask scheduler answers at {address}. Start it, or set `runner: threads`."
        ) from None

    if not client.scheduler_info()["workers"]:
        logging.getLogger(__name__).warning("%s has no worker yet. The run waits for one.", address)

    def collect_records() -> None:
        with suppress(OSError):
            client.run(_send_records, on_error="ignore")

    stack.callback(collect_records)
    return runner


async def _send_records() -> None:
    """Have a worker send its task records and logs now, while the run's server is still there."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        await worker.drain_all(timeout=30)  # type: ignore[misc]
