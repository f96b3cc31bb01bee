"""Kernels need numba only when they run, and its cache cannot hold one from older source."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

from numba.core.dispatcher import Dispatcher

import fullcount
from fullcount.models import compiling

KERNELS = Dispatcher, compiling.Kernel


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
            if isinstance(kernel, KERNELS) and kernel.py_func.__module__ == module.__name__:
                used = [names.get(name) for name in kernel.py_func.__code__.co_names]
                homes = {one.py_func.__module__ for one in used if isinstance(one, KERNELS)}
                versioned = kernel.py_func.__qualname__ != kernel.py_func.__name__
                foreign |= {(home, versioned) for home in homes - {module.__name__}}
    assert foreign == {(f"fullcount.models.{compiling.SHARED}", True)}


def test_a_selection_is_imported_without_numba():
    program = "import sys, fullcount.flows.alternatives; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_kernel_is_stored_once_it_has_run_and_not_for_changed_source(tmp_path):
    source = "from fullcount.models.compiling import compiled\n@compiled\ndef f(x): return x + {}\n"
    program = "from steps import f; print(f.is_stored(), f(1), f.is_stored())"

    def answer():
        words = [sys.executable, "-B", "-c", program]
        return subprocess.check_output(words, cwd=tmp_path, text=True).strip()

    (tmp_path / "steps.py").write_text(source.format(1))
    assert [answer(), answer()] == ["False 2 True", "True 2 True"]
    (tmp_path / "steps.py").write_text(source.format(2))
    assert answer() == "False 3 True"
