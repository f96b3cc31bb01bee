"""The products of a model matrix that is never built.

Terms are packed into a few blocks. A block is the cross-classification of some variables, and a
row lies in one cell of it. So X b is one look-up for each block, X'r is one table for each block,
and X'WX is one table for each pair of blocks, however many terms and columns there are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, TypeVar

import numpy as np

from fullcount import threads
from fullcount.arrays import Floats, Integers
from fullcount.models import kernels
from fullcount.models.layout import Coding, Layout
from fullcount.models.rows import Rows, sums_by
from fullcount.models.terms import Term

Item = TypeVar("Item")
Result = TypeVar("Result")

PIECE = 48 * kernels.STRIP  # rows that one thread takes at a time
BLOCK_CELLS = 500  # the occupied part of two such blocks' joint table fits in a core's own cache
TABLE_CELLS = 2**22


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
        """This block's columns times the other's. `weights` already hold both blocks' values."""
        if other is self:
            cells = np.arange(self.size, dtype=self.cells.dtype)
            sums = tabulate(self.cells, self.size, weights)
            return self._cross(kernels.cross_by_rows, cells, self, cells, sums)
        small = self.size * other.size <= min(2 * len(weights), TABLE_CELLS)
        kernel = kernels.cross_by_table if small else kernels.cross_by_rows
        return self._cross(kernel, self.cells, other, other.cells, weights)

    def _cross(
        self, kernel: Any, mine: Integers, other: "Block", theirs: Integers, weights: Floats
    ) -> Floats:
        out = np.zeros((len(self.columns), len(other.columns)))
        kernel(mine, self.starts, self.ones, theirs, other.starts, other.ones, weights, out)
        return out


class Design:
    """A layout's terms on some rows."""

    def __init__(self, rows: Rows, layout: Layout, block_cells: int | None = None) -> None:
        self.rows, self.layout = rows, layout
        limit = block_cells or min(BLOCK_CELLS, max(16, int(np.sqrt(len(rows)))))
        groups = pack(layout, limit)
        sloped = sum(bool(group.slopes) for group in groups)
        self.cells = np.zeros((len(groups), len(rows)), dtype=np.uint16)
        self.values = np.ones((sloped, len(rows)))
        self.blocks = self.each(
            lambda index: self._block(groups[index], index, index - len(groups) + sloped),
            range(len(groups)),
        )
        self.offsets = np.cumsum([0, *(block.size for block in self.blocks)])
        counts = np.concatenate([np.diff(block.starts) for block in self.blocks])
        self._cell = np.repeat(np.arange(len(counts)), counts)
        self._column = np.concatenate([block.columns[block.ones] for block in self.blocks])
        self.pieces = [slice(low, low + PIECE) for low in range(0, len(rows), PIECE)]

    def _block(self, group: "Group", index: int, slope: int) -> Block:
        cells = cell_numbers(self.rows, tuple(group.levels), self.cells[index])
        for name in group.slopes:
            self.values[slope] *= self.rows.columns[name]
        codings = tuple(self.layout.codings[term] for term in group.terms)
        starts, ones = _ones(tuple(group.levels.items()), codings)
        values = self.values[slope] if group.slopes else None
        columns = self.layout.columns(group.terms)
        return Block(tuple(group.terms), cells, values, starts, ones, columns)

    def each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Map over threads, where there are enough rows to repay handing the work over."""
        if len(self.rows) <= 2 * PIECE:
            return [function(item) for item in items]
        return threads.each(function, items)

    def to_cells(self, beta: Floats) -> Floats:
        """What each block's terms add to the predictor, cell by cell."""
        return sums_by(self._cell, beta[self._column], self.offsets[-1])

    def lanes(self) -> Floats:
        """Empty tables for the kernels to add to, one for each piece."""
        return np.zeros((len(self.pieces), self.offsets[-1], kernels.LANES))

    def to_columns(self, lanes: Floats) -> Floats:
        sums = lanes.sum(axis=0).sum(axis=1)[self._cell]
        return sums_by(self._column, sums, self.layout.size)

    def predictor(self, beta: Floats) -> Floats:
        """X b."""
        table, eta = self.to_cells(beta), np.empty(len(self.rows))
        coded = self.cells, self.values, self.offsets
        self.each(lambda piece: kernels.gather(*coded, table, piece.start, eta[piece]), self.pieces)
        return eta

    def cell_sums(self, amounts: Floats) -> Floats:
        lanes = self.lanes()

        def add(index: int) -> None:
            piece = self.pieces[index]
            kernels.scatter(
                self.cells, self.values, self.offsets, amounts[piece], piece.start, lanes[index]
            )

        self.each(add, range(len(self.pieces)))
        return lanes

    def totals(self, amounts: Floats) -> Floats:
        """X'a."""
        return self.to_columns(self.cell_sums(amounts))

    def cross(self, other: Block, weights: Floats) -> Floats:
        """The other block's columns times W X."""
        out, weights = np.empty((len(other.columns), self.layout.size)), other.scaled(weights)

        def fill(block: Block) -> None:
            out[:, block.columns] = other.cross(block, block.scaled(weights))

        self.each(fill, self.blocks)
        return out

    def gram(self, weights: Floats) -> Floats:
        """X'WX."""
        out = np.empty((self.layout.size, self.layout.size))
        dense = [b for b in self.blocks if b.values is not None and b.size == len(b.columns) == 1]
        tabled = [block for block in self.blocks if block not in dense]

        def fill(pair: tuple[Block, Block]) -> None:
            a, b = pair
            part = a.cross(b, a.scaled(amounts[b]))
            out[a.columns[:, None], b.columns] = part
            out[b.columns[:, None], a.columns] = part.T

        def product(piece: slice) -> Floats:
            values = np.array([block.values[piece] for block in dense if block.values is not None])
            return np.asarray((values * weights[piece]) @ values.T)

        blocks = [*tabled, *dense]
        amounts = dict(zip(blocks, self.each(lambda b: b.scaled(weights), blocks), strict=True))
        self.each(fill, [(a, b) for index, a in enumerate(tabled) for b in blocks[index:]])
        if dense:  # columns that are purely continuous need no table
            columns = np.concatenate([block.columns for block in dense])
            out[columns[:, None], columns] = sum(self.each(product, self.pieces))
        return out

    def area_block(self) -> Block:
        """The indicators of the areas."""
        assert self.rows.areas is not None
        every = np.arange(len(self.rows.area_starts), dtype=np.uint32)
        return Block((), self.rows.areas, None, every, every[:-1], every[:-1])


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


def cell_numbers(rows: Rows, names: Term, out: Integers | None = None) -> Integers:
    """Each row's cell in the cross-classification of `names`, the last varying fastest."""
    cells = np.zeros(len(rows), dtype=np.uint16) if out is None else out
    for index, name in enumerate(names):
        if index:
            cells *= len(rows.variables[name].levels)
        cells += rows.columns[name]
    return cells


def tabulate(cells: Integers, size: int, amounts: Floats) -> Floats:
    """The sum of the amounts in each cell."""
    lanes, offsets = np.zeros((size, kernels.LANES)), np.array([0, size])
    kernels.scatter(cells[None, :], np.empty((0, 0)), offsets, amounts, 0, lanes)
    return np.asarray(lanes.sum(axis=1))


@lru_cache(maxsize=4096)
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
