from pathlib import Path

import pandas as pd
import pytest
import yaml
from reference_cases import dataset

import fullcount as fc
from fullcount.params.imputation import Imputation
from fullcount.params.loading import load_parameters
from fullcount.simulation.register import write_register
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace

EXAMPLES = Path(__file__).parents[2] / "params" / "examples"


@pytest.fixture(scope="module")
def wives(tmp_path_factory):
    """Ecdat's HI as the register, with a fifth as the survey. `experience` leaks the target."""
    folder = tmp_path_factory.mktemp("wives")
    frame = dataset("Ecdat", "HI").rename(columns={"rownames": "id"})
    frame[["id", "education", "wght"]][::5].to_csv(folder / "survey.csv", sep=";", index=False)
    frame.drop(columns=["education", "experience"]).to_parquet(folder / "register.parquet")
    grouped = ["race", "hispanic", "region", "whi"]
    parameters = {
        "data": {
            "survey": "survey.csv",
            "register": "register.parquet",
            "id": "id",
            "weight": "wght",
        },
        "target": "education",
        "predictors": grouped,
        "raw_predictors": [*grouped, "whrswk", "kidslt6"],
        "domains": [["region"], ["race", "hispanic"]],
        "methods": {"network": {"width": [16], "dropout": [0.1], "learning_rate": [0.01]}},
        "variance": {"replicates": 8, "seeds": 1},
    }
    (folder / "impute.yaml").write_text(yaml.safe_dump(parameters))
    return folder


@pytest.fixture(scope="module")
def done(cli, wives):
    finished = cli("impute", wives / "impute.yaml", "--workspace", wives / "workspace", "--json")
    assert finished.status == 0, finished.stderr
    return finished.json


def test_a_real_file_is_completed_and_the_methods_are_compared(done, wives, task_runs):
    assert list(done["methods"]) == ["loglinear", "hot_deck", "network", "all_in", "boosting"]
    assert 1.3 < done["methods"][done["method"]]["log_loss"] < 1.5
    register = pd.read_parquet(done["imputed"])
    assert list(register) == ["id", "education", "imputed"]
    assert list(register.imputed) == [row % 5 > 0 for row in range(22_272)]
    assert list(done["tables"]) == ["region", "race,hispanic"]
    assert pd.read_parquet(done["tables"]["region"]).estimate.sum() == 22_272
    model = fc.ImputationModel.load(done["model"])
    assert model.predict_proba(pd.read_parquet(wives / "register.parquet")).shape == (22_272, 6)
    page = Path(done["report"]).read_text()
    for part in (
        "all-in network",
        "noise floor",
        "Accuracy by fold",
        "&lt;9years",
        "classification errors",
    ):
        assert part in page
    names = task_runs(done["flow_run"], expected=22)
    assert sum("fold" in name for name in names) == sum("checkpoint" in name for name in names) == 5


def test_another_rule_of_drawing_reuses_the_fits(cli, done, wives):
    options = ["--workspace", wives / "workspace", "--branch", "paper", "--set", "draw=independent"]
    finished = cli("impute", wives / "impute.yaml", *options, "--from", "imputation")
    assert finished.status == 0, finished.stderr
    assert "chosen" in finished.stdout
    stages = find_branch(Workspace.open(wives / "workspace"), "paper").stages
    assert stages["fold-1"]["reused"] and stages["model"]["reused"]
    assert not stages["completion"]["reused"]


def test_the_checkpoint_gives_cause_and_count_and_no_identifier(cli, tmp_path):
    file = write_register(tmp_path, 2000)
    survey = pd.read_parquet(tmp_path / "register_survey.parquet").astype({"person_id": str})
    survey.loc[:1, "person_id"], survey.loc[:2, "weight"] = "Smith", -1
    survey.to_parquet(tmp_path / "register_survey.parquet")
    finished = cli("impute", file, "--workspace", tmp_path / "workspace")
    message = " ".join(finished.stderr.split())
    assert finished.status == 2 and "Smith" not in message
    assert "must not repeat an identifier, and fails in 2 rows" in message
    assert "must not be negative, and fails in 3 rows" in message


@pytest.mark.parametrize("name", ["impute.yaml", "impute-subgroups.yaml"])
def test_the_examples_are_valid(name):
    assert load_parameters(Imputation, EXAMPLES / name).target == "education"
