"""Iterative proportional fitting on the occupied patterns.

A pattern's class probabilities are its starting values times one factor from each margin,
renormalised. The factors are scaled until the fitted margins equal the observed ones, which is
the weighted multinomial logit's maximum. Anderson mixing cuts the number of sweeps.
"""

import numpy as np
from numba import njit

from fullcount.arrays import Floats, Integers
from fullcount.errors import ConvergenceError
from fullcount.imputation.patterns import add_up

TOLERANCE = 1e-9
PRIOR_GAP = 0.02  # a prior moves each margin by about itself, so this part of it is no error
MEMORY = 12
MOST_SWEEPS = 1000
# With the maximum at infinity, some probabilities only creep towards 0. So a slow fit, and one that
# has run out of sweeps, stands if no margin is further off than these shares of the total weight.
SLOW, CREEP, LAST_CREEP = 100, 1e-6, 1e-4


@njit(nogil=True, cache=True)
def _rescale(rows: Floats, cell: Integers, factors: Floats) -> None:
    """Multiply each row by its cell's factors and bring its sum to 1, unless that is 0."""
    for i in range(len(rows)):
        total = 0.0
        for k in range(rows.shape[1]):
            rows[i, k] *= factors[cell[i], k]
            total += rows[i, k]
        inverse = 1 / total if total > 1e-300 else 0.0
        for k in range(rows.shape[1]):
            rows[i, k] *= inverse


def scaled(start: Floats, cells: Integers, factors: Floats) -> Floats:
    """Return the probabilities. `cells[m, i]` is the row of `factors` for margin m, pattern i."""
    rows = np.array(start, dtype=np.float64, order="C")
    for cell in cells:
        _rescale(rows, cell, factors)
    return rows


@njit(nogil=True, cache=True)
def _sweep(
    rows: Floats, size: Floats, cells: Integers, observed: Floats, prior: float, factors: Floats
) -> float:
    """Scale each margin in turn, in place. Return the largest gap that was closed."""
    gap = 0.0
    for cell in cells:
        first, last = cell.min(), cell.max()
        step = np.zeros((last + 1 - first, rows.shape[1]))
        for i in range(len(rows)):
            for k in range(rows.shape[1]):
                step[cell[i] - first, k] += size[i] * rows[i, k]
        for c in range(first, last + 1):
            for k in range(rows.shape[1]):
                fitted, wanted = step[c - first, k] + prior * factors[c, k], observed[c, k] + prior
                gap = max(gap, abs(fitted - wanted))
                step[c - first, k] = wanted / fitted if fitted > 1e-300 else 1.0
                factors[c, k] *= step[c - first, k]
            if prior:  # their common scale changes no probability, and the prior is best at mean 1
                factors[c] /= factors[c].mean()
        _rescale(rows, cell - first, step)
    return gap


@njit(nogil=True, cache=True)
def _log_likelihood(rows: Floats, weight: Floats) -> float:
    total = 0.0
    for i in range(len(rows)):
        for k in range(rows.shape[1]):
            if weight[i, k] > 0:
                total += weight[i, k] * np.log(max(rows[i, k], 1e-300))
    return total


def fit_factors(
    weight: Floats,
    cells: Integers,
    rows: int,
    start: Floats | None = None,
    prior: float = 0.0,
    guess: Floats | None = None,
) -> Floats:
    """Return the `rows` by classes factors that reproduce the margins of `weight`.

    A margin's zero gives a factor of exactly 0, unless `prior` adds that much weight to both
    sides of each margin, which pulls its factor towards 1. `guess` is an earlier answer.
    """
    start = np.ones(weight.shape) if start is None else start
    observed = np.sum([add_up(cell, weight, rows) for cell in cells], axis=0)
    free, size = observed + prior > 0, weight.sum(1)
    logs = np.zeros(free.sum()) if guess is None else np.log(np.maximum(guess[free], 1e-100))
    metric = np.sqrt(observed[free] + prior)
    swept: list[Floats] = []
    moves: list[Floats] = []
    best, gap = -np.inf, np.inf
    for sweep in range(MOST_SWEEPS):
        factors = np.zeros(observed.shape)
        factors[free] = np.exp(np.clip(logs, -200, 200))
        fitted = scaled(start, cells, factors)
        score = _log_likelihood(fitted, weight) + prior * (logs - factors[free]).sum()
        if len(swept) > 1 and not score >= best - 1e-13 * abs(best):
            logs, swept, moves = swept[-1], [], []  # a plain sweep always climbs
            continue
        best, gap = score, _sweep(fitted, size, cells, observed, prior, factors)
        result: Floats = factors
        if gap <= max((TOLERANCE if sweep < SLOW else CREEP) * size.sum(), PRIOR_GAP * prior):
            return result
        swept = [*swept[-MEMORY:], np.log(np.maximum(factors[free], 1e-100))]
        moves = [*moves[-MEMORY:], metric * (swept[-1] - logs)]
        changes = np.diff(moves, axis=0)
        mix = np.linalg.lstsq(changes @ changes.T, changes @ moves[-1], rcond=1e-13)[0]
        logs = swept[-1] - mix @ np.diff(swept, axis=0)
    if gap > LAST_CREEP * size.sum():
        raise ConvergenceError(
            f"Proportional fitting did not settle in {MOST_SWEEPS} sweeps. "
            "Group the levels of the finest variables, or drop an interaction."
        )
    return result


def match_shares(probabilities: Floats, weight: Floats) -> Floats:
    """Return what to add to each class's logit for the fitted shares to equal the observed.

    Early stopping and dropout leave them slightly off. A class with no weight gets -inf.
    """
    weight = (weight / weight.sum()).astype(np.float32).astype(float)  # the same at any scale
    factors = fit_factors(weight, np.zeros((1, len(weight)), np.int64), 1, probabilities)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(factors[0]))
