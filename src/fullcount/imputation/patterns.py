"""Records with the same predictors, merged into weighted class counts.

Every method fits on these counts, so none depends on the order of the rows. Codes are a matrix
with a column for each variable; -1 is a level that the model has never been told of.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError
from fullcount.seeds import stream

HELD_OUT_SHARE = 0.1
FEWEST_TO_HOLD_OUT = 200


def distinct(codes: Integers) -> tuple[Integers, Integers]:
    """Return the distinct rows in sorted order, and each row's place among them."""
    key, span = np.zeros(len(codes), np.int64), 1
    for column in codes.T:
        size = int(column.max(initial=0)) + 2
        if span * size >= 2**62:
            key, span = pd.factorize(key, sort=True)[0], len(codes)
        key, span = key * size + column + 1, span * size
    place, keys = pd.factorize(key, sort=True)
    example = np.empty(len(keys), np.int64)
    example[place] = np.arange(len(codes))
    return codes[example], place


def locate(cells: Integers, codes: Integers) -> Integers:
    """Return each row's place in `cells`, or -1 where it is not among them."""
    both, place = distinct(np.concatenate([cells, codes]))
    number = np.full(len(both), -1)
    number[place[: len(cells)]] = np.arange(len(cells))
    return number[place[len(cells) :]]


def add_up(group: Integers, values: Floats | Integers, groups: int) -> Floats:
    """Sum the rows of a matrix by group."""
    return np.column_stack([np.bincount(group, column, groups) for column in values.T])


def class_totals(
    group: Integers, target: Integers, weight: Floats | None, shape: tuple[int, int]
) -> Floats:
    """Sum weights into a table of groups by classes."""
    cell = group.astype(np.int64) * shape[1] + target
    return np.bincount(cell, weight, shape[0] * shape[1]).reshape(shape).astype(float)


@dataclass(frozen=True)
class Counts:
    """`weight` and `records` have a row for each pattern and a column for each class."""

    patterns: Integers
    weight: Floats
    records: Floats

    def shares(self) -> Floats:
        """The weighted share of each class."""
        return np.asarray(self.weight.sum(0) / self.weight.sum())

    def where(self, keep: Any) -> Counts:
        return Counts(self.patterns[keep], self.weight[keep], self.records[keep])

    def recoded(self, codes: Integers) -> Counts:
        """Merge again, now that the patterns have these codes."""
        patterns, place = distinct(codes)
        sums = (add_up(place, values, len(patterns)) for values in (self.weight, self.records))
        return Counts(patterns, *sums)

    def hold_out(self, seed: int) -> tuple[Counts, Counts | None]:
        """Set a tenth of the records aside for early stopping, unless there are too few.

        The split depends on the records alone, so a bootstrap replicate gets the same one.
        """
        if self.records.sum() < FEWEST_TO_HOLD_OUT:
            return self, None
        held = stream(seed, "hold out").binomial(self.records.astype(np.int64), HELD_OUT_SHARE)
        each = self.weight / np.maximum(self.records, 1)
        parts = (self.records - held, held.astype(float))
        kept, aside = (Counts(self.patterns, each * n, n).where(n.any(1)) for n in parts)
        return kept, aside


def tally(codes: Integers, target: Integers, weight: Floats, classes: int) -> Counts:
    """Merge records. Those of weight 0 are left out, and the rest are scaled to mean 1."""
    keep = weight > 0
    if not keep.any():
        raise DataError("Every weight is zero, so there is nothing to fit.")
    patterns, place = distinct(codes[keep])
    shape, scaled = (len(patterns), classes), weight[keep] / weight[keep].mean()
    return Counts(
        patterns,
        class_totals(place, target[keep], scaled, shape),
        class_totals(place, target[keep], None, shape),
    )


def copies(records: Floats, rows: int) -> Integers:
    """Say into how many equal rows to cut each merged row, for about `rows` more at most.

    A few very heavy rows make a batch's gradient noisy, and hide how many records they stand for.
    """
    return np.ceil(records / max(records.sum() / rows, 1)).astype(np.int64)


def pool_levels(
    counts: Counts, fewest: int, spare: int = 0, most: int | None = None
) -> list[Integers]:
    """For each variable, map its codes to kept levels from 1, with 0 for the pooled rest.

    A level is kept if it has `fewest` records and is among the `most` commonest. A variable with
    no more than `spare` levels keeps all that occur.
    """
    maps: list[Integers] = []
    for column in counts.patterns.T:
        records = np.bincount(column, counts.records.sum(1))
        kept = np.argsort(-records, kind="stable")[:most]
        kept = np.sort(kept[records[kept] >= (fewest if np.count_nonzero(records) > spare else 1)])
        level = np.zeros(len(records) + 1, np.int32)  # the last place serves every unknown code
        level[kept] = np.arange(1, len(kept) + 1)
        maps.append(level)
    return maps


def pooled(maps: list[Integers], codes: Integers) -> Integers:
    """Apply the maps of `pool_levels`."""
    pairs = zip(maps, codes.T, strict=True)
    return np.column_stack([level[np.minimum(column, len(level) - 1)] for level, column in pairs])
