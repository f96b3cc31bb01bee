"""Logistic regression with a normal random intercept, by the Laplace approximation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from fullcount.arrays import Floats
from fullcount.models.area_kernels import area_modes
from fullcount.models.cross_kernels import NO_LINES, tabulate
from fullcount.models.design import Design
from fullcount.models.factor import Factor
from fullcount.models.logistic import Fit, LogisticLikelihood
from fullcount.models.optimiser import Point, Solve, maximise
from fullcount.models.rows import Rows

_LOG_VARIANCES = (-30.0, 12.0)


@dataclass(frozen=True, eq=False)
class Modes:
    """Each area's conditional mode and, there, its log likelihood, sum wv and sum wv(1 - 2p)."""

    effects: Floats
    log_likelihood: Floats
    information: Floats
    skew: Floats
    residual: Floats
    variance: Floats


def find_modes(rows: Rows, eta: Floats, weights: Floats, tau: float, start: Floats) -> Modes:
    """The conditional modes, given the fixed part `eta` and the effects' variance `tau`."""
    starts, effects = rows.area_starts, start.copy()
    sums, residual, variance = np.empty((len(start), 3)), np.empty(len(eta)), np.empty(len(eta))
    cuts = np.unique([*np.searchsorted(starts, rows.cuts[:-1]), len(start)])

    def solve(run: slice) -> None:
        a, b = cuts[run.start], cuts[run.stop]
        data = starts[a : b + 1], eta, rows.outcome, weights
        area_modes(*data, tau, effects[a:b], sums[a:b], residual, variance)

    rows.each(solve, rows.runs(len(cuts) - 1))
    return Modes(effects, sums[:, 0], sums[:, 1], sums[:, 2], residual, variance)


class LaplaceLikelihood:
    """The Laplace likelihood in the coefficients and, last, the log variance of the effects.

    `modes` belongs to the latest point. With `hold_variance`, the variance is not estimated.
    """

    modes: Modes

    def __init__(
        self,
        design: Design,
        factor: Factor,
        effects: Floats,
        weights: Floats | None = None,
        hold_variance: bool = False,
    ) -> None:
        self.design, self.factor, self.effects = design, factor, effects
        self.weights = design.rows.weights if weights is None else weights
        self.hold_variance = hold_variance

    def at(self, parameters: Floats) -> Point:
        tau = _variance(parameters)
        eta = self.design.predictor(parameters[:-1])
        modes = self.modes = find_modes(self.design.rows, eta, self.weights, tau, self.effects)
        u = self.effects = modes.effects
        ratio = tau * modes.information
        value = np.sum(modes.log_likelihood - u * u / (2 * tau) - np.log1p(ratio) / 2)
        slope = np.sum(u * u / tau - (ratio + tau * modes.skew * u / (1 + ratio)) / (1 + ratio)) / 2
        gradient = np.append(self.design.totals(modes.residual), 0 if self.hold_variance else slope)
        return Point(parameters, float(value), gradient, modes.residual, modes.variance)

    def information(self, point: Point) -> tuple[Floats, Floats]:
        """The coefficients' information with the effects eliminated, and each area's sum wv."""
        tau = _variance(point.parameters)
        cross = self.design.by_area(point.variance)
        areas = cross[:, 0].copy()
        cross *= np.sqrt(tau / (1 + tau * areas))[:, None]
        return self.design.gram(point.variance) - cross.T @ cross, areas

    def curvature(self, point: Point) -> Solve:
        information, areas = self.information(point)
        return block_solve(self.factor.renewed(information), _variance(point.parameters) * areas)


def block_solve(factor: Factor, ratios: Floats) -> Solve:
    """Solve for the coefficients and, apart from them, for the log variance."""
    information = np.sum((ratios / (1 + ratios)) ** 2) / 2
    return lambda vector: np.append(factor.solve(vector[:-1]), vector[-1] / information)


def fit_mixed(design: Design, logistic: Fit) -> Fit:
    """Fit the mixed model from the logistic fit of the same terms. A zero variance is valid."""
    rows = design.rows
    assert rows.areas is not None
    flat = LogisticLikelihood(design).at(logistic.beta)
    count = len(rows.area_starts) - 1
    residuals, information = (
        tabulate(rows.areas, count, x, *NO_LINES) for x in (flat.residual, flat.variance)
    )
    boundary = replace(logistic, effects=np.zeros(count), area_information=information)
    tau = _first_variance(residuals, information)
    if tau == 0:
        return boundary
    likelihood = LaplaceLikelihood(design, logistic.factor, np.zeros(count))
    point = likelihood.at(np.append(logistic.beta, np.log(tau)))
    best = maximise(likelihood, point, likelihood.curvature(point), rows.tolerance)
    if best.point.log_likelihood <= logistic.log_likelihood:
        return boundary
    fixed, information = likelihood.information(best.point)
    return replace(
        logistic,
        beta=best.point.parameters[:-1],
        log_likelihood=best.point.log_likelihood,
        factor=logistic.factor.renewed(fixed),
        converged=best.converged,
        iterations=best.iterations,
        sigma=float(np.sqrt(_variance(best.point.parameters))),
        effects=likelihood.effects,
        area_information=information,
    )


def sandwich(design: Design, fit: Fit) -> Floats:
    """The coefficients' covariance under design weights, taking rows as independent."""
    rows = design.rows
    eta = design.predictor(fit.beta) + (fit.effects[rows.areas] if fit.sigma else 0.0)
    p = expit(eta)
    squares = (rows.weights * (rows.outcome - p)) ** 2
    scatter = design.gram(squares)
    if fit.sigma:
        precision = fit.sigma**-2
        absorbed = design.by_area(rows.weights * p * (1 - p))
        absorbed /= absorbed[:, :1] + precision
        cross = design.by_area(squares)
        shared = absorbed.T @ (cross - absorbed * (cross[:, :1] + precision) / 2)
        scatter -= shared + shared.T
    inverse = fit.factor.root @ fit.factor.root.T
    return inverse @ scatter @ inverse


def _variance(parameters: Floats) -> float:
    return float(np.exp(np.clip(parameters[-1], *_LOG_VARIANCES)))


def _first_variance(residuals: Floats, information: Floats) -> float:
    """The best variance if each area's log likelihood were quadratic. It is 0 at the boundary."""
    grid = np.geomspace(1e-6 / information.max(), 25.0, 120)
    gains = [
        np.sum(t * residuals**2 / (1 + t * information) - np.log1p(t * information)) for t in grid
    ]
    return float(grid[np.argmax(gains)]) if max(gains) > 0 else 0.0
