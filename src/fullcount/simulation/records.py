"""The rows that one block of output areas adds to each file."""

import numpy as np
import pyarrow as pa

from fullcount.params.simulation import Country
from fullcount.seeds import stream
from fullcount.simulation.coverage import list_households, take_census, take_survey
from fullcount.simulation.exercises import HOUSEHOLDS, OVERCOVERAGE, PERSONS, Exercise
from fullcount.simulation.population import draw_people
from fullcount.simulation.variables import Records, labelled, take

OUTPUT_AREAS_PER_BLOCK = 500


def blocks(areas: Records) -> list[Records]:
    """Cut the output areas into runs of about 70,000 people."""
    count = len(areas["people"])
    cuts = range(OUTPUT_AREAS_PER_BLOCK, count, OUTPUT_AREAS_PER_BLOCK)
    return [take(areas, rows) for rows in np.split(np.arange(count), cuts)]


def observe(areas: Records, settings: Country) -> tuple[Records, Records]:
    """Return a block's people, and those of them who are in the sample, with their outcomes."""
    block = int(areas["output_area"][0])
    people = draw_people(areas, stream(settings.seed, "people", block))
    people |= take_census(people, areas, settings, stream(settings.seed, "census", block))
    rng = stream(settings.seed, "survey", block)
    sample = take(people, list_households(people, areas, rng))
    sample["in_survey"] = take_survey(sample, settings, rng)
    sample["weight"] = areas["weight"][sample["area"]]
    return people, sample


def linked_table(sample: Records, exercise: Exercise, settings: Country) -> pa.Table:
    """Return the sampled records that the survey, the census or both found."""
    found = take(sample, sample["in_census"] | sample["in_survey"])
    return labelled(found, [*exercise.columns(settings), "weight", "in_census", "in_survey"])


def household_tables(people: Records, sample: Records, settings: Country) -> dict[str, pa.Table]:
    """Return the household exercise's rows, by file name."""
    homes = _households(people, ("in_census",))
    sampled = _households(sample, ("in_census", "in_survey"))
    return {
        HOUSEHOLDS.census: labelled(take(homes, homes["in_census"]), HOUSEHOLDS.columns(settings)),
        HOUSEHOLDS.linked: linked_table(sampled, HOUSEHOLDS, settings),
    }


def person_tables(
    people: Records, sample: Records, areas: Records, settings: Country
) -> dict[str, pa.Table]:
    """Return the rows of the person and overcoverage exercises, by file name."""
    census = _census_records(people, areas, settings)
    census["output_area"] = census["census_output_area"]
    tables = {
        PERSONS.census: labelled(census, PERSONS.columns(settings)),
        PERSONS.linked: linked_table(sample, PERSONS, settings),
    }
    if settings.duplicate_rate > 0:
        resolved = _census_records(take(sample, sample["in_survey"]), areas, settings)
        columns = [*PERSONS.columns(settings), "census_output_area", "weight", "correct"]
        tables[OVERCOVERAGE.linked] = labelled(resolved, columns)
    return tables


def _households(people: Records, outcomes: tuple[str, ...]) -> Records:
    """A household is found if any member is, and is described by its reference person."""
    starts = np.flatnonzero(people["first"])
    found = {name: np.logical_or.reduceat(people[name], starts) for name in outcomes}
    return take(people, starts) | found


def _census_records(people: Records, areas: Records, settings: Country) -> Records:
    """Return these people's census records. An erroneous one lies in a like output area nearby."""
    right, wrong = np.flatnonzero(people["in_census"]), np.flatnonzero(people["erroneous"])
    records = take(people, np.concatenate([right, wrong]))
    records["correct"] = np.arange(len(right) + len(wrong)) < len(right)
    records["census_output_area"] = records["output_area"].copy()
    moved, area = slice(len(right), None), people["area"][wrong]
    records["census_output_area"][moved] = areas["neighbour"][area]
    records["return_rate"][moved] = areas["neighbour_return_rate"][area]
    records["person_id"][moved] += settings.people
    records["household_id"][moved] = records["person_id"][moved]
    return records
