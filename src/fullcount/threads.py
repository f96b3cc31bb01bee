"""The threads inside a task.

Work is cut into pieces that do not depend on the number of workers and the pieces are combined
in order, so one worker and many give the same bits.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from fullcount.errors import ParameterError

Item = TypeVar("Item")
Result = TypeVar("Result")

_blas_users: set[object] = set()
_blas_limit = ExitStack()


def workers() -> int:
    """Return `FULLCOUNT_WORKERS`, or else the number of cores that this process may use."""
    setting = os.environ.get("FULLCOUNT_WORKERS")
    if setting is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ParameterError("FULLCOUNT_WORKERS must be a whole number, 1 or more.")
    return int(setting)


@cache
def _helpers(size: int, process: int) -> tuple[ThreadPoolExecutor, threading.Semaphore]:
    """A pool and the count of its idle threads, for each process: a fork inherits no threads."""
    return ThreadPoolExecutor(size, "fullcount"), threading.Semaphore(size)


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to the items. The caller works through them, joined by any idle helpers.

    So calls may nest, and a busy machine pays nothing for handing work over.
    """
    size = workers()
    if size == 1 or len(items) < 2:
        return [function(item) for item in items]
    pool, idle = _helpers(size - 1, os.getpid())
    places, results, faults = count(), dict[int, Result](), dict[int, BaseException]()

    def work() -> None:
        while not faults and (place := next(places)) < len(items):
            try:
                results[place] = function(items[place])
            except BaseException as fault:
                faults[place] = fault

    def assist() -> None:
        try:
            work()
        finally:
            idle.release()

    joined = [
        pool.submit(assist) for _ in range(1, min(size, len(items))) if idle.acquire(blocking=False)
    ]
    work()
    if all(isinstance(fault, Exception) for fault in list(faults.values())):  # not interrupted
        wait(joined)
    if faults:
        raise faults[min(faults)]
    return [results[place] for place in range(len(items))]


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    return ThreadpoolController()


@cache
def _keeper(process: int) -> ThreadPoolExecutor:
    """threadpoolctl lets only the thread that set OpenBLAS's limit change it, so one does both."""
    return ThreadPoolExecutor(1, "fullcount-blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so the last to leave lifts it."""
    keeper, user = _keeper(os.getpid()), object()

    def hold() -> None:
        if not _blas_users:
            _blas_limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _blas_users.add(user)

    def lift() -> None:
        _blas_users.discard(user)
        if not _blas_users:
            _blas_limit.close()

    _libraries()  # imports belong in the caller's thread
    try:
        keeper.submit(hold).result()
        yield
    finally:
        keeper.submit(lift).result()
