import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from fullcount.diagnostics.domains import discoveries, domain_fit
from fullcount.params.data import Design
from fullcount.tables.prepared import Survey


def survey_of(cluster=None, **columns):
    return Survey(pd.DataFrame(columns), "y", Design(cluster=cluster), {}, ())


def test_z_and_the_design_effect_worked_by_hand():
    survey = survey_of(
        "unit",
        y=[0, 0, 0, 0, 1, 1, 1, 0],
        unit=[0, 0, 1, 1, 1, 1, 2, 2],
        tenure=pd.Categorical(["own"] * 4 + ["rent"] * 4, ["rent", "boat", "own"]),
    )
    fit = domain_fit(survey, ["tenure"], np.full(8, 0.5))
    assert fit.design_effect == pytest.approx((1 + 1 + 1 + 0) / 2)
    assert fit.table["tenure"].tolist() == ["rent", "own"]
    assert fit.table["observed"].tolist() == [0.75, 0]
    assert fit.table["zeros"].tolist() == [1, 4]
    np.testing.assert_allclose(fit.table["z"], np.array([1, -2]) / np.sqrt(1.5))
    assert domain_fit(survey, [], np.full(8, 0.5)).table["respondents"].tolist() == [8]


def test_weights_are_free_of_scale():
    rng = np.random.default_rng(1)
    survey = survey_of(y=rng.integers(2, size=200), z=rng.integers(4, size=200))
    weights = rng.uniform(1, 5, 200)
    one, two = (domain_fit(survey, ["z"], np.full(200, 0.4), weights * k).table for k in (1, 100))
    pd.testing.assert_frame_equal(one, two)
    assert one["z_level"].tolist() == [0, 1, 2, 3]


def test_thousands_of_small_sound_domains_are_seldom_flagged_and_a_failed_one_is():
    rng = np.random.default_rng(2)
    area, p = np.repeat(np.arange(2_000), 30), np.full(60_000, 0.96)
    flags = [
        domain_fit(survey_of(y=rng.random(len(p)) < p, area=area), ["area"], p).table["flagged"]
        for _ in range(20)
    ]
    assert sum(flag.any() for flag in flags) <= 3
    failed = rng.random(len(p)) < np.where(area == 7, 0.5, p)
    table = domain_fit(survey_of(y=failed, area=area), ["area"], p).table
    assert table["area"][table["flagged"]].tolist() == [7]


@pytest.mark.parametrize("power", [1, 2, 5])
def test_discoveries_match_statsmodels(power):
    p = np.random.default_rng(power).random(300) ** power
    assert (discoveries(p, 0.05) == multipletests(p, 0.05, "fdr_bh")[0]).all()
