"""Simulate a country into a folder, block by block."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fullcount.errors import ParameterError
from fullcount.params.simulation import NATIONAL_PEOPLE, Country
from fullcount.simulation import records
from fullcount.simulation.communal import draw_residents
from fullcount.simulation.exercises import (
    COMMUNAL,
    EXERCISES,
    OVERCOVERAGE,
    PERSONS,
    estimate_file,
    parameter_file,
)
from fullcount.simulation.geography import draw_output_areas, draw_sample
from fullcount.simulation.truth import Tally, Truth, Unit
from fullcount.simulation.variables import Records, labelled, take
from fullcount.threads import each, workers

ROW_GROUP = 120_000
TRUTH = "truth"
ESTIMATE = "estimate.yaml"
TRUTH_DOMAINS: dict[Unit, tuple[str, ...]] = {
    "persons": ("age_sex", "tenure"),
    "households": ("tenure",),
    "communal": ("establishment_type",),
    "population": ("age_sex",),
}


@dataclass(frozen=True)
class SimulatedCountry:
    """What `simulate_country` wrote.

    `parameters`, `linked` and `census` give each exercise's files by its name, and `rows` each
    data file's length by the file's name. `respondents` counts the people in the survey.
    """

    settings: Country
    parameters: dict[str, Path]
    linked: dict[str, Path]
    census: dict[str, Path]
    rows: dict[str, int]
    respondents: int
    failed_authority: str | None
    truth: Truth


def simulate_country(settings: Country, folder: Path) -> SimulatedCountry:
    """Write each exercise's data and parameter file, and the truth. No file is overwritten."""
    _make_room(folder)
    exercises = [one for one in EXERCISES if one is not OVERCOVERAGE or settings.duplicate_rate > 0]
    # An interrupted run leaves no half-written census to be mistaken for a whole one.
    with TemporaryDirectory(dir=folder, prefix=".simulating-") as name:
        draft = Path(name)
        truth, rows = _write_data(settings, draft)
        _write_truth(truth, draft / TRUTH)
        for one in exercises:
            (draft / f"{one.name}.yaml").write_text(parameter_file(one, settings), encoding="utf-8")
        (draft / ESTIMATE).write_text(estimate_file(settings), encoding="utf-8")
        for file in list(draft.iterdir()):
            file.rename(folder / file.name)
    responses = pq.read_table(folder / PERSONS.linked, columns=["in_survey"])["in_survey"]
    failed = settings.failed_authority
    return SimulatedCountry(
        settings=settings,
        parameters={one.name: folder / f"{one.name}.yaml" for one in exercises},
        linked={one.name: folder / one.linked for one in exercises},
        census={one.name: folder / one.census for one in exercises},
        rows=rows,
        respondents=int(responses.to_numpy().sum()),
        failed_authority=truth.authorities["local_authority"][failed - 1] if failed else None,
        truth=truth,
    )


def simulate_survey(settings: Country | None = None) -> pd.DataFrame:
    """Return a linked survey of persons without making the census; by default, a national one.

    Only the sampled output areas are peopled, so the rows are not those of `simulate_country`.
    """
    settings = settings or Country(people=NATIONAL_PEOPLE)
    areas = _output_areas(settings)

    def linked(block: Records) -> pa.Table:
        return records.linked_table(records.observe(block, settings)[1], PERSONS, settings)

    frame = pa.concat_tables(each(linked, records.blocks(take(areas, areas["listed"] > 0))))
    survey = frame.to_pandas()
    for column in survey.select_dtypes("category"):
        survey[column] = survey[column].cat.remove_unused_categories()
    return survey


def _output_areas(settings: Country) -> Records:
    areas = draw_output_areas(settings)
    return areas | draw_sample(areas, settings)


def _make_room(folder: Path) -> None:
    names = {name for one in EXERCISES for name in (one.linked, one.census, f"{one.name}.yaml")}
    if taken := sorted(name for name in (*names, ESTIMATE, TRUTH) if (folder / name).exists()):
        raise ParameterError(
            f"{folder} already holds {taken[0]}, and a simulation overwrites nothing. "
            "Name another folder, or empty this one."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise ParameterError(
            f"The folder {folder} cannot be made ({fault.strerror}). Name another."
        ) from None


class _File:
    """A Parquet file that gathers small tables into row groups of a useful size."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        # Without Arrow's own schema, labels read back as plain text with no unused category.
        labels = [field.name for field in schema if not field.name.endswith("_id")]
        self.writer = pq.ParquetWriter(path, schema, store_schema=False, use_dictionary=labels)
        self.waiting: list[pa.Table] = []
        self.rows = 0

    def add(self, table: pa.Table) -> None:
        self.waiting.append(table)
        self.rows += len(table)
        if sum(map(len, self.waiting)) >= ROW_GROUP:
            self._flush()

    def close(self) -> None:
        self._flush()
        self.writer.close()

    def _flush(self) -> None:
        if self.waiting:
            self.writer.write_table(pa.concat_tables(self.waiting).combine_chunks())
            self.waiting = []


def _write_data(settings: Country, folder: Path) -> tuple[Truth, dict[str, int]]:
    areas = _output_areas(settings)
    persons = Tally(settings.authorities, ("age_sex", "sex", "tenure"))
    households = Tally(settings.authorities, ("household_size", "tenure"))
    communal = Tally(settings.authorities, ("age_sex", "sex", "establishment_type"))

    def simulate(block: Records) -> tuple[Records, dict[str, pa.Table]]:
        people, sample = records.observe(block, settings)
        tables = records.person_tables(people, sample, block, settings)
        return people, tables | records.household_tables(people, sample, settings)

    def tables() -> Iterator[tuple[str, pa.Table]]:
        blocks, step = records.blocks(areas), 2 * workers()
        for start in range(0, len(blocks), step):
            for people, made in each(simulate, blocks[start : start + step]):
                persons.add(people)
                households.add({name: people[name][people["first"]] for name in households.columns})
                yield from made.items()
        residents = draw_residents(areas, settings)
        communal.add(residents)
        counted = take(residents, residents["in_census"])
        yield COMMUNAL.census, labelled(counted, COMMUNAL.columns(settings))
        sample = take(residents, residents["weight"] > 0)
        yield COMMUNAL.linked, records.linked_table(sample, COMMUNAL, settings)

    files: dict[str, _File] = {}
    with ExitStack() as stack:
        for name, table in tables():
            if name not in files:
                files[name] = stack.enter_context(closing(_File(folder / name, table.schema)))
            files[name].add(table)
    authorities = _authorities(areas)
    truth = Truth(
        persons.table(authorities),
        households.table(authorities),
        communal.table(authorities),
        authorities,
    )
    return truth, {name: file.rows for name, file in files.items()}


def _authorities(areas: Records) -> pd.DataFrame:
    _, first = np.unique(areas["local_authority"], return_index=True)
    table = labelled(take(areas, first), ["local_authority", "region", "area_effect"]).to_pandas()
    clusters = np.add.reduceat((areas["listed"] > 0).astype(np.int64), first)
    return table.astype({"local_authority": str, "region": str}).assign(clusters=clusters)


def _write_truth(truth: Truth, folder: Path) -> None:
    folder.mkdir()
    truth.authorities.to_csv(folder / "authorities.csv", index=False)
    for unit, variables in TRUTH_DOMAINS.items():
        for domain in [(), ("local_authority",), *(("local_authority", one) for one in variables)]:
            file = folder / f"{'-'.join((unit, *domain))}.csv"
            truth.totals(domain, unit).to_csv(file, index=False)
