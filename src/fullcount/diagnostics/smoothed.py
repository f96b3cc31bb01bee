"""Sturdivant and Hosmer's smoothed residual test, with knots so that nothing is n by n."""

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.diagnostics.pooling import Patterns, Products
from fullcount.models.blocks import Block
from fullcount.models.rows import sums_by

MAX_KNOTS = 500


def smoother(risk: Floats, size: Floats) -> tuple[Integers, Floats]:
    """For each pattern, the knot at or below its rank, and its weights there and at the next.

    Tied rows share their middle rank, so neither their order nor their merging matters.
    """
    values, tie = np.unique(risk, return_inverse=True)
    tied, total = sums_by(tie, size, len(values)), size.sum()
    width = max(np.sqrt(total) / 4, total / MAX_KNOTS)
    beyond, knot = np.modf((np.cumsum(tied) - tied / 2)[tie] / width)
    knots = knot.astype(np.int64) + np.arange(2)[:, None]
    kernel = 1 - np.array([beyond, 1 - beyond]) ** 3
    # The floor keeps a knot that reaches only a row or two from outweighing the others.
    reach = np.maximum(sums_by(knots.ravel(), (kernel * size).ravel()), width / 2)
    return knots[0], kernel / reach[knots]


def smoothed_residual(pooled: Patterns, held_out: bool = False) -> tuple[float, float]:
    """The sum of squared smoothed residuals, scaled to a chi-square, and its degrees of freedom.

    With Λ the smoother, the smoothed residuals are about B r + g, where B = Λ - A Q' allows for
    the fit and g for the shrinkage of the area effects. Rows are ranked on the fixed part: ranks
    that followed the area effects would reject sound models whose areas are small.
    """
    knot, kernel = smoother(pooled.fixed, pooled.size)
    count, spread = int(knot.max()) + 2, pooled.spread

    def smooth(amounts: Floats, weights: Floats = kernel) -> Floats:
        return sum(
            (sums_by(knot + side, weights[side] * amounts, count) for side in (0, 1)),
            np.zeros(count),
        )

    beside = np.diag(sums_by(knot, kernel[0] * kernel[1] * spread, count - 1), 1)
    covariance = np.diag(smooth(spread, kernel**2)) + beside + beside.T
    squares = np.sum(kernel**2, axis=0)
    shift, slope = np.zeros(count), np.zeros(len(pooled))
    if not held_out:
        blocks = [Block.indicators((knot + side).astype(np.uint32), count) for side in (0, 1)]

        def cross(weights: Floats) -> Floats:
            low, high = (pooled.cross(blocks[side], kernel[side] * weights) for side in (0, 1))
            return low + high

        moved, products = cross(pooled.variance), pooled.products
        taken = pooled.information.solve(moved)
        if pooled.design_weighted:
            moved, products = cross(spread), Products(pooled, spread)
        shared = (moved - products.after(taken) / 2) @ taken.T
        covariance -= shared + shared.T
        fixed, areas = np.split(taken, [pooled.design.layout.size], axis=1)
        squares += pooled.quadratic(fixed.T @ fixed, areas.T @ fixed, np.sum(areas**2, axis=0))
        for side, block in enumerate(blocks):
            own = 0.0 if pooled.areas is None else areas[knot + side, pooled.areas]
            squares -= 2 * kernel[side] * (pooled.lookup(block, fixed) + own)
        if pooled.areas is not None:
            shift = areas @ pooled.model.effects * pooled.precision
            slope = kernel[0] * shift[knot] + kernel[1] * shift[knot + 1]
            slope = 2 * (slope - pooled.predictor(shift @ taken))
    mean = shift @ shift + np.trace(covariance)
    variance = 2 * np.sum(covariance**2) + np.sum(
        squares**2 * pooled.kurtosis + slope**2 * spread + 2 * squares * slope * pooled.skew
    )
    if variance <= 0 or mean <= 1e-9 * smooth(spread, kernel**2).sum():
        return np.nan, 0.0
    statistic = np.sum(smooth(pooled.residual) ** 2)
    return float(2 * mean * statistic / variance), float(2 * mean**2 / variance)
