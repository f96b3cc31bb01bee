"""From a chosen model to totals: stage 5's, then stage 8's local models and stage 7's errors.

Stage 8 goes first, so that the one bootstrap covers the composite.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fullcount.data_contracts.coverage import check_domain_table
from fullcount.diagnostics.local_fit import find_misfits
from fullcount.diagnostics.local_models import remedy_misfits
from fullcount.estimation.composite import Composite, main_composite
from fullcount.estimation.partitions import score_partition
from fullcount.estimation.refits import Refits, batches_of, refit, shared_bootstraps
from fullcount.estimation.replicates import Bootstrap
from fullcount.estimation.totals import Totals, estimate_totals, wants_weights
from fullcount.estimation.variance import Errors, estimate_errors
from fullcount.flows.frame import Pending, Run
from fullcount.flows.preparation import Checkpoints
from fullcount.params.estimation import Benchmark, Variance
from fullcount.params.selection import Selection
from fullcount.reports.blocks import Block
from fullcount.reports.local_models import local_areas, local_section, misfits_detail
from fullcount.reports.totals import totals_section
from fullcount.reports.variance import variance_detail, variance_section
from fullcount.tables.prepared import Census, Survey
from fullcount.workspace.stored import Stored

MAIN = "stage-5-model"
REMEDY = "stage-8-local-models"


@dataclass
class Figures:
    """What these stages add to a branch. `answer` opens its report, and `sections` close it."""

    summary: dict[str, Any] = field(default_factory=dict)
    answer: list[Block] = field(default_factory=list)
    sections: list[Block] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    evidence: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)


def find_totals(
    run: Run,
    check: Checkpoints,
    parameters: Selection,
    wanted: set[int],
    survey: Stored[Survey],
    census: Stored[Census] | None,
    model: Stored[Any],
    weights: Stored[Any],
) -> Figures:
    """Run whichever of these stages are `wanted`. `weights` are those of the model's fit."""
    found, overcoverage = Figures(), parameters.exercise == "overcoverage"
    area = survey.load().design.area
    composite = run.stage(MAIN, main_composite, model=model, area=area, weights=weights)

    def score(stage: int) -> Stored[Totals] | None:
        if census is None:
            return None
        partitions = submit_partitions(
            run,
            f"stage-{stage}",
            composites=[composite],
            censuses=[census],
            overcoverage=[overcoverage],
            thresholds=[run.threshold],
            domains=parameters.domains,
            weights=wants_weights(census.load(), parameters.weights),
        )
        return run.stage(
            f"stage-{stage}-totals",
            estimate_totals,
            model=composite,
            census=census,
            domains=parameters.domains,
            overcoverage=overcoverage,
            weights=parameters.weights,
            threshold=run.threshold,
            partitions=partitions,
        )

    first = totals = score(5)
    if 8 in wanted:
        shared: dict[str, Any] = {
            "composite": composite,
            "survey": survey,
            "checks": parameters.checks,
        }
        shared["settings"] = parameters.local_fit
        misfits = run.stage(
            "stage-8-misfits", find_misfits, misfits_detail, overcoverage=overcoverage, **shared
        )
        remedy = run.stage(
            REMEDY,
            remedy_misfits,
            misfits=misfits,
            census=census,
            main_effects=parameters.main_effects,
            interactions=parameters.interactions,
            grid=parameters.cross_validation,
            seed=parameters.seed,
            **shared,
        )
        found.summary["local_models"] = local_areas(
            remedy.load().composite, survey.load(), run.threshold
        )
        found.evidence["local_fit"] = misfits.load().tests
        if found.summary["local_models"]:
            composite = remedy.field("composite")
            totals = score(8)
            found.summary["terms_with_local_models"] = composite.load().main.terms
        before, after = (stored.load() if stored else None for stored in (first, totals))
        found.sections.append(
            local_section(misfits.load(), remedy.load(), before, after, run.threshold)
        )
    if totals is None:
        return found
    if file := totals.load().weights:
        found.files["weights"] = file
    if 7 in wanted:
        settings = parameters.variance
        bootstrap = run.stage(
            "stage-7-design",
            shared_bootstraps,
            surveys=[survey],
            loaded=[],
            seed=parameters.seed,
            damping=settings.damping,
        ).field(0)
        errors = find_errors(
            run,
            "stage-7",
            composites=[composite],
            overcoverage=[overcoverage],
            censuses=[census],
            surveys=[survey],
            bootstraps=[bootstrap],
            refits=[submit_refits(run, "stage-7", composite, survey, bootstrap, settings)],
            domains=parameters.domains,
            settings=settings,
        )
        totals = errors.field("totals")
        found.sections.insert(0, variance_section(errors.load(), "Stage 7: standard errors"))
        found.evidence |= errors.load().tables_of_parts()
    check_totals(check, "totals", totals)
    final = totals.load()
    found.answer = [totals_section(final, found.summary.get("local_models", ()), run.threshold)]
    found.tables = final.tables
    found.summary |= final.summary()
    return found


def submit_refits(
    run: Run,
    name: str,
    composite: Stored[Composite],
    survey: Stored[Survey],
    bootstrap: Stored[Bootstrap],
    settings: Variance,
) -> list[Pending[Refits]]:
    """Start a task for each batch of replicates."""
    shared = {"composite": composite, "survey": survey, "bootstrap": bootstrap}
    return [
        run.submit(
            f"{name}-replicates-{first + 1}-{stop}", refit, None, first=first, stop=stop, **shared
        )
        for first, stop in batches_of(settings.replicates)
    ]


def submit_partitions(run: Run, name: str, **scoring: Any) -> list[Pending[Path]]:
    """Start a task for each partition of the census. `scoring` is as for `score_partition`."""
    return [
        run.submit(f"{name}-partition-{number}", score_partition, None, rows=rows, **scoring)
        for number, rows in enumerate(scoring["censuses"][0].load().partitions(), start=1)
    ]


def find_errors(
    run: Run,
    name: str,
    surveys: Sequence[Stored[Survey]],
    bootstraps: Any,
    settings: Variance,
    benchmark: Benchmark | None = None,
    added: Stored[pd.DataFrame] | None = None,
    weights: bool = False,
    **scoring: Any,
) -> Stored[Errors]:
    """`estimate_errors`, with the census's partitions scored on the runner."""
    by, thresholds = benchmark and benchmark.by, [survey.load().threshold for survey in surveys]
    partitions = submit_partitions(
        run, name, by=by, thresholds=thresholds, weights=weights, **scoring
    )
    return run.stage(
        f"{name}-errors",
        estimate_errors,
        variance_detail,
        surveys=surveys,
        bootstraps=bootstraps,
        settings=settings,
        benchmark=benchmark,
        added=added,
        weights=weights,
        partitions=partitions,
        **scoring,
    )


def check_totals(check: Checkpoints, name: str, totals: Stored[Totals]) -> None:
    """Pass each table through its contract."""
    rows = totals.load().census
    for number, (key, domain) in enumerate(totals.load().domains.items(), start=1):
        table = totals.field("tables", key)
        check(f"{name}-{number}", check_domain_table, table=table, domain=domain, census_rows=rows)
