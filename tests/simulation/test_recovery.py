"""The files follow the stated coverage model, whose weights give the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fullcount.params.simulation import Country
from fullcount.simulation import coverage
from fullcount.simulation.country import simulate_country
from fullcount.simulation.variables import LEVELS

PERSONS = "person-undercoverage"


@pytest.fixture(scope="module")
def country(tmp_path_factory):
    settings = Country(people=400_000, sampling_fraction=0.2, duplicate_rate=0, area_sd=0.4)
    return simulate_country(settings, tmp_path_factory.mktemp("country"))


def stated_log_odds(country, frame):
    """The log odds of being counted, worked out from a file's labels."""
    codes = {
        name: pd.Index(levels).get_indexer(frame[name])
        for name, levels in LEVELS.items()
        if name in frame
    }
    effects = country.truth.authorities.set_index("local_authority").area_effect
    return (
        frame.local_authority.map(effects)
        - coverage.MISSED_INTERCEPT
        - coverage.MISSED_RETURN_RATE * (frame.return_rate - coverage.USUAL_RETURN_RATE)
        - coverage.log_odds(coverage.MISSED, codes)
    )


def test_without_duplicates_there_is_no_overcoverage(country):
    assert "overcoverage" not in country.parameters
    assert pd.read_parquet(country.census[PERSONS]).person_id.max() <= country.settings.people


def test_respondents_are_counted_with_the_stated_probability(country):
    from statsmodels.discrete.discrete_model import Logit

    survey = pd.read_parquet(country.linked[PERSONS], filters=[("in_survey", "=", 1)])
    stated = stated_log_odds(country, survey)
    # Dependence on the survey or a bend in the link would move a coefficient from 0.
    bends = np.vander(stated - stated.mean(), 3)
    fit = Logit(survey.in_census, bends, offset=stated).fit(
        disp=False, cov_type="cluster", cov_kwds={"groups": survey.household_id}
    )
    assert fit.tvalues.abs().max() < 3.5
    assert fit.bse.max() < 0.03


def test_true_weights_give_the_true_totals(country):
    census = pd.read_parquet(country.census[PERSONS])
    weight = 1 / expit(stated_log_odds(country, census))
    parts = census.assign(census=1, estimate=weight, variance=2 * weight * (weight - 1))
    for variable in ("age_sex", "tenure"):
        cells = parts.groupby(["local_authority", variable])[["census", "estimate", "variance"]]
        table = country.truth.beside(cells.sum().reset_index())
        z = table.error / np.sqrt(table.variance)
        assert abs(z.mean()) < 0.4 and 0.6 < z.std() < 1.4
    assert weight.sum() == pytest.approx(country.settings.people, rel=0.002)
