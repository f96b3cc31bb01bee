"""Stage 7: standard errors and intervals, from one pass over the census."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fullcount.arrays import Floats
from fullcount.estimation.areas import AreaErrors
from fullcount.estimation.composite import Composite
from fullcount.estimation.domains import BenchmarkedDomain, Domain, Targets
from fullcount.estimation.refits import Refits
from fullcount.estimation.replicates import Bootstrap
from fullcount.estimation.rescoring import ReplicateTally
from fullcount.estimation.residuals import Residuals, cell_numbers, has_levels, place_rows
from fullcount.estimation.scoring import Coverage
from fullcount.estimation.tally import Tally
from fullcount.estimation.totals import WEIGHTS, Totals, named_domains, totals_of
from fullcount.estimation.weights import keep_weights
from fullcount.models.rows import sums_by
from fullcount.params.estimation import Benchmark, Variance
from fullcount.tables.prepared import Census, Survey
from fullcount.threads import serial_blas

NATION = ""
PARTS = ("survey", "census", "shrinkage", "overlap")


@dataclass(frozen=True)
class Errors:
    """Totals with their errors.

    `parts` has a table for each domain, and for the nation under the empty name, in the rows of
    its totals. Its columns are the variance's `PARTS` (the overlap is negative), the interval's
    `degrees_of_freedom`, and the `correct` census records. `design_effects` and `area_sds` have
    an entry for each model. `factors` has each benchmark cell's estimate `before` and `factor`.
    """

    totals: Totals
    parts: dict[str, pd.DataFrame]
    replicates: int
    failed: int
    clusters: int
    strata: int
    merges: pd.DataFrame
    design_effects: list[float]
    area_sds: list[float | None]
    factors: pd.DataFrame | None = None

    def tables_of_parts(self) -> dict[str, pd.DataFrame]:
        """The parts with their domains' columns, under names that can be files'."""
        tables = {"variance_nation": self.parts[NATION].drop(columns="correct")}
        for number, (name, columns) in enumerate(self.totals.domains.items(), start=1):
            parts = self.parts[name].drop(columns="correct").add_prefix("variance_")
            parts = parts.rename(columns={"variance_degrees_of_freedom": "degrees_of_freedom"})
            tables[f"variance_table_{number}"] = self.totals.tables[name][columns].join(parts)
        return tables


def estimate_errors(
    composites: list[Composite],
    overcoverage: list[bool],
    censuses: list[Census],
    surveys: list[Survey],
    bootstraps: list[Bootstrap],
    refits: list[list[Refits]],
    domains: Sequence[Sequence[str]],
    settings: Variance,
    dependence: float = 1.0,
    benchmark: Benchmark | None = None,
    added: pd.DataFrame | None = None,
    weights: bool = False,
    folder: Path | None = None,
) -> Errors:
    """Totals of g / p with errors. The first six arguments have an entry for p, for g, or both.

    `dependence` multiplies the odds of being missed. `added` is as for `Targets.of`.
    """
    named, by = named_domains(domains), benchmark.by if benchmark else []
    sides = [
        Coverage(*side, survey.threshold)
        for *side, survey in zip(composites, censuses, overcoverage, surveys, strict=True)
    ]
    crossed = [list(dict.fromkeys([*columns, *by])) for columns in [[], *named.values()]]
    tally = ReplicateTally(sides, refits, crossed, dependence)
    file = folder / WEIGHTS if folder and weights else None
    id = censuses[0].id if file else None
    batches, targets, factors = tally.read([id] if id else []), None, None
    if benchmark is not None:
        for _ in batches:
            pass
        targets = Targets.of(tally, benchmark, added)
        batches = _benchmarked(Tally(sides, [by], dependence), targets, id)
        factors = targets.cells.assign(before=targets.before, factor=targets.factors)
    spread = keep_weights(batches, id, file)

    tables, parts = {}, {}
    with serial_blas():
        models = [_ModelErrors(tally, n, surveys[n], bootstraps[n]) for n in range(len(sides))]
        for name, columns in {NATION: [], **named}.items():
            domain = (
                BenchmarkedDomain(tally, columns, targets) if targets else Domain(tally, columns)
            )
            table = domain.table()
            parts[name] = _parts(tally, domain, table, models, settings)
            tables[name] = with_intervals(table, parts[name])
    return Errors(
        replace(totals_of(tables, named, sides, spread), weights=file),
        parts,
        len(tally.sound),
        tally.failed,
        len(bootstraps[0].stratum),
        int(bootstraps[0].stratum.max()) + 1,
        bootstraps[0].merges,
        [model.residuals.design_effect() for model in models],
        [float(np.sqrt(model.areas.variance)) if model.areas else None for model in models],
        factors,
    )


def with_intervals(table: pd.DataFrame, parts: pd.DataFrame) -> pd.DataFrame:
    """Fill in the standard errors and the 95% limits."""
    error = np.sqrt(np.maximum(parts[list(PARTS)].to_numpy().sum(axis=1), 0))
    margin = stdtrit(parts["degrees_of_freedom"].to_numpy(), 0.975) * error
    lower, upper = np.maximum(table["estimate"] - margin, 0), table["estimate"] + margin
    return table.assign(standard_error=error, lower=lower, upper=upper)


def satterthwaite(variance: Floats, uncertainty: Floats) -> Floats:
    """Degrees of freedom, where `uncertainty` sums each part's square over its own."""
    freedom = np.divide(
        variance**2, uncertainty, np.full(len(variance), 1e6), where=uncertainty > 0
    )
    return np.asarray(np.clip(freedom, 1, 1e6))


def _benchmarked(
    tally: Tally, targets: Targets, id: str | None
) -> Iterator[tuple[pd.DataFrame, Floats]]:
    """The weights again, now that their factors are known."""
    (crossing,) = tally.crossings
    levels = crossing.levels
    cells = targets.cells.astype({name: pd.CategoricalDtype(levels[name]) for name in levels})
    known = pd.Index(crossing.occupied(cells)[1])
    for frame, weights in tally.read([id] if id else []):
        places, keys = crossing.occupied(frame)
        yield frame, weights * targets.factors[known.get_indexer(keys)][places]


def _parts(
    tally: ReplicateTally,
    domain: Domain,
    table: pd.DataFrame,
    models: list["_ModelErrors"],
    settings: Variance,
) -> pd.DataFrame:
    replicates = np.hstack([domain.totals(strip) for strip in tally.replicates(domain.crossing)])
    survey = models[0].bootstrap.variance(replicates.T)
    census, shrinkage, overlap, expected, doubt = sum(m.parts(domain, table) for m in models)
    # Cauchy-Schwarz: the survey's error cannot cancel more of the census's than this.
    overlap = np.minimum(overlap, 2 * np.sqrt(survey * census)) * settings.overlap
    doubt = np.divide(doubt, expected**2, np.zeros(len(table)), where=expected > 0)
    uncertainty = survey**2 * (doubt + 1 / (len(tally.sound) - 1))
    return pd.DataFrame(
        {
            "survey": survey,
            "census": census,
            "shrinkage": shrinkage,
            "overlap": 0 - overlap,
            "degrees_of_freedom": satterthwaite(survey + census + shrinkage - overlap, uncertainty),
            "correct": domain.plain("correct"),
        }
    )


class _ModelErrors:
    """What one coverage adds to the variance, besides its share of the replicates'."""

    def __init__(
        self, tally: ReplicateTally, index: int, survey: Survey, bootstrap: Bootstrap
    ) -> None:
        self.tally, self.index, self.bootstrap = tally, index, bootstrap
        self.side = side = tally.sides[index]
        self.residuals = Residuals.of(side.composite, survey)
        area = side.composite.area
        self.areas = AreaErrors(self.residuals, side.census.levels[area]) if area else None
        self.clusters = bootstrap.cluster[self.residuals.source]
        self.cluster_freedom = (1 - 1 / np.bincount(bootstrap.stratum))[bootstrap.stratum]
        if area:
            labels = pd.DataFrame({area: side.census.levels[area]})
            self.area_freedom = self._freedom(labels)

    def parts(self, domain: Domain, table: pd.DataFrame) -> Floats:
        """The census, shrinkage and overlap parts; then the survey part as the model expects it,
        and the sum of its pieces' squares over their degrees of freedom."""
        arrays, residuals = domain.crossing.arrays, self.residuals
        shared = [name for name in domain.columns if has_levels(residuals.survey, name)]
        inflation = residuals.design_effect([residuals.codes(name) for name in shared])
        census = inflation * domain.variance(arrays[f"census {self.index}"])
        shrinkage = domain.changes(arrays[f"misfit {self.index}"]) ** 2
        gradient = domain.changes(arrays[f"gradient {self.index}"])
        effects, expected, doubt = np.zeros((3, len(table)))
        if self.areas is None:
            fixed = np.sum((gradient @ residuals.model.covariance) * gradient, axis=1)
        else:
            by_area = domain.changes(self.tally.by_area[domain.crossing, self.index])
            fixed, effects, pulled = self.areas.split(gradient, by_area)
            shrinkage, effects = shrinkage + pulled, self.areas.design_effect * effects
            own = self.areas.own_sampling(by_area)
            expected, doubt = own.sum(axis=1), (own * own) @ (1 / self.area_freedom)
        fixed = inflation * np.maximum(fixed, 0)
        modelled = [name for name in shared if name in residuals.model.variables]
        doubt = doubt + fixed**2 / self._freedom(table[modelled])
        covariance = self._sampling_fraction(table, shared) * (fixed + effects)
        overlap = 2 * np.minimum(covariance, census)
        return np.array([census, shrinkage, overlap, expected + fixed, doubt])

    def _sampling_fraction(self, table: pd.DataFrame, columns: list[str]) -> Floats:
        size = table["census" if self.side.overcoverage else "estimate"]
        whole = (
            size.groupby([table[n] for n in columns]).transform("sum") if columns else size.sum()
        )
        sampled = self._survey_sums(table[columns], self.residuals.rows.weights)
        return np.asarray(np.minimum(sampled / whole, 1))

    def _freedom(self, labels: pd.DataFrame) -> Floats:
        """The clusters that have rows in each cell, less their share of the strata."""
        keys = [self.clusters, *map(self.residuals.codes, labels)]
        cells = cell_numbers(keys, len(self.clusters))
        shares = self.cluster_freedom[self.clusters] / np.bincount(cells)[cells]
        freedom = self._survey_sums(labels, shares)
        return np.where(freedom > 0, np.maximum(freedom, 1), self.bootstrap.degrees_of_freedom)

    def _survey_sums(self, labels: pd.DataFrame, amounts: Floats) -> Floats:
        """Add up the survey's rows in each of the labelled cells."""
        cells, places = place_rows(self.residuals.survey, labels)
        return sums_by(cells[self.residuals.source], amounts, int(places.max()) + 1)[places]
