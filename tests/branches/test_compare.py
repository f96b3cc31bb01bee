"""`fullcount compare`, against figures worked out from the branches' own files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.stats import sem
from selection_runs import small_parameters, small_survey

import fullcount as fc
from fullcount.workspace.pairing import paired_difference


def test_terms_parameters_and_the_paired_difference(study):
    found = study("compare", "main", "main.lean", "--json").json
    assert (found["terms_gained"], found["terms_lost"]) == ([], ["x"])
    assert found["parameters"] == {
        "main_effects.candidates": [["c", "noise", "x"], ["c"]],
        "main_effects.continuous": [["x"], []],
    }
    main, lean = study.first.json, study.first.json["alternatives"][0]
    folds = [
        pd.read_csv(Path(one["evidence"]) / "settings.csv").filter(like="fold_").iloc[0]
        for one in (main, lean)
    ]
    assert found["comparable"]
    assert found["difference"] == pytest.approx(lean["prediction_error"] - main["prediction_error"])
    assert found["standard_error"] == pytest.approx(sem(folds[1] - folds[0]))
    assert found["figures"]["census_weight_max"][0] == pytest.approx(
        pd.read_parquet(main["weights"])["weight"].max()
    )
    before, after = (
        pd.read_parquet(one["tables"]["area"]).set_index("area") for one in (main, lean)
    )
    moved = (after["estimate"] / before["estimate"] - 1).abs()
    assert found["contrasts"][0]["domains"][0]["domain"] == moved.idxmax()
    assert "Terms lost: <code>x</code>" in Path(found["report"]).read_text()


def test_other_folds_are_not_comparable(study):
    found = study("compare", "main", "main.reseeded", "--json").json
    assert (found["comparable"], found["difference"]) == (False, None)
    assert (
        "Not comparable: they have other folds" in study("compare", "main", "main.reseeded").stdout
    )
    assert study("compare", "main").status == study("compare", "main", "absent").status == 2


def test_it_reads_other_codes_results_and_ranks_by_errors_without_prefect(study, tmp_path):
    workspace = shutil.copytree(study.workspace, tmp_path / "old")
    record = json.loads((workspace / "branches/main/1/branch.json").read_text())
    index = workspace / "results" / record["stages"]["stage-5-choice"]["result"] / "result.json"
    stored = json.loads(index.read_text())
    del stored["result"]["stability"]
    index.write_text(json.dumps(stored | {"result": stored["result"] | {"retired": 1}}))
    file = next((workspace / "branches/main/1/tables").glob("*.parquet"))
    table = pd.read_parquet(file)
    table["standard_error"] = np.where(table["area"].isin(["A03", "A07"]), 1e-6, 10)
    table.loc[table["area"] == "A07", "census"] = 3
    table.to_parquet(file)
    script = (
        "import sys; from fullcount.cli import COMMANDS; from fullcount.cli.running import run\n"
        "run(sys.argv[1:], COMMANDS)\n"
        "assert not {'prefect', 'numba', 'matplotlib'} & set(sys.modules)"
    )
    words = ["compare", "main", "main.lean", "--workspace", workspace, "--json"]
    done = subprocess.run([sys.executable, "-c", script, *words], check=True, capture_output=True)
    found = json.loads(done.stdout)
    domains = [line["domain"] for line in found["contrasts"][0]["domains"]]
    assert found["comparable"] and domains[0] == "A03" and "A07" not in domains


def test_a_change_of_weights_alone_is_no_change_of_model(prefect_server, tmp_path):
    """Weights that favour the counted lower the error, though they move only the intercept."""
    frame = small_survey(2000)
    frame["w"] = 1 + 0.15 * frame["y"]
    frame.to_parquet(tmp_path / "linked.parquet")
    parameters = small_parameters(
        design={"cluster": "cluster"},
        interactions={"pairs": "none"},
        cross_validation={"grid": [0.01], "folds": 3},
        alternatives=[{"name": "weighted", "design": {"weight": "w", "weighted": True}}],
    )
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(parameters))
    plain = fc.run(tmp_path / "p.yaml", tmp_path / "w", branch="plain", stages="1-5")
    weighted = fc.open_branch("plain.weighted", tmp_path / "w")
    raw = weighted.summary["prediction_error"] - plain.summary["prediction_error"]
    pair = paired_difference(plain.workspace, plain.record, weighted.record)
    assert raw < -0.03 and abs(pair.difference) < 0.008
    assert "weight the rows differently" in pair.note


def test_imputations_are_compared_on_their_folds(cli, tmp_path):
    frame = small_survey(1200).assign(id=range(1200))
    frame["target"] = np.where((frame["c"] == "q") ^ (frame["id"] % 7 == 0), "high", "low")
    frame[["id", "a", "c"]].to_parquet(tmp_path / "register.parquet")
    frame[["id", "target"]][:600].to_parquet(tmp_path / "survey.parquet")
    (tmp_path / "p.yaml").write_text(
        "data: {survey: survey.parquet, register: register.parquet, id: id}\n"
        "target: target\npredictors: [a]\ndomains: [[a]]\nmethods: {compare: [hot_deck]}\n"
        "cross_validation: {folds: 3, draws: 2}\nvariance: {replicates: 8}"
    )
    poor = fc.run(tmp_path / "p.yaml", tmp_path / "w")
    rich = fc.run(tmp_path / "p.yaml", tmp_path / "w", branch="b", overrides=["predictors=[a, c]"])
    found = cli("compare", "imputation", "b", "--workspace", tmp_path / "w", "--json").json
    losses = [one.summary["methods"]["hot_deck"]["log_loss"] for one in (poor, rich)]
    assert found["terms_gained"] == ["c"]
    assert found["difference"] == pytest.approx(losses[1] - losses[0])
    assert found["difference"] < -2 * found["standard_error"] < 0
    assert found["contrasts"][0]["domains"][0]["in_errors"] is not None
    assert isinstance(rich.model, fc.ImputationModel) and len(rich.tables["a"]) == 6
    checked = cli("check", tmp_path / "p.yaml", "--json").json
    assert (checked["command"], len(checked["contracts"])) == ("impute", 3)
