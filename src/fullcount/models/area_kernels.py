"""The compiled loops over areas. An area's rows are those from `starts[area]` to the next start."""

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models.compiling import compiled
from fullcount.models.vector_kernels import bernoulli, total


@compiled
def area_modes(
    starts: Integers,
    eta: Floats,
    y: Floats,
    w: Floats,
    tau: float,
    modes: Floats,
    sums: Floats,
    residual: Floats,
    variance: Floats,
) -> None:
    """Move each area's effect to its conditional mode, given the effects' variance `tau`.

    `sums[area]` gets the log likelihood, sum wv and sum wv(1 - 2p) there. `residual` gets the
    derivative of the Laplace likelihood in each row's predictor, log-determinant included.
    """
    for area in range(len(modes)):
        a, b = starts[area], starts[area + 1]
        r, v, skew = residual[a:b], variance[a:b], np.empty(b - a)
        outcome, weight = y[a:b], w[a:b]
        u, low, high = modes[area], -np.inf, np.inf
        log_likelihood, information = 0.0, 0.0
        for _ in range(200):
            log_likelihood = bernoulli(eta[a:b], u, outcome, weight, r, v, skew)
            information = total(v)
            step = (tau * total(r) - u) / (1.0 + tau * information)
            if abs(step) < 1e-11:
                break
            low, high = (u, high) if step > 0.0 else (low, u)
            u += max(min(step, 3.0), -3.0)
            if not low < u < high:
                u = 0.5 * (low + high)
        for i in range(len(v)):
            p = outcome[i] - r[i] / max(weight[i], 1e-300)
            skew[i] = v[i] * (1.0 - 2.0 * p)
        third, spread = total(skew), tau / (1.0 + tau * information)
        for i in range(len(v)):
            r[i] += 0.5 * spread * (spread * third * v[i] - skew[i])
        modes[area] = u
        sums[area, 0], sums[area, 1], sums[area, 2] = log_likelihood, information, third


@compiled
def area_likelihoods(
    starts: Integers, eta: Floats, y: Floats, w: Floats, effects: Floats
) -> Floats:
    """The log likelihood of each area's rows at each of `effects[area]`."""
    result = np.empty_like(effects)
    for area in range(len(effects)):
        a, b = starts[area], starts[area + 1]
        work = np.empty((3, b - a))
        for k in range(effects.shape[1]):
            result[area, k] = bernoulli(
                eta[a:b], effects[area, k], y[a:b], w[a:b], work[0], work[1], work[2]
            )
    return result
