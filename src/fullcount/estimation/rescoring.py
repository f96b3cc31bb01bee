"""The census pass of stage 7: replicate totals, and the sums behind the other variance parts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fullcount.arrays import Floats
from fullcount.errors import ConvergenceError
from fullcount.estimation import kernels
from fullcount.estimation.crossings import Crossing
from fullcount.estimation.kernels import TABLES, Singles
from fullcount.estimation.refits import Refits
from fullcount.estimation.scoring import Coverage, Part, Scored
from fullcount.estimation.tally import Job, Placed, Tally
from fullcount.models.cross_kernels import NO_LINES, cross_by_rows

STRIP = 128  # replicates that one thread takes at a time
VECTOR = 16
MOST_FAILED = 0.05


class ReplicateTally(Tally):
    """Also keeps, for each cell and each coverage (`side`):

    `census <side>`, the variance of the weights' sum if records were missed independently;
    `gradient <side>` and `by_area`, the sum's derivatives in the main model's coefficients and in
    the area effects; `local <side>`, the records that have a local model; and `misfit <side>`, what
    those models alone would add to the sum.
    """

    def __init__(
        self,
        sides: Sequence[Coverage],
        refits: Sequence[Sequence[Refits]],
        domains: Sequence[Sequence[str]],
        dependence: float = 1.0,
    ) -> None:
        super().__init__(sides, domains, dependence)
        self.moves = {
            (side, number): [
                np.concatenate([getattr(batch, name)[number] for batch in batches])
                for name in ("coefficients", "effects")
            ]
            for side, batches in enumerate(refits)
            for number in range(len(sides[side].composite.models))
        }
        sound = np.all([np.isfinite(beta).all(axis=1) for beta, _ in self.moves.values()], axis=0)
        self.sound, self.failed = np.flatnonzero(sound), int(np.count_nonzero(~sound))
        if self.failed > MOST_FAILED * len(sound):
            raise ConvergenceError(
                f"{self.failed} of the {len(sound)} replicates did not converge, so the variance "
                "cannot be trusted. Choose a smaller model, or lower `variance.damping`."
            )
        vectors = np.array_split(range(-(-len(self.sound) // VECTOR)), -(-len(self.sound) // STRIP))
        self.strips = [slice(VECTOR * part[0], VECTOR * (part[-1] + 1)) for part in vectors]
        self.tables: dict[tuple[int, int], Singles] = {}
        for crossing in self.crossings:
            for number, strip in enumerate(self.strips):
                crossing.keep(f"replicates {number}", strip.stop - strip.start)
            for index, side in enumerate(sides):
                for name in ("census", "local", "misfit"):
                    crossing.keep(f"{name} {index}")
                crossing.keep(f"gradient {index}", len(side.composite.main.beta))

    def replicates(self, crossing: Crossing) -> list[Floats]:
        """Each cell's total under each sound replicate, in strips of columns."""
        return [
            crossing.arrays[f"replicates {number}"][:, : len(self.sound) - strip.start]
            for number, strip in enumerate(self.strips)
        ]

    def jobs(self, scored: Scored, placed: list[Placed]) -> list[Job]:
        sides = [partial(self._add_side, scored, placed, side) for side in range(len(self.sides))]
        return [*self._replicate_jobs(scored, placed), *sides, *super().jobs(scored, placed)]

    def _replicate_jobs(self, scored: Scored, placed: list[Placed]) -> list[Job]:
        values: list[Floats] = []
        cells, offsets, slopes, ends, low = [], [], [], [], 0
        for part in scored.parts:
            design = part.design
            for block, offset in zip(design.blocks, design.crossed.offsets, strict=False):
                cells.append(block.cells)
                offsets.append(low + offset)
                slopes.append(len(values) if block.lines else -1)
                values += [block.scaled(np.ones(len(block.cells)))] if block.lines else []
            if part.areas is not None:
                cells.append(part.areas + 1)
                offsets.append(low + design.crossed.offsets[-1])
                slopes.append(-1)
            ends.append(len(cells))
            low += len(self._table(part))
        coded: tuple[Any, ...] = (
            np.array(cells, dtype=np.uint32),
            np.array(offsets, dtype=np.int64),
            np.array(slopes),
            np.array(values, dtype=np.float32).reshape(len(values), len(scored.weights)),
        )
        models: tuple[Any, ...] = (
            np.array(ends),
            np.array([part.odds for part in scored.parts], dtype=np.float32),
            np.array([part.share for part in scored.parts], dtype=np.float32),
            np.array([self.sides[part.side].overcoverage for part in scored.parts]),
            np.float32(self.dependence),
        )
        domains = np.array([cells.numbers[cells.places] for cells in placed], dtype=np.uint32)

        def add(number: int) -> None:
            moves = np.concatenate([self._table(p)[:, self.strips[number]] for p in scored.parts])
            for low in range(0, len(placed), TABLES):
                sums = [c.crossing.arrays[f"replicates {number}"] for c in placed[low:][:TABLES]]
                padded = tuple((sums * TABLES)[:TABLES])
                given: list[Any] = [*coded, moves, *models, domains[low:][:TABLES], padded]
                kernels.add_replicates(*given)

        return [partial(add, number) for number in range(len(self.strips))]

    def _table(self, part: Part) -> Singles:
        """How each replicate moves the predictor: by cell, in an unknown area, then by area."""
        key = part.side, part.number
        if key not in self.tables:
            coefficients, effects = (moves[self.sound] for moves in self.moves[key])
            cells = [part.design.crossed.to_cells(moved) for moved in coefficients]
            table = np.column_stack([cells, np.zeros(len(cells)), effects]).T
            padded = np.pad(table, [(0, 0), (0, -len(cells) % VECTOR)])
            self.tables[key] = np.ascontiguousarray(padded, dtype=np.float32)
        return self.tables[key]

    def _add_side(self, scored: Scored, placed: list[Placed], index: int) -> None:
        side, chance = self.sides[index], scored.chances[index]
        w, g = scored.weights, scored.correct
        if side.overcoverage:
            rate, noise = w / g, w * w * (1 - g)
        else:
            rate, noise = -self.dependence * g / chance**2, w * g * (w - g)
        *local, main = (part for part in scored.parts if part.side == index)
        slope = rate * main.share * main.odds / (1 + main.odds) ** 2
        for cells in placed:
            cells.add(f"census {index}", noise)
            for part in local:
                cells.add(f"local {index}", np.ones(len(w)))
                cells.add(f"misfit {index}", rate * (1 / (1 + part.odds) - chance))
            gradient = cells.crossing.arrays[f"gradient {index}"]
            starts = np.arange(len(cells.numbers) + 1, dtype=np.uint32)
            mine = cells.places.astype(np.uint32), starts, cells.numbers.astype(np.uint32)
            for block in main.design.blocks:
                columns = block.columns[block.ones].astype(np.uint32)
                theirs = block.cells, block.starts, columns
                cross_by_rows(*mine, *theirs, block.scaled(slope), *NO_LINES, gradient)
            if area := side.composite.area:
                rows, areas = cells.numbers[cells.places], scored.frames[index][area].array.codes
                self.add_by_area(cells.crossing, index, rows, areas, slope)
