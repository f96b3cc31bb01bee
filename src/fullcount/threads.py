"""The threads inside a task.

Work is cut into pieces that do not depend on the number of workers and the pieces are combined
in order, so one worker and many give the same bits.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from fullcount.errors import ParameterError

Item = TypeVar("Item")
Result = TypeVar("Result")

_inside = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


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
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process: a forked child inherits no threads."""
    return ThreadPoolExecutor(size, "fullcount", lambda: setattr(_inside, "worker", True))


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to the items on the shared pool. A nested call runs in its own thread."""
    size = workers()
    if size == 1 or len(items) < 2 or hasattr(_inside, "worker"):
        return [function(item) for item in items]
    return list(_pool(size, os.getpid()).map(function, items))


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so the last to leave lifts it."""
    with _blas_lock:
        first = not _blas_limits
        _blas_limits.append(_libraries().limit(limits=1, user_api="blas") if first else None)
    try:
        yield
    finally:
        with _blas_lock:
            if (limit := _blas_limits.pop()) is not None:
                limit.restore_original_limits()
