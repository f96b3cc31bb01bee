"""The decorators that compile a loop with numba, and keep it between runs."""

import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast
from zlib import crc32

SHARED = "vector_kernels"  # the one module whose kernels may be called by those of others

_HERE = Path(__file__)
_handing_over = threading.Lock()


class Kernel:
    """Stands for numba's dispatcher, so that a run that fits nothing does not import numba.

    Other kernels can call it, since numba finds the dispatcher's type among its attributes.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.py_func, self._options = function, options
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._dispatcher or self._handed_over())(*arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # asked by whatever inspects or copies a module's contents
            raise AttributeError(name)
        return getattr(self._handed_over(), name)

    def is_stored(self) -> bool:
        """Whether numba's cache has a file for it, or needs none."""
        if self._handed_over() is self.py_func:  # under NUMBA_DISABLE_JIT
            return True
        return any(Path(self.stats.cache_path).glob(f"*.{self.py_func.__qualname__}-*"))

    def _handed_over(self) -> Any:
        with _handing_over:
            if self._dispatcher is None:
                import numba

                self._dispatcher = numba.njit(**self._options)(self.py_func)
        return self._dispatcher


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    return _cached(function, error_model="numpy", fastmath={"contract"})


def summing[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop whose sums may be taken in any fixed order, so that it can use vectors."""
    return _cached(function, fastmath={"reassoc", "contract"})


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a step as part of each kernel that calls it."""
    return cast(Function, Kernel(function, inline="always"))


def _cached[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Its name says what it was compiled from, so no file of other source can stand in for it."""
    function.__qualname__ += f"_{_version(Path(function.__code__.co_filename)):08x}"
    return cast(Function, Kernel(function, nogil=True, cache=True, **options))


@cache
def _version(file: Path) -> int:
    return crc32(b"".join(one.read_bytes() for one in (file, _HERE, _HERE.with_stem(SHARED))))
