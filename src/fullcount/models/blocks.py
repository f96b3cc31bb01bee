"""Terms packed into a few blocks, so that a model matrix is never built.

A block is the cross-classification of some variables, and a row lies in one cell of it. So X b is
one look-up for each block, X'r is one table for each block, and X'WX is one table for each pair of
blocks, however many terms and columns there are.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models import cross_kernels, kernels
from fullcount.models.layout import Coding, Layout
from fullcount.models.rows import Rows
from fullcount.models.terms import Term

TABLE_CELLS = 2**22
NO_VALUES = np.zeros(0)


@dataclass(frozen=True, eq=False)
class Block:
    """Cell c has ones in the block's own columns `ones[starts[c]:starts[c + 1]]`.

    `columns` places those in the model. The ones are multiplied by `values`, if there are any.
    """

    terms: tuple[Term, ...]
    cells: Integers
    values: Floats | None
    starts: Integers
    ones: Integers
    columns: Integers

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def scaled(self, weights: Floats) -> Floats:
        return weights if self.values is None else weights * self.values

    def cross(self, other: "Block", weights: Floats) -> Floats:
        """This block's columns times the other's. `weights` already hold this block's values."""
        out = np.zeros((len(self.columns), len(other.columns)))
        values = NO_VALUES if other.values is None else other.values
        cells = self.cells, other.cells
        kernel = cross_kernels.cross_by_rows
        if other is self or 1 in (self.size, other.size):  # one block's cells say it all
            wide = other if self.size == 1 else self
            weights, values = (
                cross_kernels.tabulate(wide.cells, wide.size, weights, values),
                NO_VALUES,
            )
            every = np.arange(wide.size)
            cells = (
                (every % self.size).astype(self.cells.dtype),
                (every % other.size).astype(other.cells.dtype),
            )
        elif self.size * other.size <= min(2 * len(weights), TABLE_CELLS):
            kernel = cross_kernels.cross_by_table
        mine, theirs = (cells[0], self.starts, self.ones), (cells[1], other.starts, other.ones)
        kernel(*mine, *theirs, values, weights, out)
        return out


class Packing:
    """A layout's terms on some rows, in blocks of at most `limit` cells where the terms allow.

    Neighbouring rows often share a cell, and then each sum waits for the last. With `lanes`, a
    block that has room holds several copies of its cells, which the rows take in turn.
    """

    def __init__(self, rows: Rows, layout: Layout, limit: int, lanes: bool = False) -> None:
        groups = pack(layout, limit)
        values, slopes = rows.products([group.slopes for group in groups if group.slopes])
        cells, plain = np.empty((len(groups), len(rows)), np.uint16), len(groups) - len(slopes)

        def block(index: int) -> Block:
            group = groups[index]
            copies = kernels.LANES if lanes and 1 < group.size <= limit // kernels.LANES else 1
            cell_numbers(rows, tuple(group.levels), cells[index], copies)
            codings = tuple(layout.codings[term] for term in group.terms)
            starts, ones = _ones((("", copies), *group.levels.items()), codings)
            own = values[slopes[index - plain]] if group.slopes else None
            terms = tuple(group.terms)
            return Block(terms, cells[index], own, starts, ones, layout.columns(terms))

        self.blocks = rows.each(block, range(len(groups)))
        self.offsets = np.cumsum([0, *(block.size for block in self.blocks)])
        self.coded = cells, values, slopes, self.offsets
        self._size = layout.size
        self._counts = np.concatenate([np.diff(block.starts) for block in self.blocks])
        self._columns = np.concatenate([block.columns.take(block.ones) for block in self.blocks])

    def to_cells(self, beta: Floats) -> Floats:
        """What each block's terms add to the predictor, cell by cell."""
        return kernels.to_cells(self._counts, self._columns, np.ascontiguousarray(beta))

    def tables(self, count: int) -> Floats:
        """Empty tables for the kernels to add to."""
        return np.zeros((count, self.offsets[-1]))

    def to_columns(self, tables: Floats) -> Floats:
        return kernels.to_columns(self._counts, self._columns, tables.sum(axis=0), self._size)


@dataclass
class Group:
    """Terms that share a block: its slopes, its categorical variables, and its cell count."""

    slopes: Term
    levels: dict[str, int]
    size: int
    terms: list[Term]


def pack(layout: Layout, limit: int) -> list[Group]:
    """Group the terms, largest first, each where it adds the fewest cells. Slopes come last."""
    return _pack(tuple(layout.codings.items()), limit)


@lru_cache(maxsize=512)
def _pack(codings: tuple[tuple[Term, Coding], ...], limit: int) -> list[Group]:
    sized = [(prod(count for _, count, _ in coding), term, coding) for term, coding in codings]
    groups: list[Group] = []
    for size, term, coding in sorted(sized, key=lambda item: -item[0]):
        levels = {name: count for name, count, _ in coding}
        slopes = tuple(name for name in term if name not in levels)
        options = []
        for index, group in enumerate(groups):
            growth = 1
            for name, count in levels.items():
                growth *= 1 if name in group.levels else count
            if group.slopes == slopes and (growth == 1 or group.size * growth <= limit):
                options.append((growth, group.size, index))
        if options:
            growth, _, index = min(options)
            groups[index].levels |= levels
            groups[index].size *= growth
            groups[index].terms.append(term)
        else:
            groups.append(Group(slopes, levels, size, [term]))
    return sorted(groups, key=lambda group: bool(group.slopes))


def cell_numbers(rows: Rows, names: Term, out: Integers | None = None, copies: int = 1) -> Integers:
    """Each row's cell in the cross-classification of `names`, the last varying fastest."""
    cells = np.empty(len(rows), dtype=np.uint16) if out is None else out
    cells[:] = _turns(len(rows), copies) if copies > 1 else 0
    for name in names:
        kernels.add_digit(cells, len(rows.variables[name].levels), rows.columns[name])
    return cells


@lru_cache(maxsize=4)
def _turns(size: int, copies: int) -> Integers:
    return np.tile(np.arange(copies, dtype=np.uint16), size // copies + 1)[:size]


@lru_cache(maxsize=1024)
def _ones(
    levels: tuple[tuple[str, int], ...], codings: tuple[Coding, ...]
) -> tuple[Integers, Integers]:
    shape = [count for _, count in levels]
    grid = np.indices(shape).reshape(len(shape), prod(shape))
    codes = {name: grid[axis] for axis, (name, _) in enumerate(levels)}
    column = np.zeros((prod(shape), len(codings)), dtype=np.int64)
    present = np.ones(column.shape, dtype=bool)
    first = 0
    for index, coding in enumerate(codings):
        width = 1
        for name, count, left_out in coding:
            kept = count - (left_out >= 0)
            place = codes[name] - ((codes[name] > left_out) & (left_out >= 0))
            column[:, index] = column[:, index] * kept + place
            present[:, index] &= codes[name] != left_out
            width *= kept
        column[:, index] += first
        first += width
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    return starts.astype(np.uint32), column[present].astype(np.uint32)
