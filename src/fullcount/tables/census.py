"""Stages 1 and 2 for the census, in one pass and in bounded memory."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fullcount.errors import DataError
from fullcount.params.data import Variable
from fullcount.tables import formats
from fullcount.tables.cells import FILL_GAPS, Cells
from fullcount.tables.codes import as_text, whole
from fullcount.tables.disclosure import gaps_error
from fullcount.tables.population import Population, Source
from fullcount.tables.prepared import Census, Survey
from fullcount.tables.recipe import Coding, Derivations
from fullcount.tables.spellings import lookalikes
from fullcount.tables.survey import recoded
from fullcount.threads import each

MAX_LISTED_REPEATS = 100_000


class CensusSource(Source):
    """The census file. `columns` are those that the model and the domains are made from.

    `variables` says how the domain columns are made; the survey's recipe overrules it.
    """

    columns: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    household: str | None = None
    variables: dict[str, Variable] = {}  # noqa: RUF012


class _Encoder:
    """Turns the batches of a census file into numbers, counting as it goes."""

    def __init__(self, source: CensusSource, survey: Survey) -> None:
        variables = source.variables | survey.recipe.variables
        recipe, area = survey.recipe.model_copy(update={"variables": variables}), survey.design.area
        self.population = population = Population(source)
        self.derivations = Derivations(recipe)
        names = list(dict.fromkeys(filter(None, [*recipe.predictors, area, *source.domains])))
        self.codings = {
            name: Coding(name, variables.get(name), population.cells, recipe.limit(name, area))
            for name in names
            if name not in recipe.continuous
        }
        self.id, self.household = (
            name if name and all(map(population.has, self.derivations.sources([name]))) else None
            for name in (source.id, source.household)
        )
        self.labels = [n for n in dict.fromkeys([self.id, self.household]) if n and n not in names]
        self.names = [*names, *self.labels]
        self.gaps: Counter[str] = Counter()

    def tables(self) -> Iterator[pa.Table]:
        population, sources = self.population, self.derivations.sources(self.names)
        # A model with no variable still needs some column, to count the rows by.
        read = population.reads(sources) or list(filter(None, population.file.columns))[:1]
        for batch in population.file.batches(read, identifiers=self.labels):
            population.rows += len(batch)
            try:
                table = population.select(batch, sources)
                table = self.derivations.apply(table, self.names, population.cells)
                arrays = each(self._column, [(name, table[name]) for name in self.names])
            except DataError as error:
                if population.rows >= formats.BATCH_ROWS:
                    first = population.rows - len(batch) + 1
                    error.args = (
                        f"{error} The count is for rows {first:,} to {population.rows:,}.",
                    )
                raise
            yield pa.table(arrays or [pa.nulls(len(table))], names=self.names or [""])

    def _column(self, column: tuple[str, pa.ChunkedArray]) -> pa.Array:
        name, values = column
        if name in self.codings:
            return pa.array(self.codings[name].number(values))
        if name in self.labels:
            integers = pa.types.is_integer(values.type) and not self.population.file.path.is_dir()
            return whole(values) if integers else as_text(values)
        numbers = self.population.cells.numbers(values, name, gaps=True)
        self.gaps[name] += int(np.isnan(numbers).sum())
        return pa.array(numbers)


def prepare_census(source: CensusSource, survey: Survey, folder: Path) -> Census:
    """Filter the census, code it by the survey's recipe and store it in `folder`."""
    encoder, file = _Encoder(source, survey), folder / "census.parquet"
    cells, codings = encoder.population.cells, encoder.codings
    tables = encoder.tables()
    if (first := next(tables, None)) is not None:
        options = {"use_dictionary": list(codings), "write_statistics": False}
        with pq.ParquetWriter(file, first.schema, write_batch_size=1 << 14, **options) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
    account = encoder.population.finish()
    for name in sorted(+encoder.gaps):
        raise gaps_error(cells.where, name, encoder.gaps[name], FILL_GAPS)

    counts = {}
    for name, coding in codings.items():
        known = list(survey.frame[name].cat.categories) if name in survey.frame else []
        counts[name] = rows = coding.finish(known)
        if name in survey.recipe.predictors:
            _refuse_unseen(coding, rows, estimable_levels(survey, name))
            counts[name] = {level: rows[level] for level in known}
        elif name == survey.design.area:
            _refuse_other_areas(coding, rows, estimable_levels(survey, name))
    if encoder.id in encoder.labels:
        _refuse_repeats(file, str(encoder.id), cells)
    return Census(
        file=file,
        rows=int(account["rows_out"].iloc[-1]),
        levels={name: list(rows) for name, rows in counts.items()},
        counts={name: np.array(list(rows.values())) for name, rows in counts.items()},
        positions={name: codings[name].positions(rows) for name, rows in counts.items()},
        ordered=tuple(name for name, coding in codings.items() if coding.ordered),
        continuous=survey.recipe.continuous,
        id=encoder.id,
        household=encoder.household,
        account=account,
        recoded=recoded(codings.values()),
    )


def estimable_levels(survey: Survey, name: str) -> set[str]:
    """Return the levels that have modelled rows, or are merged with one that has."""
    rows = survey.frame[name].value_counts(sort=False)
    seen = set(rows.index[rows > 0])
    return seen.union(*(group for group in survey.merges.get(name, []) if seen & set(group)))


def _refuse_unseen(coding: Coding, rows: dict[str, int], seen: set[str]) -> None:
    if unseen := {level: number for level, number in rows.items() if number and level not in seen}:
        fix = (
            f"Join it to another level with `variables.{coding.name}.collapse`, correct a "
            "spelling with `recode`, or leave the variable out."
        )
        raise coding.error("has a level that the survey's modelled rows lack", fix, unseen)


def _refuse_other_areas(coding: Coding, rows: dict[str, int], sampled: set[str]) -> None:
    """An area may be unsampled, but not because the two files spell it differently."""
    found = {area: number for area, number in rows.items() if number}
    unsampled = {area: number for area, number in found.items() if area not in sampled}
    if present := sampled & found.keys():
        alike = lookalikes(unsampled, sampled - present) - lookalikes(unsampled)
        unsampled = {area: unsampled[area] for area in alike}
    if unsampled:
        fix = (
            "Use the same codes in both files (look at leading zeros and letter case), or map "
            f"them with `data.geography` or `variables.{coding.name}.recode`."
        )
        raise coding.error("has areas that the survey seems to code differently", fix, unsampled)


def _refuse_repeats(file: Path, column: str, cells: Cells) -> None:
    """Compare the identifiers in DuckDB, which spills beside the file if memory runs short."""
    with (
        TemporaryDirectory(dir=file.parent) as spill,
        duckdb.connect(config={"memory_limit": "1GB", "temp_directory": spill}) as connection,
        pq.ParquetFile(file, pre_buffer=False) as parquet,
    ):
        schema = pa.schema([parquet.schema_arrow.field(column).with_name("id")])
        batches = parquet.iter_batches(formats.BATCH_ROWS, columns=[column])
        stream = (batch.rename_columns(["id"]) for batch in batches)
        connection.execute("SET enable_progress_bar = false")
        connection.register("records", pa.RecordBatchReader.from_batches(schema, stream))
        repeats = connection.execute(
            "SELECT CAST(id AS VARCHAR), count(*) FROM records WHERE id IS NOT NULL "
            f"GROUP BY id HAVING count(*) > 1 LIMIT {MAX_LISTED_REPEATS}"
        ).fetchall()
    if repeats:
        error = cells.repeats_error(column, dict(repeats))
        if len(repeats) == MAX_LISTED_REPEATS:
            error.args = (f"{error} The count stopped there.",)
        raise error
