"""The decorators that compile a loop with numba, and keep it between runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

SHARED = "vector_kernels"  # the one module whose kernels may be called by those of others

_HERE = Path(__file__)
_VERSION = crc32(_HERE.read_bytes() + _HERE.with_stem(SHARED).read_bytes())


def compiled(function: Function) -> Function:
    return _cached(function, error_model="numpy", fastmath={"contract"})


def summing(function: Function) -> Function:
    """Compile a loop whose sums may be taken in any fixed order, so that it can use vectors."""
    return _cached(function, fastmath={"reassoc", "contract"})


def _cached(function: Function, **options: Any) -> Function:
    """numba checks only a function's own file, so its name says what else it was compiled from."""
    function.__qualname__ += f"_{_VERSION:08x}"
    return cast(Function, numba.njit(nogil=True, cache=True, **options)(function))
