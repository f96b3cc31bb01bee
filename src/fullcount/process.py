"""Settings of the interpreter and the allocator that shorten a run."""

import ctypes
import gc
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# glibc's numbers for M_ARENA_MAX, M_MMAP_MAX and M_TRIM_THRESHOLD.
_ALLOCATOR = {-8: 1, -4: 0, -1: 2**30}
_NEW_OBJECTS = 1_000_000  # between collections, which by default take a third of the import time

_borrowing = threading.Lock()
_borrowers: list[tuple[tuple[int, ...], float]] = []  # for each, the settings that the first found


def claim() -> None:
    """Tune a process that runs nothing but fullcount.

    The first touch of fresh memory is slow, above all in a virtual machine. So threads share one
    heap, which keeps what they free for the next array, however large.
    """
    _tune_interpreter()
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        for setting, value in _ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(setting, value)


@contextmanager
def borrowed() -> Iterator[None]:
    """Tune the caller's interpreter, and put its settings back afterwards."""
    with _borrowing:
        _borrowers.append(
            _borrowers[0] if _borrowers else (gc.get_threshold(), sys.getswitchinterval())
        )
        _tune_interpreter()
    try:
        yield
    finally:
        with _borrowing:
            thresholds, interval = _borrowers.pop()
            if not _borrowers:
                gc.set_threshold(*thresholds)
                sys.setswitchinterval(interval)


def _tune_interpreter() -> None:
    gc.set_threshold(_NEW_OBJECTS)
    sys.setswitchinterval(5e-4)  # a thread back from a kernel soon gets to start the next
