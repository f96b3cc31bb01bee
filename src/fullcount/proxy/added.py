"""Yatracos's R: how far a second statistic lowers the affinity between two hypotheses.

R estimated from data is positive even for noise, so it is set against a permutation baseline.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fullcount.accuracy.matrices import ratio
from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError, ParameterError
from fullcount.models.patterns import patterns
from fullcount.models.variables import column_of
from fullcount.proxy.distances import Distribution, aligned
from fullcount.seeds import DEFAULT_SEED, stream
from fullcount.tables.cells import Cells

PERMUTATIONS = 999
MOST_CELLS = 20_000


@dataclass(frozen=True)
class AddedValue:
    """R, its mean when t2 is shuffled within t1, the difference, and the permutation p-value.

    `empty_cells` of the `cells` are occupied under one hypothesis only. Nothing is smoothed.
    """

    r: float
    baseline: float
    excess: float
    p_value: float
    permutations: int
    cells: int
    empty_cells: int


def added_value(h0: Distribution, h1: Distribution) -> float:
    """R from the joint table under each hypothesis: rows t1, columns t2."""
    first, second, _ = aligned(h0, h1)
    if first.ndim != 2:
        raise DataError("R needs two joint tables, with t1 in the rows and t2 in the columns.")
    return float(_gain(first, second))


def added_value_test(
    frame: pd.DataFrame,
    hypothesis: str,
    given: Sequence[str],
    added: str,
    *,
    weight: str | None = None,
    household: str | None = None,
    permutations: int = PERMUTATIONS,
    seed: int = DEFAULT_SEED,
) -> AddedValue:
    """Test whether `added` tells the 0/1 `hypothesis` apart, beyond the cells of `given`.

    Labels and weights stay in place. If `added` is the same throughout each household, households
    are shuffled in place of rows.
    """
    cells = Cells("the data")

    def codes(name: str) -> Integers:
        values = cells.codes(column_of(frame, name)).codes
        if gaps := int((values < 0).sum()):
            raise DataError(f"`{name}` is empty in {gaps:,} rows. Give the gaps a level.")
        return np.asarray(values)

    band = np.zeros(len(frame), np.int64)
    for name in [given] if isinstance(given, str) else given:
        band = np.unique(band * len(frame) + codes(name), return_inverse=True)[1]
    units = Units(
        band,
        cells.flags(column_of(frame, hypothesis), hypothesis),
        cells.weights(column_of(frame, weight), weight) if weight else None,
        codes(household) if household else None,
    )
    return units.test(codes(added), permutations, stream(seed, "permutations", added))


class Units:
    """Rows, and households within a band, grouped into kinds that a shuffle cannot tell apart."""

    def __init__(
        self, band: Integers, label: Integers, weights: Floats | None, household: Integers | None
    ) -> None:
        weights = np.ones(len(band)) if weights is None else weights
        masses = weights * (label == 0), weights * (label == 1)
        if not all(mass.any() for mass in masses):
            raise DataError("Every row is under the same hypothesis, so there is nothing to test.")
        self._household = household
        self._rows = _kinds(band, *masses)
        if household is not None:
            unit, self._first = patterns([household, band])
            self._households = _kinds(
                band[self._first], *(np.bincount(unit, m).astype(float) for m in masses)
            )
            self._head = np.zeros(household.max() + 1, np.int64)
            self._head[household] = np.arange(len(band))
            self._head = self._head[household]

    def test(self, level: Integers, permutations: int, random: np.random.Generator) -> AddedValue:
        """R for a variable coded from 0, against its baseline."""
        if permutations < 1:
            raise ParameterError("Give at least 1 permutation.")
        kind, band, masses = self._rows
        if self._household is not None and (level == level[self._head]).all():
            (kind, band, masses), level = self._households, level[self._first]
        shape = int(band.max()) + 1, int(level.max()) + 1
        if shape[0] * shape[1] > MOST_CELLS:
            raise DataError(
                f"R would need {shape[0]:,} by {shape[1]:,} cells, and the limit is "
                f"{MOST_CELLS:,}. Group the variables more coarsely."
            )
        counts = np.bincount(kind * shape[1] + level, None, len(band) * shape[1])
        table = counts.reshape(-1, shape[1])
        observed = np.zeros((2, *shape))
        for joint, mass in zip(observed, masses, strict=True):
            np.add.at(joint, band, mass[:, None] * table)
        shuffle = _draw_tables if 2 * table.size < len(kind) else _shuffle_units
        null = _gain(*shuffle(table, band, masses, np.zeros((2, permutations, *shape)), random))
        r, occupied = float(_gain(*observed)), (observed > 0).sum(0)
        return AddedValue(
            r=r,
            baseline=float(null.mean()),
            excess=r - float(null.mean()),
            p_value=float(1 + (null >= r - 1e-12).sum()) / (1 + permutations),
            permutations=permutations,
            cells=int((occupied > 0).sum()),
            empty_cells=int((occupied == 1).sum()),
        )


def _kinds(band: Integers, first: Floats, second: Floats) -> tuple[Integers, Integers, Floats]:
    """Each unit's kind, and each kind's band and weight under either hypothesis.

    Kinds are sorted, so that the order of the rows changes no draw.
    """
    kind, example = patterns([band, first, second])
    order = np.lexsort((second[example], first[example], band[example]))
    example = example[order]
    return np.argsort(order)[kind], band[example], np.stack([first[example], second[example]])


def _draw_tables(table: Any, band: Any, masses: Floats, out: Floats, random: Any) -> Floats:
    """Draw each band's table of kinds by levels with its margins fixed, as a shuffle would."""
    for number in np.unique(band):
        kinds = np.flatnonzero(band == number)
        *others, largest = kinds[np.argsort(table[kinds].sum(1), kind="stable")]
        levels = np.flatnonzero(table[kinds].sum(0))
        left = np.repeat(table[kinds].sum(0)[levels, None], out.shape[1], 1)
        for kind in others:
            wanted, later = np.full(out.shape[1], table[kind].sum()), left.sum(0)
            drawn = np.empty_like(left)
            for place, here in enumerate(left[:-1]):
                later -= here
                drawn[place] = random.hypergeometric(here, later, wanted)
                wanted -= drawn[place]
            drawn[-1] = wanted
            left -= drawn
            out[:, :, number, levels] += masses[:, kind, None, None] * drawn.T
        out[:, :, number, levels] += masses[:, largest, None, None] * left.T
    return out


def _shuffle_units(table: Any, band: Any, masses: Floats, out: Floats, random: Any) -> Floats:
    """Shuffle the units themselves, which is quicker where nearly each is its own kind."""
    kind, level = np.divmod(np.repeat(np.arange(table.size), table.ravel()), table.shape[1])
    band, masses = band[kind], masses[:, kind]
    for tables in np.swapaxes(out, 0, 1):
        cell = band * table.shape[1] + level[np.argsort(band + random.random(len(band)))]
        for joint, mass in zip(tables, masses, strict=True):
            joint.flat = np.bincount(cell, mass, joint.size)
    return out


def _gain(first: Floats, second: Floats) -> Floats:
    scale = np.sqrt(first.sum((-2, -1)) * second.sum((-2, -1)))
    alone = np.sqrt(first.sum(-1) * second.sum(-1)).sum(-1)
    return np.asarray(np.maximum(ratio(alone - np.sqrt(first * second).sum((-2, -1)), scale), 0))
