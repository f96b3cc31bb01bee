"""Rows as tables: outcomes by cell, and identical rows merged into counts."""

from dataclasses import replace
from math import prod

import numpy as np

from fullcount.arrays import Flags, Floats, Integers
from fullcount.models.blocks import cell_numbers
from fullcount.models.cross_kernels import NO_LINES, tabulate
from fullcount.models.layout import MAX_CELLS
from fullcount.models.patterns import count_distinct, patterns, row_keys
from fullcount.models.rows import Rows, sums_by
from fullcount.models.terms import Term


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
    keys = row_keys([*areas, *rows.columns.values(), rows.outcome.astype(np.uint8)])
    if count_distinct(keys) > 0.9 * len(rows):
        return rows
    pattern, first = patterns([*areas, keys])
    return replace(rows.take(first), weights=sums_by(pattern, rows.weights))
