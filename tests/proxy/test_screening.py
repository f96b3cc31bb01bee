"""Stage 2's distances, on files with a planted coding mismatch and a planted effect."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import fullcount as fc
from fullcount.params.selection import Selection
from fullcount.proxy.screening import screen_variables
from fullcount.reports.markdown import render_markdown
from fullcount.reports.proxy import screening_section
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import load_survey
from fullcount.tables.survey import prepare_survey


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder, random, size = tmp_path_factory.mktemp("screening"), np.random.default_rng(1), 20_000
    home = np.arange(size) // 4
    tenure = (random.random(size // 4) < 0.3)[home]
    people = pd.DataFrame(
        {
            "home": home,
            "cluster": home // 20,
            "tenure": np.where(tenure, "rent", "own"),
            "echo": np.where(random.random(size) < 0.9, tenure, ~tenure).astype(int),
            "student": (random.random(size) < 0.2).astype(int),
            "colour": random.integers(6, size=size // 4)[home],
            "rate": random.random(size),
        }
    )
    missed = (random.random(size // 4)[home] < 0.05 + 0.2 * tenure) | (
        random.random(size) < 0.15 * people.student
    )
    people.assign(in_census=~missed, in_survey=1).to_parquet(folder / "linked.parquet")
    people.assign(student=1 - people.student, rate=100 * people.rate).to_parquet(
        folder / "census.parquet"
    )
    candidates = ["echo", "student", "colour", "rate"]
    given = stage_arguments(
        Selection(
            exercise="person-undercoverage",
            data={"linked": folder / "linked.parquet", "census": folder / "census.parquet"},
            design={"cluster": "cluster", "household": "home"},
            main_effects={"forced": ["tenure"], "candidates": candidates, "continuous": ["rate"]},
        )
    )
    survey = prepare_survey(load_survey(given.linked), given.recipe, given.design)
    (folder / "prepared").mkdir()
    return survey, prepare_census(given.census, survey, folder / "prepared")


def test_a_coding_mismatch_stands_out(prepared):
    screening = screen_variables(*prepared, ["tenure"], 1)
    distances = screening.distances.set_index("variable")
    assert set(distances.index[distances.suspect]) == {"student", "rate"}
    assert distances.hellinger["student"] == approx(fc.proxy.hellinger([4, 1], [1, 4]), abs=0.02)
    assert distances.hellinger["tenure"] == 0
    assert distances.noise["tenure"] == approx(np.sqrt(1 / (4 * 5000)), rel=0.2)
    assert "Check that both files code it alike" in render_markdown(
        [screening_section(screening)], 10
    )


def test_r_finds_the_candidate_that_adds_to_the_forced_variables(prepared):
    survey = prepared[0]
    screening = screen_variables(survey, None, ["tenure"], 1)
    gains = screening.added_value.set_index("variable")
    assert screening.distances is None
    assert gains.index[gains.p_value < 0.01].tolist() == ["student"]
    alone = fc.proxy.added_value_test(
        survey.frame, "in_census", ["tenure"], "colour", household="home"
    )
    assert gains.r["colour"] == approx(alone.r)
    assert gains.baseline["colour"] == approx(alone.baseline, rel=0.1)
