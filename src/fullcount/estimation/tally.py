"""The one pass over the census, and the sums that it leaves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from scipy import sparse

from fullcount import threads
from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError, ParameterError
from fullcount.estimation.crossings import Crossing, finest
from fullcount.estimation.scoring import Coverage, Scored, score
from fullcount.models.rows import sums_by

FIGURES = ("census", "estimate", "standard_error", "lower", "upper", "unsampled")
BATCHES_AT_ONCE = 4

Job = Callable[[], None]


@dataclass(frozen=True, eq=False)
class Placed:
    """Some records' cells in one crossing: record i is in row `numbers[places[i]]`."""

    crossing: Crossing
    places: Integers
    numbers: Integers

    def add(self, name: str, amounts: Floats) -> None:
        self.crossing.arrays[name][self.numbers] += sums_by(self.places, amounts)


@dataclass(frozen=True)
class CellSums:
    """A crossing's sums as they are stored. `by_area` has each side's rows, areas and amounts."""

    keys: Integers
    arrays: dict[str, Floats]
    by_area: dict[int, tuple[Integers, Integers, Floats]]


class Tally:
    """Counts and weights by domain. The domains' columns are those of the first coverage."""

    def __init__(
        self, sides: Sequence[Coverage], domains: Sequence[Sequence[str]], dependence: float = 1.0
    ) -> None:
        self.sides, self.dependence, self.census = sides, dependence, sides[0].census
        for name in dict.fromkeys(name for domain in domains for name in domain):
            if name not in self.census.levels or name in FIGURES:
                cause = "names a column of the tables" if name in FIGURES else "is not categorical"
                raise ParameterError(
                    f"`domains` has `{name}`, which {cause}. Make a categorical variable with "
                    "another name from it, under `variables.<name>.derive`."
                )
        self.crossings = [Crossing(domain, self.census.levels) for domain in finest(domains)]
        self.by_area: dict[tuple[Crossing, int], sparse.csr_array] = {}
        for crossing in self.crossings:
            for name in ("census", "estimate", "correct", "unsampled"):
                crossing.keep(name)

    def crossing_of(self, domain: Sequence[str]) -> Crossing:
        """The smallest crossing that adds up to this domain."""
        return min((c for c in self.crossings if set(domain) <= set(c.levels)), key=len)

    def sums(self) -> list[CellSums]:
        """What has been added so far, for each crossing."""
        cells = {c: CellSums(c.keys.to_numpy(), c.arrays, {}) for c in self.crossings}
        for (crossing, side), matrix in self.by_area.items():
            entries = matrix.tocoo()
            cells[crossing].by_area[side] = entries.row, entries.col, entries.data
        return list(cells.values())

    def add_sums(self, sums: Sequence[CellSums]) -> None:
        """Add in the `sums` of a like tally of other records."""
        for crossing, cells in zip(self.crossings, sums, strict=True):
            numbers = crossing.number(cells.keys)
            for name, array in crossing.arrays.items():
                array[numbers] += cells.arrays[name]
            for side, (rows, areas, amounts) in cells.by_area.items():
                self.add_by_area(crossing, side, numbers[rows], areas, amounts)

    def add_by_area(
        self, crossing: Crossing, side: int, rows: Integers, areas: Integers, amounts: Floats
    ) -> None:
        own = self.sides[side]
        shape = len(crossing), len(own.census.levels[str(own.composite.area)])
        sums = sparse.csr_array((amounts, (rows, areas)), shape)
        if (earlier := self.by_area.get((crossing, side))) is not None:
            earlier.resize(shape)
            sums = sums + earlier
        self.by_area[crossing, side] = sums

    def read(self, rows: tuple[int, int] | None = None) -> Iterator[tuple[pd.DataFrame, Floats]]:
        """Add up the census, or a partition's `rows`. Yield each batch with its weights."""
        wanted = [name for crossing in self.crossings for name in crossing.levels]
        readers = [
            side.census.batches([*side.composite.columns, *([] if index else wanted)], rows)
            for index, side in enumerate(self.sides)
        ]
        if any(side.census.rows != self.census.rows for side in self.sides):
            raise DataError(
                "The two branches keep different census records. Give them the same "
                "`data.filter`, and select again."
            )
        batches = zip(*readers, strict=True)
        with threads.serial_blas():
            while window := list(islice(batches, min(threads.workers(), BATCHES_AT_ONCE))):
                for frames, pieces in zip(window, threads.each(self._score, window), strict=True):
                    weights = np.empty(len(frames[0]))
                    for scored, cells in pieces:
                        weights[scored.rows] = scored.weights
                        placed = [
                            Placed(crossing, places, crossing.number(keys))
                            for crossing, (places, keys) in zip(self.crossings, cells, strict=True)
                        ]
                        threads.each(lambda job: job(), self.jobs(scored, placed))
                    yield frames[0], weights

    def _score(
        self, frames: Sequence[pd.DataFrame]
    ) -> list[tuple[Scored, list[tuple[Integers, Integers]]]]:
        return [
            (scored, [crossing.occupied(scored.frames[0]) for crossing in self.crossings])
            for scored in score(self.sides, frames, self.dependence)
        ]

    def jobs(self, scored: Scored, placed: list[Placed]) -> list[Job]:
        """What adds these records in. No two jobs write to the same array."""

        def add() -> None:
            for cells in placed:
                cells.crossing.arrays["census"][cells.numbers] += np.bincount(cells.places)
                cells.add("estimate", scored.weights)
                cells.add("correct", scored.correct)
                if scored.unsampled.any():
                    cells.add("unsampled", scored.unsampled.astype(np.float64))

        return [add]
