"""A start from a sample of the rows leads to the same fit as a flat one."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

import fullcount as fc
from fullcount.models import logistic

ROWS = 9000


@pytest.fixture
def starts(monkeypatch):
    """Whether each fresh fit took its start from a sample."""
    taken, from_sample = [], logistic._from_sample

    def noted(likelihood):
        taken.append((point := from_sample(likelihood)) is not None)
        return point

    monkeypatch.setattr(logistic, "SAMPLED_ROWS", 1000)
    monkeypatch.setattr(logistic, "_from_sample", noted)
    return taken


def survey(seed):
    random = np.random.default_rng(seed)
    a = random.choice(list("pqrs"), ROWS, p=[0.6, 0.3, 0.096, 0.004])
    b, x = random.choice(list("uv"), ROWS), random.normal(size=ROWS)
    y = random.random(ROWS) < expit(2.5 + 0.7 * x - 2.5 * (a == "s") - (a == "q") * (b == "v"))
    count = random.choice([0, 1, 40], ROWS, p=[0.3, 0.69, 0.01])
    return pd.DataFrame({"a": a, "b": b, "twin": b, "x": x, "y": y.astype(int), "count": count})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("formula", ["y ~ a * b + x", "y ~ a + b + twin + x", "y ~ x + a:x"])
def test_the_fit_is_that_of_statsmodels(starts, seed, formula):
    frame = survey(seed)
    model = fc.fit(frame, formula, weights="count")
    distinct = formula.replace(" + twin", "")
    family = sm.families.Binomial()
    expected = smf.glm(distinct, frame, family=family, freq_weights=frame["count"]).fit(tol=1e-12)
    assert starts == [True]
    assert model.rank == len(expected.params)
    assert model.log_likelihood == pytest.approx(expected.llf, abs=1e-7)
    np.testing.assert_allclose(model.predict(frame), expected.fittedvalues, atol=1e-6)


def test_a_start_that_makes_a_row_certain_is_refused(starts):
    frame = survey(0)
    frame.loc[[1, 2], ["x", "y"]] = [40, 1]
    model = fc.fit(frame, "y ~ a + x")
    expected = smf.glm("y ~ a + x", frame, family=sm.families.Binomial()).fit(tol=1e-12)
    assert starts == [False]
    assert model.log_likelihood == pytest.approx(expected.llf, abs=1e-7)


@pytest.mark.parametrize(("cause", "kind"), [("a", "quasi_complete"), ("x", "complete")])
def test_separation_is_still_found(starts, cause, kind):
    frame = survey(1)
    frame["y"] = (frame["x"] > 0) * 1 if cause == "x" else frame["y"].mask(frame["a"] == "s", 1)
    with pytest.raises(fc.SeparationError) as raised:
        fc.fit(frame, "y ~ a + x")
    assert raised.value.kind == kind and cause in raised.value.terms
    assert len(starts) == 1
