"""Where submitted stages run: on threads, or on the workers of a Dask scheduler."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.asyncutils import run_coro_as_sync

from fullcount.errors import ParameterError
from fullcount.threads import cores, workers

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


def one_left_over(address: str, count: int) -> bool:
    """Whether the last of `count` like stages would run alone, and may share the cores instead.

    Alone, a stage leaves a core idle at each of its serial steps. An extra thread must not take
    a core that `FULLCOUNT_WORKERS` keeps free.
    """
    size = workers()
    return address == "threads" and count > size == cores() and count % size == 1


def _dask_runner(address: str, stack: ExitStack) -> TaskRunner[Any]:
    from prefect_dask.client import PrefectDaskClient
    from prefect_dask.task_runners import DaskTaskRunner

    try:
        run_coro_as_sync(asyncio.wait_for(_greet(address), _CONNECT_SECONDS))
        connected = stack.enter_context(
            PrefectDaskClient(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        )
    except OSError, ValueError:
        raise ParameterError(
            f"`runner`: no Dask scheduler answers at {address}. Start it, or set `runner: threads`."
        ) from None

    class Runner(DaskTaskRunner):
        """Left to connect, it prefers any client that a notebook has open to the address."""

        client = connected

    runner: TaskRunner[Any] = stack.enter_context(Runner(address=address))
    if not connected.scheduler_info()["workers"]:
        logging.getLogger(__name__).warning("%s has no worker yet. The run waits for one.", address)

    def collect_records() -> None:
        with suppress(OSError):
            connected.run(_send_records, on_error="ignore")

    stack.callback(collect_records)
    return runner


async def _greet(address: str) -> None:
    """Dask's own timeout ends once a port accepts, so another service's would hold it for ever."""
    from distributed import Security
    from distributed.comm.core import connect

    line = await connect(address, **Security().get_connection_args("client"))
    await line.close()


async def _send_records() -> None:
    """Have a worker send its task records and logs now, while the run's server is still there."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        await worker.drain_all(timeout=30)  # type: ignore[misc]
