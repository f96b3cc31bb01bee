"""The products of a model matrix that is never built."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models import cross_kernels, kernels
from fullcount.models.blocks import Block, Packing, lines_of
from fullcount.models.layout import Layout
from fullcount.models.rows import Rows

BLOCK_CELLS = 500  # the occupied part of two such blocks' joint table fits in a core's own cache
SWEEP_CELLS = 4096  # where blocks are not crossed, fewer and larger ones are quicker
FEW_DENSE = 3  # fewer purely continuous columns than this are crossed one by one
DENSE_BATCH = 64  # more are crossed as matrices, of up to this many
DENSE_CELLS = 16  # and so are the blocks that they meet, of up to this many cells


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
        rows.sweep(
            lambda cuts, _: kernels.gather(*swept.coded, table, cuts[0], eta[cuts[0] : cuts[-1]])
        )
        return eta

    def totals(self, amounts: Floats) -> Floats:
        """X'a."""
        return self.swept.to_columns(self._by_cell(self.swept, amounts))

    def squares(self, weights: Floats) -> dict[Block, Floats]:
        """Each block's own part of X'WX, from one sweep."""
        sums = self._by_cell(self.crossed, weights, power=2).sum(axis=0)
        tables = zip(self.blocks, np.split(sums, self.crossed.offsets[1:-1]), strict=True)
        return {block: block.square(table) for block, table in tables}

    def _by_cell(self, packing: Packing, amounts: Floats, power: int = 1) -> Floats:
        """Each piece's sums by cell of the amounts, times a power of the blocks' values."""
        cells, values, slopes, offsets = packing.coded
        coded = cells, values, slopes.repeat(power, axis=1), offsets
        tables = packing.tables(len(self.rows.pieces))
        self.rows.sweep(lambda cuts, at: kernels.scatter_pieces(*coded, amounts, cuts, tables[at]))
        return tables

    def cross(self, others: Sequence[Block], weights: Floats) -> Floats:
        """The other blocks' columns, one block after another, times W X."""
        ends = np.cumsum([0, *(len(other.columns) for other in others)])
        places = dict(zip(others, map(np.arange, ends[:-1], ends[1:], strict=True), strict=True))
        assert len(places) == len(others)
        out = np.zeros((ends[-1], self.layout.size))
        wide, small, batches = _split(others)
        own_wide, own_small, own_batches = _split(self.blocks)
        partners = dict.fromkeys(wide, self.blocks) | dict.fromkeys(small, own_wide + own_small)
        partners |= dict.fromkeys(chain(*batches), own_wide)
        self._by_pairs(partners, weights, out, places)
        narrow = [*own_small, *chain(*own_batches)]
        for batch in batches if narrow else ():
            part = self._dense(batch, narrow, weights)
            out[np.ix_(_joined(batch, places), _joined(narrow))] = part
        for batch in own_batches if small else ():
            part = self._dense(batch, small, weights)
            out[np.ix_(_joined(small, places), _joined(batch))] = part.T
        return out

    def gram(self, weights: Floats) -> Floats:
        """X'WX."""
        out = np.zeros((self.layout.size, self.layout.size))
        wide, before, batches = _split(self.blocks)
        single, batched = wide + before, [*chain(*batches)]
        partners = {a: single[n:] + batched * (n < len(wide)) for n, a in enumerate(single)}
        self._by_pairs(partners, weights, out)
        for batch in batches:
            before += batch
            rows, columns = _joined(batch), _joined(before)
            out[np.ix_(rows, columns)] = self._dense(batch, before, weights)
            cross_kernels.mirror(rows, columns, out)
        return out

    def _by_pairs(
        self,
        partners: Mapping[Block, list[Block]],
        weights: Floats,
        out: Floats,
        places: Mapping[Block, Integers] | None = None,
    ) -> None:
        """Cross blocks with some of these, into their `places` or else into X'WX."""
        packing, numbers = self.crossed, {block: n for n, block in enumerate(self.blocks)}

        def fill(job: tuple[Block, list[Block]]) -> None:
            block, others = job[0], np.array([numbers[other] for other in job[1]], dtype=np.int64)
            rows, own = (places[block], -1) if places else (block.columns, numbers[block])
            packing.cross(block, rows, others, weights, out, own)

        jobs = [
            (block, others[2 * at.start : 2 * at.stop])  # two can share a pass over the rows
            for block, others in partners.items()
            for at in self.rows.runs((len(others) + 1) // 2)
        ]
        self.rows.each(fill, jobs)

    def _dense(self, batch: list[Block], others: list[Block], weights: Floats) -> Floats:
        """Purely continuous blocks times W times small ones, of which any such come last."""
        cells = [other.cells for other in others if not other.dense]
        given = (
            batch[0].values,
            lines_of(batch),
            np.array(cells, np.uint16).reshape(len(cells), len(weights)),
            lines_of(others),
            np.cumsum([0, *(len(other.columns) for other in others)]),
            np.concatenate([other.marks for other in others]),
            others[-len(batch) :] == batch,
            weights,
        )
        parts = self.rows.each(
            lambda at: cross_kernels.cross_dense(*given, at.start, at.stop), self.rows.pieces
        )
        return np.asarray(np.sum(parts, axis=0))

    def by_area(self, weights: Floats) -> Floats:
        """Each area's sum of the rows of W X."""
        assert self.rows.areas is not None
        areas = Block.indicators(self.rows.areas, len(self.rows.area_starts) - 1)
        return self.cross([areas], weights)


def _split(blocks: Sequence[Block]) -> tuple[list[Block], list[Block], list[list[Block]]]:
    """Blocks of many cells, blocks of few, and batches of purely continuous ones if worthwhile."""
    wide = [block for block in blocks if block.size > DENSE_CELLS]
    small = [block for block in blocks if block.size <= DENSE_CELLS and not block.dense]
    dense = [block for block in blocks if block.dense]
    if len(dense) < FEW_DENSE:
        return wide, small + dense, []
    return wide, small, [dense[n : n + DENSE_BATCH] for n in range(0, len(dense), DENSE_BATCH)]


def _joined(blocks: list[Block], places: Mapping[Block, Integers] | None = None) -> Integers:
    return np.concatenate([places[block] if places else block.columns for block in blocks])
