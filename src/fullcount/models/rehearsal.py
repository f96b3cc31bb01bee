"""A fit of a few made-up rows, which compiles or loads the kernels that a real one needs.

A process compiles one kernel at a time, so a second one takes the later steps of a first rehearsal.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

import numpy as np

from fullcount import process, threads
from fullcount.models.compiling import Kernel
from fullcount.models.cross_kernels import cross_blocks
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import fit_logistic
from fullcount.models.mixed import fit_mixed
from fullcount.models.rows import Rows
from fullcount.models.variables import Variable

Steps = list[Callable[[], object]]


@contextmanager
def rehearsing(idle: Callable[[], bool]) -> Iterator[None]:
    """Take one step after another while the caller is `idle`. A helper may go on in the block."""
    earlier, later = _steps()
    with ExitStack() as exits:
        if idle() and threads.workers() > 1 and not cast(Kernel, cross_blocks).is_stored():
            exits.enter_context(_helper())
            later = []
        for step in earlier + later:
            if idle():
                step()
        yield


@contextmanager
def _helper() -> Iterator[None]:
    """It only fills numba's cache. Whatever it leaves out, the run compiles for itself."""
    words, nowhere = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(words, stdin=nowhere, stdout=nowhere, stderr=nowhere) as helper:
        try:
            yield
        finally:
            helper.kill()


def _steps() -> tuple[Steps, Steps]:
    halves, weights = np.arange(8, dtype=np.uint16) // 4, np.ones(8)
    side, outcome = Variable("side", "side", ("a", "b")), np.array([0.0, 0, 0, 1, 0, 1, 1, 1])
    rows = Rows({"side": side}, {"side": halves}, outcome, 9 * weights, side, halves)
    design = Design(rows, Layout(rows.variables, []))
    return [lambda: design.predictor(np.zeros(1)), lambda: design.totals(weights)], [
        lambda: design.gram(weights),
        lambda: fit_logistic(design),
        lambda: fit_mixed(design, fit_logistic(design)),
    ]


if __name__ == "__main__":
    process.claim()
    for step in _steps()[1]:
        step()
