"""Covariate-pattern diagnostics, kept only as summaries and binned densities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri

from fullcount.arrays import Floats, Integers
from fullcount.diagnostics.pooling import Patterns
from fullcount.models.model import Model

BINS = (90, 60)
RESIDUAL = "standardised residual"
QUANTILES = {"median": 0.5, "90%": 0.9, "99%": 0.99, "99.9%": 0.999}
CUTOFFS = {"leverage": 0.2, RESIDUAL: 2.0, "change in chi-square": 4.0, "change in beta": 1.0}


@dataclass(frozen=True)
class Binned:
    """The patterns in each cell of a grid with centres `x` (the fitted probability) and `y`."""

    x: Floats
    y: Floats
    counts: Integers


@dataclass(frozen=True)
class Influence:
    """For each measure, a line of `summary` on its absolute value, and its density."""

    summary: pd.DataFrame
    densities: dict[str, Binned]


def pattern_measures(pooled: Patterns) -> dict[str, Floats]:
    """Each pattern's measures. One that is fitted exactly has a leverage of 1 and no other."""
    leverage = pooled.leverage
    left = np.where(leverage < 1 - 1e-8, 1 - leverage, np.nan)
    residual = pooled.residual / np.sqrt(pooled.variance * left)
    measures = leverage, residual, residual**2, residual**2 * leverage / left
    return dict(zip(CUTOFFS, measures, strict=True))


def summarise_patterns(pooled: Patterns) -> Influence:
    lines, densities = [], {}
    for name, values in pattern_measures(pooled).items():
        known = ~np.isnan(values)
        if known.any():
            sizes = np.abs(values[known])
            quantiles = np.quantile(sizes, list(QUANTILES.values()))
            lines.append((name, *quantiles, CUTOFFS[name], np.mean(sizes > CUTOFFS[name])))
            densities[name] = _binned(pooled.p[known], values[known], log=name != RESIDUAL)
    columns = ["measure", *QUANTILES, "cutoff", "share_beyond"]
    return Influence(pd.DataFrame(lines, columns=columns), densities)


def area_quantiles(model: Model) -> pd.DataFrame:
    """The Q-Q plot of the area effects, each over its own standard deviation under the model.

    `lower` and `upper` bound each order statistic of a normal sample with probability 0.95.
    """
    sampled = (model.area_information > 0) & (model.sigma > 0)
    ratio = model.sigma**2 * model.area_information[sampled]
    effects = np.sort(model.effects[sampled] / (model.sigma * np.sqrt(ratio / (1 + ratio))))
    ranks = np.arange(len(effects)) + 1
    lower, normal, upper = ndtri(betaincinv(ranks, ranks[::-1], [[0.025], [0.5], [0.975]]))
    return pd.DataFrame({"normal": normal, "effect": effects, "lower": lower, "upper": upper})


def _binned(x: Floats, y: Floats, log: bool) -> Binned:
    if log:  # values near zero are of no interest, and would stretch the axis
        y = np.log(y.clip(max(float(np.quantile(y, 0.005)), 1e-12)))
    cell, centres = np.zeros(len(x), dtype=np.int64), []
    for values, count in zip((x, y), BINS, strict=True):
        low, step = values.min(), max(np.ptp(values), 1e-9) / count
        cell = cell * count + ((values - low) / step).astype(np.int64).clip(0, count - 1)
        centres.append(low + step * (np.arange(count) + 0.5))
    counts = np.bincount(cell, minlength=BINS[0] * BINS[1]).reshape(BINS)
    return Binned(centres[0], np.exp(centres[1]) if log else centres[1], counts)
