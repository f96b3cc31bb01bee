"""Stage 7: standard errors and intervals, from one pass over the census."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fullcount.estimation.composite import Composite
from fullcount.estimation.domains import BenchmarkedDomain, Domain
from fullcount.estimation.intervals import ratio, squared_margins, with_intervals
from fullcount.estimation.partitions import add_partitions
from fullcount.estimation.parts import ModelErrors
from fullcount.estimation.refits import Refits
from fullcount.estimation.replicates import Bootstrap
from fullcount.estimation.rescoring import ReplicateTally
from fullcount.estimation.totals import Totals, named_domains, totals_of
from fullcount.params.estimation import Benchmark, Variance
from fullcount.tables.prepared import Census, Survey
from fullcount.threads import serial_blas

NATION = ""
PARTS = ("survey", "absorbed", "census", "shrinkage", "overlap")


@dataclass(frozen=True)
class Errors:
    """Totals with their errors.

    `parts` has a table for each domain, and for the nation under the empty name, in the rows of
    its totals. Its columns are the variance's `PARTS` (the overlap is negative), the `SPREADS`,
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
        tables = {}
        for number, (name, parts) in enumerate(self.parts.items()):
            shown = parts[list(PARTS)].add_prefix("variance_")
            shown["degrees_of_freedom"] = parts["degrees_of_freedom"]
            if name != NATION:
                shown = self.totals.tables[name][self.totals.domains[name]].join(shown)
            tables[f"variance_table_{number}" if number else "variance_nation"] = shown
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
    partitions: Sequence[Path] | None = None,
) -> Errors:
    """Totals of g / p with errors. The first six arguments have an entry for p, for g, or both.

    `dependence` multiplies the odds of being missed. `added` is as for `Targets.of`.
    `partitions` are those already scored, if any are.
    """
    whole = add_partitions(
        partitions,
        folder if weights else None,
        benchmark,
        added,
        composites=composites,
        censuses=censuses,
        overcoverage=overcoverage,
        thresholds=[survey.threshold for survey in surveys],
        domains=domains,
        refits=refits,
        dependence=dependence,
    )
    named, tally, targets = named_domains(domains), whole.tally, whole.targets
    assert isinstance(tally, ReplicateTally)

    tables, parts = {}, {}
    with serial_blas():
        models = [ModelErrors(tally, n, surveys[n], bootstraps[n]) for n in range(len(surveys))]
        for name, columns in {NATION: [], **named}.items():
            domain = (
                BenchmarkedDomain(tally, columns, targets) if targets else Domain(tally, columns)
            )
            table = domain.table()
            parts[name] = _parts(tally, domain, table, models, settings)
            tables[name] = with_intervals(table, parts[name])
    return Errors(
        totals_of(tables, named, whole),
        parts,
        len(tally.sound),
        tally.failed,
        len(bootstraps[0].stratum),
        int(bootstraps[0].stratum.max()) + 1,
        bootstraps[0].merges,
        [model.residuals.clustering for model in models],
        [float(np.sqrt(model.areas.variance)) if model.areas else None for model in models],
        targets.cells.assign(before=targets.before, factor=targets.factors) if targets else None,
    )


def _parts(
    tally: ReplicateTally,
    domain: Domain,
    table: pd.DataFrame,
    models: list[ModelErrors],
    settings: Variance,
) -> pd.DataFrame:
    replicates = np.hstack([domain.totals(strip) for strip in tally.replicates(domain.crossing)])
    survey = models[0].bootstrap.variance(replicates.T)
    own = [model.parts(domain, table) for model in models]
    expected = np.sum([part.survey for part in own], axis=0)
    absorbed, census, shrinkage, overlap, uncertainty = np.zeros((5, len(table)))
    skewed = []
    for part in own:
        resampled = survey * ratio(part.survey, expected)
        sampling = resampled + part.absorbed
        fraction = part.fraction * settings.overlap
        # By Cauchy-Schwarz, the sampled share of the census's error can cancel no more than this.
        limit = np.sqrt(sampling * fraction * part.census)
        shared = 2 * np.minimum(fraction * (sampling + part.prior), limit)
        census, shrinkage = census + part.census, shrinkage + part.shrinkage
        absorbed, overlap = absorbed + part.absorbed, overlap - shared
        uncertainty += (resampled * (1 - fraction)) ** 2 * (part.doubt + 1 / (len(tally.sound) - 1))
        skewed.append((np.maximum(sampling + part.shrinkage - shared, 0), part.curvature))
    variance = np.maximum(survey + absorbed + census + shrinkage + overlap, 0)
    freedom = 1 / np.clip(ratio(uncertainty, variance**2), 1e-6, 1)  # Satterthwaite's
    return pd.DataFrame(
        dict(zip(PARTS, (survey, absorbed, census, shrinkage, overlap), strict=True))
        | squared_margins(variance, freedom, skewed)
        | {"degrees_of_freedom": freedom, "correct": domain.plain("correct")}
    )
