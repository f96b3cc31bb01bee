"""Accuracy by domain, stage 2's distances, and augmentation: times, and a study of its coverage."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import fullcount as fc
from fullcount.params.data import Design
from fullcount.proxy.augmentation import augment_survey
from fullcount.proxy.screening import screen_variables
from fullcount.simulation.country import simulate_survey
from fullcount.simulation.exercises import PERSONS
from fullcount.simulation.proxy import simulate_proxy_survey
from fullcount.tables.prepared import Census, Survey
from fullcount.tables.recipe import Recipe
from fullcount.workspace.exports import write_tables

PLAN = fc.proxy.Plan(
    answers=["work"],
    weighting={"strata": ["age"]},
    grading={"items": ["relationship", "sure"]},
    columns={"could_name": "could_name", "in_census": None},
)


def timed(name, work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    print(f"{name:<58} {time.perf_counter() - wall:7.3f} s  {time.process_time() - cpu:7.3f} s CPU")
    return result


def tidy(cells, *names):
    columns = [*np.indices(cells.shape).reshape(cells.ndim, -1), cells.ravel()]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def domains(number, classes=8):
    random = np.random.default_rng(1)
    matrix = 0.7 * np.eye(classes) + 0.3 * random.dirichlet(np.ones(classes), (number, classes))
    true = random.integers(1_000, 10_000, (number, classes))
    test = tidy(random.multinomial(true // 20, matrix), "area", "true", "predicted", "weight")
    counts = tidy(random.multinomial(true, matrix).sum(1), "area", "predicted", "count")
    size = f"{number:,} domains by {classes} classes"
    timed(f"{size}: the formulas", lambda: fc.accuracy.proportion(true, matrix))
    result = timed(f"{size}: assess", lambda: fc.accuracy.assess(test, counts, [["area"]]))
    with TemporaryDirectory() as folder:
        timed(f"{size}: write the tables", lambda: write_tables(result.tables, Path(folder)))


def stage_2():
    frame = simulate_survey()
    frame = frame[frame.in_survey == 1].reset_index(drop=True)
    for name in ("output_area", "household_id"):
        frame[name] = frame[name].factorize(sort=True)[0].astype(np.int32)
    names = (*PERSONS.forced, "htc", *PERSONS.candidates)
    design = Design(
        cluster="output_area", hard_to_count="htc", weight="weight", household="household_id"
    )
    recipe = Recipe(predictors=names, continuous=("return_rate",))
    survey = Survey(frame, "in_census", design, {}, (), recipe=recipe)
    counts = {n: frame[n].value_counts(sort=False) for n in names if n != "return_rate"}
    levels = {name: list(rows.index) for name, rows in counts.items()}
    census = Census(Path(), len(frame), levels, {n: rows.to_numpy() for n, rows in counts.items()})
    for run in ("first", "again"):
        label = f"stage 2, {len(frame):,} rows and {len(names)} variables, {run}"
        timed(label, lambda: screen_variables(survey, census, PERSONS.forced, 1))


def augmentation(respondents):
    survey = simulate_proxy_survey(respondents)
    timed(f"augment {respondents:,} respondents and reports", lambda: augment_survey(survey, PLAN))


def study(surveys):
    tables = []
    for seed in range(surveys):
        survey = simulate_proxy_survey(2_000, seed)
        truth = survey.benchmark.set_index("level")["count"] / 200_000
        table = augment_survey(survey, PLAN).estimates["all"]
        tables.append(table.assign(truth=table.level.map(truth)))
    table = pd.concat(tables).dropna(subset="share")
    table["error"] = table.share - table.truth
    table["covered"] = table.truth.between(table.lower, table.upper)
    summary = table.groupby(["level", "estimator"]).agg(
        surveys=("error", "size"),
        bias=("error", "mean"),
        spread=("error", "std"),
        standard_error=("standard_error", "mean"),
        covered=("covered", "mean"),
    )
    print(summary.round(4))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["domains", "stage-2", "augment"])
    parser.add_argument("--domains", type=int, default=10_000)
    parser.add_argument("--respondents", type=int, default=100_000)
    parser.add_argument("--surveys", type=int, default=400, help="for the part `study`")
    given = parser.parse_args()
    parts = {
        "domains": lambda: domains(given.domains),
        "stage-2": stage_2,
        "augment": lambda: augmentation(given.respondents),
        "study": lambda: study(given.surveys),
    }
    for part in given.parts:
        parts[part]()
