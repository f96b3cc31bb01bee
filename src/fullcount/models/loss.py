"""Probabilities, and -2 log likelihood on rows that a model was not fitted to."""

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from fullcount.arrays import Flags, Floats, Integers
from fullcount.models.area_kernels import area_likelihoods
from fullcount.models.mixed import find_modes
from fullcount.models.rows import Rows

NODES = 15
DRAWS = 3_000


def averaged_probability(eta: Floats, sigma: float) -> Floats:
    """E[expit(eta + u)] over a normal area effect: the probability in an unsampled area."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(15 + int(25 * min(sigma, 5)))
    result = np.zeros(len(eta))
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        result += weight * expit(eta + sigma * node)
    return result


def conditional_predictor(
    eta: Floats, areas: Integers, sigma: float, effects: Floats, sampled: Flags
) -> Floats:
    """The logit of each row's probability given its area's effect. Area -1 is unsampled."""
    result = eta + effects[areas]
    unsampled = (areas < 0) | ~sampled[areas]
    if unsampled.any():
        below = averaged_probability(-np.abs(eta[unsampled]), sigma)
        result[unsampled] = np.sign(eta[unsampled]) * (np.log1p(-below) - np.log(below))
    return result


def bernoulli_loss(rows: Rows, eta: Floats) -> float:
    return float(-2 * np.sum(rows.weights * log_expit((2 * rows.outcome - 1) * eta)))


def marginal_loss(
    rows: Rows, eta: Floats, sigma: float, draws: np.random.Generator | None = None
) -> float:
    """The loss with each area's effect integrated out.

    By adaptive Gauss-Hermite quadrature or, given `draws`, as a mean over simulated effects.
    """
    if sigma == 0:
        return bernoulli_loss(rows, eta)
    count = len(rows.area_starts) - 1
    if draws is None:
        modes = find_modes(rows, eta, rows.weights, sigma**2, np.zeros(count))
        spread = 1 / np.sqrt(modes.information + 1 / sigma**2)[:, None]
        nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
        effects = modes.effects[:, None] + spread * nodes
        density = (nodes**2 - (effects / sigma) ** 2) / 2 + np.log(spread / sigma)
        log_weights = density + np.log(weights / weights.sum())
    else:
        effects = draws.normal(0, sigma, (count, DRAWS))
        log_weights = np.full(DRAWS, -np.log(DRAWS))
    values = area_likelihoods(rows.area_starts, eta, rows.outcome, rows.weights, effects)
    return float(-2 * logsumexp(values + log_weights, axis=1).sum())
