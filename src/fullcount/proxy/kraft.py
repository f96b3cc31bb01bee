"""Kraft's test of one distribution against another. It has no significance level.

For the test expanded by a second statistic, give joint tables: rows t1, columns t2.
"""

from dataclasses import dataclass
from itertools import combinations
from math import ceil, comb, inf, log
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln, xlogy

from fullcount.arrays import Floats
from fullcount.errors import DataError, ParameterError
from fullcount.proxy.distances import Distribution, affinity, aligned, as_labels, log_affinity

MOST_COUNTS = 2_000_000
"""The size of the list of possible samples up to which error probabilities are summed."""
TIE = 1e-12


@dataclass(frozen=True)
class KraftTest:
    """`choice` is 0 or 1, and `bound` caps the sum of the two error probabilities."""

    choice: int
    log_ratio: float
    bound: float


@dataclass(frozen=True)
class KraftErrors:
    """The chance of choosing wrongly under each hypothesis, and the bound on their sum."""

    under_first: float
    under_second: float
    bound: float

    @property
    def total(self) -> float:
        return self.under_first + self.under_second


def kraft_test(observations: Any, f0: Distribution, f1: Distribution) -> KraftTest:
    """Choose `f1` if the observations are likelier under it. A tie goes to `f0`.

    An observation is a cell's label or position, or a pair of them for joint tables.
    """
    first, second, labels = aligned(f0, f1)
    seen = list(observations)
    axes = labels or [as_labels(pd.RangeIndex(size)) for size in first.shape]
    cells = axes[0] if len(axes) == 1 else pd.MultiIndex.from_product(axes)
    places = cells.get_indexer(as_labels(pd.Index(seen)))
    counts = np.bincount(places[places >= 0], None, first.size)
    with np.errstate(invalid="ignore"):
        ratio = xlogy(counts, second.ravel()).sum() - xlogy(counts, first.ravel()).sum()
    if (places < 0).any() or np.isnan(ratio):
        raise DataError(
            "The observations are impossible under both distributions. Check that they are coded "
            "like the cells."
        )
    return KraftTest(int(ratio > TIE * len(seen)), float(ratio), affinity(f0, f1, len(seen)))


def kraft_errors(f0: Distribution, f1: Distribution, n: int = 1) -> KraftErrors:
    """The exact error probabilities for `n` observations; NaN if there are too many to sum."""
    bound = affinity(f0, f1, n)
    first, second = (shares.ravel() for shares in aligned(f0, f1)[:2])
    if n > 1:
        if comb(n + len(first) - 1, n) * len(first) > MOST_COUNTS:
            return KraftErrors(np.nan, np.nan, bound)
        first, second = _multinomials(n, first, second)
    chosen = second > first * (1 + TIE * n)
    return KraftErrors(float(first[chosen].sum()), float(second[~chosen].sum()), bound)


def kraft_sample_size(f0: Distribution, f1: Distribution, error: float = 0.05) -> float:
    """The observations that keep the two errors' sum within `error`: infinite if f0 is f1."""
    if not 0 < error < 1:
        raise ParameterError("`error` is a probability: above 0 and below 1.")
    slope = log_affinity(f0, f1)
    return max(1, ceil(log(error) / slope)) if slope < -(TIE**2) else inf


def _multinomials(n: int, *distributions: Floats) -> list[Floats]:
    """The probability of every way to spread n observations over the cells."""
    cells = len(distributions[0])
    bars = np.array(list(combinations(range(n + cells - 1), cells - 1)), dtype=int)
    counts = np.diff(bars, prepend=-1, append=n + cells - 1) - 1
    orders = gammaln(n + 1) - gammaln(counts + 1).sum(1)
    return [np.exp(orders + xlogy(counts, shares).sum(1)) for shares in distributions]
