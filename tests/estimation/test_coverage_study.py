"""The benchmark's study of simulated countries, cut down. Its bounds allow for so few."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

from fullcount.params.simulation import Country

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "coverage_study.py"))
QUICK = {
    "variance": {"replicates": 40},
    "interactions": {"pairs": "none", "triples": "none"},
    "cross_validation": {"grid": [0.001]},
}


@pytest.mark.parametrize(
    "settings",
    [
        {"people": 40_000, "sampling_fraction": 0.2, "local_authorities": 12},
        {"people": 80_000, "sampling_fraction": 0.15, "design": "small", "duplicate_rate": 0},
    ],
    ids=["stratified", "small"],
)
def test_intervals_cover_the_truth_and_beat_the_classical_estimate(settings):
    countries = [Country(**settings, seed=seed) for seed in range(1, 9)]
    results = pd.concat(STUDY["one_country"](country, [QUICK]) for country in countries)
    summary = STUDY["summarise"](results)
    assert summary.coverage["nation"] >= 0.75 and abs(summary.bias["nation"]) < 0.005
    assert summary.coverage.drop("nation").between(0.88, 0.995).all()
    cells = summary.loc["authority by age-sex"]
    assert cells["error"] < 0.8 * cells["classical error"]
