"""Other routes to a model, through stage 5's own checks and folds, and their comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from fullcount.errors import DataError, ParameterError
from fullcount.models.model import Model
from fullcount.models.terms import MAX_ORDER, Term, name_of, parse_formula, with_parents
from fullcount.params.diagnostics import Routes
from fullcount.params.search import Checks, CrossValidation, split_term
from fullcount.selection.candidates import interactions_in, terms_among
from fullcount.selection.checks import NOT_ESTIMABLE
from fullcount.selection.choice import Choice, choose_model
from fullcount.selection.cross_validation import Fold, compare_settings, run_fold
from fullcount.selection.fullest import fullest_terms
from fullcount.selection.interactions import ScreenedInteractions
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.sample import code_survey
from fullcount.selection.selector import BASELINE
from fullcount.tables.prepared import Survey
from fullcount.threads import serial_blas

SELECTED = "selected"
FULLEST = "fullest stable"
_FIGURES = ["model", "prediction_error", "conditional_error", "weight_variance", "weight_max"]


@dataclass(frozen=True)
class Route:
    """Where a route led on all the data, or why it was `rejected`.

    `figures` is its one line of cross-validation, as in `Choice.comparison`. The LASSO has no
    `model`, and its `penalties` have the prediction error at each one tried.
    """

    name: str
    figures: pd.DataFrame = field(default_factory=pd.DataFrame)
    terms: tuple[str, ...] = ()
    parameters: int | None = None
    model: Model | None = None
    rejected: str = ""
    note: str = ""
    penalties: pd.DataFrame | None = None


@dataclass(frozen=True)
class Comparison:
    """A line for each route in `table`, and in `terms` which routes have each term.

    `excess` is the prediction error less the selected model's, and `excess_error` its standard
    error from paired folds. `shared`, `gained` and `lost` count terms against the selected ones.
    """

    table: pd.DataFrame
    terms: pd.DataFrame
    penalties: pd.DataFrame | None


def prespecified_models(
    settings: Routes, known: Sequence[str], continuous: Sequence[str]
) -> dict[str, list[Term]]:
    """Each prespecified model's terms, by its name in the comparison."""
    given = settings.prespecified
    named = given if isinstance(given, dict) else {} if given is None else {"": given}
    models = {}
    for name, written in named.items():
        key = f"routes.prespecified.{name}".rstrip(".")
        if isinstance(written, str):
            parsed = parse_formula(written)
            if parsed.outcome or parsed.powers or parsed.categorical & set(continuous):
                raise ParameterError(
                    f"{key} must be the part of a formula after `~`, in plain variables. Make or "
                    "recode a variable under `variables`."
                )
            terms = list(parsed.terms)
        else:
            terms = [tuple(dict.fromkeys(split_term(text))) for text in written]
        for term in terms:
            if len(term) > MAX_ORDER:
                raise ParameterError(
                    f"{key} has `{name_of(term)}`, which crosses over {MAX_ORDER} variables."
                )
            for absent in (variable for variable in term if variable not in known):
                near = [f" Did you mean `{one}`?" for one in get_close_matches(absent, known, 1)]
                raise ParameterError(
                    f"{key} has `{absent}`, which is not in `main_effects`. Add it to "
                    f"`main_effects.candidates`.{''.join(near)}"
                )
        models[f"prespecified: {name}" if name else "prespecified"] = with_parents(terms)
    return models


def by_strength(screened: ScreenedInteractions) -> list[Term]:
    """The candidates in the order of stage 4's tests."""
    terms = {name_of(term): term for term in screened.candidates}
    return [terms[name] for name in screened.table["term"] if name in terms]


def run_route_fold(
    survey: Survey,
    effects: ChosenEffects,
    screened: ScreenedInteractions,
    terms: list[Term] | None,
    grid: CrossValidation,
    checks: Checks,
    seed: int,
    number: int,
) -> Fold:
    """Fit, check and score the terms in one fold. Without `terms`, the fullest stable model."""
    effects, forced = _as_forced(survey, effects, screened, terms, checks, number)
    return run_fold(survey, effects, forced, grid, checks, seed, number)


def finish_route(
    name: str,
    survey: Survey,
    effects: ChosenEffects,
    screened: ScreenedInteractions,
    terms: list[Term] | None,
    folds: list[Fold],
    grid: CrossValidation,
    checks: Checks,
) -> Route:
    """Fit and check the route's model on all the data, if it passed in every fold."""
    table = compare_settings(folds, grid.model)
    figures = table[(table["setting"] == BASELINE) & (table["model"] == grid.model)]
    if cause := figures["rejected"].item():
        return Route(name, rejected=f"{cause.removesuffix(' in the forced terms')} in a fold")
    asked = {frozenset(term) for term in terms or ()}
    for trouble in screened.pool:
        if trouble.cause == NOT_ESTIMABLE and frozenset(split_term(trouble.term)) in asked:
            return Route(name, rejected=f"`{trouble.term}` is {NOT_ESTIMABLE} in the census")
    effects, forced = _as_forced(survey, effects, screened, terms, checks)
    try:
        model = choose_model(survey, effects, forced, folds, grid, checks).model
    except DataError:
        return Route(name, rejected="it failed a numerical check on all the data")
    return Route(name, figures, tuple(model.terms), model.rank, model)


def fixed_grid(grid: CrossValidation, kind: str) -> CrossValidation:
    """The grid for a route: it has nothing to search, and takes the selected kind of model."""
    return grid.model_copy(update={"grid": [], "model": kind, "finalists": 1})


def compare_routes(choice: Choice, routes: list[Route]) -> Comparison:
    """Set the routes beside the selected model, whose error includes its search in each fold."""
    lines, best = choice.comparison, choice.best
    lines = lines[(lines["model"] == best.kind) & (lines["setting"] == best.setting)]
    figures = lines[lines["pruned"] == best.pruned]
    selected = Route(SELECTED, figures, tuple(best.model.terms), best.model.rank)
    names: dict[frozenset[str], str] = {}
    held = {
        route.name: {names.setdefault(frozenset(split_term(term)), term) for term in route.terms}
        for route in (selected, *routes)
        if not route.rejected
    }
    table = []
    for route in (selected, *routes):
        line = {"route": route.name, "rejected": route.rejected, "note": route.note}
        if not route.rejected:
            mine, theirs = held[route.name], held[SELECTED]
            rates = [one.filter(regex=r"^fold_").to_numpy() for one in (route.figures, figures)]
            line |= route.figures[_FIGURES].iloc[0].to_dict() | {
                "excess": route.figures["prediction_error"].item() - best.prediction_error,
                "excess_error": np.std(rates[0] - rates[1], ddof=1) / np.sqrt(rates[0].size),
                "parameters": route.parameters,
                "shared": len(mine & theirs),
                "gained": len(mine - theirs),
                "lost": len(theirs - mine),
            }
        table.append(line)
    terms = pd.DataFrame({"term": list(names.values())}, dtype=str)
    terms = terms.assign(**{name: terms["term"].isin(mine) for name, mine in held.items()})
    counts = ["parameters", "shared", "gained", "lost"]
    columns = ["route", *_FIGURES[:2], "excess", "excess_error", *_FIGURES[2:], *counts]
    frame = pd.DataFrame(table)[[*columns, "rejected", "note"]]
    path = next((route.penalties for route in routes if route.penalties is not None), None)
    return Comparison(frame.astype(dict.fromkeys(counts, "Int64")), terms, path)


def _as_forced(
    survey: Survey,
    effects: ChosenEffects,
    screened: ScreenedInteractions,
    terms: list[Term] | None,
    checks: Checks,
    number: int | None = None,
) -> tuple[ChosenEffects, ScreenedInteractions]:
    """The results of stages 3 and 4 as if the route's terms were forced and nothing else tried."""
    if terms is None:
        with serial_blas():
            sample, out = code_survey(survey, effects.coding), effects.folds + 1 == (number or 0)
            held_out = sample.part(out) if number else None
            pairs = [term for term in by_strength(screened) if len(term) < MAX_ORDER]
            forced = fullest_terms(sample.part(~out), held_out, [*screened.forced], pairs, checks)
    else:
        names = tuple(dict.fromkeys([*effects.forced, *(name for t in terms for name in t)]))
        effects = replace(effects, coding=replace(effects.coding, names=names))
        forced = interactions_in(terms_among(map(name_of, terms), names))
    return effects, replace(screened, forced=tuple(forced), candidates=())
