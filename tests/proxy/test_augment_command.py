"""`fullcount augment` and its input files."""

import shutil
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import fullcount as fc
from fullcount.params.augmentation import Augmentation
from fullcount.params.loading import load_parameters
from fullcount.proxy.augmentation import augment_survey
from fullcount.proxy.files import read_survey

EXAMPLES = Path(str(files("fullcount.params") / "examples"))


@pytest.fixture
def example(tmp_path):
    for file in EXAMPLES.glob("augment*"):
        shutil.copy(file, tmp_path)
    return tmp_path / "augment.yaml"


def from_files(example, *overrides):
    given = load_parameters(
        Augmentation, example, ["replicates=20", "design.area=null", *overrides]
    )
    return augment_survey(read_survey(given.data, given.plan, given.variables), given.plan)


def test_the_example_runs_as_it_is(cli, task_runs, tmp_path):
    place = "--workspace", tmp_path / "workspace", "--json"
    done = cli("augment", EXAMPLES / "augment.yaml", *place)
    assert done.status == 0, done.stderr
    assert set(done.json["assumptions"].values()) == {"holds"}
    assert done.json["match_rates"]["proxy less direct"] < -0.05
    distances = pd.read_parquet(done.json["tables"]["benchmarks"]).hellinger
    assert distances[1:].max() < distances[0] / 2
    fits = pd.read_parquet(done.json["tables"]["fits"]).set_index("method")
    assert fits.sigma["px_em"] == approx(fits.sigma["laplace"], rel=0.02)
    assert "checkpoint-survey" in task_runs(done.json["flow_run"], expected=6)
    assert "Match rates by source" in Path(done.json["report"]).read_text()


def test_the_contract_names_no_identifier(cli, example):
    file = example.with_name("augment-respondents.csv")
    file.write_text(file.read_text() + "Quaife,1,65+,inactive,1\n" * 12)
    done = cli("augment", example, "--workspace", example.parent / "workspace")
    assert done.status == 2
    assert "column `id` must name each respondent once" in done.stderr
    assert "Quaife" not in done.stdout + done.stderr


def test_files_as_people_save_them_give_the_same_result(example):
    clean = from_files(example)
    for file in example.parent.glob("*.csv"):
        frame = pd.read_csv(file)
        if "in_census" in frame:
            frame["in_census"] = frame.in_census.map({0: "No", 1: "Yes"})
        frame = frame.astype({name: float for name in ("subject", "count") if name in frame})
        frame = frame[::-1].rename(columns=str.upper)
        frame.to_csv(file, sep=";", decimal=",", index=False, encoding="utf-8-sig")
    saved = from_files(example)
    for name, table in clean.tables.items():
        pd.testing.assert_frame_equal(saved.tables[name], table)


def test_a_collapse_applies_to_every_file_and_a_rule_cannot_grade_by_the_census(example):
    result = from_files(example, "variables.age.collapse={younger: [16-34, 35-64]}")
    assert result.strata.stratum.str.contains("younger").sum() == 2
    assert len(result.strata) == 4
    rule = "variables.trust.derive=case when sure = 'yes' then 0.9 else 0.1 end"
    scored = from_files(example, rule, "grading={items: [], score: trust}")
    assert set(scored.records.grade) == {0.9, 1}
    with pytest.raises(fc.ParameterError, match="selects on the outcome"):
        from_files(example, "variables.trust.derive=in_census", "grading.score=trust")
