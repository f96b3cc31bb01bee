"""One workspace for these tests: a branch whose true interaction is stuck in the pool."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from selection_runs import small_parameters, small_survey

RARE = "Zebedee"


@dataclass
class Study:
    folder: Path
    cli: object
    rare: str = RARE
    first: object = None

    def __call__(self, *arguments):
        return self.cli(*arguments, "--workspace", self.workspace)

    @property
    def workspace(self):
        return self.folder / "workspace"

    def entry(self, branch, term):
        entries = self("pool", "--all", "--branch", branch, "--json").json["entries"]
        return next(entry for entry in entries if entry["term"] == term)


@pytest.fixture(scope="session")
def study(cli, tmp_path_factory):
    """A level of nine rows has both outcomes in every fold, but one outcome in its cells of a:b."""
    folder, frame = tmp_path_factory.mktemp("study"), small_survey(4000)
    odd = frame.drop_duplicates("cluster").index[:9]
    frame.loc[odd, "a"], frame.loc[odd, "y"] = RARE, np.arange(9) % 2
    frame.loc[odd, "b"] = np.where(np.arange(9) % 2, "old", "young")
    frame.to_parquet(folder / "linked.parquet")
    frame.drop(columns="y").to_parquet(folder / "census.parquet")
    parameters = small_parameters(
        data={"linked": "linked.parquet", "census": "census.parquet", "outcome": "y"},
        interactions={"pairs": ["a:b", "b:c"], "triples": "none"},
        cross_validation={"grid": [0.001], "folds": 4},
        domains=[["area"]],
    )
    (folder / "plain.yaml").write_text(yaml.safe_dump(parameters))
    parameters["alternatives"] = [
        {"name": "lean", "main_effects": {"candidates": ["c"], "continuous": None}},
        {"name": "reseeded", "seed": 7},
    ]
    (folder / "fan.yaml").write_text(yaml.safe_dump(parameters))
    made = Study(folder, cli)
    made.first = made("select", folder / "fan.yaml", "--branch", "main", "--stages=1-5", "--json")
    assert made.first.status == 0, made.first.stderr
    return made
