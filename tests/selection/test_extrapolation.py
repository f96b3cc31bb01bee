"""The check of continuous interactions against the census, on simulated data."""

import numpy as np
import pytest
from scipy.special import expit
from selection_runs import Stages, small_survey

EFFECTS = {"forced": ["a", "b", "x"], "candidates": []}


def steep_renters(seed):
    """Renters alone have a slope in x."""
    frame = small_survey(30_000, seed)
    eta = 2 - 0.08 * (frame["x"] - 50) * (frame["a"] == "rent")
    return frame.assign(y=np.random.default_rng(seed).binomial(1, expit(eta)))


@pytest.mark.parametrize("seed", range(3))
def test_a_true_slope_stays_when_the_survey_is_a_sample_of_the_census(tmp_path, seed):
    frame = steep_renters(seed)
    survey, census = frame[frame["cluster"] < 120], frame[frame["y"] == 1]
    choice = Stages.of(tmp_path, survey, census, main_effects=EFFECTS).choice
    assert "a:x" in choice.model.terms and choice.excluded == ()


def test_a_slope_is_not_carried_to_values_that_the_survey_hardly_holds(tmp_path):
    frame = steep_renters(0)
    survey, census = frame[frame["cluster"] < 120], frame[frame["y"] == 1]
    far = (census["a"] == "rent") & (census.index % 5 == 0)
    census = census.assign(x=census["x"].mask(far, survey["x"][survey["a"] == "rent"].max()))
    choice = Stages.of(tmp_path, survey, census, main_effects=EFFECTS).choice
    assert choice.excluded == ("a:x",) and "a:x" not in choice.model.terms
    forced = {"main_effects": EFFECTS, "interactions": {"forced": ["a:x"]}}
    assert "a:x" in Stages.of(tmp_path, survey, census, **forced).choice.model.terms
