"""Iterative proportional fitting on the occupied patterns.

A pattern's class probabilities are its starting values times one factor from each margin,
renormalised. The factors are scaled until the fitted margins equal the observed ones, which is
the weighted multinomial logit's maximum. Anderson mixing cuts the number of sweeps.
"""

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.errors import ConvergenceError
from fullcount.imputation.patterns import add_up
from fullcount.models.compiling import compiled
from fullcount.models.vector_kernels import dot

TOLERANCE = 1e-9
PRIOR_GAP = 0.02  # a prior moves each margin by about itself, so this part of it is no error
MEMORY = 12
RIDGE = 1e-12  # keeps the mixing solvable when moves are collinear
MOST_SWEEPS = 1000
# With the maximum at infinity, some probabilities only creep towards 0. So a slow fit, and one that
# has run out of sweeps, stands if no margin is further off than these shares of the total weight.
SLOW, CREEP, LAST_CREEP = 100, 1e-6, 1e-4


@compiled
def _rescale(rows: Floats, cell: Integers, factors: Floats) -> None:
    """Multiply each row by its cell's factors and bring its sum to 1, unless that is 0."""
    for i in range(len(rows)):
        total, c = 0.0, np.uint64(cell[i])
        for k in range(rows.shape[1]):
            total += rows[i, k] * factors[c, k]
        inverse = 1 / total if total > 1e-300 else 0.0
        for k in range(rows.shape[1]):
            rows[i, k] *= factors[c, k] * inverse


@compiled
def _scaled(start: Floats, cells: Integers, factors: Floats) -> Floats:
    rows = start.copy()
    for margin in range(len(cells)):
        _rescale(rows, cells[margin], factors)
    return rows


def scaled(start: Floats, cells: Integers, factors: Floats) -> Floats:
    """Return the probabilities. `cells[m, i]` is the row of `factors` for margin m, pattern i."""
    return _scaled(np.ascontiguousarray(start, dtype=np.float64), cells, factors)


@compiled
def _sweep(
    rows: Floats, size: Floats, cells: Integers, observed: Floats, prior: float, factors: Floats
) -> float:
    """Scale each margin's factors in turn, in place. Return the largest gap that was closed."""
    gap, step, classes = 0.0, np.zeros(factors.shape), rows.shape[1]
    for margin in range(len(cells)):
        cell = cells[margin]
        for i in range(len(rows)):
            c, weight = np.uint64(cell[i]), size[i]
            for k in range(classes):
                step[c, k] += weight * rows[i, k]
        for at in range(cell.min(), cell.max() + 1):
            total = 0.0
            for k in range(classes):
                fitted, wanted = step[at, k] + prior * factors[at, k], observed[at, k] + prior
                gap = max(gap, abs(fitted - wanted))
                step[at, k] = wanted / fitted if fitted > 1e-300 else 1.0
                factors[at, k] *= step[at, k]
                total += factors[at, k]
            # Their common scale changes no probability, and the prior is best at mean 1.
            for k in range(classes if prior else 0):
                factors[at, k] /= total / classes
        if margin + 1 < len(cells):
            _rescale(rows, cell, step)
    return gap


@compiled
def _log_likelihood(rows: Floats, weight: Floats) -> float:
    total = 0.0
    for i in range(len(rows)):
        for k in range(rows.shape[1]):
            if weight[i, k] > 0:
                total += weight[i, k] * np.log(max(rows[i, k], 1e-300))
    return total


@compiled
def _mixed(swept: Floats, moves: Floats, latest: int, known: int) -> Floats:
    """The mixture of the first `known` sweeps whose move promises to be least."""
    changes = np.empty((known, moves.shape[1]))
    for j in range(known):
        for at in range(moves.shape[1]):
            changes[j, at] = moves[j, at] - moves[latest, at]
    gram, pull = np.empty((known, known)), np.empty(known)
    for j in range(known):
        pull[j] = dot(changes[j], moves[latest])
        for k in range(j + 1):
            gram[j, k] = gram[k, j] = dot(changes[j], changes[k])
        gram[j, j] = gram[j, j] * (1 + RIDGE) or 1.0
    mix = np.linalg.solve(gram, pull)
    logs: Floats = swept[latest].copy()
    for j in range(known):
        for at in range(len(logs)):
            logs[at] -= mix[j] * (swept[j, at] - swept[latest, at])
    return logs


@compiled
def _climb(
    weight: Floats, cells: Integers, start: Floats, observed: Floats, prior: float, logs: Floats
) -> tuple[Floats, bool]:
    """Sweep from the `logs` of the factors that are not zero. Say whether the factors settled."""
    wanted, size = observed.ravel() + prior, weight.sum(axis=1)
    free, factors = np.flatnonzero(wanted), np.zeros(observed.shape)
    swept, moves = np.empty((MEMORY + 1, len(free))), np.empty((MEMORY + 1, len(free)))
    flat, best, gap, count, latest = factors.ravel(), -np.inf, np.inf, 0, 0
    for sweep in range(MOST_SWEEPS):
        score = 0.0
        for j, at in enumerate(free):
            flat[at] = np.exp(min(max(logs[j], -200.0), 200.0))
            score += prior * (logs[j] - flat[at])
        fitted = _scaled(start, cells, factors)
        score += _log_likelihood(fitted, weight)
        if count > 1 and not score >= best - 1e-13 * abs(best):
            logs, count = swept[latest].copy(), 0  # a plain sweep always climbs
            continue
        trial = factors.copy()
        best, gap = score, _sweep(fitted, size, cells, observed, prior, trial)
        result, latest, count = trial, count % len(swept), count + 1
        if gap <= max((TOLERANCE if sweep < SLOW else CREEP) * size.sum(), PRIOR_GAP * prior):
            return result, True
        for j, at in enumerate(free):
            swept[latest, j] = np.log(max(trial.flat[at], 1e-100))
            moves[latest, j] = np.sqrt(wanted[at]) * (swept[latest, j] - logs[j])
        logs = _mixed(swept, moves, latest, min(count, len(swept)))
    return result, bool(gap <= LAST_CREEP * size.sum())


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
    free = observed + prior > 0
    logs = np.zeros(free.sum()) if guess is None else np.log(np.maximum(guess[free], 1e-100))
    weight, start = (np.ascontiguousarray(x, dtype=np.float64) for x in (weight, start))
    result, settled = _climb(weight, cells, start, observed, float(prior), logs)
    if not settled:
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
