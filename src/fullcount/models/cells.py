"""Rows as tables: outcomes by cell, and identical rows merged into counts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fullcount.arrays import Flags, Floats, Integers
from fullcount.models.blocks import cell_numbers
from fullcount.models.cross_kernels import NO_LINES, tabulate
from fullcount.models.layout import MAX_CELLS
from fullcount.models.rows import Rows, sums_by
from fullcount.models.terms import Term
from fullcount.sorting import ranks, stable_order

_HASHED_ROWS = 2**15  # their hash table stays in a core's own cache
_SORTED_ROWS = 2**20  # up to here, even a table of every row is quick enough


def shape_of(rows: Rows, term: Term) -> list[int]:
    """The number of levels of each variable, which is 0 for a continuous one."""
    return [len(rows.variables[name].levels) for name in term]


def outcome_table(rows: Rows, term: Term) -> Floats:
    """The weight of the rows by outcome (0, 1), then by each variable of a categorical term."""
    shape, cells = shape_of(rows, term), cell_numbers(rows, term)
    sums = [tabulate(cells, prod(shape), amounts, *NO_LINES) for amounts in rows.by_outcome]
    return np.reshape(sums, (2, *shape))


def occupied(table: Floats) -> Flags:
    """Whether each cell of an outcome table has any weight."""
    return np.asarray(table.any(axis=0))


def pure_cells(table: Floats) -> Integers:
    """The codes, one row each, of an outcome table's cells that have one outcome only."""
    return np.argwhere((table[0] > 0) != (table[1] > 0))


def merged(rows: Rows) -> Rows:
    """Identical rows as one, with their weights added."""
    names = tuple(rows.variables)
    if rows.areas is None and 0 < prod(shape_of(rows, names)) <= MAX_CELLS:
        table = outcome_table(rows, names)
        outcome, *codes = np.nonzero(table)
        columns = {name: code.astype(np.uint16) for name, code in zip(names, codes, strict=True)}
        return Rows(rows.variables, columns, outcome.astype(np.float64), table[table != 0])
    areas = [] if rows.areas is None else [rows.areas]
    key = _keys([*areas, *rows.columns.values(), rows.outcome.astype(np.uint8)])
    if np.count_nonzero(_run_starts(np.sort(key))) > 0.9 * len(rows):
        return rows
    pattern, first = _patterns(key, (areas or [key])[0])
    return replace(rows.take(first), weights=sums_by(pattern, rows.weights))


def patterns(columns: Sequence[NDArray[Any]]) -> tuple[Integers, Integers]:
    """Number the distinct rows in order of appearance: each row's number, each number's row.

    It is quicker if the first column is sorted, as the areas are.
    """
    return _patterns(_keys(columns), columns[0])


def _patterns(key: Integers, lead: NDArray[Any]) -> tuple[Integers, Integers]:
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


def _keys(columns: Sequence[NDArray[Any]]) -> Integers:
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
        key *= levels
        key += codes
        size *= levels
    return key


def _numbered(values: NDArray[Any]) -> tuple[Integers, int]:
    """Number the distinct values in order of appearance, and count them.

    A hash table is quickest while it stays in the cache, so very many values are sorted instead.
    """
    some = values[:: 1 + len(values) // _HASHED_ROWS]
    if len(values) <= _SORTED_ROWS or len(pd.unique(some)) < 0.98 * len(some):
        numbers, distinct = pd.factorize(values)
        return numbers, len(distinct)
    keys = (
        np.add(values, 0.0, dtype=np.float64).view(np.uint64)
        if values.dtype.kind == "f"
        else values
    )
    order = stable_order(keys)
    starts = np.flatnonzero(_run_starts(keys.take(order)))
    numbers = np.empty(len(values), dtype=np.int64)
    numbers[order] = ranks(stable_order(order.take(starts))).repeat(
        np.diff(starts, append=len(order))
    )
    return numbers, len(starts)


def _run_starts(values: NDArray[Any]) -> Flags:
    return np.append(True, values[1:] != values[:-1])
