"""Terms packed into a few blocks, so that a model matrix is never built.

A block is the cross-classification of some variables, and a row lies in one cell of it. So X b is
one look-up for each block, X'r is one table for each block, and X'WX is one table for each pair of
blocks, however many terms and columns there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from math import prod

import numpy as np
from scipy import sparse

from fullcount.arrays import Floats, Integers
from fullcount.models import cross_kernels, kernels
from fullcount.models.cross_kernels import NO_LINES, AllBlocks
from fullcount.models.layout import Coding, Layout
from fullcount.models.rows import Rows
from fullcount.models.terms import MAX_ORDER, Term
from fullcount.models.vector_kernels import LANES


@dataclass(frozen=True, eq=False)
class Block:
    """Cell c has ones in the block's own columns `ones[starts[c]:starts[c + 1]]`.

    `columns` places those in the model. The ones are multiplied by the `lines` of `values`.
    """

    terms: tuple[Term, ...]
    cells: Integers
    starts: Integers
    ones: Integers
    columns: Integers
    values: Floats = field(default_factory=lambda: NO_LINES[0])
    lines: tuple[int, ...] = ()

    @classmethod
    def indicators(cls, codes: Integers, count: int) -> Block:
        """A block with one column for each code."""
        every = np.arange(count + 1, dtype=np.uint32)
        return cls((), codes, every, every[:-1], every[:-1])

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    @property
    def dense(self) -> bool:
        """Whether it is one purely continuous column, which needs no table."""
        return len(self.terms) == 1 and 0 < len(self.lines) == len(self.terms[0])

    @property
    def matrix(self) -> sparse.csr_array:
        """The ones, with a row for each cell."""
        pattern = np.ones(len(self.ones)), self.ones.astype(int), self.starts.astype(int)
        return sparse.csr_array(pattern, (self.size, len(self.columns)))

    @cached_property
    def marks(self) -> Integers:
        """For each column of a small block, the cells in which it has ones, as bits."""
        bits = np.repeat(1 << np.arange(self.size), np.diff(self.starts))
        return np.bincount(self.ones, bits, len(self.columns)).astype(np.int64)

    def scaled(self, weights: Floats) -> Floats:
        for line in self.lines:
            weights = weights * self.values[line]
        return weights

    def cross(self, other: Block, weights: Floats) -> Floats:
        """This block's columns times W times the other's, row by row."""
        out = np.zeros((len(self.columns), len(other.columns)))
        mine, theirs = ((one.cells, one.starts, one.ones) for one in (self, other))
        amounts = self.scaled(other.scaled(weights))
        cross_kernels.cross_by_rows(*mine, *theirs, amounts, *NO_LINES, out)
        return out

    def square(self, table: Floats) -> Floats:
        """The columns times W times themselves, given W's sums by cell."""
        out, ones = np.zeros((len(self.columns), len(self.columns))), (self.starts, self.ones)
        cross_kernels.cross_by_cells(table, *ones, *ones, out)
        return out


class Packing:
    """A layout's terms on some rows, in blocks of at most `limit` cells where the terms allow.

    Neighbouring rows often share a cell, and then each sum waits for the last. With `lanes`, a
    block that has room holds several copies of its cells, which the rows take in turn.
    """

    def __init__(self, rows: Rows, layout: Layout, limit: int, lanes: bool = False) -> None:
        groups = pack(layout, limit)
        (names, values), _ = rows.continuous, rows.categorical  # stacked while every core can help
        tabled = sum(bool(group.levels or not group.slopes) for group in groups)
        cells = np.empty((tabled, len(rows)), np.uint16)
        one_cell = np.zeros(len(rows), np.uint16)

        def block(index: int) -> Block:
            group, terms = groups[index], tuple(groups[index].terms)
            roomy = lanes and index < tabled and group.size * LANES <= limit
            copies = LANES if roomy else 1
            if index < tabled:
                cell_numbers(rows, tuple(group.levels), cells[index], copies)
            codings = tuple(layout.codings[term] for term in terms)
            return Block(
                terms,
                cells[index] if index < tabled else one_cell,
                *_ones((("", copies), *group.levels.items()), codings),
                layout.columns(terms),
                values,
                tuple(map(names.index, reversed(group.slopes))),  # neighbours differ in the first
            )

        self.blocks = rows.each(block, range(len(groups)))
        self.offsets = np.cumsum([0, *(block.size for block in self.blocks)])
        slopes = lines_of([block for block in self.blocks if block.lines])
        self.coded = cells, values, slopes, self.offsets
        self._size = layout.size
        counts = [block.starts[1:] - block.starts[:-1] for block in self.blocks]
        ones = [block.columns.take(block.ones) for block in self.blocks]
        self._ones = (
            np.concatenate([[0], *counts]).cumsum().astype(np.uint32),
            np.concatenate(ones).astype(np.uint32),
        )

    def cross(
        self,
        block: Block,
        rows: Integers,
        partners: Integers,
        weights: Floats,
        out: Floats,
        own: int = -1,
    ) -> None:
        """Add a block's columns times W times the `partners`' to some `rows` of `out`.

        If it is block number `own` of these, `out` is symmetric, and gets the transpose too.
        """
        given = block.cells, block.starts, block.ones, np.array(block.lines, np.int64), rows
        cross_kernels.cross_blocks(given, self._partners, partners, own, weights, out)

    @cached_property
    def _partners(self) -> AllBlocks:
        cells, values, _, offsets = self.coded
        columns = [block.columns for block in self.blocks]
        ends = np.cumsum([0, *map(len, columns)])
        return (
            cells,
            values,
            lines_of(self.blocks),
            offsets,
            *self._ones,
            ends,
            np.concatenate(columns),
        )

    def to_cells(self, beta: Floats) -> Floats:
        """What each block's terms add to the predictor, cell by cell."""
        return kernels.to_cells(*self._ones, np.ascontiguousarray(beta))

    def tables(self, count: int) -> Floats:
        """Empty tables for the kernels to add to."""
        return np.zeros((count, self.offsets[-1]))

    def to_columns(self, tables: Floats) -> Floats:
        return kernels.to_columns(*self._ones, tables, self._size)


@dataclass
class Group:
    """Terms that share a block: its slopes, its categorical variables, and its cell count."""

    slopes: Term
    levels: dict[str, int]
    size: int
    terms: list[Term]


def pack(layout: Layout, limit: int) -> list[Group]:
    """Group the terms, largest first, each where it adds the fewest cells."""
    return _pack(tuple(layout.codings.items()), limit)


@lru_cache(maxsize=512)
def _pack(codings: tuple[tuple[Term, Coding], ...], limit: int) -> list[Group]:
    sized = [(prod(count for _, count, _ in coding), term, coding) for term, coding in codings]
    by_slopes: dict[Term, list[Group]] = {}
    for size, term, coding in sorted(sized, key=lambda item: -item[0]):
        levels = {name: count for name, count, _ in coding}
        slopes = tuple(name for name in term if name not in levels)
        groups, options = by_slopes.setdefault(slopes, []), []
        for index, group in enumerate(groups):
            growth = 1
            for name, count in levels.items():
                growth *= 1 if name in group.levels else count
            if growth == 1 or group.size * growth <= limit:
                options.append((growth, group.size, index))
        if options:
            growth, _, index = min(options)
            groups[index].levels |= levels
            groups[index].size *= growth
            groups[index].terms.append(term)
        else:
            groups.append(Group(slopes, levels, size, [term]))
    return sorted(chain(*by_slopes.values()), key=lambda one: (bool(one.slopes), not one.levels))


def lines_of(blocks: Sequence[Block]) -> Integers:
    """The blocks' lines, padded with -1."""
    padded = [block.lines + (-1,) * (MAX_ORDER - len(block.lines)) for block in blocks]
    return np.array(padded, dtype=np.int64).reshape(len(blocks), MAX_ORDER)


def cell_numbers(rows: Rows, names: Term, out: Integers | None = None, copies: int = 1) -> Integers:
    """Each row's cell in the cross-classification of `names`, the last varying fastest."""
    cells = np.empty(len(rows), dtype=np.uint16) if out is None else out
    known, codes = rows.categorical
    lines = np.array([known.index(name) for name in names], dtype=np.int64)
    bases = np.array([len(rows.variables[name].levels) for name in names], dtype=np.int64)
    kernels.number_cells(codes, lines, bases, copies, cells)
    return cells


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
