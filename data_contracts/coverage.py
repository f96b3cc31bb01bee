"""The checkpoints of a coverage exercise. Each is a stage, so its result is stored and reused."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.data_contracts.checkpoint import Validation, checkpoint
from fullcount.tables.cells import Cells
from fullcount.tables.census import CensusSource, estimable_levels
from fullcount.tables.codes import as_codes
from fullcount.tables.loading import LinkedFile, LoadedSurvey, SurveySource
from fullcount.tables.population import Population
from fullcount.tables.prepared import Census, Survey
from fullcount.tables.reader import InputFile
from fullcount.tables.recipe import Coding


def check_columns(file: InputFile, columns: Sequence[str]) -> Validation:
    """Check any input file's header."""
    header = pd.DataFrame(columns=[name for name in dict.fromkeys(columns) if file.has(name)])
    advice = {name: file.advice(name) for name in columns if name not in header}
    return checkpoint("file", header, file.name, {"columns": columns}, advice=advice)


def check_linked_file(source: SurveySource) -> Validation:
    """Before stage 1: the exercise's contract, on the rows that it would model."""
    linked = LinkedFile(source)
    file = linked.population.file
    if not all(map(file.has, linked.required)):
        return check_columns(file, linked.required)
    table = linked.rows()
    flags = {role: getattr(source, role) for role in ("outcome", "respondents", "wrong_place")}
    frame = pd.DataFrame(
        # The other columns are here to be found; their values are stage 2's to judge.
        {name: np.zeros(len(table), dtype=bool) for name in linked.required}
        | {name: _flags(table[name], name, file.cells) for name in flags.values() if name}
        | ({source.id: as_codes(table[source.id]).to_pandas()} if source.id else {})
    )
    roles = {"columns": linked.required, "id": source.id, **flags}
    return checkpoint(source.exercise, frame, file.name, roles, threshold=source.threshold)


def _flags(values: pa.ChunkedArray, column: str, cells: Cells) -> pd.Series:
    """Spell every yes and no as "1" and "0", and leave other values for the contract to find."""
    codes = as_codes(values)
    meanings = pa.array(cells.read_flags(codes.dictionary, column))
    spelt = pc.if_else(pc.less(meanings, 0), codes.dictionary, meanings.cast(pa.string()))
    return as_codes(pa.DictionaryArray.from_arrays(codes.indices, spelt)).to_pandas()


def check_census_file(source: CensusSource) -> Validation:
    """Before stage 1: the census's header. Its values are checked in the one pass over it."""
    population = Population(source)
    return check_columns(population.file, population.reads(source.columns))


def check_loaded_survey(loaded: LoadedSurvey, source: SurveySource) -> Validation:
    """After stage 1."""
    roles = {"columns": [loaded.outcome, *source.columns], "outcome": loaded.outcome}
    where = f"{loaded.cells.where} after stage 1"
    return checkpoint("loaded-survey", loaded.frame, where, roles, {"rows": _rows(loaded)})


def _rows(loaded: LoadedSurvey) -> int:
    return int(loaded.account["rows_in"].iloc[0] - loaded.account["removed"].sum())


def check_prepared_survey(survey: Survey, loaded: LoadedSurvey) -> Validation:
    """After stage 2."""
    design, recipe = survey.design, survey.recipe
    levels = {
        name: Coding(name, recipe.variables[name], loaded.cells).allowed()
        for name in survey.declared
    }
    roles = {
        "columns": [survey.outcome, *recipe.predictors, *(design.strata or [])],
        "outcome": survey.outcome,
        "variables": [name for name in survey.frame if name != survey.outcome],
        "declared": survey.declared,
        "continuous": recipe.continuous,
        "weight": design.weight,
        "units": [name for name in (design.cluster, design.household) if name],
    }
    where, values = f"{loaded.cells.where} after stage 2", {"rows": _rows(loaded), "levels": levels}
    return checkpoint("prepared-survey", survey.frame, where, roles, values)


def check_prepared_census(census: Census, survey: Survey) -> Validation:
    """After stage 2, through the census's counts: a column of levels and one of rows for each."""
    table, counts = {}, [f"{name} (rows)" for name in census.counts]
    for label, (name, rows) in zip(counts, census.counts.items(), strict=True):
        table[name] = pd.Series(census.levels[name], dtype="str").where(rows > 0)
        table[label] = pd.Series(rows)
    predictors = [name for name in survey.recipe.predictors if name not in census.continuous]
    columns = [*predictors, *filter(None, [survey.design.area])]
    roles = {"columns": columns, "predictors": predictors, "counts": counts}
    levels = {name: sorted(estimable_levels(survey, name)) for name in predictors}
    frame, values = pd.DataFrame(table), {"levels": levels, "rows": census.rows}
    return checkpoint(
        "prepared-census", frame, "the census after stage 2", roles, values, unit="level"
    )


def check_domain_table(table: pd.DataFrame, domain: Sequence[str], census_rows: int) -> Validation:
    """A table of totals. Errors and limits are checked if any has been estimated."""
    given = [n for n in ("standard_error", "lower", "upper") if n in table and table[n].count()]
    present = [name for name in domain if name in table]
    key = " by ".join(["domain", *domain])
    numbers = table.groupby(present, observed=True, dropna=False).ngroup() if present else 0
    roles = {
        "columns": [*domain, "census", "estimate"],
        "domain": key,
        "census": "census",
        "amounts": ["census", "estimate", *(name for name in given if name == "standard_error")],
        **{name: name if name in given else None for name in ("lower", "upper")},
    }
    # A limit that is not estimable is left empty, and then there is nothing to compare.
    limits = {n: table[n].fillna(table.get("estimate", 0)) for n in given if n != "standard_error"}
    frame = table.assign(**{key: numbers}, **limits)
    where = f"the totals by {', '.join(domain) or 'nation'}"
    return checkpoint("domain-table", frame, where, roles, {"rows": census_rows}, unit="domain")


def check_census_weights(file: Path, column: str, census_rows: int) -> Validation:
    """A Parquet file with a weight for each census record, through a summary of each batch."""
    lines = []
    for batch in InputFile(file).batches([column]):
        weights = batch[column].to_numpy()
        finite = weights[np.isfinite(weights)]
        lines.append((len(weights), len(weights) - len(finite), finite.min(initial=np.inf)))
    frame = pd.DataFrame(lines, columns=["records", "not finite", "least"])
    where = f"the summary of `{column}` in {file.name}"
    return checkpoint("census-weights", frame, where, {}, {"rows": census_rows}, unit="block")
