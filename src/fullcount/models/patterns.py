"""Numbering the distinct rows of some columns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fullcount.arrays import Flags, Integers
from fullcount.sorting import ranks, stable_order

Columns = Sequence[NDArray[Any]]

_HASHED_ROWS = 2**15  # their hash table stays in a core's own cache
_SORTED_ROWS = 2**20  # up to here, even a table of every row is quick enough


def patterns(columns: Columns) -> tuple[Integers, Integers]:
    """Number the distinct rows in order of appearance: each row's number, each number's row.

    Whole numbers must not be negative. It is quicker if the first column is sorted.
    """
    key, lead = row_keys(columns), columns[0]
    cuts, count = [0, len(key)], 0
    if np.all(lead[1:] >= lead[:-1]):  # then rows are alike only within a run of one value
        cuts[:1] = np.unique(np.searchsorted(lead, lead[::_HASHED_ROWS])).tolist()
    for low, high in pairwise(cuts):
        numbers, distinct = _numbered(key[low:high])
        np.add(numbers, count, out=key[low:high])
        count += distinct
    first = np.empty(count, dtype=np.int64)
    first[key[::-1]] = np.arange(len(key))[::-1]
    return key, first


def row_keys(columns: Columns) -> Integers:
    """One whole number for each row, which is the same only where the rows are."""
    key: Integers = np.zeros(len(columns[0]), dtype=np.int64)
    size = 1
    for values in columns:
        codes = _numbered(values)[0] if values.dtype.kind == "f" else values
        levels = int(codes.max(initial=0)) + 1
        if size * levels >= 2**62:
            key, size = _numbered(key)
            if size == len(key):  # every row is distinct already
                break
            if size * levels >= 2**62:
                codes, levels = _numbered(codes)
        key *= levels
        key += codes
        size *= levels
    return key


def count_distinct(keys: Integers) -> int:
    return int(np.count_nonzero(_run_starts(np.sort(keys))))


def _numbered(values: NDArray[Any]) -> tuple[Integers, int]:
    """Number the distinct values in order of appearance, and count them.

    A hash table is quickest while it stays in the cache, so very many values are sorted instead.
    """
    some = values[:: 1 + len(values) // _HASHED_ROWS]
    if len(values) <= _SORTED_ROWS or len(pd.unique(some)) < 0.98 * len(some):
        numbers, distinct = pd.factorize(values, use_na_sentinel=False)
        return numbers, len(distinct)
    if values.dtype.kind == "f":  # adding zero turns -0 into 0
        values = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    order = stable_order(values)
    starts = np.flatnonzero(_run_starts(values.take(order)))
    appearance = ranks(stable_order(order.take(starts)))
    numbers = np.empty(len(values), dtype=np.int64)
    numbers[order] = appearance.repeat(np.diff(starts, append=len(order)))
    return numbers, len(starts)


def _run_starts(values: NDArray[Any]) -> Flags:
    return np.append(len(values) > 0, values[1:] != values[:-1])
