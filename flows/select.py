"""The selection of a coverage model, and the population that it gives."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fullcount.flows import diagnostics, preparation, revision, search
from fullcount.flows.frame import Run, flow
from fullcount.flows.totals import find_totals
from fullcount.models.model import Model
from fullcount.params.selection import Selection, parse_stages
from fullcount.proxy.screening import screen_variables
from fullcount.reports.blocks import Block, Section, Text
from fullcount.reports.proxy import screening_section
from fullcount.reports.selection import formula, model_section
from fullcount.reports.survey import outcomes_section, simple_fits_section
from fullcount.selection.sample import Labels
from fullcount.selection.simple_fits import fit_simple_models
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.outcomes import outcome_tables
from fullcount.tables.prepared import Census, Survey
from fullcount.tables.reader import parsed_once
from fullcount.workspace.branches import Branch
from fullcount.workspace.exports import as_csv
from fullcount.workspace.folder import DEFAULT_WORKSPACE
from fullcount.workspace.merges import with_merges
from fullcount.workspace.stored import Stored

_PROMISED = ("terms", "model", "prediction_error", "local_models", "total", "standard_error")


@dataclass
class Findings:
    """What the stages have found so far. `answer` opens the report; `tables` are the totals."""

    summary: dict[str, Any]
    answer: list[Block] = field(default_factory=list)
    sections: list[Block] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    evidence: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    model: Model | None = None


@flow
def select(
    parameters: Selection,
    workspace: Path = DEFAULT_WORKSPACE,
    branch: str | None = None,
    parent: str | None = None,
    stages: str = "1-8",
) -> Branch:
    """Select a coverage model and estimate a population."""
    wanted, exercise = parse_stages(stages), parameters.exercise
    revised = revision.revise(select, parameters, workspace, branch or exercise, parent, wanted)
    parameters = revised.parameters
    with Run(
        "select", parameters, workspace, branch or exercise, parent, [f"exercise:{exercise}"]
    ) as run:
        check = preparation.Checkpoints(run)
        found = Findings({"exercise": exercise, "pool": 0, **dict.fromkeys(_PROMISED)})
        _run_stages(run, check, parameters, wanted, found)
        opening = found.answer or [Text(f"The run stopped after stage {max(wanted)}, as asked.")]
        sections = [block for block in run.evidence() if isinstance(block, Section)]
        with run.workspace.scratch() as scratch:
            found.files["evidence"] = scratch / "evidence"
            found.files["evidence"].mkdir()
            for name, table in found.evidence.items():
                file = found.files["evidence"] / f"{name}.csv"
                file.write_text(as_csv(table), encoding="utf-8", newline="")
            if found.model is not None:
                found.files["model_file"] = scratch / "model.zip"
                found.model.save(found.files["model_file"])
            return run.publish(
                "Selected model"
                if exercise == "custom"
                else exercise.replace("-", " ").capitalize(),
                [*opening, *revised.sections(), *sections, *found.sections, check.section()],
                found.summary | {"trials": revised.trials},
                found.tables,
                found.files,
            )


def _run_stages(
    run: Run,
    check: preparation.Checkpoints,
    parameters: Selection,
    wanted: set[int],
    found: Findings,
) -> None:
    given = stage_arguments(with_merges(run.workspace, parameters))
    diagnostics.prespecified(parameters)
    with parsed_once():
        loaded = preparation.load(run, check, given)
        found.evidence["rows"] = loaded.load().account
        if 2 not in wanted:
            return
        survey, census = preparation.prepare(run, check, given, loaded)
    labels = _describe(run, parameters, survey, census, found)
    if 3 not in wanted:
        return
    effects = search.main_effects(run, parameters, survey)
    found.evidence["main_effects"] = effects.load().table
    found.summary["merged_levels"] = [trouble.advice for trouble in effects.load().merged]
    found.summary["pool"] += len(effects.load().pool)
    if 4 not in wanted:
        return
    screened = search.interactions(run, parameters, survey, census, effects)
    found.evidence["interactions"] = screened.load().table
    found.summary["pool"] += len(screened.load().pool)
    if 5 not in wanted:
        return
    choice = search.cross_validate(run, parameters, survey, census, effects, screened)
    chosen = choice.load()
    found.summary["pool"] += len(chosen.excluded)
    found.model = chosen.model
    found.answer.append(model_section(chosen, labels))
    found.evidence |= {
        "settings": chosen.comparison,
        "fold_steps": chosen.fold_steps,
        "coefficients": chosen.model.coefficients,
    }
    found.summary |= {
        "terms": chosen.model.terms,
        "formula": formula(chosen.model),
        "model": chosen.best.kind,
        "setting": chosen.best.setting,
        "prediction_error": chosen.best.prediction_error,
        "baseline_error": chosen.baseline_error,
    }
    if 6 in wanted:
        summary, evidence = diagnostics.diagnose(run, parameters, survey, effects, screened, choice)
        found.summary |= summary
        found.evidence |= evidence
    model, weights = choice.field("model"), effects.field("coding", "weights")
    figures = find_totals(run, check, parameters, wanted, survey, census, model, weights)
    found.answer[:0] = figures.answer
    found.sections, found.tables = figures.sections, figures.tables
    found.summary |= figures.summary
    found.evidence |= figures.evidence
    found.files |= figures.files


def _describe(
    run: Run,
    parameters: Selection,
    survey: Stored[Survey],
    census: Stored[Census] | None,
    found: Findings,
) -> Labels:
    """Stage 2's tables, simple fits and distances."""
    prepared, effects = survey.load(), parameters.main_effects
    labels = Labels(prepared, filter(None, [*prepared.recipe.predictors, prepared.design.area]))
    report = partial(outcomes_section, labels=labels, threshold=run.threshold)
    tabulated = run.submit("stage-2-outcomes", outcome_tables, report, survey=survey)
    fits = run.submit(
        "stage-2-simple-fits",
        fit_simple_models,
        simple_fits_section,
        survey=survey,
        forced=effects.forced,
        candidates=effects.candidates,
    )
    run.stage(
        "stage-2-distances",
        screen_variables,
        screening_section,
        survey=survey,
        census=census,
        forced=effects.forced,
        seed=parameters.seed,
    )
    outcomes = tabulated.result().load()
    found.evidence["outcome_by_level"] = outcomes.national
    found.evidence["simple_fits"] = fits.result().load().table
    if outcomes.by_area is not None:
        found.evidence["outcome_by_area"] = outcomes.by_area
    return labels
