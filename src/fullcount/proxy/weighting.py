"""Weighting a sample to population counts: post-stratification on one margin, raking on more."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fullcount.accuracy.matrices import ratio
from fullcount.accuracy.tallies import group_numbers, joint_codes
from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError
from fullcount.params.augmentation import Plan
from fullcount.proxy.sample import column
from fullcount.tables.cells import Cells

SWEEPS = 500
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Margin:
    """Known counts by `columns`. `stratum` gives the place in `totals` of each cell."""

    columns: list[str]
    labels: list[str]
    stratum: Integers
    totals: Floats

    def sums(self, cells: Floats) -> Floats:
        return np.asarray(np.bincount(self.stratum, cells, len(self.totals)), dtype=float)


@dataclass(frozen=True)
class Calibrator:
    """Margins over the cells that all their columns cross. `cell` numbers each row's."""

    cell: Integers
    margins: list[Margin]

    def sums(self, rows: Floats) -> Floats:
        return np.asarray(np.bincount(self.cell, rows), dtype=float)

    def weigh(self, start: Floats) -> tuple[Floats, bool]:
        """Return the weights, and whether they meet every margin.

        The people of a stratum with no rows are spread over the others.
        """
        before = self.sums(start)
        mass = before.copy()
        reached = [margin.totals * (margin.sums(mass) > 0) for margin in self.margins]
        targets = [part * ratio(self.margins[0].totals.sum(), part.sum(), 0) for part in reached]
        for _ in range(SWEEPS):
            worst = 0.0
            for margin, target in zip(self.margins, targets, strict=True):
                factor = ratio(target, margin.sums(mass), 1)
                mass *= factor[margin.stratum]
                worst = max(worst, float(np.abs(factor - 1).max()))
            if worst < TOLERANCE:
                break
        filled = all(
            (part == m.totals).all() for m, part in zip(self.margins, reached, strict=True)
        )
        return start * ratio(mass, before, 0)[self.cell], filled and worst < TOLERANCE

    def with_mix(self, proxy: Integers, share: float) -> Calibrator:
        """Add a margin that gives the rows marked in `proxy` this share of the weight."""
        margins = [replace(m, stratum=np.repeat(m.stratum, 2)) for m in self.margins]
        cell, first = group_numbers([2 * self.cell + proxy], len(proxy))
        kept = (2 * self.cell + proxy)[first]
        totals = self.margins[0].totals.sum() * np.array([1 - share, share])
        mix = Margin([], ["direct", "proxy"], kept % 2, totals)
        return Calibrator(cell, [*(replace(m, stratum=m.stratum[kept]) for m in margins), mix])


def calibrator(
    people: pd.DataFrame, population: Sequence[pd.DataFrame], plan: Plan, attribute: bool
) -> Calibrator:
    """Match the sample's strata, crossed with the attribute if wanted, to the counts."""
    names = [*plan.weighting.strata, *([plan.columns.attribute] if attribute else [])]
    for name in plan.weighting.strata:
        if not any(name in counts for counts in population):
            raise DataError(
                f"No population counts have the column `{name}`. Add it, or take it out of "
                "`weighting.strata`."
            )
    cell, first = group_numbers([people[n].array.codes.astype(int) for n in names], len(people))
    margins = [_margin(people.iloc[first], counts, names, plan) for counts in population]
    totals = [margin.totals.sum() for margin in margins]
    if max(totals) > 1.001 * min(totals):
        raise DataError(
            f"The population counts add up to {min(totals):,.0f} in one table and "
            f"{max(totals):,.0f} in another. Make the margins agree."
        )
    return Calibrator(cell, margins)


def _margin(cells: pd.DataFrame, counts: pd.DataFrame, names: list[str], plan: Plan) -> Margin:
    where, attribute, count = "population counts", plan.columns.attribute, plan.columns.count
    reader = Cells(f"The {where}")
    people = reader.weights(column(counts, count, where), count)
    if attribute in counts:
        counts = counts.assign(**{attribute: reader.flags(counts[attribute], attribute)})
    coded = {n: joint_codes(n, cells[n], column(counts, n, where)) for n in names if n in counts}
    stacked = [np.concatenate(codes) for _, codes in coded.values()]
    stratum, first = group_numbers(stacked, len(cells) + len(counts))
    labels = [
        ", ".join(
            f"{name} = {levels[codes[row]]}"
            for (name, (levels, _)), codes in zip(coded.items(), stacked, strict=True)
        )
        or "everyone"
        for row in first
    ]
    totals = np.bincount(stratum[len(cells) :], people, len(first))
    return Margin(list(coded), labels, stratum[: len(cells)], totals.astype(float))


def proportional_subsample(weights: Floats, cell: Integers, random: np.random.Generator) -> Floats:
    """Mark the largest systematic sample in which every row stands for equally many people."""
    order = np.lexsort((random.random(len(weights)), cell))
    passed = np.floor(np.cumsum(weights[order]) / weights.max() + random.random())
    chosen = np.zeros(len(weights))
    chosen[order] = np.diff(passed, prepend=0) > 0
    return chosen


def effective_size(weights: Floats) -> float:
    return float(ratio(weights.sum() ** 2, (weights**2).sum(), 0))
