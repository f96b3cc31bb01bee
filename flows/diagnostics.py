"""Stage 6: the other routes to a model, and the fit of the best models."""

from functools import partial
from typing import Any

import pandas as pd

from fullcount.diagnostics.assessment import (
    Assessments,
    assess_model,
    collect_assessments,
    distinct_models,
)
from fullcount.diagnostics.refits import refit_fold
from fullcount.flows.frame import Pending, Run
from fullcount.models.model import Model
from fullcount.models.terms import Term
from fullcount.params.selection import Selection
from fullcount.reports.diagnostics import diagnostics_section
from fullcount.reports.routes import routes_section
from fullcount.selection import routes
from fullcount.selection.choice import Choice
from fullcount.selection.interactions import ScreenedInteractions
from fullcount.selection.lasso import run_lasso
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.routes import Route
from fullcount.tables.prepared import Survey
from fullcount.workspace.stored import Stored

DIAGNOSTICS = "stage-6-diagnostics"


def prespecified(parameters: Selection) -> dict[str, list[Term]]:
    """The prespecified models. Call it before the stages too, so that a slip costs no wait."""
    effects, index = parameters.main_effects, parameters.design.hard_to_count
    known = [*effects.forced, *effects.candidates, *filter(None, [index])]
    return routes.prespecified_models(parameters.routes, known, effects.continuous)


def diagnose(
    run: Run,
    parameters: Selection,
    survey: Stored[Survey],
    effects: Stored[ChosenEffects],
    screened: Stored[ScreenedInteractions],
    choice: Stored[Choice],
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Run stage 6. Returns what it adds to the branch's summary, and its tables of evidence."""
    data = {"survey": survey, "effects": effects}
    others = _submit_routes(run, parameters, choice.load().best.kind, screened=screened, **data)
    models: dict[str, Stored[Model]] = {}
    for place, one in enumerate(choice.load().finalists):
        name = f"{one.setting}, {one.kind}" if place else routes.SELECTED
        models[name] = choice.field("finalists", place, "model")
    for name in prespecified(parameters):
        if (route := others[name].result()).load().model is not None:
            models[name] = route.field("model")
    assessed = _assess(run, parameters, models, **data).load()
    best = assessed.selected
    tests = best.goodness.tests
    summary: dict[str, Any] = {
        "goodness_of_fit": tests["p_value"][tests["valid"]].to_dict(),
        "flagged_domains": {
            ",".join(d.domain): int(d.table["flagged"].sum()) for d in best.domains
        },
    }
    evidence = {"goodness_of_fit": assessed.tests()}
    for number, fits in enumerate(zip(best.domains, best.out_of_fold, strict=True), 1):
        evidence[f"domain_fit_{number}"] = fits[0].table
        evidence[f"domain_fit_{number}_out_of_fold"] = fits[1].table
    if others:
        compared = run.stage(
            "stage-6-routes",
            routes.compare_routes,
            routes_section,
            choice=choice,
            routes=list(others.values()),
        ).load()
        errors = compared.table.set_index("route")["prediction_error"].to_dict()
        summary["routes"] = {name: None if pd.isna(x) else x for name, x in errors.items()}
        evidence |= {"routes": compared.table, "route_terms": compared.terms}
    return summary, evidence


def _submit_routes(
    run: Run, parameters: Selection, kind: str, **data: Any
) -> dict[str, Pending[Route]]:
    grid, seed = routes.fixed_grid(parameters.cross_validation, kind), parameters.seed
    pending = {}
    if parameters.routes.lasso:
        pending["lasso"] = run.submit("stage-6-lasso", run_lasso, grid=grid, seed=seed, **data)
    fullest = {routes.FULLEST: None} if parameters.routes.fullest else {}
    for place, (name, terms) in enumerate((prespecified(parameters) | fullest).items(), 1):
        stage = "stage-6-fullest" if terms is None else f"stage-6-prespecified-{place}"
        given = {"terms": terms, "grid": grid, "checks": parameters.checks, **data}
        folds = [
            run.submit(f"{stage}-fold-{n}", routes.run_route_fold, seed=seed, number=n, **given)
            for n in range(1, grid.folds + 1)
        ]
        pending[name] = run.submit(stage, routes.finish_route, name=name, folds=folds, **given)
    return pending


def _assess(
    run: Run, parameters: Selection, models: dict[str, Stored[Model]], **data: Any
) -> Stored[Assessments]:
    groups = distinct_models({name: model.load() for name, model in models.items()})
    distinct, checks = [models[names[0]] for names in groups], parameters.checks
    folds = [
        run.submit(
            f"stage-6-fold-{n}", refit_fold, models=distinct, checks=checks, number=n, **data
        )
        for n in range(1, parameters.cross_validation.folds + 1)
    ]
    assessments = {
        " = ".join(names): run.submit(
            f"stage-6-model-{place + 1}",
            assess_model,
            model=distinct[place],
            refits=[fold.result().field(place) for fold in folds],
            domains=parameters.domains,
            settings=parameters.diagnostics,
            overcoverage=parameters.exercise == "overcoverage",
            **data,
        )
        for place, names in enumerate(groups)
    }
    report = partial(diagnostics_section, threshold=run.threshold)
    return run.stage(DIAGNOSTICS, collect_assessments, report, models=assessments)
