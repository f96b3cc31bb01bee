"""A parameter file, cut into what stages 1 and 2 each depend on."""

from dataclasses import dataclass
from typing import Any

from fullcount.errors import ParameterError
from fullcount.params.data import Design, Variable
from fullcount.params.selection import Selection
from fullcount.tables.census import CensusSource
from fullcount.tables.loading import SurveySource
from fullcount.tables.recipe import Derivations, Recipe
from fullcount.tables.survey import strata_of


@dataclass(frozen=True)
class StageArguments:
    """Use them so:

    loaded = load_survey(arguments.linked)
    survey = prepare_survey(loaded, arguments.recipe, arguments.design)
    census = prepare_census(arguments.census, survey, folder)
    """

    linked: SurveySource
    recipe: Recipe
    design: Design
    census: CensusSource | None


def stage_arguments(selection: Selection) -> StageArguments:
    """Work out the arguments, reading no file. Names are sorted, so their order changes nothing."""
    data, design, effects = selection.data, selection.design, selection.main_effects
    outcome = _outcome(selection)
    predictors = _names(*effects.forced, *effects.candidates, design.hard_to_count)
    domains = _names(*(name for domain in selection.domains for name in domain))
    recipe = Recipe(
        predictors=predictors,
        continuous=tuple(name for name in predictors if name in effects.continuous),
        domains=domains,
        variables={name: v for name, v in selection.variables.items() if name != outcome},
    )
    _refuse_clashes(selection, recipe, outcome)
    derivations = Derivations(recipe)
    scored = _names(*predictors, design.area)
    needed = _names(*scored, *strata_of(design), design.cluster, design.household, design.weight)
    used = derivations.involved([*needed, *domains, outcome])
    derived = {name for name, variable in selection.variables.items() if variable.derive}
    named = {"variables": selection.variables, "main_effects.continuous": effects.continuous}

    linked = SurveySource(
        file=data.linked,
        format=data.linked_format,
        setting="data.linked_format",
        exercise=selection.exercise,
        outcome=outcome,
        outcome_rule=selection.variables.get(outcome, Variable()).derive,
        respondents=data.in_survey if selection.exercise.endswith("undercoverage") else None,
        wrong_place=data.wrong_place,
        columns=tuple(derivations.sources(needed)),
        optional=tuple(tuple(derivations.sources([n])) for n in domains if n not in needed),
        mentioned=tuple(
            (setting, name)
            for setting, names in named.items()
            for name in sorted(set(names) - used - derived)
        ),
        **_shared(selection, "survey"),
    )
    census = None
    if data.census is not None:
        for_census = derivations.involved(_names(*domains, design.household))
        census = CensusSource(
            file=data.census,
            format=data.census_format,
            setting="data.census_format",
            columns=tuple(derivations.sources([*scored, *domains])),
            domains=domains,
            household=design.household,
            variables={name: v for name, v in recipe.variables.items() if name in for_census},
            **_shared(selection, "census"),
        )
    return StageArguments(linked, recipe, design, census)


def _names(*names: str | None) -> tuple[str, ...]:
    return tuple(sorted({name for name in names if name}))


def _shared(selection: Selection, file: str) -> dict[str, Any]:
    data, geography = selection.data, selection.data.geography
    own = data.survey_filter if file == "survey" else None
    filters = {"data.survey_filter": own, "data.filter": data.filter}
    return {
        "rename": data.rename,
        "geography": geography if geography and geography.applies_to in ("both", file) else None,
        "filters": tuple((setting, rule) for setting, rule in filters.items() if rule),
        "id": data.id,
        "threshold": data.disclosure_threshold,
    }


def _outcome(selection: Selection) -> str:
    data, exercise = selection.data, selection.exercise
    if exercise.endswith("undercoverage"):
        if data.outcome not in (None, data.in_census):
            raise ParameterError(
                f"`data.outcome` has no part in {exercise}, whose outcome is `data.in_census`. "
                "Remove it, or use `exercise: custom`."
            )
        return data.in_census
    if data.outcome is None:
        meaning = "is 1 for a correct enumeration" if exercise == "overcoverage" else "is modelled"
        raise ParameterError(f"Set `data.outcome` to the 0/1 column that {meaning}.")
    return data.outcome


def _refuse_clashes(selection: Selection, recipe: Recipe, outcome: str) -> None:
    design = selection.design
    groups = _names(design.area, design.hard_to_count, *strata_of(design), *recipe.domains)
    units = _names(design.cluster, design.household)
    numbers = _names(*recipe.continuous, design.weight)
    if outcome in (*recipe.predictors, *groups, *units, *numbers):
        raise ParameterError(f"`{outcome}` is the outcome. Remove it from the other parameters.")
    categories = {*groups, *units, *(set(recipe.predictors) - set(recipe.continuous))}
    for name in categories.intersection(numbers):
        raise ParameterError(
            f"`{name}` is used both as a number and as a category. Give one use a copy, "
            f"such as `variables.{name}_group.derive: {name}`."
        )
    for name in (outcome, *numbers, *(set(units) - {*groups, *recipe.predictors})):
        variable = selection.variables.get(name, Variable())
        if variable != Variable(derive=variable.derive):
            raise ParameterError(
                f"`variables.{name}` may only have `derive`, since `{name}` has no levels. "
                "Use CASE or coalesce there to change its values."
            )
