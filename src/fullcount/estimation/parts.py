"""What one model adds to a total's variance, besides its share of the replicates'."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.arrays import Flags, Floats
from fullcount.estimation.areas import AreaErrors
from fullcount.estimation.domains import Domain
from fullcount.estimation.intervals import ratio
from fullcount.estimation.replicates import Bootstrap
from fullcount.estimation.rescoring import ReplicateTally
from fullcount.estimation.residuals import (
    Residuals,
    group_totals,
    has_levels,
    local_weights,
    place_rows,
)
from fullcount.estimation.scoring import Coverage
from fullcount.models.patterns import patterns
from fullcount.models.rows import sums_by
from fullcount.tables.prepared import Survey


@dataclass(frozen=True, eq=False)
class Parts:
    """The `absorbed`, `census` and `shrinkage` parts of each cell's variance.

    `survey` is that part roughly as the model expects it, and `doubt` is one over its degrees of
    freedom. The census's error has covariance `fraction` times (sampling variance + `prior`) with
    the model's. `curvature` is the total's second derivative in the log odds, over the first
    one's square.
    """

    absorbed: Floats
    census: Floats
    shrinkage: Floats
    survey: Floats
    doubt: Floats
    fraction: Floats
    prior: Floats
    curvature: Floats


class ModelErrors:
    """One coverage of a tally, beside its survey."""

    def __init__(
        self, tally: ReplicateTally, index: int, survey: Survey, bootstrap: Bootstrap
    ) -> None:
        self.tally, self.index, self.bootstrap = tally, index, bootstrap
        self.side = side = tally.sides[index]
        self.residuals = Residuals.of(side.composite, survey)
        area, weights = side.composite.area, side.composite.weights
        self.weights = np.ones(len(survey.frame)) if weights is None else weights
        for local in side.composite.local:
            own = local_weights(survey, local.area)
            self.weights = np.where(own > 0, own, self.weights)
        self.weights = self.weights * _in_population(survey, side)
        self.areas = None
        if area:
            self.areas = AreaErrors(self.residuals, bootstrap, side.census.levels[area])
            self.area_freedom = self._freedom(pd.DataFrame({area: side.census.levels[area]}))

    def parts(self, domain: Domain, table: pd.DataFrame) -> Parts:
        arrays, residuals = domain.crossing.arrays, self.residuals
        shared = [name for name in domain.columns if has_levels(residuals.survey, name)]
        inflation = residuals.design_effect([residuals.codes(name) for name in shared])
        census = inflation * domain.variance(arrays[f"census {self.index}"])
        shrinkage = domain.changes(arrays[f"misfit {self.index}"]) ** 2
        gradient = domain.changes(arrays[f"gradient {self.index}"])
        prior, absorbed, expected, doubt = np.zeros((4, len(table)))
        if self.areas is None:
            fixed = np.sum((gradient @ residuals.model.covariance) * gradient, axis=1)
        else:
            by_area = domain.changes(self.tally.by_area[domain.crossing, self.index])
            fixed, pulled, absorbed = self.areas.split(gradient, by_area)
            shrinkage = shrinkage + self.areas.variance * pulled
            prior = residuals.clustering * self.areas.prior * pulled
            own = self.areas.own_sampling(by_area)
            expected, doubt = own.sum(axis=1), (own * own) @ (1 / self.area_freedom)
        fixed = inflation * np.maximum(fixed, 0)
        modelled = [name for name in shared if name in residuals.model.variables]
        doubt = doubt + fixed**2 / self._freedom(table[modelled])
        expected = expected + fixed
        doubt = ratio(doubt, expected**2)
        fraction = self._sampling_fraction(table.assign(estimate=domain.plain("estimate")), shared)
        records, correct = domain.plain("census"), domain.plain("correct")
        if local := self.side.composite.local:  # these rest on their own areas' clusters alone
            areas = pd.DataFrame({self.side.composite.area: [one.area for one in local]})
            share = domain.plain(f"local {self.index}") / records
            doubt = np.maximum(doubt, share**2 / self._freedom(areas).min())
            expected += ratio(share * census, fraction)
        if self.side.overcoverage:
            curvature = ratio(records - 2 * correct, correct * (records - correct))
        else:
            curvature = ratio(np.ones(len(table)), domain.plain("estimate") - correct)
        return Parts(absorbed, census, shrinkage, expected, doubt, fraction, prior, curvature)

    def _sampling_fraction(self, table: pd.DataFrame, columns: list[str]) -> Floats:
        """Kish's effective number of the cell's own respondents, as a share of its size."""
        whole = group_totals(table, columns, "census" if self.side.overcoverage else "estimate")
        cells, places = place_rows(self.residuals.survey, table[columns])
        sums, squares = (sums_by(cells, self.weights**k, int(places.max()) + 1) for k in (1, 2))
        return np.asarray(np.minimum(ratio(sums**2, squares)[places] / whole, 1))

    def _freedom(self, labels: pd.DataFrame) -> Floats:
        """The clusters that have rows in each cell, less their share of the strata."""
        bootstrap, (cells, places) = self.bootstrap, place_rows(self.residuals.survey, labels)
        first = patterns([cells, bootstrap.cluster])[1]
        each = (1 - 1 / np.bincount(bootstrap.stratum))[bootstrap.stratum]
        freedom = sums_by(cells[first], each[bootstrap.cluster[first]], int(places.max()) + 1)
        return np.where(freedom > 0, np.maximum(freedom, 1), bootstrap.degrees_of_freedom)[places]


def _in_population(survey: Survey, side: Coverage) -> Flags:
    """The respondents who can belong to the census's population, and so share its errors.

    A census that has fewer records than the survey found counted, in all or in an area, is not
    the one that they were counted in. Nor does it hold those at a level that it lacks.
    """
    frame, census = survey.frame, side.census
    counted = frame[survey.outcome].to_numpy(np.float64)
    inside = np.ones(len(frame), dtype=bool)
    for name in (name for name in census.counts if has_levels(survey, name)):
        levels, codes = frame[name].cat.categories, frame[name].array.codes
        records = pd.Series(census.counts[name], census.levels[name]).reindex(levels, fill_value=0)
        if name == survey.design.area:
            inside &= (sums_by(codes, counted, len(levels)) <= records.to_numpy())[codes]
        inside &= records.to_numpy()[codes] > 0
    return inside & bool(counted[inside].sum() <= census.rows)
