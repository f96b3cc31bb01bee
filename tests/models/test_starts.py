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


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("terms", "aliased"), [("b + x + x3", ["x3"]), ("u + v + t + x", None)])
def test_neither_the_sample_nor_the_rows_order_says_which_column_is_aliased(
    starts, monkeypatch, seed, terms, aliased
):
    frame = survey(seed).eval("x3 = 3 * x + 1").assign(u=lambda f: f.index % 7, v=lambda f: f.x**2)
    frame, formula = frame.eval("t = u + v"), f"y ~ {terms}"
    fits = [fc.fit(frame, formula), fc.fit(frame.sample(frac=1, random_state=seed), formula)]
    monkeypatch.setattr(logistic, "SAMPLED_ROWS", ROWS)
    flat = fc.fit(frame, formula).coefficients["estimate"]
    assert starts == [True, True, False]
    assert flat.isna().sum() == 1 and aliased in (None, list(flat.index[flat.isna()]))
    for model in fits:
        np.testing.assert_allclose(model.coefficients["estimate"], flat, atol=1e-5)


def test_a_column_that_stands_out_only_where_the_outcome_is_nearly_sure_is_kept(starts):
    random = np.random.default_rng(0)
    a, (x, z) = random.integers(2, size=ROWS), random.normal(size=(2, ROWS))
    y = (random.random(ROWS) < expit(4.5 * a + 0.3 * x)) * 1
    frame = pd.DataFrame({"a": a, "x": x, "near": x + 7e-5 * z * a, "y": y})
    assert fc.fit(frame, "y ~ a + x + near").rank == 4
    assert starts == [True]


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
