"""What earlier releases stored must still open. Never make an archive again to pass these."""

import json
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import fullcount as fc
from fullcount.errors import StorageError
from fullcount.formats import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def home(request, tmp_path):
    with tarfile.open(FIXTURES / f"format-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def expected(home):
    return json.loads((home / "expected.json").read_text())


@pytest.fixture
def probe(home):
    return pd.read_csv(home / "probe.csv", dtype={"area": str})


@pytest.fixture
def run(cli, home):
    def run(*arguments):
        done = cli(*arguments, "--workspace", home / "workspace", "--json")
        assert done.status == 0, done.stderr
        return done.json

    return run


def test_a_model_predicts_as_it_did(home, expected, probe):
    model = fc.load(home / "model.zip")
    assert model.predict(probe).tolist() == approx(expected["model"], rel=1e-12)
    assert model.coefficients["standard_error"].gt(0).all()


@pytest.mark.parametrize("method", ["loglinear", "boosting", "network"])
def test_an_imputation_model_predicts_as_it_did(home, expected, probe, method):
    import fullcount.flows.frame  # noqa: F401  After optax, it would close pytest's capture.

    found = fc.ImputationModel.load(home / f"imputer-{method}").predict_proba(probe)
    assert found["higher"].tolist() == approx(expected["imputers"][method], rel=1e-5)


def test_branches_are_listed_opened_and_compared(home, expected, probe, run):
    assert [row["name"] for row in run("branches")["branches"]] == ["main", "child", "register"]
    assert run("compare", "main", "child")["terms_gained"] == ["tenure:age"]
    entry = run("pool", "--branch", "main")["entries"][0]
    assert run("pool", "cells", entry["id"])["term"] == "job"
    main, register = (fc.open_branch(name, home / "workspace") for name in ("main", "register"))
    assert main.model.terms == expected["main"]["terms"]
    assert main.tables["area"]["estimate"].sum() == approx(expected["main"]["total"])
    found = register.model.predict_proba(probe)["higher"]
    assert found.tolist() == approx(expected["imputers"]["loglinear"])


def test_a_stored_branch_gives_the_same_estimate(home, expected, run):
    assert expected["main"]["local_models"] == ["02"]
    file = home / "estimate.yaml"
    for name in ("main", "child"):
        file.write_text(f"undercoverage: {name}\ndata: {{census: census.csv}}")
        found = run("estimate", file, "--set", "variance.replicates=10")
        assert found["total"] == approx(fc.open_branch(name, home / "workspace").summary["total"])
        # The method of the errors may improve, but the stored model's total may not move.
        assert 0.5 < found["standard_error"] / expected["estimate"]["standard_error"] < 2


def test_a_stored_branch_is_a_parent(home, run):
    files = [f"--set=data.{name}={home / name}.csv" for name in ("linked", "census")]
    (file := home / "new.yaml").write_text("seed: 1")
    run("select", file, "--from", "main", "--branch", "new", "--stages", "1-2", *files)
    assert fc.open_branch("new", home / "workspace").record.parameters["data"]["filter"] == "x >= 1"


def test_a_newer_format_is_refused(cli, home):
    def newer(text):
        return json.dumps(json.loads(text) | {"format": FORMAT_VERSION + 1})

    with zipfile.ZipFile(home / "model.zip") as old, zipfile.ZipFile(home / "new.zip", "w") as new:
        new.writestr("result.json", newer(old.read("result.json")))
    for name in ("imputer-loglinear/result.json", "workspace/branches/main/1/branch.json"):
        (home / name).write_text(newer((home / name).read_text()))
    with pytest.raises(StorageError, match=r"new\.zip has format version .* Upgrade fullcount"):
        fc.load(home / "new.zip")
    with pytest.raises(StorageError, match="Upgrade fullcount"):
        fc.ImputationModel.load(home / "imputer-loglinear")
    done = cli("compare", "main", "child", "--workspace", home / "workspace")
    assert done.status == 2 and "Upgrade fullcount" in done.stderr
