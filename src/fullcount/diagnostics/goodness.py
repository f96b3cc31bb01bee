"""Goodness-of-fit tests of a logistic or mixed model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chdtri, chndtr, log_expit, ndtr, xlogy

from fullcount.diagnostics.link import Added
from fullcount.diagnostics.pooling import Patterns
from fullcount.diagnostics.smoothed import smoothed_residual
from fullcount.errors import DataError
from fullcount.models import frames
from fullcount.models.model import Model
from fullcount.models.rows import sums_by
from fullcount.threads import serial_blas

GROUPS = 10
TOLERATED_SIZE = 1e6  # the large-sample test accepts misfit that this many rows would just show

SPARSE = "over 20% of the expected counts are below 5"
BIASED = "too few patterns repeat for so many parameters"
NO_FREEDOM = "the model leaves nothing to test"


@dataclass(frozen=True)
class Goodness:
    """The tests, Hosmer and Lemeshow's table, and the number of covariate patterns."""

    tests: pd.DataFrame
    groups: pd.DataFrame
    patterns: int


def goodness_of_fit(
    model: Model,
    frame: pd.DataFrame,
    weights: str | None = None,
    *,
    design_weights: str | None = None,
    held_out: bool = False,
) -> pd.DataFrame:
    """Test a model on the rows and weights that it was fitted to, or else on `held_out` rows.

    Returns `statistic`, `df`, `p_value`, `valid` and `note` for each test. Without `df`, the
    statistic is a z and the test is two-sided. `note` says why a test is not `valid`.
    """
    with serial_blas():
        pooled = _pool(model, frame, weights, design_weights, held_out)
        return run_tests(pooled, held_out).tests


def calibration(
    model: Model,
    frame: pd.DataFrame,
    weights: str | None = None,
    *,
    design_weights: str | None = None,
    held_out: bool = False,
) -> pd.DataFrame:
    """Hosmer and Lemeshow's table: observed and expected successes by decile of risk."""
    return risk_groups(_pool(model, frame, weights, design_weights, held_out))


def run_tests(pooled: Patterns, held_out: bool = False) -> Goodness:
    added, groups = Added(pooled, held_out), risk_groups(pooled)
    observed = np.array([pooled.successes, pooled.size - pooled.successes]).clip(0)
    log_p = log_expit(np.array([pooled.eta, -pooled.eta]))
    pearson = float(np.sum(pooled.residual**2 / pooled.variance))
    deviance = 2 * float(np.sum(xlogy(observed, observed / pooled.size) - observed * log_p))
    df = len(pooled) - (0 if held_out else _parameters(pooled))
    if pooled.design_weighted and df > 0:  # Rao and Scott's first-order correction
        free = 1.0 if held_out else 1 - pooled.leverage
        effect = float(np.sum(free * pooled.spread / pooled.variance))
        pearson, deviance = pearson * df / effect, deviance * df / effect
    doubt = SPARSE if np.mean(pooled.members * np.exp(log_p) < 5) > 0.2 else ""
    grouped = float(np.sum(groups["z"] ** 2))
    grouped_df = min(len(groups) - (0 if held_out else 2), df)
    z, bias = added.osius_rojek() if df > 0 else (np.nan, 0.0)
    score, ratio, bends = added.stukel()
    tests = {
        "pearson": _chi_square(pearson, df, doubt),
        "deviance": _chi_square(deviance, df, doubt),
        "hosmer_lemeshow": _chi_square(grouped, grouped_df),
        "hosmer_lemeshow_large_sample": _chi_square(grouped, grouped_df, size=pooled.size.sum()),
        "osius_rojek": _normal(z, BIASED if bias > 1 else ""),
        "sum_of_squares": _normal(added.sum_of_squares()),
        "stukel": _chi_square(score, bends),
        "stukel_likelihood_ratio": _chi_square(ratio, bends),
    }
    if pooled.model.area is not None:
        tests["smoothed_residual"] = _chi_square(*smoothed_residual(pooled, held_out))
    columns = ["statistic", "df", "p_value", "note"]
    table = pd.DataFrame(tests.values(), pd.Index(list(tests), name="test"), columns)
    table.insert(3, "valid", table["note"] == "")
    return Goodness(table, groups, len(pooled))


def risk_groups(pooled: Patterns) -> pd.DataFrame:
    """Cut at the rows' deciles, with ties together and empty groups dropped.

    A mixed model is cut on its fixed part: an area's effect follows its own rows' outcomes, so
    groups that were cut on it would show misfit where there is none.
    """
    order = np.argsort(pooled.fixed)
    below = np.cumsum(pooled.size[order])
    ranks = (below[-1] - 1) * np.arange(1, GROUPS) // GROUPS
    cuts = pooled.fixed[order[np.searchsorted(below, ranks, side="right")]]
    group = np.searchsorted(np.unique(cuts), pooled.fixed)
    amounts = pooled.size, pooled.successes, pooled.size * pooled.p
    size, observed, expected = (sums_by(group, amount) for amount in amounts)
    variance = expected * (1 - expected / size)
    if pooled.design_weighted:
        # Each outcome's rows vary as their own weights do. The sum of (wr)² would be next to
        # nothing in a group that happens to lack the rarer outcome.
        squares = np.array([sums_by(group, part) for part in pooled.squared_weights])
        overall = np.tile(squares.sum(axis=0) / size, (2, 1))
        zeros, ones = np.divide(squares, [size - observed, observed], overall, where=squares > 0)
        variance *= (zeros * expected + ones * (size - expected)) / size
    z = (observed - expected) / np.sqrt(np.maximum(variance, 1e-150))
    columns = {"size": size, "observed": observed, "expected": expected, "z": z}
    return pd.DataFrame(columns, pd.Index(np.arange(len(size)) + 1, name="group"))


def large_sample_p_value(statistic: float, df: float, size: float) -> float:
    """Nattino, Pennell and Lemeshow's test that the misfit is more than negligible."""
    tolerated = (chdtri(df, 0.05) - df) / TOLERATED_SIZE
    return float(max(1 - chndtr(statistic, df, size * tolerated), chdtrc(df, statistic)))


def _chi_square(
    statistic: float, df: float, note: str = "", size: float = 0
) -> tuple[float, float, float, str]:
    if df < 1e-6:
        return statistic, 0.0, np.nan, NO_FREEDOM
    p_value = large_sample_p_value(statistic, df, size) if size else chdtrc(df, max(statistic, 0))
    return statistic, float(df), float(p_value), note


def _normal(z: float, note: str = "") -> tuple[float, float, float, str]:
    return z, np.nan, float(2 * ndtr(-abs(z))), NO_FREEDOM if np.isnan(z) else note


def _parameters(pooled: Patterns) -> float:
    """The rank, and what the area effects are worth after shrinkage: the leverages' sum."""
    if pooled.areas is None:
        return pooled.model.rank
    uncertain = pooled.information.covariance[2]
    return pooled.model.rank + float(np.sum(1 - pooled.precision * uncertain))


def _pool(
    model: Model,
    frame: pd.DataFrame,
    weights: str | None,
    design_weights: str | None,
    held_out: bool,
) -> Patterns:
    if frame.empty:
        raise DataError("The data have no rows.")
    if weights is design_weights is None and not held_out:
        weights, design_weights = model.weights, model.design_weights
    rows = replace(
        model.design(frame).rows,
        outcome=frames.outcome_of(frame, model.outcome),
        weights=frames.weights_of(frame, weights, design_weights),
    )
    if model.area is not None:
        rows = rows.by_area(model.area, model.area.lookup(frame))[0]
    pooled = Patterns(model, rows, design_weights is not None)
    value = pooled.successes @ pooled.eta + pooled.size @ log_expit(-pooled.eta)
    shrinkage = np.log1p(model.sigma**2 * model.area_information)
    value -= np.sum(pooled.precision * model.effects**2 + shrinkage) / 2
    if not held_out and not np.isclose(value, model.log_likelihood, rtol=1e-8, atol=1e-6):
        raise DataError(
            "The model was not fitted to these rows with these weights. Give the rows of the fit, "
            "or set `held_out=True` for other rows."
        )
    return pooled
