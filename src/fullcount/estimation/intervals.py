"""95% limits for a sum of skewed errors, by Zou and Donner's recovery of variance estimates.

A model errs on the log odds, so the number that it finds missing is nearer lognormal than normal.
Each error gets margins of its own below and above, and those add in squares.
"""

import numpy as np
import pandas as pd
from scipy.special import exprel, stdtrit

from fullcount.arrays import Floats

SPREADS = ["variance", "below", "above"]
STEEPEST = 3.0


def squared_margins(
    variance: Floats, freedom: Floats, skewed: list[tuple[Floats, Floats]]
) -> dict[str, Floats]:
    """The `SPREADS`, which add up over independent estimates.

    `skewed` has each model's share of the variance, and the total's curvature in its log odds.
    """
    t = stdtrit(freedom, 0.975)
    symmetric = np.maximum(variance - sum(share for share, _ in skewed), 0)
    scale = t**2 * ratio(variance, symmetric + sum(share for share, _ in skewed))
    below, above = symmetric.copy(), symmetric.copy()
    for share, curvature in skewed:
        bend = np.clip(np.sqrt(scale * share) * curvature, -STEEPEST, STEEPEST)
        below += share * exprel(-bend) ** 2
        above += share * exprel(bend) ** 2
    return dict(zip(SPREADS, (variance, scale * below, scale * above), strict=True))


def with_intervals(table: pd.DataFrame, spreads: pd.DataFrame) -> pd.DataFrame:
    """Fill in the standard errors and the limits, with half a person for continuity."""
    error, below, above = (np.sqrt(spreads[name].to_numpy()) for name in SPREADS)
    below, above = (margin + np.minimum(margin, 0.5) for margin in (below, above))
    lower, upper = np.maximum(table["estimate"] - below, 0), table["estimate"] + above
    return table.assign(standard_error=error, lower=lower, upper=upper)


def ratio(above: Floats, below: Floats) -> Floats:
    """The quotient, or 0 where `below` is not positive."""
    return np.asarray(np.divide(above, below, np.zeros(len(below)), where=below > 0))
