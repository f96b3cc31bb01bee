"""The classical dual-system estimate, with each cell of a table as a post-stratum."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from fullcount.arrays import Floats
from fullcount.estimation.replicates import Bootstrap
from fullcount.estimation.residuals import group_totals, has_levels, place_rows
from fullcount.estimation.totals import Totals
from fullcount.params.estimation import Variance
from fullcount.tables.prepared import Survey

COLUMNS = ["classical", "classical_standard_error"]


@dataclass(frozen=True)
class Classical:
    """`COLUMNS` for the rows of each table of totals, and under the empty name for the nation.

    The nation is post-stratified by `post_strata`, the first domain with no cell left empty. A
    cell's estimate is empty if the survey has nobody there whom the census counted. Its error is
    empty if the survey has one cluster there, or no outcome but 1. A column that a survey lacks
    does not post-stratify it.
    """

    tables: dict[str, pd.DataFrame]
    post_strata: list[str]


def estimate_classically(
    totals: Totals,
    surveys: list[Survey],
    overcoverage: list[bool],
    bootstraps: list[Bootstrap],
    settings: Variance,
) -> Classical:
    """The census count, times the weighted share that is correct, over the share matched."""
    tables: dict[str, pd.DataFrame] = {}
    post_strata: list[str] = []
    cells = {name: table for name, table in totals.tables.items() if name}
    for name, table in (cells | {"": pd.DataFrame({"census": [totals.census]})}).items():
        columns = totals.domains.get(name, [])
        known = [[name for name in columns if has_levels(survey, name)] for survey in surveys]
        rates = [
            _Rate(survey, bootstrap, table[own])
            for survey, bootstrap, own in zip(surveys, bootstraps, known, strict=True)
        ]
        estimates = np.tile(table["census"].to_numpy(np.float64), (settings.replicates + 1, 1))
        for rate, correcting in zip(rates, overcoverage, strict=True):
            estimates *= rate.replicated(settings.replicates) ** (1 if correcting else -1)
        # The sampled people's own fate is known, so only the rest are estimated.
        share = estimates[0] / group_totals(table, known[0], "census")
        respondents = rates[0].rows * share * settings.overlap
        estimable = np.all([rate.clusters > 1 for rate in rates], axis=0)
        estimable &= np.any([rate.failures > 0 for rate in rates], axis=0)
        if "" not in tables and np.isfinite(estimates).all():
            nation = estimates.sum(axis=1, keepdims=True), respondents.sum()
            tables[""], post_strata = _table(*nation, bootstraps[0]), known[0]
        tables.setdefault(name, _table(estimates, respondents, bootstraps[0], estimable))
    return Classical(tables, post_strata)


def _table(
    estimates: Floats, respondents: Floats, bootstrap: Bootstrap, estimable: object = True
) -> pd.DataFrame:
    variance = bootstrap.variance(estimates[1:]) * (1 - respondents / estimates[0])
    error = np.sqrt(np.where(np.logical_and(variance > 0, np.asarray(estimable)), variance, np.nan))
    return pd.DataFrame(dict(zip(COLUMNS, (estimates[0], error), strict=True)))


class _Rate:
    """The weighted share of a survey's rows with outcome 1, in each of the labelled cells."""

    def __init__(self, survey: Survey, bootstrap: Bootstrap, labels: pd.DataFrame) -> None:
        frame, weight = survey.frame, survey.design.weight
        weights = frame[weight].to_numpy() if weight else np.ones(len(frame))
        outcome, (cells, places) = frame[survey.outcome].to_numpy(), place_rows(survey, labels)
        shape = max(cells.max(), places.max()) + 1, len(bootstrap.stratum)

        def by_cluster(amounts: Floats) -> sparse.csr_array:
            return sparse.csr_array((amounts, (cells, bootstrap.cluster)), shape)[places]

        self.bootstrap = bootstrap
        self.every, self.ones = by_cluster(weights), by_cluster(weights * outcome)
        self.rows = by_cluster(np.sign(weights)).sum(axis=1)
        self.clusters = (self.every > 0).sum(axis=1)
        self.failures = by_cluster(weights * (1 - outcome)).sum(axis=1)

    def replicated(self, replicates: int) -> Floats:
        """The share in the survey itself, then in each replicate. It is NaN in place of 0."""
        shares = np.full((replicates + 1, len(self.rows)), np.nan)
        for number, share in enumerate(shares, -1):
            multipliers = np.ones(self.ones.shape[1])
            if number >= 0:
                multipliers = self.bootstrap.cluster_multipliers(number)
            ones = self.ones @ multipliers
            np.divide(ones, self.every @ multipliers, share, where=ones > 0)
        return shares
