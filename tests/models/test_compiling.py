"""numba's cache cannot hold a kernel that was compiled from older source."""

import importlib
import re
from pathlib import Path

from numba.core.dispatcher import Dispatcher

import fullcount
from fullcount.models import compiling


def test_kernels_call_into_no_file_that_the_cache_does_not_follow():
    root, foreign = Path(fullcount.__file__).parent, set()
    for file in root.rglob("*.py"):
        if not re.search("@(compiled|summing|njit)", file.read_text()):
            continue
        module = importlib.import_module(
            ".".join(file.relative_to(root.parent).with_suffix("").parts)
        )
        names = vars(module)
        for kernel in names.values():
            if isinstance(kernel, Dispatcher) and kernel.__module__ == module.__name__:
                used = [names.get(name) for name in kernel.py_func.__code__.co_names]
                homes = {one.__module__ for one in used if isinstance(one, Dispatcher)}
                versioned = kernel.__qualname__ != kernel.__name__
                foreign |= {(home, versioned) for home in homes - {module.__name__}}
    assert foreign == {(f"fullcount.models.{compiling.SHARED}", True)}
