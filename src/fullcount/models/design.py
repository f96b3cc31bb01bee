"""The products of a model matrix that is never built."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models import cross_kernels, kernels
from fullcount.models.blocks import Block, Packing, lines_of
from fullcount.models.layout import Layout
from fullcount.models.rows import Rows

BLOCK_CELLS = 500  # the occupied part of two such blocks' joint table fits in a core's own cache
SWEEP_CELLS = 4096  # where blocks are not crossed, fewer and larger ones are quicker


class Design:
    """A layout's terms on some rows, packed once to be crossed and once to be swept."""

    def __init__(self, rows: Rows, layout: Layout, block_cells: int | None = None) -> None:
        """With `block_cells`, one packing serves both, however many rows there are."""
        self.rows, self.layout = rows, layout
        self.block_cells = block_cells or min(BLOCK_CELLS, max(16, int(np.sqrt(len(rows)))))
        self._swept_limit = block_cells or min(SWEEP_CELLS, len(rows) // 64)
        self._packings: dict[int, Packing] = {}

    @property
    def crossed(self) -> Packing:
        return self._packing(self.block_cells)

    @property
    def swept(self) -> Packing:
        worthwhile = self._swept_limit >= 2 * self.block_cells
        return self._packing(self._swept_limit if worthwhile else self.block_cells)

    def _packing(self, limit: int) -> Packing:
        if limit not in self._packings:
            lanes = limit > self.block_cells
            self._packings[limit] = Packing(self.rows, self.layout, limit, lanes)
        return self._packings[limit]

    @property
    def blocks(self) -> list[Block]:
        return self.crossed.blocks

    def predictor(self, beta: Floats) -> Floats:
        """X b."""
        rows, swept = self.rows, self.swept
        table, eta = swept.to_cells(beta), np.empty(len(rows))
        rows.each(lambda at: kernels.gather(*swept.coded, table, at.start, eta[at]), rows.pieces)
        return eta

    def totals(self, amounts: Floats) -> Floats:
        """X'a."""
        swept, pieces = self.swept, self.rows.pieces
        tables = swept.tables(len(pieces))

        def add(index: int) -> None:
            piece = pieces[index]
            kernels.scatter(*swept.coded, amounts[piece], piece.start, tables[index])

        self.rows.each(add, range(len(pieces)))
        return swept.to_columns(tables)

    def cross(self, others: Sequence[Block], weights: Floats) -> Floats:
        """The other blocks' columns, one block after another, times W X."""
        ends = np.cumsum([0, *(len(other.columns) for other in others)])
        out = np.empty((ends[-1], self.layout.size))
        for other, low, high in zip(others, ends, ends[1:], strict=False):
            partners = [block for block in self.blocks if not (block.dense and other.dense)]
            cross = partial(other.cross, weights=other.scaled(weights))
            for block, part in zip(partners, self.rows.each(cross, partners), strict=True):
                out[low:high, block.columns] = part
        if dense := [index for index, other in enumerate(others) if other.dense]:
            columns, part = self._cross_dense([others[index] for index in dense], weights)
            out[np.ix_(ends[dense], columns)] = part
        return out

    def gram(self, weights: Floats) -> Floats:
        """X'WX."""
        out, blocks = np.zeros((self.layout.size, self.layout.size)), self.blocks
        amounts = {block: block.scaled(weights) for block in blocks if not block.dense}

        def fill(pair: tuple[Block, Block]) -> None:
            a, b = pair
            cross_kernels.place(a.cross(b, amounts[a]), a.columns, b.columns, out)

        self.rows.each(fill, [(a, b) for index, a in enumerate(amounts) for b in blocks[index:]])
        if dense := blocks[len(amounts) :]:
            columns, part = self._cross_dense(dense, weights)
            cross_kernels.place(part, columns, columns, out)
        return out

    def _cross_dense(self, others: Sequence[Block], weights: Floats) -> tuple[Integers, Floats]:
        """The purely continuous columns, and the others' products with them, as one matrix."""
        rows, own = self.rows, [block for block in self.blocks if block.dense]
        lines = [lines_of(rows, [block.terms[0] for block in side]) for side in (others, own)]
        given = rows.continuous[1], lines[0], lines[1]
        parts = rows.each(
            lambda at: cross_kernels.cross_dense(*given, weights[at], at.start), rows.pieces
        )
        return np.array([block.columns[0] for block in own], dtype=int), np.sum(parts, axis=0)

    def by_area(self, weights: Floats) -> Floats:
        """Each area's sum of the rows of W X."""
        assert self.rows.areas is not None
        areas = Block.indicators(self.rows.areas, len(self.rows.area_starts) - 1)
        return self.cross([areas], weights)
