"""How a frozen branch reads another census, or the same one for other domains."""

from collections.abc import Sequence
from pathlib import Path

from fullcount.errors import ParameterError
from fullcount.params.data import FileFormat
from fullcount.params.selection import Selection
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import CensusSource
from fullcount.tables.population import Population
from fullcount.tables.recipe import Derivations, Recipe


def census_source(
    selection: Selection,
    file: Path | None,
    format: FileFormat | None,
    id: str | None,
    domains: Sequence[Sequence[str]],
) -> CensusSource:
    """The branch's renames, lookup, filter and recipe, on `file`. None keeps the branch's own."""
    given = {"census": file, "census_format": format, "id": id}
    data = selection.data.model_copy(update={k: v for k, v in given.items() if v is not None})
    source = stage_arguments(selection.model_copy(update={"data": data, "domains": domains})).census
    if source is None:
        raise ParameterError(
            f"The {selection.exercise} branch was selected without a census. Name the file under "
            "`data`: `census`, `communal_census` or `household_census`."
        )
    return source


def with_domain_recipes(communal: Selection, persons: Selection) -> Selection:
    """Have communal residents' domains made as people's are, where their own branch is silent."""
    modelled = {*stage_arguments(communal).recipe.predictors, communal.design.area}
    modelled |= Derivations(Recipe(variables=communal.variables)).involved(filter(None, modelled))
    borrowed = {name: v for name, v in persons.variables.items() if name not in modelled}
    return communal.model_copy(update={"variables": borrowed | communal.variables})


def available(selection: Selection, source: CensusSource, columns: Sequence[str]) -> list[str]:
    """Those of the columns that the census has, or has what it takes to make."""
    population, derivations = Population(source), Derivations(Recipe(variables=selection.variables))
    return [name for name in columns if all(map(population.has, derivations.sources([name])))]
