"""The one pass over the census, and the sums that it leaves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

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
        for crossing in self.crossings:
            for name in ("census", "estimate", "correct", "unsampled"):
                crossing.keep(name)

    def crossing_of(self, domain: Sequence[str]) -> Crossing:
        """The smallest crossing that adds up to this domain."""
        return min((c for c in self.crossings if set(domain) <= set(c.levels)), key=len)

    def read(self, columns: Sequence[str] = ()) -> Iterator[tuple[pd.DataFrame, Floats]]:
        """Add up the census. Yield each batch, which has `columns` too, with its weights."""
        wanted = [*(name for crossing in self.crossings for name in crossing.levels), *columns]
        readers = [
            side.census.batches([*side.composite.columns, *([] if index else wanted)])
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
