"""EM and PX-EM (Liu, Rubin and Wu, 1998) for the random-intercept model.

They maximise the marginal likelihood by adaptive quadrature, so they check the Laplace fit by
another route.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logsumexp

from fullcount.arrays import Floats
from fullcount.errors import ParameterError
from fullcount.models.design import Design
from fullcount.models.factor import Factor, factorise
from fullcount.models.frames import code_frame
from fullcount.models.loss import NODES
from fullcount.models.mixed import find_modes
from fullcount.models.model import Model
from fullcount.models.regression import fit
from fullcount.models.terms import parse_formula
from fullcount.threads import serial_blas


@dataclass(frozen=True)
class EmFit:
    """Where EM ended. `path` is the marginal log likelihood at the start and after each step."""

    coefficients: pd.Series
    sigma: float
    path: Floats
    converged: bool
    laplace: Model

    @property
    def log_likelihood(self) -> float:
        return float(self.path[-1])

    @property
    def steps(self) -> int:
        return len(self.path) - 1

    @property
    def gap(self) -> float:
        """The largest distance from a coefficient of the Laplace fit, in its standard errors."""
        other = self.laplace.coefficients
        return float(((self.coefficients - other.estimate).abs() / other.standard_error).max())


def px_em(
    frame: pd.DataFrame,
    formula: str,
    weights: str | None = None,
    random_intercept: str | None = None,
    *,
    expand: bool = True,
    tolerance: float = 1e-8,
    max_steps: int = 2_000,
) -> EmFit:
    """Fit as `fit` does, by PX-EM, or by plain EM if `expand` is off.

    It starts from coefficients of 0 and a sigma of 1, and stops when none moves by `tolerance`.
    """
    if random_intercept is None:
        raise ParameterError("EM fits the random-intercept model. Name a `random_intercept`.")
    laplace = fit(frame, formula, weights, random_intercept)
    rows = code_frame(frame, parse_formula(formula), weights, area=random_intercept)
    design = Design(rows, laplace.layout)
    beta, sigma, converged = np.zeros(design.layout.size), 1.0, False
    with serial_blas():
        # The columns that the Laplace fit leaves out as aliased stay out.
        gram = design.gram(rows.weights)
        factor = factorise(gram, scale=gram.diagonal() * (laplace.covariance.diagonal() > 0))
        nodes, chances, likelihood = _expect(design, beta, sigma)
        path = [likelihood]
        while len(path) <= max_steps and not converged:
            moved, slope = _maximise(design, factor, beta, sigma, nodes, chances, expand)
            spread = abs(slope) * float(np.sqrt((chances * nodes**2).sum(1).mean()))
            converged = max(np.abs(moved - beta).max(), abs(spread - sigma)) < tolerance
            beta, sigma = moved, spread
            nodes, chances, likelihood = _expect(design, beta, sigma)
            path.append(likelihood)
    coefficients = replace(laplace, beta=beta).coefficients.estimate
    return EmFit(coefficients, sigma, np.array(path), bool(converged), laplace)


def compare_fits(
    frame: pd.DataFrame,
    formula: str,
    weights: str | None = None,
    random_intercept: str | None = None,
    *,
    max_steps: int = 2_000,
) -> pd.DataFrame:
    """The Laplace fit, EM and PX-EM side by side. `gap` is that of `EmFit`."""
    fits = {
        name: px_em(frame, formula, weights, random_intercept, expand=expand, max_steps=max_steps)
        for name, expand in (("em", False), ("px_em", True))
    }
    laplace = fits["em"].laplace
    lines = [("laplace", laplace.sigma, laplace.log_likelihood, laplace.iterations, True, 0.0)]
    lines += [(n, f.sigma, f.log_likelihood, f.steps, f.converged, f.gap) for n, f in fits.items()]
    columns = ["method", "sigma", "log_likelihood", "steps", "converged", "gap"]
    return pd.DataFrame(lines, columns=columns)


def _expect(design: Design, beta: Floats, sigma: float) -> tuple[Floats, Floats, float]:
    """Each area's nodes in units of sigma, their posterior weights, and the log likelihood."""
    rows, eta, sigma = design.rows, design.predictor(beta), max(sigma, 1e-100)
    starts = rows.area_starts
    modes = find_modes(rows, eta, rows.weights, sigma**2, np.zeros(len(starts) - 1))
    spread = 1 / np.sqrt(1 + sigma**2 * modes.information)[:, None]
    standard, weights = np.polynomial.hermite_e.hermegauss(NODES)
    nodes = modes.effects[:, None] / sigma + spread * standard
    signed = (2 * rows.outcome - 1)[:, None] * (eta[:, None] + sigma * nodes[rows.areas])
    joint = (standard**2 - nodes**2) / 2 + np.log(spread * weights / weights.sum())
    occupied = np.diff(starts) > 0
    joint[occupied] += np.add.reduceat(
        rows.weights[:, None] * log_expit(signed), starts[:-1][occupied]
    )
    marginal = logsumexp(joint, axis=1, keepdims=True)
    return nodes, np.exp(joint - marginal), float(marginal.sum())


def _maximise(
    design: Design,
    factor: Factor,
    beta: Floats,
    slope: float,
    nodes: Floats,
    chances: Floats,
    expand: bool,
) -> tuple[Floats, float]:
    """Logistic regression on rows by nodes. Expansion frees the slope on the node's value."""
    rows = design.rows
    node, mass = nodes[rows.areas], rows.weights[:, None] * chances[rows.areas]
    for _ in range(100):
        p = expit(design.predictor(beta)[:, None] + slope * node)
        residual, variance = mass * (rows.outcome[:, None] - p), mass * p * (1 - p)
        solve = factor.renewed(design.gram(variance.sum(1))).solve
        step, rise = solve(design.totals(residual.sum(1))), 0.0
        if expand:
            cross = design.totals((variance * node).sum(1))
            along = solve(cross)
            rise = (np.vdot(residual, node) - cross @ step) / (
                np.vdot(variance, node**2) - cross @ along
            )
            step -= rise * along
        # A Newton step that moves no logit by more than 1 is sure to climb.
        reach = np.abs(design.predictor(step)).max() + abs(rise) * np.abs(nodes).max()
        beta, slope = beta + step / max(1, reach), slope + rise / max(1, reach)
        if reach < 1e-4:
            break
    return beta, float(slope)
