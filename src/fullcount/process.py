"""Settings of the interpreter and the allocator that shorten a run."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# glibc's numbers for M_ARENA_MAX, M_MMAP_THRESHOLD and M_TRIM_THRESHOLD.
_ALLOCATOR = {-8: 1, -3: 2**25, -1: 2**28}
_NEW_OBJECTS = 1_000_000  # between collections, which by default take a third of the import time


def claim() -> None:
    """Tune a process that runs nothing but fullcount.

    The first touch of fresh memory is slow, above all in a virtual machine. So threads share one
    heap, which keeps what they free for the next array.
    """
    _tune_interpreter()
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        for setting, value in _ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(setting, value)


@contextmanager
def borrowed() -> Iterator[None]:
    """Tune the caller's interpreter, and put its settings back afterwards."""
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    _tune_interpreter()
    try:
        yield
    finally:
        if thresholds[0] != _NEW_OBJECTS:  # or else they are another run's to put back
            gc.set_threshold(*thresholds)
            sys.setswitchinterval(interval)


def _tune_interpreter() -> None:
    gc.set_threshold(_NEW_OBJECTS)
    sys.setswitchinterval(5e-4)  # a thread back from a kernel soon gets to start the next
