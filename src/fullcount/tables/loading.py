"""Stage 1: the survey's rows and outcome, with every row accounted for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from fullcount.errors import DataError, ParameterError
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_codes, whole
from fullcount.tables.expressions import FLAG
from fullcount.tables.population import Population, Source
from fullcount.tables.recipe import MAX_LEVELS
from fullcount.tables.rules import Rule


class SurveySource(Source):
    """The linked file, and what stage 1 takes from it.

    `respondents` is the 0/1 column that picks the rows, unless all are modelled. `outcome_rule`
    derives the outcome. `columns` must exist; each group in `optional` is loaded if all of it
    exists; `mentioned` pairs a parameter with a column that it names and nothing uses.
    """

    exercise: str
    outcome: str
    outcome_rule: str | None = None
    respondents: str | None = None
    wrong_place: str | None = None
    columns: tuple[str, ...] = ()
    optional: tuple[tuple[str, ...], ...] = ()
    mentioned: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class LoadedSurvey:
    """The rows to model, not yet recoded. The outcome is int8 and the identifier is left out.

    `account` has a line for each step: `step`, `rows_in`, `removed`, `changed`, `rows_out`.
    """

    frame: pd.DataFrame
    outcome: str
    account: pd.DataFrame
    cells: Cells


class LinkedFile:
    """The linked file as stage 1 and its data contract both see it."""

    def __init__(self, source: SurveySource) -> None:
        self.source = source
        self.population = population = Population(source)
        setting = f"variables.{source.outcome}.derive"
        self._rule = Rule(source.outcome_rule, setting, FLAG) if source.outcome_rule else None
        present = [c for group in source.optional if all(map(population.has, group)) for c in group]
        self.kept = sorted({*source.columns, *present} - {source.outcome})
        roles = [source.respondents, source.wrong_place, source.id]
        outcome = self._rule.columns if self._rule else [source.outcome]
        self._wanted = [*outcome, *filter(None, roles), *self.kept]
        self.required = population.reads(self._wanted)

    def rows(self) -> pa.Table:
        """Read the rows of the exercise, with their values as they are."""
        source, population = self.source, self.population
        table = population.file.table(self.required, identifiers=[source.id] if source.id else [])
        for setting, column in source.mentioned:
            if not population.has(column):
                raise ParameterError(
                    f"`{setting}` names `{column}`, which the model does not use and "
                    f"{population.file.name} does not have. {population.file.advice(column)}"
                )
        population.rows += len(table)
        if in_survey := source.respondents:
            responded = population.cells.read_flags(table[in_survey], in_survey) != 0
            table = population.keep(table, responded, "not in the survey")
        table = population.select(table, self._wanted)
        population.finish()
        if self._rule:
            outcome = self._rule.evaluate(table, population.cells)
            others = [name for name in table.column_names if name != source.outcome]
            return table.select(others).append_column(source.outcome, outcome)
        return table


def load_survey(source: SurveySource) -> LoadedSurvey:
    """Load, rename, look up and filter the linked file, and pick the rows and the outcome."""
    linked = LinkedFile(source)
    table, cells = linked.rows(), linked.population.cells
    if source.respondents:
        cells.flags(table[source.respondents], source.respondents)
    if source.id:
        cells.unique(table[source.id], source.id)
    outcome = cells.flags(table[source.outcome], source.outcome)
    if column := source.wrong_place:  # a record that the census missed has no place to be wrong
        found = np.flatnonzero(outcome)
        misplaced = found[cells.flags(table[column].take(found), column) == 1]
        outcome[misplaced] = 0
        linked.population.record("counted in the wrong place, so 0", changed=len(misplaced))
    if outcome.min() == outcome.max():
        raise DataError(
            f"{cells.where}: the outcome `{source.outcome}` is {outcome[0]} in all "
            f"{len(outcome):,} modelled rows, and a model needs both 0 and 1. "
            "Check the column and the filters."
        )
    columns = {name: _stored(whole(table[name])) for name in linked.kept}
    frame = pd.DataFrame({source.outcome: outcome, **columns})
    return LoadedSurvey(frame, source.outcome, linked.population.finish(), cells)


def _stored(values: pa.Array) -> pd.Series:
    if pa.types.is_floating(values.type) or (
        pa.types.is_integer(values.type) and not values.null_count
    ):
        return values.to_pandas()
    codes = as_codes(values)
    if len(codes.dictionary) > MAX_LEVELS:
        return codes.dictionary_decode().to_pandas()
    return codes.to_pandas().cat.remove_unused_categories()
