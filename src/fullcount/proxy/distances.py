"""Affinity and Hellinger distance between two distributions on the same cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fullcount.accuracy.matrices import amounts
from fullcount.arrays import Floats
from fullcount.errors import DataError, ParameterError
from fullcount.tables.codes import spelling

Distribution = ArrayLike | Mapping[Any, float]
"""Shares or counts: an array of any shape, or a mapping, series or data frame with labels."""


def affinity(p: Distribution, q: Distribution, n: int = 1) -> float:
    """The sum of sqrt(pq), from 0 to 1, for `n` independent observations."""
    return float(np.exp(log_affinity(p, q, n)))


def hellinger(p: Distribution, q: Distribution, n: int = 1) -> float:
    """H, where H squared is 2(1 - affinity). It runs from 0 to sqrt(2): it is not halved."""
    return float(np.sqrt(np.abs(2 * np.expm1(log_affinity(p, q, n)))))


def log_affinity(p: Distribution, q: Distribution, n: int = 1) -> float:
    """The logarithm of the affinity, exact even where the distributions nearly agree."""
    if n < 1:
        raise ParameterError("`n` is a number of observations: 1 or more.")
    f, g, _ = aligned(p, q)
    overlap = np.sqrt(f * g).sum()
    if overlap < 0.5:
        return n * float(np.log(overlap)) if overlap else -np.inf
    return n * float(np.log1p(-((np.sqrt(f) - np.sqrt(g)) ** 2).sum() / 2))


def binned(x: ArrayLike, y: ArrayLike, bins: int = 10) -> tuple[Floats, Floats]:
    """Count two samples of a continuous variable in bins cut at their joint quantiles."""
    first, second = np.asarray(x, float), np.asarray(y, float)
    band = bands(np.concatenate([first, second]), bins)
    one, other = (np.bincount(part, None, band.max() + 1) for part in np.split(band, [len(first)]))
    return one.astype(float), other.astype(float)


def bands(values: Floats, bins: int) -> Any:
    """Number each value's quantile band from 0. Equal values share a band."""
    if not np.isfinite(values).all():
        raise DataError("A value to be put in bands is missing or infinite. Correct or remove it.")
    ordered = np.sort(values)
    edges = np.unique(ordered[len(values) * np.arange(1, bins) // bins])
    return np.searchsorted(edges[edges < ordered[-1]], values)


def aligned(p: Any, q: Any) -> tuple[Floats, Floats, list[pd.Index] | None]:
    """Return both as shares on the same cells, and the labels of each axis if both have them.

    Labelled cells are matched by their text, and a cell that one side lacks is empty there.
    """
    p, q = (pd.Series(one, dtype=float) if isinstance(one, Mapping) else one for one in (p, q))
    labels = None
    if isinstance(p, pd.Series | pd.DataFrame) and type(p) is type(q):
        p, q = _by_text(p).align(_by_text(q), fill_value=0)
        labels = p.axes
    f, g = amounts(p, "first distribution"), amounts(q, "second distribution")
    if f.shape != g.shape:
        raise DataError(
            f"The distributions have shapes {f.shape} and {g.shape}. Give both the same cells, or "
            "label the cells."
        )
    if not (f.sum() and g.sum()):
        raise DataError("A distribution is 0 in every cell. Give shares or counts.")
    return f / f.sum(), g / g.sum(), labels


def as_labels(index: pd.Index) -> pd.Index:
    """Spell labels as codes, so that 1, 1.0 and "1" are one cell."""
    parts = [spelling([str(v) for v in index.get_level_values(at)]) for at in range(index.nlevels)]
    return pd.MultiIndex.from_arrays(parts) if len(parts) > 1 else pd.Index(parts[0])


def _by_text(table: Any) -> Any:
    for axis, index in enumerate(table.axes):
        table = table.set_axis(as_labels(index), axis=axis)
        if not table.axes[axis].is_unique:
            raise DataError("A distribution has two cells with one label. Add them together.")
    return table
