"""The checkpoints pass good data, stop bad data, and show no value from a record."""

import json
import logging
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib.resources import files
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from fullcount import storage
from fullcount.data_contracts import coverage
from fullcount.data_contracts.checkpoint import Check, Validation
from fullcount.errors import DataError
from fullcount.params.selection import Exercise, Selection
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import load_survey
from fullcount.tables.survey import prepare_survey

LINKED = pd.DataFrame(
    {
        "id": ["a", "b", "c", "d", None, None],
        "in_survey": [1, 1, 1, 1, 0, 0],
        "in_census": ["yes", "No", "yes", "no", "yes", "yes"],
        "tenure": ["own", "own", "rent", None, "own", "own"],
        "age": [1, 2, 3, 4, 5, 6],
        "area": [1, 1, 2, 2, 1, 2],
        "weight": 2.5,
    }
)


def arguments(folder, linked=LINKED, exercise="person-undercoverage", **data):
    linked.to_csv(folder / "linked.csv", index=False)
    data |= {"linked": folder / "linked.csv", "census": folder / "linked.csv"}
    selection = Selection(
        exercise=exercise,
        data={"id": "id", "outcome": "in_census"} | data,
        design={"area": "area", "cluster": "area", "weight": "weight"},
        variables={"tenure": {"levels": ["own", "rent", "boat"], "missing": "unknown"}},
        main_effects={"forced": ["tenure", "age"], "continuous": ["age"]},
    )
    return stage_arguments(selection)


@pytest.mark.parametrize("exercise", get_args(Exercise))
def test_each_exercise_has_a_contract(tmp_path, exercise):
    result = coverage.check_linked_file(arguments(tmp_path, exercise=exercise).linked)
    assert (result.suite, result.rows) == (exercise, 4 if "under" in exercise else 6)
    assert Check("must not repeat an identifier", "id", True, 0) in result.checks
    storage.write(result, tmp_path)
    assert storage.read(Validation, tmp_path) == result


def test_a_failure_gives_rule_column_and_count_but_no_value(tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    linked = LINKED.assign(id=["Marker"] * 2 + list("cdef"), in_census=["Marker", None, 0, 1, 1, 1])
    with pytest.raises(DataError) as caught:
        coverage.check_linked_file(arguments(tmp_path, linked).linked)
    message = str(caught.value)
    assert "`id` must not repeat an identifier, and fails in 2 rows" in message
    assert "`in_census` must be 0/1, yes/no or true/false, and fails in 1 row" in message
    assert "`in_census` must have no missing value, and fails in 1 row" in message
    assert "Marker" not in message + caplog.text
    assert capfd.readouterr() == ("", "")
    assert list(caught.value.details.value) == ["Marker", "Marker"]


def test_great_expectations_reports_no_value_and_leaves_no_file(tmp_path, monkeypatch):
    import great_expectations as gx

    source, results, run = (
        arguments(tmp_path, LINKED.assign(id="Marker")).linked,
        [],
        gx.Checkpoint.run,
    )
    monkeypatch.setattr(gx.Checkpoint, "run", lambda *a: results.append(run(*a)) or results[-1])
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(tempfile, "tempdir", str(empty))
    with pytest.raises(DataError):
        coverage.check_linked_file(source)
    said = str([result.run_results for result in results])
    assert "unexpected_count" in said and "Marker" not in said
    assert not list(empty.iterdir())


def test_rows_outside_the_population_cannot_fail_the_contract(tmp_path):
    linked = LINKED.assign(in_census=[9, 0, 1, 1, 1, 1])
    source = arguments(tmp_path, linked, survey_filter="in_census <> 9").linked
    assert coverage.check_linked_file(source).rows == 3


def test_a_missing_column_is_named_with_its_near_match(tmp_path):
    given = arguments(tmp_path, LINKED.rename(columns={"tenure": "tenures"}))
    with pytest.raises(DataError, match=r"`tenure` must exist.* Did you mean `tenures`"):
        coverage.check_linked_file(given.linked)
    with pytest.raises(DataError, match="`tenure` must exist"):
        coverage.check_census_file(given.census)


def test_the_checkpoints_after_the_stages(tmp_path):
    given = arguments(tmp_path)
    loaded = load_survey(given.linked)
    survey = prepare_survey(loaded, given.recipe, given.design)
    census = prepare_census(given.census, survey, tmp_path)
    assert coverage.check_census_file(given.census).checks
    assert coverage.check_loaded_survey(loaded, given.linked).rows == 4
    assert coverage.check_prepared_survey(survey, loaded).rows == 4
    assert coverage.check_prepared_census(census, survey).checks

    with pytest.raises(DataError, match="rows that stage 1 accounts for"):
        coverage.check_loaded_survey(replace(loaded, frame=loaded.frame.head(3)), given.linked)
    frame = survey.frame.assign(age=np.inf, weight=-1.0, tenure="hut")
    with pytest.raises(DataError, match="break 3 rules"):
        coverage.check_prepared_survey(replace(survey, frame=frame), loaded)
    counts = census.counts | {"tenure": np.array([4, 1, 1, 1])}
    with pytest.raises(DataError, match=r"(?s)modelled rows have, and fails in 1 level.*add up"):
        coverage.check_prepared_census(replace(census, counts=counts), survey)


TOTALS = pd.DataFrame(
    {
        "area": ["a", "a", "b"],
        "sex": ["f", "m", "f"],
        "census": [3, 3, 4],
        "estimate": [3.5, 3.1, 4.2],
        "standard_error": [0.2, None, 0.1],
        "lower": [3.1, None, 4.0],
        "upper": [3.9, None, 4.4],
    }
)


def test_domain_tables_pass_with_or_without_errors():
    assert len(coverage.check_domain_table(TOTALS, ["area", "sex"], 10).checks) == 15
    bare = TOTALS.assign(standard_error=None, lower=None, upper=None)
    assert len(coverage.check_domain_table(bare, ["area", "sex"], 10).checks) == 12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"census": [3, 3, 3]}, "add up"),
        ({"sex": "f"}, "each domain once"),
        ({"estimate": [3.5, None, 4.2]}, "`estimate` must have no missing value"),
        ({"lower": 4.0}, "`lower` must not be above the estimate, and fails in 2 domains"),
    ],
)
def test_faulty_domain_tables(change, message):
    with pytest.raises(DataError, match=message):
        coverage.check_domain_table(TOTALS.assign(**change), ["area", "sex"], 10)


def test_census_weights(tmp_path):
    pd.DataFrame({"good": [1.0, 1.2], "bad": [np.nan, 0]}).to_parquet(tmp_path / "w.parquet")
    assert len(coverage.check_census_weights(tmp_path / "w.parquet", "good", 2).checks) == 3
    with pytest.raises(DataError, match="break 3 rules"):
        coverage.check_census_weights(tmp_path / "w.parquet", "bad", 3)


def test_every_rule_of_every_suite_has_words_and_a_fix():
    for file in (files("fullcount.data_contracts") / "suites").iterdir():
        for expectation in json.loads(file.read_text())["expectations"]:
            assert expectation["meta"]["rule"] and expectation["meta"]["fix"]


def test_importing_the_checkpoints_does_not_import_great_expectations():
    code = (
        "import sys, fullcount.data_contracts.coverage; print('great_expectations' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
