"""The products of a model matrix that is never built."""

import numpy as np

from fullcount.arrays import Floats
from fullcount.models import cross_kernels, kernels
from fullcount.models.blocks import Block, Packing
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

    def cross(self, other: Block, weights: Floats) -> Floats:
        """The other block's columns times W X."""
        out, weights = np.empty((len(other.columns), self.layout.size)), other.scaled(weights)

        def fill(block: Block) -> None:
            out[:, block.columns] = other.cross(block, weights)

        self.rows.each(fill, self.blocks)
        return out

    def gram(self, weights: Floats) -> Floats:
        """X'WX."""
        rows, out = self.rows, np.empty((self.layout.size, self.layout.size))
        dense = [b for b in self.blocks if b.values is not None and b.size == len(b.columns) == 1]
        tabled = [block for block in self.blocks if block not in dense]

        def fill(pair: tuple[Block, Block]) -> None:
            a, b = pair
            part = a.cross(b, amounts[a])
            out[a.columns[:, None], b.columns] = part
            out[b.columns[:, None], a.columns] = part.T

        blocks = [*tabled, *dense]
        amounts = {block: block.scaled(weights) for block in tabled}
        rows.each(fill, [(a, b) for index, a in enumerate(tabled) for b in blocks[index:]])
        if dense:  # columns that are purely continuous need no table
            _, values, slopes, _ = self.crossed.coded
            places = slopes[[self.blocks.index(block) - len(self.blocks) for block in dense]]
            parts = rows.each(
                lambda at: cross_kernels.dense_gram(values, places, weights[at], at.start),
                rows.pieces,
            )
            columns = np.concatenate([block.columns for block in dense])
            out[columns[:, None], columns] = sum(parts)
        return out

    def area_block(self) -> Block:
        """The indicators of the areas."""
        assert self.rows.areas is not None
        every = np.arange(len(self.rows.area_starts), dtype=np.uint32)
        return Block((), self.rows.areas, None, every, every[:-1], every[:-1])
