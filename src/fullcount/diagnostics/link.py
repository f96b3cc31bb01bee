"""Tests that ask whether a function of the fitted probability explains the residuals."""

import numpy as np
from scipy.special import expit, log_expit

from fullcount.arrays import Floats
from fullcount.diagnostics.pooling import Equations, Patterns, Products
from fullcount.models.factor import RANK_TOLERANCE, factorise
from fullcount.models.optimiser import Point, Solve, maximise


class Added:
    """Covariates less their regression on the model's columns, which the fit has used up.

    The areas count as fixed there, so a mixed model's shrinkage does not pass for lack of fit.
    Held-out rows have used nothing up.
    """

    def __init__(self, pooled: Patterns, held_out: bool) -> None:
        self.pooled = pooled
        self.equations = None if held_out else Equations(pooled.products, 0.0)

    def rest(self, covariate: Floats) -> Floats:
        """What is left of the covariate: zeros, if that is only rounding."""
        pooled = self.pooled
        if self.equations is None:
            return covariate
        fitted = self.equations.solve(pooled.totals(pooled.variance * covariate))
        rest = covariate - pooled.predictor(fitted)
        left, whole = (pooled.variance @ values**2 for values in (rest, covariate))
        return rest if left > RANK_TOLERANCE * whole else np.zeros(len(rest))

    def sum_of_squares(self) -> float:
        """The z of Σr² - Σp(1 - p), which equals Σ(1 - 2p)r."""
        rest = self.rest(1 - 2 * self.pooled.p)
        variance = self.pooled.spread @ rest**2
        return float(rest @ self.pooled.residual / np.sqrt(variance)) if variance else np.nan

    def osius_rojek(self) -> tuple[float, float]:
        """The z of Pearson's statistic less its mean, and that z's bias.

        The excess has a part linear in the residuals, and one in the products of two residuals
        of the same pattern, of which the fit takes up some. For a plain logistic model the
        published test allows the whole rank for that, which is too much if few patterns repeat.
        """
        pooled, held_out = self.pooled, self.equations is None
        # Without the weights, which may depend on the outcome.
        scale = pooled.variance * pooled.members / pooled.size
        linear, repeated = (1 - 2 * pooled.p) / scale, np.maximum(1 - 1 / pooled.members, 0)
        taken = 0.0 if held_out else (pooled.leverage * repeated) @ (pooled.spread / scale)
        if pooled.design_weighted:
            pairs = np.sum((pooled.residual**2 - pooled.spread) / scale)
            variance = np.sum((2 * pooled.spread**2 + pooled.kurtosis) / scale**2)
        else:
            pairs = np.sum(pooled.residual**2 / scale - 1) - linear @ pooled.residual
            variance = 2 * repeated.sum()
        published = not (held_out or pooled.design_weighted or pooled.model.area)
        rest, bias = self.rest(linear), pooled.model.rank - taken if published else 0.0
        variance += pooled.spread @ rest**2
        error = np.sqrt(variance) if variance > 0 else np.nan
        return float((rest @ pooled.residual + pairs + taken + bias) / error), float(bias / error)

    def stukel(self) -> tuple[float, float, int]:
        """The score and likelihood-ratio statistics for bending either tail of the link, and df.

        Under design weights the ratio is divided by the score's mean design effect.
        """
        pooled = self.pooled
        halves = (np.maximum(sign * pooled.eta, 0) ** 2 / 2 for sign in (1, -1))
        added = np.array([self.rest(half) for half in halves])
        factor = factorise((added * pooled.variance) @ added.T)
        if not factor.rank:
            return np.nan, np.nan, 0
        added = factor.root.T @ added
        spread = (added * pooled.spread) @ added.T
        score = factorise(spread).quadratic(added @ pooled.residual)
        bent = _Bent(pooled, added, self.equations is None)
        start = bent.at(np.zeros(len(bent.penalty) + len(added)))
        best = maximise(bent, start, bent.curvature(start), 1e3 * pooled.design.rows.tolerance)
        ratio = 2 * (best.point.log_likelihood - start.log_likelihood)
        return score, max(ratio, 0.0) * len(added) / float(np.trace(spread)), len(added)


class _Bent:
    """The likelihood in changes to the model's parameters and, last, the added coefficients.

    A mixed model keeps its variance. A linear term makes the fit itself the maximum without the
    added covariates, which the Laplace fit is only nearly. Held-out rows change no parameter.
    """

    def __init__(self, pooled: Patterns, added: Floats, held_out: bool) -> None:
        self.pooled, self.added, self.held_out = pooled, added, held_out
        self.tilt = np.zeros(0) if held_out else pooled.totals(pooled.residual)
        self.penalty = pooled.precision * (np.arange(len(self.tilt)) >= pooled.design.layout.size)

    def at(self, parameters: Floats) -> Point:
        pooled, (change, bend) = self.pooled, np.split(parameters, [len(self.tilt)])
        eta = pooled.eta + bend @ self.added + (0.0 if self.held_out else pooled.predictor(change))
        p = expit(eta)
        residual = pooled.successes - pooled.size * p
        value = pooled.successes @ eta + pooled.size @ log_expit(-eta)
        value -= change @ (self.tilt + self.penalty * change / 2)
        own = self.tilt if self.held_out else pooled.totals(residual)
        gradient = np.append(own - self.tilt - self.penalty * change, self.added @ residual)
        return Point(parameters, float(value), gradient, residual, pooled.size * p * (1 - p))

    def curvature(self, point: Point) -> Solve:
        pooled, count = self.pooled, len(self.tilt)
        bend = factorise((self.added * point.variance) @ self.added.T)
        if self.held_out:
            return bend.solve
        equations = pooled.information
        if point.parameters.any():
            equations = Equations(Products(pooled, point.variance), pooled.precision)
        return lambda vector: np.append(equations.solve(vector[:count]), bend.solve(vector[count:]))
