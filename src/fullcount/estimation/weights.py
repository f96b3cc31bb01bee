"""The census weights: their spread, and a file with one for each record."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fullcount.arrays import Floats, Integers

LARGE_WEIGHT = 5.0
SHARES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999)

_BINS = 1_000  # for each unit of log weight
_REACH = 10 * _BINS


@dataclass(frozen=True)
class Spread:
    """How the weights vary. `large` counts those above `limit`; none is ever trimmed.

    `histogram` has `weight` and `records` for bins a thousandth wide, and `quantiles` is as exact.
    """

    mean: float
    standard_deviation: float
    least: float
    greatest: float
    limit: float
    large: int
    quantiles: dict[float, float]
    histogram: pd.DataFrame


@dataclass(frozen=True)
class WeightSums:
    """What some weights add to their spread. `powers` has their sum and that of their squares."""

    counts: Integers
    powers: Floats
    least: float
    greatest: float
    large: int

    @classmethod
    def of(cls, weights: Floats) -> WeightSums:
        bins = np.clip(np.log(weights) * _BINS + (_REACH + 0.5), 0, 2 * _REACH)
        return cls(
            np.bincount(bins.astype(np.int64), minlength=2 * _REACH + 1),
            np.array([weights.sum(), np.square(weights).sum()]),
            float(weights.min()),
            float(weights.max()),
            int(np.count_nonzero(weights > LARGE_WEIGHT)),
        )

    def plus(self, other: WeightSums) -> WeightSums:
        return WeightSums(
            self.counts + other.counts,
            self.powers + other.powers,
            min(self.least, other.least),
            max(self.greatest, other.greatest),
            self.large + other.large,
        )

    def spread(self) -> Spread:
        counts, least, greatest = self.counts, self.least, self.greatest
        mean, square = self.powers / counts.sum()
        centres = np.clip(np.exp((np.arange(len(counts)) - _REACH) / _BINS), least, greatest)
        places = np.searchsorted(np.cumsum(counts), np.multiply(SHARES, counts.sum()))
        return Spread(
            float(mean),
            float(np.sqrt(max(square - mean**2, 0))),
            least,
            greatest,
            LARGE_WEIGHT,
            self.large,
            dict(zip(SHARES, centres[places].tolist(), strict=True)),
            pd.DataFrame({"weight": centres[counts > 0], "records": counts[counts > 0]}),
        )


def keep_weights(
    batches: Iterable[tuple[pd.DataFrame, Floats]], id: str | None, file: Path | None
) -> WeightSums:
    """Summarise the weights and, given a `file`, write them there in the census's order."""
    sums = []
    with ExitStack() as stack:
        writer = None
        for frame, weights in batches:
            sums.append(WeightSums.of(weights))
            if file is not None:
                table = pa.table({**({id: pa.array(frame[id])} if id else {}), "weight": weights})
                writer = writer or stack.enter_context(
                    pq.ParquetWriter(file, table.schema, use_dictionary=False)
                )
                writer.write_table(table)
    return reduce(WeightSums.plus, sums)
