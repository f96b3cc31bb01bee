"""Stages 1 and 2 of a coverage exercise, between their checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fullcount.data_contracts import coverage as contracts
from fullcount.data_contracts.checkpoint import Validation
from fullcount.flows.frame import Run
from fullcount.reports import survey as sections
from fullcount.reports.blocks import Section
from fullcount.tables.arguments import StageArguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import LoadedSurvey, load_survey
from fullcount.tables.prepared import Census, Survey
from fullcount.tables.survey import prepare_survey
from fullcount.workspace.stored import Stored


@dataclass
class Checkpoints:
    """Runs a branch's checkpoints, and remembers them for its report."""

    run: Run
    passed: dict[str, Stored[Validation]] = field(default_factory=dict)

    def __call__(self, name: str, check: Callable[..., Validation], /, **arguments: Any) -> None:
        self.passed[name] = self.run.stage(f"checkpoint-{name}", check, **arguments)

    def section(self) -> Section:
        results = {name: stored.load() for name, stored in self.passed.items()}
        return sections.checkpoints_section(
            {name: (result.suite, len(result.checks)) for name, result in results.items()}
        )


def load(run: Run, check: Checkpoints, given: StageArguments) -> Stored[LoadedSurvey]:
    """Stage 1."""
    check("linked-file", contracts.check_linked_file, source=given.linked)
    if given.census is not None:
        check("census-file", contracts.check_census_file, source=given.census)
    report = partial(sections.rows_section, threshold=run.threshold)
    loaded = run.stage("stage-1-load", load_survey, report, source=given.linked)
    check("loaded-survey", contracts.check_loaded_survey, loaded=loaded, source=given.linked)
    return loaded


def prepare(
    run: Run, check: Checkpoints, given: StageArguments, loaded: Stored[LoadedSurvey]
) -> tuple[Stored[Survey], Stored[Census] | None]:
    """Stage 2's recoding. Every fault in the data has shown by its end."""
    survey = run.stage(
        "stage-2-survey",
        prepare_survey,
        sections.recipe_section,
        loaded=loaded,
        recipe=given.recipe,
        design=given.design,
    )
    check("prepared-survey", contracts.check_prepared_survey, survey=survey, loaded=loaded)
    if given.census is None:
        return survey, None
    census = run.stage(
        "stage-2-census",
        prepare_census,
        partial(sections.census_section, threshold=run.threshold),
        source=given.census,
        survey=survey,
    )
    check("prepared-census", contracts.check_prepared_census, census=census, survey=survey)
    return survey, census
