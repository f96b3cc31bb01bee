"""Stage 2's distances: survey against census, and what each candidate adds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from fullcount.arrays import Floats, Integers
from fullcount.models.patterns import patterns
from fullcount.models.regression import fit
from fullcount.proxy.added import PERMUTATIONS, AddedValue, Units
from fullcount.proxy.distances import bands, hellinger
from fullcount.proxy.weighting import effective_size
from fullcount.seeds import stream
from fullcount.tables.prepared import Census, Survey
from fullcount.threads import each

BANDS = 10
MANY_LEVELS = 50
"""A candidate with more gets a tenth of the permutations."""
FAR = 0.1
"""The Hellinger distance, beyond sampling noise, that suggests a coding mismatch."""


@dataclass(frozen=True)
class Screening:
    """`distances` has a row for each predictor, and is None without a census.

    There `noise` is the distance that sampling alone gives, allowing for clusters and weights, and
    `unshared` counts the levels that only one file has. `added_value` has R for each candidate,
    given bands of the forced model's fitted probability.
    """

    distances: pd.DataFrame | None
    added_value: pd.DataFrame


def screen_variables(
    survey: Survey, census: Census | None, forced: Sequence[str], seed: int
) -> Screening:
    """Compare the weighted survey with the census, and test each predictor that is not forced."""
    frame, design, continuous = survey.frame, survey.design, survey.recipe.continuous
    names = list(survey.recipe.predictors)

    def code(name: str) -> Integers:
        values = frame[name]
        return np.asarray(
            bands(values.to_numpy(), BANDS) if name in continuous else values.array.codes
        )

    codes = dict(zip(names, each(code, names), strict=True))
    outcome = frame[survey.outcome].to_numpy()
    given = [name for name in names if name in (*forced, design.hard_to_count)]
    band = _fitted_bands([codes[name] for name in given], outcome)
    candidates = [name for name in names if name not in given]
    lines = []
    if candidates and outcome.min() < outcome.max():
        households = frame[design.household].to_numpy() if design.household else None
        units = Units(band, outcome, None, households)

        def test(name: str) -> AddedValue:
            permutations = PERMUTATIONS if codes[name].max() < MANY_LEVELS else PERMUTATIONS // 10
            return units.test(codes[name], permutations, stream(seed, "permutations", name))

        found = each(test, candidates)
        lines = [{"variable": n, **asdict(one)} for n, one in zip(candidates, found, strict=True)]
    return Screening(census and _distances(survey, census, codes), pd.DataFrame(lines))


def _fitted_bands(codes: list[Integers], outcome: Integers) -> Integers:
    """Band the rows by their main effects' fit. A little smoothing rules out separation."""
    if not codes:
        return np.zeros(len(outcome), np.int64)
    cell, first = patterns(codes)
    rows, found = np.bincount(cell), np.bincount(cell, outcome)
    smoothed = 0.999 * found + 0.0005 * rows
    cells = pd.DataFrame({f"x{n}": pd.Categorical(c[first]) for n, c in enumerate(codes)})
    both = pd.concat([cells.assign(y=1, n=smoothed), cells.assign(y=0, n=rows - smoothed)])
    model = fit(both, f"y ~ {' + '.join(cells)}", weights="n")
    return np.asarray(bands(model.predict(cells).round(9)[cell], BANDS))


def _distances(survey: Survey, census: Census, codes: dict[str, Integers]) -> pd.DataFrame:
    frame, design = survey.frame, survey.design
    weights = frame[design.weight].to_numpy() if design.weight else np.ones(len(frame))
    cluster = frame[design.cluster].to_numpy().astype(np.int64) if design.cluster else None
    counts = {**census.counts, **_banded_census(survey, census, codes)}

    def compare(name: str) -> tuple[str, float, float, int, int]:
        size = max(len(counts[name]), int(codes[name].max()) + 1)
        place = np.arange(size)
        if name in census.levels:
            place = pd.Index(census.levels[name]).get_indexer(frame[name].cat.categories)
        level = place[codes[name]]
        ours, theirs = np.bincount(level, weights, size).astype(float), np.asarray(counts[name])
        unshared = int(((ours > 0) != (theirs > 0)).sum())
        return name, hellinger(ours, theirs), _noise(level, ours, weights, cluster), size, unshared

    lines = each(compare, [name for name in codes if name in counts])
    table = pd.DataFrame(lines, columns=["variable", "hellinger", "noise", "levels", "unshared"])
    return table.assign(suspect=table.hellinger**2 > FAR**2 + 4 * table.noise**2)


def _banded_census(
    survey: Survey, census: Census, codes: dict[str, Integers]
) -> dict[str, Integers]:
    """Count the census's continuous variables between the survey's band edges."""
    names = [
        name for name in survey.recipe.continuous if name in census.continuous and name in codes
    ]
    edges = {n: survey.frame[n].groupby(codes[n]).max().to_numpy()[:-1] for n in names}
    counts = {name: np.zeros(len(edges[name]) + 1, np.int64) for name in names}
    for batch in census.batches(names) if names else ():
        for name in names:
            values = batch[name].to_numpy()
            below = [np.count_nonzero(values <= edge) for edge in edges[name]]
            counts[name] += np.diff(below, prepend=0, append=len(values)).astype(np.int64)
    return dict(counts)


def _noise(level: Integers, totals: Floats, weights: Floats, cluster: Integers | None) -> float:
    """The root of the expected squared distance: the sum of Var(share) / (4 share)."""
    shares = totals / totals.sum()
    if cluster is None or (cluster.max() + 1) * len(totals) > 20 * len(level):
        return float(np.sqrt((np.count_nonzero(shares) - 1) / (4 * effective_size(weights))))
    table = np.bincount(cluster * len(totals) + level, weights, (cluster.max() + 1) * len(totals))
    table = table.reshape(-1, len(totals)) / totals.sum()
    variance = ((table - table.sum(1, keepdims=True) * shares) ** 2).sum(0)
    return float(np.sqrt((variance[shares > 0] / (4 * shares[shares > 0])).sum()))
