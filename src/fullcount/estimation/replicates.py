"""The damped Rao-Wu bootstrap of a stratified cluster sample.

A replicate is a vector of multipliers on the rows. Damping keeps every multiplier above zero, so
no cell of a model empties, and `Bootstrap.variance` undoes it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError, ParameterError
from fullcount.seeds import DEFAULT_SEED, stream
from fullcount.selection.sample import numbered_by_content


@dataclass(frozen=True)
class Bootstrap:
    """The clusters and strata from which replicates are drawn.

    `cluster` numbers each row's cluster, and `stratum` each cluster's stratum after pooling.
    `merges` has a row for each stratum that had one cluster: `stratum`, `joined` and `rule`.
    """

    cluster: Integers
    stratum: Integers
    merges: pd.DataFrame
    seed: int
    damping: float

    @property
    def degrees_of_freedom(self) -> int:
        """Clusters less strata."""
        return len(self.stratum) - int(self.stratum.max()) - 1

    def cluster_multipliers(self, replicate: int) -> Floats:
        """One multiplier for each cluster. It depends on the seed and `replicate` alone."""
        sizes = np.bincount(self.stratum)
        members = np.argsort(self.stratum, kind="stable")
        drawn_from = np.repeat(np.arange(len(sizes)), sizes - 1)
        places = stream(self.seed, "replicate", replicate).integers(sizes[drawn_from])
        drawn = members[(np.cumsum(sizes) - sizes)[drawn_from] + places]
        times = np.bincount(drawn, minlength=len(members))
        rescale: Floats = (sizes / (sizes - 1))[self.stratum]
        return 1 - self.damping + self.damping * times * rescale

    def multipliers(self, replicate: int) -> Floats:
        """One multiplier for each row."""
        return self.cluster_multipliers(replicate)[self.cluster]

    def variance(self, estimates: NDArray[np.floating[Any]]) -> Floats:
        """The sampling variance, from estimates with one replicate at each place of axis 0."""
        return np.asarray(np.var(estimates, axis=0, ddof=1) / self.damping**2)


def design_bootstrap(
    frame: pd.DataFrame,
    cluster: str | None = None,
    strata: Sequence[str] = (),
    hard_to_count: str | None = None,
    seed: int = DEFAULT_SEED,
    damping: float = 0.5,
    shown: Callable[[str, str], str] = lambda column, level: level,
) -> Bootstrap:
    """Set up the bootstrap of `frame`, with clusters nested in strata.

    Without `cluster` the rows are the units, numbered in the order of their content so that row
    order changes nothing. Strata with one cluster are pooled within `hard_to_count`; one left
    alone joins the smallest stratum of its own level, or else of the nearest. `shown` gives what
    `merges` calls a level.
    """
    if not 0 < damping <= 1:
        raise ParameterError("The bootstrap's damping must be above 0 and at most 1.")
    strata = list(strata)
    for column in [*strata, *filter(None, [cluster, hard_to_count])]:
        if gaps := int(frame[column].isna().sum()):
            raise DataError(f"Design column `{column}` is empty in {gaps:,} rows. Fill it in.")
    row_cluster: Integers
    if cluster is None:
        row_cluster = numbered_by_content(frame)
    else:
        row_cluster = _numbers(frame, [*strata, cluster])
    cluster_row = np.unique(row_cluster, return_index=True)[1]
    if len(cluster_row) < 2:
        raise DataError("The survey has fewer than two clusters, so it has no sampling variance.")
    stratum = _numbers(frame, strata)[cluster_row]
    stratum_rows = frame.iloc[cluster_row[np.unique(stratum, return_index=True)[1]]]
    band = np.full(len(stratum_rows), len(frame))
    np.minimum.at(
        band, stratum[row_cluster], _numbers(frame, [hard_to_count] if hard_to_count else [])
    )
    home, moves = _pool(np.bincount(stratum), band)

    def label(number: int) -> str:
        return ", ".join(
            f"{name} = {shown(name, stratum_rows[name].iloc[number])}" for name in strata
        )

    merges = [(label(lone), label(joined), rule) for lone, joined, rule in moves]
    return Bootstrap(
        cluster=row_cluster,
        stratum=np.unique(home, return_inverse=True)[1][stratum],
        merges=pd.DataFrame(merges, columns=["stratum", "joined", "rule"], dtype=str),
        seed=seed,
        damping=damping,
    )


def _numbers(frame: pd.DataFrame, columns: list[str]) -> Integers:
    """Number the rows' combinations of `columns` from 0, in level order."""
    if not columns:
        return np.zeros(len(frame), np.int64)
    return np.asarray(frame.groupby(list(dict.fromkeys(columns)), observed=True).ngroup())


def _pool(sizes: Integers, band: Integers) -> tuple[Integers, list[tuple[int, int, str]]]:
    """Return the stratum that each stratum ends in, and the moves that took it there."""
    home = np.arange(len(sizes))
    moves = []
    for level in np.unique(band[sizes == 1]):
        lone = np.flatnonzero((sizes == 1) & (band == level))
        if len(lone) > 1:
            home[lone] = lone[0]
            moves += [(int(each), int(lone[0]), "pooled with other lone clusters") for each in lone]
    for left in np.flatnonzero(np.bincount(home, sizes) == 1):
        pooled = np.bincount(home, sizes, len(sizes))
        if pooled[left] > 1:  # an earlier leftover has joined it
            continue
        others = np.setdiff1d(np.flatnonzero(pooled), [left])
        distance = np.abs(band[others] - band[left])
        home[left] = others[np.lexsort((pooled[others], distance))[0]]
        where = "nearest hard-to-count level's " if distance.min() else ""
        moves.append((int(left), int(home[left]), f"joined the {where}smallest stratum"))
    return home, moves
