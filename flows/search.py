"""Stages 3 to 5: from the prepared survey to a cross-validated model."""

from collections.abc import Iterable

from fullcount.flows.frame import Run
from fullcount.params.selection import Selection
from fullcount.reports import selection as sections
from fullcount.reports.revision import proposals_section
from fullcount.selection.candidates import find_census_cells
from fullcount.selection.checks import NOT_ESTIMABLE
from fullcount.selection.choice import Choice, choose_model, confirm_choice
from fullcount.selection.cross_validation import run_fold
from fullcount.selection.interactions import ScreenedInteractions, screen_interactions
from fullcount.selection.main_effects import ChosenEffects, select_main_effects
from fullcount.selection.proposals import check_proposals
from fullcount.selection.trouble import Trouble
from fullcount.tables.prepared import Census, Survey
from fullcount.workspace.pool import PROPOSALS
from fullcount.workspace.stored import Stored

CHOICE = "stage-5-choice"

_CROWDED_VALUES = 20_000_000  # rows times variables: beyond it, a further fold takes a gigabyte


def main_effects(run: Run, parameters: Selection, survey: Stored[Survey]) -> Stored[ChosenEffects]:
    effects = run.stage(
        "stage-3-main-effects",
        select_main_effects,
        sections.main_effects_section,
        survey=survey,
        settings=parameters.main_effects,
        checks=parameters.checks,
        folds=parameters.cross_validation.folds,
        seed=parameters.seed,
    )
    _refer(run, "stage-3-main-effects", effects.load().pool)
    return effects


def interactions(
    run: Run,
    parameters: Selection,
    survey: Stored[Survey],
    census: Stored[Census] | None,
    effects: Stored[ChosenEffects],
) -> Stored[ScreenedInteractions]:
    shared = {"effects": effects, "settings": parameters.interactions}
    cells = run.stage("stage-4-census-cells", find_census_cells, None, census=census, **shared)
    screened = run.stage(
        "stage-4-interactions",
        screen_interactions,
        sections.interactions_section,
        survey=survey,
        cells=cells,
        checks=parameters.checks,
        **shared,
    )
    _refer(run, "stage-4-interactions", screened.load().pool)
    if effects.load().pool or screened.load().pool:  # fitted beside the stages that follow
        given = {"survey": survey, "effects": effects, "screened": screened, "cells": cells}
        run.submit(PROPOSALS, check_proposals, proposals_section, checks=parameters.checks, **given)
    return screened


def cross_validate(
    run: Run,
    parameters: Selection,
    survey: Stored[Survey],
    census: Stored[Census] | None,
    effects: Stored[ChosenEffects],
    screened: Stored[ScreenedInteractions],
) -> Stored[Choice]:
    grid, seed = parameters.cross_validation, parameters.seed
    shared = {
        "survey": survey,
        "effects": effects,
        "screened": screened,
        "grid": grid,
        "checks": parameters.checks,
    }
    folds = run.spread(
        {
            f"stage-5-fold-{n}": shared | {"seed": seed, "number": n}
            for n in range(1, grid.folds + 1)
        },
        run_fold,
        sections.fold_detail,
        crowd=len(effects.load().folds) * len(effects.load().coding.names) <= _CROWDED_VALUES,
    )
    first = run.stage("stage-5-finalists", choose_model, None, folds=folds, **shared)
    choice = run.stage(
        CHOICE,
        confirm_choice,
        sections.choice_section,
        choice=first,
        census=census,
        folds=folds,
        **shared,
    )
    _refer(run, CHOICE, [Trouble(term, NOT_ESTIMABLE) for term in choice.load().excluded])
    return choice


def _refer(run: Run, stage: str, troubles: Iterable[Trouble]) -> None:
    for trouble in troubles:
        merges = {name: {"merge": groups} for name, groups in (trouble.proposal or {}).items()}
        proposal = {"variables": merges} if merges else None
        run.refer(stage, trouble.term, trouble.cause, trouble.cells, proposal)
