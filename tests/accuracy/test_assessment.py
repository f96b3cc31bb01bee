"""The assessment over tidy tables: domains, periods, classifiers and their uncertainty."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import fullcount as fc
from fullcount import storage
from fullcount.accuracy import Standards, assess

THREE = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.02, 0.08, 0.9]])
PAPER = {
    "basic": [[133, 35], [33, 1517]],
    "retrained": [[139, 29], [51, 1499]],
    "hypothetical": [[136, 32], [14, 1536]],
}


def tidy(cells, *names):
    """An array as a long frame whose last column holds its values."""
    cells = np.asarray(cells)
    columns = [*np.indices(cells.shape).reshape(cells.ndim, -1), cells.ravel()]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def sample(cells, *keys):
    return tidy(cells, *keys, "true", "predicted", "weight")


def population(cells, *keys):
    return tidy(cells, *keys, "predicted", "count")


def simulate(random, shares, tested, size, domains=800):
    tests = random.multinomial(tested, (np.array(shares)[:, None] * THREE).ravel(), domains)
    true = np.rint(np.array(shares) * size).astype(int)
    return tests.reshape(-1, 3, 3), random.multinomial(true, THREE, (domains, 3)).sum(1), true


def covered(frame, name, truth):
    lower, upper = (frame[f"{name}_{end}"].to_numpy().reshape(-1, 3) for end in ("lower", "upper"))
    return ((lower <= truth) & (truth <= upper)).mean(0)


def test_the_papers_classifiers_are_compared():
    tables, names = np.array(list(PAPER.values())), dict(enumerate(PAPER))
    test, counts = sample(tables, "classifier"), population(1000 * tables.sum(1), "classifier")
    result = assess(*(frame.replace({"classifier": names}) for frame in (test, counts)))
    found = result.findings["all"]
    first = found.shares[found.shares["class"] == "0"].set_index("classifier").loc[list(PAPER)]
    assert first.bias.tolist() == approx([-0.001164, 0.012806, -0.010477], abs=5e-7)
    assert first.specificity.tolist() == approx([0.97871, 0.96710, 0.99097], abs=5e-6)
    assert first.verdict.tolist() == ["pass", "fail", "fail"]
    assert first.advice.tolist() == ["publish as counted", "correct", "correct"]
    pairs = found.reversals[["classifier", "classifier_other"]].drop_duplicates()
    assert pairs.to_numpy().tolist() == [["hypothetical", "basic"]]
    assert result.recommendation.startswith("Prefer the classifier basic")


@pytest.mark.parametrize("basis", ["auto", "calibration", "inverse"])
def test_the_bias_interval_covers(basis):
    tests, counts, true = simulate(np.random.default_rng(1), [0.2, 0.5, 0.3], 600, 20_000)
    result = assess(
        sample(tests, "area"), population(counts, "area"), [["area"]], Standards(basis=basis)
    )
    bias = fc.accuracy.proportion(true, THREE).bias
    assert covered(result.tables["area"], "bias", bias) == approx(0.95, abs=0.025)


@pytest.mark.parametrize("retested", [False, True])
def test_changes_cover_with_one_matrix_or_one_for_each_period(retested):
    random = np.random.default_rng(2)
    old_tests, old_counts, old = simulate(random, [0.2, 0.5, 0.3], 1500, 10_000)
    new_tests, new_counts, new = simulate(random, [0.35, 0.4, 0.25], 1500, 12_000)
    tests = np.stack([old_tests, new_tests][: 1 + retested], 1)
    counts = population(np.stack([old_counts, new_counts], 1), "area", "period")
    found = assess(sample(tests, "area", "period"), counts, [["area"]]).findings["area"]
    used = found.shares.groupby("period").basis.agg(lambda basis: basis.mode()[0])
    assert used.tolist() == ["calibration", "calibration" if retested else "inverse"]
    for name, truth in [
        ("difference", fc.accuracy.difference(new, old, THREE)),
        ("growth", fc.accuracy.growth(new, old, THREE)),
        ("growth_less_one", fc.accuracy.growth(new, old, THREE, relative=True)),
    ]:
        rows = found.changes[found.changes.measure == name]
        assert covered(rows, "true", truth.true) == approx(0.95, abs=0.03)
        assert covered(rows, "bias", truth.bias).min() > 0.92
        bias = rows.groupby("class").bias
        assert (abs(bias.mean() - truth.bias) < 4 * bias.sem()).all()
        assert not rows.thumb_holds.any()


def test_demanding_calibration_suits_a_sample_drawn_within_each_label():
    cells = np.array(PAPER["retrained"])
    result = assess(
        sample(cells * [8, 1]), population(cells.sum(0)), (), Standards(basis="calibration")
    )
    share = result.tables["all"].iloc[0]
    assert (share.bias, share.sensitivity) == approx((22 / 1718, 139 / 168))


def test_a_pooled_matrix_serves_domains_only_when_declared_to():
    test, counts = sample(PAPER["basic"]), population([[200, 800], [100, 900]], "area")
    with pytest.raises(fc.ParameterError, match=r"same_errors_across: \[area\]"):
        assess(test, counts, [["area"]])
    result = assess(test, counts, [["area"]], Standards(same_errors_across=["area"]))
    shares, estimates = result.tables["area"], result.tables["area estimators"]
    assert set(shares.basis) == {"inverse"}
    assert shares.true[:2].tolist() == approx(fc.accuracy.inverse([200, 800], PAPER["basic"]).raw)
    stale = estimates[estimates.flag == "stale"]
    assert set(stale.estimator) == {"baseline", "calibration", "multiple_imputation"}
    assert stale.lower.isna().all()


def test_each_domains_own_matrix_finds_no_bias_where_there_is_none():
    tests = np.array([[[810, 90], [90, 10]], [[10, 90], [90, 810]]])
    result = assess(sample(tests, "age"), population(100 * tests.sum(1), "age"), [["age"]])
    assert result.tables["age"].bias.tolist() == approx([0] * 4, abs=1e-12)
    estimates = result.tables["age estimators"].set_index("estimator").loc["inverse"]
    assert set(estimates.flag) == {"refused"}
    assert estimates.estimate.isna().all()


def test_thin_classes_and_untested_domains_are_left_unassessed():
    test = sample([[[80, 10, 0], [10, 80, 2], [1, 1, 27]]], "area")
    shares = assess(test, population([[91, 91, 29], [5, 5, 5]], "area"), [["area"]]).tables["area"]
    assert shares.verdict.tolist()[2:] == ["too few test records"] * 4
    assert shares.bias.notna().tolist() == [True] * 2 + [False] * 4


def test_a_shifted_population_is_corrected_by_the_inverse_and_never_leaves_0_to_1():
    result = assess(sample([[900, 100], [100, 900]]), population([5000, 95_000]))
    share = result.tables["all"].iloc[0]
    assert (share.basis, share.true, share.constrained) == ("inverse", 0, True)
    inverse = result.tables["all estimators"].set_index("estimator").loc["inverse"].iloc[0]
    assert (inverse.raw, inverse.estimate, inverse.flag) == (approx(-0.0625), 0, "constrained")
    blind = assess(sample([[600, 400], [600, 400]]), population([5000, 95_000]))
    assert set(blind.tables["all"].verdict) == {"not identifiable"}
    assert "improve the classifier" in blind.recommendation


def test_row_order_workers_and_the_scale_of_weights_change_nothing(monkeypatch, tmp_path):
    tests, counts, _ = simulate(np.random.default_rng(3), [0.2, 0.5, 0.3], 600, 5000, 700)
    test, counts = sample(tests, "area"), population(counts, "area")
    plain = assess(test, counts, [["area"]])
    monkeypatch.setenv("FULLCOUNT_WORKERS", "1")
    scaled = test.assign(weight=8 * test.weight, squares=64 * test.weight, records=test.weight)
    other = assess(scaled.sample(frac=1, random_state=1), counts[::-1], [["area"]])
    storage.write(other, tmp_path)
    for name, frame in storage.read(type(other), tmp_path).tables.items():
        pd.testing.assert_frame_equal(frame, plain.tables[name])


def test_too_many_classes_are_refused_at_once():
    ids = np.arange(5000)
    test = pd.DataFrame({"true": ids, "predicted": ids, "weight": 1})
    with pytest.raises(fc.DataError, match="5000 classes"):
        assess(test, population([1, 1]))


def test_equal_samples_from_unequal_domains_give_the_whole_its_own_error():
    tests = np.array([[[190, 10], [10, 790]], [[100, 100], [300, 500]]])
    counts = tests.sum(1) * [[900], [100]]
    result = assess(sample(tests, "area"), population(counts, "area"), [["area"]])
    whole = result.tables["all"].iloc[0]
    assert (whole.true, whole.bias, whole.test_records) == approx((0.2, 0.02, 400))
    assert result.tables["area"].bias[::2].tolist() == approx([0, 0.2], abs=1e-12)


def test_a_sample_in_proportion_to_the_domains_is_pooled_as_it_is():
    tests = np.array([[[190, 10], [10, 790]], [[100, 100], [300, 500]]])
    counts = tests.sum(1) * [[510], [490]]
    result = assess(sample(tests, "area"), population(counts, "area"), [["area"]])
    assert result.tables["all"].sensitivity[0] == approx(290 / 400)


def test_replicates_are_independent_within_a_table_and_between_periods():
    cells = np.full((2, 2, 2), 50.0)
    tables = fc.accuracy.matrices.as_confusion(cells)
    draws = tables.resample(4000, np.random.default_rng(1), np.arange(2)).reshape(4000, -1)
    assert np.cov(draws.T) == approx(50 * np.eye(8), abs=4)


@pytest.mark.parametrize("counts", [["Quaife", 2], {"a": 1, "b": 2}, [[1, 2], [3]]])
def test_counts_that_are_not_numbers_are_refused_without_quoting_them(counts):
    with pytest.raises(fc.DataError, match="array of numbers") as fault:
        fc.accuracy.proportion(counts, [[0.9, 0.1], [0.2, 0.8]])
    assert fault.value.__context__ is None
