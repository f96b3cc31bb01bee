import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

import fullcount as fc
from fullcount.errors import StorageError


def simulated(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.choice(list("pqrs"), rows, p=[0.15, 0.5, 0.2, 0.15]),
            "b": rng.choice(list("uvw"), rows),
            "c": rng.integers(1, 3, rows),
            "x": rng.normal(40, 12, rows),
            "z": rng.exponential(size=rows),
            "area": rng.integers(0, 25, rows).astype(str),
            "count": rng.integers(0, 4, rows),
        }
    )
    effects = rng.normal(0, 0.6, 25)[frame["area"].astype(int)]
    eta = 0.02 * (frame["x"] - 40) + (frame["a"] == "p") * (frame["b"] == "v") + effects
    return frame.assign(y=(rng.random(rows) < expit(eta)).astype(int))


def counted(**cells):
    """Rows from `level=(counted, all)`."""
    outcomes = [(level, int(i < ones)) for level, (ones, n) in cells.items() for i in range(n)]
    return pd.DataFrame(outcomes, columns=["level", "y"])


def glm(frame, formula, **options):
    return smf.glm(formula, frame, family=sm.families.Binomial(), **options)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ a * b * C(c)",
        "y ~ a * x * z + b",
        "y ~ a * b * x",
        "y ~ x + I(x**2) + a",
        "y ~ a:b",
        "y ~ x + a:x",
        "y ~ a + a:b + x:z",
    ],
)
def test_the_fit_is_that_of_statsmodels(formula):
    frame = simulated()
    model, expected = fc.fit(frame, formula), glm(frame, formula).fit(tol=1e-12)
    assert model.log_likelihood == pytest.approx(expected.llf, abs=1e-7)
    assert model.rank == expected.df_model + 1
    np.testing.assert_allclose(model.predict(frame), expected.predict(frame), atol=1e-6)
    if formula != "y ~ a:b":
        table = model.coefficients
        np.testing.assert_allclose(sorted(table["estimate"]), sorted(expected.params), atol=1e-5)
        np.testing.assert_allclose(sorted(table["standard_error"]), sorted(expected.bse), rtol=1e-5)


@pytest.mark.parametrize("area", [None, "area"])
def test_a_count_is_a_repeated_row_and_order_is_nothing(area):
    frame = simulated()
    repeated = frame.loc[frame.index.repeat(frame["count"])].sample(frac=1, random_state=1)
    one = fc.fit(frame, "y ~ a * b + x", weights="count", random_intercept=area)
    other = fc.fit(repeated, "y ~ a * b + x", random_intercept=area)
    assert one.log_likelihood == pytest.approx(other.log_likelihood, abs=1e-7)
    pd.testing.assert_frame_equal(one.coefficients, other.coefficients, atol=1e-5)


@pytest.mark.parametrize("area", [None, "area"])
def test_design_weights_are_free_of_scale(area):
    frame = simulated().assign(small=lambda f: 2 * f["c"] - 1, large=lambda f: 100 * f["small"])
    one, other = (
        fc.fit(frame, "y ~ a + x", random_intercept=area, design_weights=name)
        for name in ("small", "large")
    )
    pd.testing.assert_frame_equal(one.coefficients, other.coefficients)
    chosen = [
        fc.stepwise(frame, "y ~ a + b", ["a:b", "x", "z"], design_weights=name).terms
        for name in ("small", "large")
    ]
    assert chosen[0] == chosen[1] == ["a", "b", "x", "a:b"]


def test_design_weights_give_sandwich_errors():
    frame = simulated().assign(w=lambda f: np.where(f["a"] == "p", 9.0, 1.0))
    expected = glm(frame, "y ~ a + x", var_weights=frame["w"]).fit(cov_type="HC0")
    errors = fc.fit(frame, "y ~ a + x", design_weights="w").coefficients["standard_error"]
    np.testing.assert_allclose(errors, expected.bse, rtol=1e-5)


def test_equal_design_weights_leave_a_mixed_models_errors_about_the_same():
    frame = simulated().assign(w=5.0)
    plain, robust = (
        fc.fit(frame, "y ~ a + x", random_intercept="area", design_weights=name).coefficients
        for name in (None, "w")
    )
    np.testing.assert_allclose(robust["standard_error"], plain["standard_error"], rtol=0.05)


@pytest.mark.parametrize("boat", [0, 4])
def test_a_level_with_one_outcome_is_named(boat):
    frame = counted(own=(80, 100), rent=(70, 100), boat=(boat, 4))
    with pytest.raises(fc.SeparationError, match="level = boat") as raised:
        fc.fit(frame, "y ~ level")
    assert raised.value.terms == ("level",)


def test_one_separated_row_is_found_among_many():
    frame = simulated(120_000)
    frame["rare"] = np.where(frame.index == 7, "a", "b")
    with pytest.raises(fc.SeparationError, match="rare = a"):
        fc.fit(frame, "y ~ rare + a * b + x")


def test_a_variable_nested_in_another_cannot_enter():
    frame = counted(A=(80, 100), B=(70, 100), C=(40, 100), D=(30, 100))
    frame["region"] = frame["level"].isin(["A", "B"])
    assert fc.term_tests(frame, "y ~ level", add=["region"])["df"].tolist() == [0]
    assert fc.stepwise(frame, "y ~ level", ["region"], enter=1, stay=1).terms == ["level"]


@pytest.mark.parametrize("empty", [("p", "u"), ("q", "v"), ("p", "w")])
def test_an_empty_cell_costs_a_degree_of_freedom_and_is_never_scored(empty):
    frame = simulated().query("a != 's'")
    inside = (frame["a"] == empty[0]) & (frame["b"] == empty[1])
    assert fc.term_tests(frame[~inside], "y ~ a + b", add=["a:b"])["df"].tolist() == [3]
    model = fc.fit(frame[~inside], "y ~ a * b")
    assert model.coefficients["aliased"].sum() == 1
    with pytest.raises(fc.DataError, match=f"{inside.sum()} rows lie in cells of `a:b`"):
        model.predict(frame)


def test_an_unseen_level_is_never_scored_as_the_reference():
    model = fc.fit(counted(own=(80, 100), rent=(70, 100)), "y ~ level")
    with pytest.raises(fc.DataError, match=r"`level` has a level .* 1 rows"):
        model.predict(pd.DataFrame({"level": ["own", "boat"]}))


def test_area_effects_are_shrunk_and_a_new_area_averages_over_them():
    frame = counted(**{f"area{i}": (475 if i < 5 else 375, 500) for i in range(10)})
    model = fc.fit(frame, "y ~ 1", random_intercept="level")
    high, low, new = model.predict(pd.DataFrame({"level": ["area0", "area9", "elsewhere"]}))
    assert 1 / 0.95 < 1 / high < 1.06 and 1.32 < 1 / low < 1 / 0.75
    draws = np.random.default_rng(0).normal(model.beta[0], model.sigma, 1_000_000)
    assert new == pytest.approx(expit(draws).mean(), abs=3e-4)


def test_a_quadratic_in_age_or_in_year_of_birth_is_the_same_model():
    frame = simulated().assign(born=lambda f: 2021 - f["x"])
    by_age, by_year = (
        fc.fit(frame, f"y ~ {name} + I({name}**2)", random_intercept="area")
        for name in ("x", "born")
    )
    np.testing.assert_allclose(by_age.predict(frame), by_year.predict(frame), atol=1e-6)
    squares = [model.coefficients["estimate"].iloc[-1] for model in (by_age, by_year)]
    assert squares[0] == pytest.approx(squares[1], rel=1e-4)


def test_whole_numbers_are_one_code_however_stored():
    frame = simulated()
    model = fc.fit(frame, "y ~ C(c)", random_intercept="area")
    other = frame.assign(c=frame["c"].astype(str), area=frame["area"].astype(float))
    np.testing.assert_array_equal(model.predict(frame), model.predict(other))


def test_a_saved_model_predicts_the_same(tmp_path):
    frame = simulated()
    model = fc.fit(frame, "y ~ a * x + I(z**2)", random_intercept="area")
    model.save(tmp_path / "model")
    back = fc.load(tmp_path / "model")
    np.testing.assert_array_equal(back.predict(frame), model.predict(frame))
    pd.testing.assert_frame_equal(back.coefficients, model.coefficients)
    (tmp_path / "model").write_bytes((tmp_path / "model").read_bytes()[:100])
    with pytest.raises(StorageError, match="cut short"):
        fc.load(tmp_path / "model")


def test_one_worker_and_many_give_the_same_bits(monkeypatch):
    frame, fits = simulated(150_000), []
    for workers in ("1", "5"):
        monkeypatch.setenv("FULLCOUNT_WORKERS", workers)
        fits.append(fc.fit(frame, "y ~ a * b + a * x + z", random_intercept="area"))
    np.testing.assert_array_equal(fits[0].beta, fits[1].beta)
    np.testing.assert_array_equal(fits[0].covariance, fits[1].covariance)


@pytest.mark.parametrize(
    ("change", "formula", "options", "message"),
    [
        ({}, "y ~ nope", {}, "no column `nope`"),
        ({}, "y ~ a - 1", {}, "intercept"),
        ({}, "y ~ a + open('x')", {}, "not a column"),
        ({}, "y ~ a +", {}, "cannot be read"),
        ({}, "y ~ a * b * c * x", {}, "more than 3"),
        ({}, "y ~ " + "*".join(f"v{i}" for i in range(40)), {}, "too many"),
        ({}, "y ~ C(x)", {}, "limit"),
        ({}, "y ~ C(c) + c:x", {}, "both as a number"),
        ({}, "y ~ a", {"weights": np.ones(6000)}, "name of a column"),
        ({"y": 2}, "y ~ a", {}, "not 0 or 1"),
        ({"y": 1}, "y ~ a", {}, "same in every row"),
        ({"a": None}, "y ~ a", {}, "`a` is missing in 6,000"),
        ({"x": np.inf}, "y ~ x", {}, "infinite"),
        ({"count": -1}, "y ~ a", {"weights": "count"}, "negative"),
        ({"count": np.inf}, "y ~ a", {"design_weights": "count"}, "infinite"),
    ],
)
def test_bad_input_is_named(change, formula, options, message):
    with pytest.raises(fc.FullcountError, match=message):
        fc.fit(simulated(6000).assign(**change), formula, **options)


def test_the_chosen_terms_can_be_written_back_into_a_formula():
    frame = simulated().astype({"area": int})
    chosen = fc.stepwise(frame, "y ~ a", candidates=["C(area)", "x"], enter=0.001)
    assert set(chosen.terms) == {"a", "C(area)", "x"}
    again = fc.fit(frame, f"y ~ {' + '.join(chosen.terms)}")
    assert again.log_likelihood == pytest.approx(chosen.model.log_likelihood)


def test_fitting_needs_no_pipeline_library():
    script = "import sys, fullcount as fc; fc.fit, fc.stepwise; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "fullcount.models.regression" in loaded.split()
    assert not {"prefect", "great_expectations", "jax"} & set(loaded.split())
