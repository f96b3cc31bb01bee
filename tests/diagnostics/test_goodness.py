import numpy as np
import pandas as pd
import pytest
import reference_cases as reference
from scipy import stats
from scipy.special import expit

import fullcount as fc
from fullcount.diagnostics.goodness import large_sample_p_value
from fullcount.diagnostics.smoothed import smoother

FORMULA = "y ~ a + x"
CALIBRATED = [
    "hosmer_lemeshow",
    "osius_rojek",
    "sum_of_squares",
    "stukel",
    "stukel_likelihood_ratio",
]


def simulate(seed, rows=1_500, sigma=0.0, bend=0.0, areas=30):
    rng = np.random.default_rng(seed)
    a, area = rng.integers(3, size=rows), rng.integers(areas, size=rows)
    x = rng.integers(-20, 21, size=rows) / 10
    eta = 0.5 + 0.4 * a + 0.8 * x
    eta += bend * eta**2 + rng.normal(0, sigma, areas)[area]
    y = (rng.random(rows) < expit(eta)).astype(int)
    return pd.DataFrame({"y": y, "a": pd.Categorical(a), "x": x, "area": area})


def rejections(tables):
    return pd.concat([table["p_value"] < 0.05 for table in tables], axis=1).mean(axis=1)


@reference.cases("goodness_of_fit")
def test_against_r(case):
    frame = reference.rows(case)
    model = fc.fit(frame, reference.formula(case))
    tests = fc.goodness_of_fit(model, frame)
    got, statistic = tests.to_dict("index"), tests["statistic"]
    got["patterns"] = got["pearson"]["df"] + model.rank
    got["hosmer_lemeshow"]["group_sizes"] = fc.calibration(model, frame)["size"].tolist()
    got["osius_rojek"]["z"] = statistic["osius_rojek"]
    got["unweighted_sum_of_squares"] = {"z": statistic["sum_of_squares"]}
    got["stukel"]["score"] = statistic["stukel"]
    got["stukel"]["likelihood_ratio"] = statistic["stukel_likelihood_ratio"]
    reference.assert_matches(case, got)
    normal = tests["df"].isna()
    np.testing.assert_allclose(tests["p_value"][normal], 2 * stats.norm.sf(abs(statistic[normal])))
    plain = tests[~normal].drop("hosmer_lemeshow_large_sample")
    np.testing.assert_allclose(plain["p_value"], stats.chi2.sf(plain["statistic"], plain["df"]))


def test_the_large_sample_test_forgives_slight_misfit():
    assert large_sample_p_value(25, 8, 750_000) == pytest.approx(0.0513, abs=5e-5)
    assert large_sample_p_value(25, 8, 1) == pytest.approx(0.0016, abs=5e-5)
    expected = stats.ncx2.sf(40, 8, 2e6 * 0.002740**2)
    assert large_sample_p_value(40, 8, 2e6) == pytest.approx(expected, rel=1e-3)


def test_pearson_and_deviance_are_valid_only_for_well_filled_patterns():
    frame = simulate(0).assign(high=lambda frame: frame["x"] > 0)
    assert fc.goodness_of_fit(fc.fit(frame, "y ~ a + high"), frame)["valid"].all()
    sparse = fc.goodness_of_fit(fc.fit(frame, FORMULA), frame)
    assert sparse.index[~sparse["valid"]].tolist() == ["pearson", "deviance"]


def test_osius_rojek_is_not_trusted_where_its_allowance_for_the_rank_swamps_it():
    frame = simulate(0, 3_000, sigma=0.5).assign(
        x=np.linspace(0, 1, 3_000), g=np.arange(3_000) % 60
    )
    plain, mixed = (
        fc.goodness_of_fit(fc.fit(frame, "y ~ C(g) + x", None, area), frame).loc["osius_rojek"]
        for area in (None, "area")
    )
    assert (plain["statistic"] > 3, plain["valid"]) == (True, False)
    assert (abs(mixed["statistic"]) < 3, mixed["valid"]) == (True, True)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ a"])
def test_a_saturated_model_leaves_nothing_to_test(formula):
    frame = simulate(0)
    tests = fc.goodness_of_fit(fc.fit(frame, formula), frame)
    assert not tests["valid"].any()
    assert tests["p_value"].isna().all()


@pytest.mark.parametrize("area", [None, "area"])
def test_a_count_is_a_repeated_row_in_any_order(area):
    frame = simulate(1, 400, sigma=1, areas=8).assign(n=np.arange(400) % 4)
    repeated = frame.loc[frame.index.repeat(frame["n"])].sample(frac=1, random_state=0)
    counted = fc.goodness_of_fit(fc.fit(frame, FORMULA, "n", area), frame, "n")
    plain = fc.goodness_of_fit(fc.fit(repeated, FORMULA, None, area), repeated)
    pd.testing.assert_frame_equal(counted, plain, rtol=1e-4)


def test_design_weights_are_free_of_scale():
    frame = simulate(2, sigma=0.7).assign(w=np.arange(1_500) % 3 + 1.0)
    model = fc.fit(frame, FORMULA, random_intercept="area", design_weights="w")
    one, two = (
        fc.goodness_of_fit(model, frame.assign(w=frame["w"] * k), design_weights="w")
        for k in (1, 100)
    )
    pd.testing.assert_frame_equal(one, two)
    assert one["p_value"].between(0.001, 1).drop("deviance").all()


def test_other_rows_must_be_called_held_out():
    frame = simulate(3, 3_000, sigma=0.7)
    fitted, other = frame[frame["area"] > 0][:2_000], frame[2_200:]
    model = fc.fit(fitted, FORMULA, random_intercept="area")
    with pytest.raises(fc.DataError, match="held_out=True"):
        fc.goodness_of_fit(model, other)
    tests, p = fc.goodness_of_fit(model, other, held_out=True), model.predict(other)
    assert tests.loc["hosmer_lemeshow", "df"] == 10
    v = p * (1 - p)
    z = np.sum((other["y"] - p) ** 2 - v) / np.sqrt(np.sum(v * (1 - 2 * p) ** 2))
    assert tests.loc["sum_of_squares", "statistic"] == pytest.approx(z)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_smoothed_residual_against_dense_matrices(weighted):
    frame = simulate(4, 500, sigma=1, areas=12).assign(w=np.arange(500) % 3 * weighted + 1.0)
    weights = {"design_weights": "w"} if weighted else {}
    model = fc.fit(frame, FORMULA, random_intercept="area", **weights)
    p, w = model.predict(frame), frame["w"].to_numpy()
    w = w * w.sum() / np.sum(w**2)
    r, v, width = w * (frame["y"].to_numpy() - p), w * p * (1 - p), np.sqrt(w.sum()) / 4
    risk = model.design(frame).predictor(model.beta)
    ranks = (risk[:, None] > risk) @ w + (risk[:, None] == risk) @ w / 2
    knots = width * np.arange(smoother(risk, w)[0].max() + 2)
    kernel = np.maximum(1 - np.abs((ranks - knots[:, None]) / width) ** 3, 0)
    kernel /= np.maximum(kernel @ w, width / 2)[:, None]
    Q = np.column_stack([pd.get_dummies(frame["a"]), frame["x"], pd.get_dummies(frame["area"])])
    Q, R = Q.astype(float), np.diag(np.r_[np.zeros(4), np.full(12, model.sigma**-2)])
    A = (kernel * v) @ Q @ np.linalg.inv((Q.T * v) @ Q + R)
    B, g = kernel - A @ Q.T, A @ R @ np.r_[np.zeros(4), model.effects]
    second, third, fourth = (r**2, 0, -2 * r**4) if weighted else (v, v * (1 - 2 * p), v - 6 * v**2)
    C, d, b = (B * second) @ B.T, np.sum(B**2, axis=0), 2 * B.T @ g
    mean = g @ g + np.trace(C)
    variance = 2 * np.sum(C**2) + np.sum(d**2 * fourth + b**2 * second + 2 * d * b * third)
    got = fc.goodness_of_fit(model, frame, **weights).loc["smoothed_residual"]
    assert got["statistic"] == pytest.approx(2 * mean * np.sum((kernel @ r) ** 2) / variance)
    assert got["df"] == pytest.approx(2 * mean**2 / variance)


def tables(count, area=None, **settings):
    for seed in range(count):
        frame = simulate(seed, **settings)
        yield fc.goodness_of_fit(fc.fit(frame, FORMULA, random_intercept=area), frame)


def test_size_in_a_logistic_model():
    assert rejections(tables(150))[CALIBRATED].between(0.005, 0.11).all()


def test_size_and_power_in_a_mixed_model():
    names = [*CALIBRATED, "smoothed_residual"]
    assert rejections(tables(150, "area", sigma=0.7, areas=100))[names].between(0.005, 0.11).all()
    assert (
        rejections(tables(10, "area", rows=20_000, sigma=0.7, bend=0.6))
        .drop(["pearson", "deviance", "osius_rojek"])
        .min()
        >= 0.8
    )


def test_a_weighted_group_without_the_rare_outcome_is_no_sign_of_misfit():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3_000), "w": rng.lognormal(0, 0.4, 3_000)})
    frame["y"] = rng.random(3_000) < expit(5 + 1.5 * frame["x"])
    table = fc.calibration(fc.fit(frame, "y ~ x", design_weights="w"), frame, design_weights="w")
    assert np.isclose(table["observed"], table["size"]).any()
    assert table["z"].abs().max() < 3


def test_size_where_the_sampling_depends_on_the_outcome():
    def table(seed):
        frame = simulate(seed, 4_000)
        frame["w"] = np.where((frame["y"] == 1) & (frame["x"].abs() < 1), 5.0, 1.0)
        frame = frame[np.random.default_rng([seed, 1]).random(4_000) < 1 / frame["w"]]
        model = fc.fit(frame, FORMULA, design_weights="w")
        return fc.goodness_of_fit(model, frame, design_weights="w")

    assert rejections(map(table, range(150)))[CALIBRATED].between(0.005, 0.11).all()
