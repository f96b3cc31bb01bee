"""A fit of a few made-up rows, which compiles or loads the kernels that a real one needs."""

from collections.abc import Callable

import numpy as np

from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import fit_logistic
from fullcount.models.mixed import fit_mixed
from fullcount.models.rows import Rows
from fullcount.models.variables import Variable


def rehearse(idle: Callable[[], bool]) -> None:
    """Take one step after another, for as long as the caller is `idle`."""
    halves, weights = np.arange(8, dtype=np.uint16) // 4, np.ones(8)
    side, outcome = Variable("side", "side", ("a", "b")), np.array([0.0, 0, 0, 1, 0, 1, 1, 1])
    rows = Rows({"side": side}, {"side": halves}, outcome, 9 * weights, side, halves)
    design = Design(rows, Layout(rows.variables, []))
    steps: list[Callable[[], object]] = [
        lambda: design.predictor(np.zeros(1)),
        lambda: design.totals(weights),
        lambda: design.gram(weights),
        lambda: fit_logistic(design),
        lambda: fit_mixed(design, fit_logistic(design)),
    ]
    for step in steps:
        if idle():
            step()
