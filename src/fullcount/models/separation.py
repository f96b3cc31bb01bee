"""Exact checks for separation, under which a logistic model has no finite estimate."""

from dataclasses import dataclass

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models.design import Design
from fullcount.models.factor import factorise
from fullcount.models.optimiser import Maximum
from fullcount.models.terms import Term


@dataclass(frozen=True)
class Separation:
    terms: tuple[Term, ...]
    complete: bool


def find_separation(design: Design, best: Maximum, kept: Integers) -> Separation | None:
    """Decide whether some direction b has s x b >= 0 in every row and > 0 in one (s = 2y - 1).

    Along such a direction the weighted residual of a row with s x b > 0 is bounded by the Newton
    decrement. So x b = 0 in every row whose residual is well above it, which nearly always leaves
    b = 0. Where it does not, a linear programme on the other rows decides.
    """
    rows = design.rows
    bound = 1e6 * max(rows.tolerance, best.decrement)
    if best.point.variance.min() >= bound:  # no residual is smaller than its variance
        return None
    used = rows.weights > 0
    suspect = used & (np.abs(best.point.residual) < bound)
    if not suspect.any():
        return None
    sign = 2 * rows.outcome - 1
    if np.all((sign * design.predictor(best.point.parameters))[used] > 0):
        return Separation(design.layout.terms[1:], complete=True)
    gram = design.gram(rows.weights * ~suspect)[np.ix_(kept, kept)]
    factor = factorise(gram)
    if factor.rank == len(kept):
        return None
    free = np.zeros((design.layout.size, len(kept) - factor.rank))
    free[kept] = factor.null_space(gram)
    direction = _separating_direction(
        Design(rows.take(np.flatnonzero(suspect)), design.layout), free
    )
    if direction is None:
        return None
    moved = np.abs(direction) > 1e-6 * np.abs(direction).max()
    terms = tuple(term for term, span in design.layout.spans.items() if term and moved[span].any())
    return Separation(terms, complete=False)


def _separating_direction(suspects: Design, free: Floats) -> Floats | None:
    from scipy.optimize import linprog

    rows = suspects.rows
    mixture = np.random.default_rng(0).uniform(1, 2, free.shape[1])
    signature = np.round(suspects.predictor(free @ mixture) * (2 * rows.outcome - 1), 8)
    distinct = Design(
        rows.take(np.sort(np.unique(signature, return_index=True)[1])), suspects.layout
    )
    margins = np.column_stack([distinct.predictor(direction) for direction in free.T])
    margins *= (2 * distinct.rows.outcome - 1)[:, None]
    margins[np.abs(margins) < 1e-8] = 0.0
    best = linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    return free @ best.x if best.success and -best.fun > 1e-6 else None
