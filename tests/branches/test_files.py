"""`fullcount init`, `check` and `schema`, and the reference page."""

import json
from importlib.resources import files
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from selection_runs import small_survey

from fullcount.params.kinds import KINDS, kind_of
from fullcount.params.reference import json_schema, reference

EXAMPLES = sorted(Path(str(files("fullcount.params") / "examples")).glob("*.yaml"))


@pytest.fixture
def office(tmp_path, monkeypatch):
    """A survey as an office might export it, and its census."""
    monkeypatch.chdir(tmp_path)
    names = {
        "a": "Tenure",
        "b": "Age group",
        "x": "return_rate",
        "cluster": "PSU",
        "y": "In Census",
    }
    frame = small_survey(1600).rename(columns=names).assign(in_survey="yes", year=2021)
    frame["person_id"] = [f"P{number}" for number in frame.index]
    frame["surname"] = np.where(frame.index == 3, "Zebedee", "Smith")
    frame["health: self"] = frame["c"]
    frame.loc[frame.index % 9 == 0, "c"] = None
    frame.to_csv("linked.csv", sep=";", index=False)
    census = frame.drop(columns=["In Census", "in_survey"])
    census.loc[5, "noise"] = "Zebedee"
    census.to_parquet("census.parquet")
    return frame


def test_the_file_that_init_writes_runs_as_it_is(cli, office):
    done = cli("init", "linked.csv", "census.parquet", "--json")
    file = Path(done.json["parameters"])
    text, written = file.read_text(), yaml.safe_load(file.read_text())
    assert written["design"] == {"cluster": "PSU", "area": "area", "hard_to_count": "htc"}
    assert written["main_effects"]["forced"] == ["Age group", "Tenure"]
    assert written["main_effects"]["candidates"] == ["c", "return_rate"]
    assert written["main_effects"]["continuous"] == ["return_rate"]
    assert set(done.json["left_out"]) == {"noise", "year", "surname", "health: self"}
    assert "GUESS" in text
    assert not any(value in text + done.stdout for value in ("Zebedee", "Smith", "social", "A01"))
    schema = Path(text.splitlines()[0].partition("$schema=")[2])
    jsonschema.validate(written, json.loads(schema.read_text()))

    assert len(cli("check", file, "--json").json["contracts"]) == 5
    assert not Path("fullcount-workspace").exists()
    run = cli("select", file, "--stages", "1-5", "--set", "interactions.pairs=none", "--json")
    assert run.json["total"] == pytest.approx(1600 / office["In Census"].mean(), rel=0.1)
    assert cli("init", "linked.csv").status == 2 and file.read_text() == text


def test_init_asks_for_an_outcome_that_it_cannot_find(cli, office):
    office.rename(columns={"In Census": "flag"}).to_csv("other.csv", index=False)
    done = cli("init", "other.csv", "--output", "p.yaml", "--json")
    assert done.json["fill_in"] == ["data.in_census"]
    assert "FILL_IN" in cli("check", "p.yaml").stderr


def test_init_does_not_take_a_record_for_the_header(cli, office):
    office[3:].to_csv("bare.csv", index=False, header=False)
    done = cli("init", "bare.csv")
    assert done.status == 2 and "Zebedee" not in done.stderr
    assert not list(Path().glob("*.yaml"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("main_efects.stay=0.1", "Did you mean `main_effects`?"),
        ("data.census=absent.csv", "absent.csv does not exist"),
        ("data.id=surname", "`surname`"),
        ("main_effects.candidates=[noise]", "`noise`"),
    ],
)
def test_check_finds_faults_in_parameters_and_data(cli, office, change, message):
    cli("init", "linked.csv", "census.parquet", "--output", "p.yaml")
    done = cli("check", "p.yaml", "--set", change)
    assert done.status == 2 and message in done.stderr and "Zebedee" not in done.stderr


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_an_example_is_recognised_and_fits_its_schema(file):
    kind = kind_of(file)
    assert file.name.startswith(kind) or kind == "select"
    jsonschema.validate(yaml.safe_load(file.read_text()), json_schema(kind))


@pytest.mark.parametrize("kind", ["accuracy", "augment"])
def test_check_runs_other_commands_contracts(cli, kind):
    done = cli("check", EXAMPLES[0].with_name(f"{kind}.yaml"), "--json")
    assert done.json["command"] == kind and len(done.json["contracts"]) >= 4


def test_check_looks_for_the_branches_of_an_estimate(study):
    (file := study.folder / "estimate.yaml").write_text("undercoverage: mian\ndomains: [[area]]")
    assert "no branch `mian`" in study("check", file).stderr
    assert (
        study("check", file, "--set", "undercoverage=main", "--json").json["command"] == "estimate"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_schema_is_valid_and_refuses_unknown_keys(cli, kind):
    schema = json.loads(cli("schema", kind).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    errors = jsonschema.Draft202012Validator(schema).iter_errors({"sede": 1})
    assert any("sede" in error.message for error in errors)


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "parameters.md"
    fix = "Run: python -m fullcount.params.reference docs/parameters.md"
    assert page.read_text(encoding="utf-8") == reference(), fix
