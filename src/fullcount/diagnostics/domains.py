"""Observed against fitted rates by domain, with a rough screen for lack of fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betainc

from fullcount.arrays import Flags, Floats, Integers
from fullcount.models.patterns import patterns
from fullcount.models.rows import sums_by
from fullcount.tables.prepared import Survey


@dataclass(frozen=True)
class DomainFit:
    """One line for each of a domain's cells that the survey occupies, in level order.

    After the domain's columns, `table` has `respondents`, `zeros` (those with outcome 0), the
    `observed` and `fitted` rates, `z`, `p_value` and `flagged`.
    """

    domain: tuple[str, ...]
    table: pd.DataFrame
    design_effect: float


def domain_fit(
    survey: Survey,
    domain: Sequence[str],
    probability: Floats,
    weights: Floats | None = None,
    false_discovery_rate: float = 0.05,
) -> DomainFit:
    """Compare the outcome with `probability`, which has one value for each row of the survey.

    `weights` are the fit's, on any scale. The design effect is pooled over all the cells of
    cluster by domain. An empty `domain` is the whole survey.
    """
    frame, unit = survey.frame, survey.design.cluster or survey.design.household
    w = np.ones(len(frame)) if weights is None else weights
    y = frame[survey.outcome].to_numpy(np.float64)
    codes = [pd.factorize(frame[name], sort=True)[0] for name in domain]
    cell, first = patterns([np.zeros(len(frame), dtype=np.int64), *codes])
    residual, variance = w * (y - probability), w * w * probability * (1 - probability)
    if unit is not None:
        residual = sums_by(patterns([cell, frame[unit].to_numpy()])[0], residual)
    plain = unit is None and weights is None
    effect = 1.0 if plain else max(1.0, float(residual @ residual / variance.sum()))
    with np.errstate(divide="ignore", invalid="ignore"):
        size = sums_by(cell, w)
        observed, fitted = (sums_by(cell, w * rate) / size for rate in (y, probability))
        spread = effect * sums_by(cell, variance) / size**2
        z, p_value = (observed - fitted) / np.sqrt(spread), _tail(observed, fitted, spread)
    figures = {
        "respondents": np.bincount(cell),
        "zeros": np.bincount(cell[y == 0], minlength=len(first)),
        "observed": observed,
        "fitted": fitted,
        "z": z,
        "p_value": p_value,
        "flagged": discoveries(p_value, false_discovery_rate),
    }
    labels = frame[list(domain)].iloc[first].reset_index(drop=True)
    labels.columns = [f"{name}_level" if name in figures else name for name in domain]
    order: Integers = np.lexsort([first, *(code[first] for code in reversed(codes))])
    table = labels.assign(**figures).iloc[order].reset_index(drop=True)
    return DomainFit(tuple(domain), table, effect)


def discoveries(p_values: Floats, rate: float) -> Flags:
    """The tests that the Benjamini-Hochberg procedure rejects. A missing p-value is no test."""
    ranked = np.sort(p_values[~np.isnan(p_values)])
    passed = ranked[ranked * len(ranked) <= rate * np.arange(1, len(ranked) + 1)]
    return np.asarray(p_values <= passed.max(initial=-1.0))


def _tail(observed: Floats, fitted: Floats, variance: Floats) -> Floats:
    """Two-sided p-values from the binomial rate that has this mean and variance.

    Most small domains expect only one or two misses, and normal tails would flag many by chance.
    """
    size = fitted * (1 - fitted) / variance
    ones, zeros = size * observed + 0.5, size * (1 - observed) + 0.5
    return np.asarray(
        2 * np.minimum(betainc(ones, zeros, fitted), betainc(zeros, ones, 1 - fitted))
    )
