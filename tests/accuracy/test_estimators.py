"""The five estimators and the remedies, against closed forms and simulated truth."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import confusion_matrix

import fullcount as fc
from fullcount.accuracy.matrices import Confusion

RETRAINED = np.array([[139, 29], [51, 1499]])
THREE = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.02, 0.08, 0.9]])
TRUE = np.array([0.2, 0.5, 0.3])
RUNS = 2000


def classified(random, shares, size=20_000):
    return random.multinomial(np.rint(shares * size).astype(int), THREE, (RUNS, 3)).sum(1)


def samples(random, size, shares=TRUE):
    return random.multinomial(size, (shares[:, None] * THREE).ravel(), RUNS).reshape(RUNS, 3, 3)


def assert_unbiased_and_covering(found, truth):
    spread = found.raw.std(0)
    assert (np.abs(found.raw.mean(0) - truth) < 0.12 * spread).all()
    assert np.sqrt((found.standard_error**2).mean(0)) == approx(spread, rel=0.07)
    lower, upper = found.interval
    assert ((lower <= truth) & (truth <= upper)).mean(0) == approx(0.95, abs=0.025)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("baseline", 0.097788),
        ("classify_and_count", 0.12),
        ("subtracted_bias", 0.111759),
        ("inverse", 0.109628),
        ("calibration", 0.104491),
    ],
)
def test_values_on_the_retrained_table(name, value):
    found = getattr(fc.accuracy, name)([120, 880], RETRAINED)
    assert found.estimate == approx([value, 1 - value], abs=5e-7)
    assert not found.constrained.any()


def test_variances_are_the_binary_closed_forms():
    n, a, m, p11, p00 = 1718, 168 / 1718, 190 / 1718, 139 / 168, 1499 / 1550
    c1, c0 = 139 / 190, 29 / 1528
    s = p11 * (1 - p11) * a + p00 * (1 - p00) * (1 - a)
    closed = {
        "baseline": a * (1 - a),
        "subtracted_bias": m**2 * p11 * (1 - p11) / a + (1 - m) ** 2 * p00 * (1 - p00) / (1 - a),
        "inverse": s / (p11 + p00 - 1) ** 2,
        "calibration": m * c1 * (1 - c1) + (1 - m) * c0 * (1 - c0),
    }
    for name, variance in closed.items():
        found = getattr(fc.accuracy, name)([190e9, 1528e9], RETRAINED)
        assert found.standard_error**2 == approx([variance / n] * 2, rel=1e-6), name
    counted = fc.accuracy.classify_and_count([190, 1528], RETRAINED, np.array([a, 1 - a]))
    assert counted.standard_error[0] ** 2 == approx(s / n)


@pytest.mark.parametrize("name", ["baseline", "inverse", "calibration"])
def test_corrected_estimators_are_unbiased_and_cover(name):
    random = np.random.default_rng(1)
    found = getattr(fc.accuracy, name)(classified(random, TRUE), samples(random, 1000))
    assert_unbiased_and_covering(found, TRUE)


def test_errors_follow_informative_design_weights():
    random = np.random.default_rng(2)
    strata = np.array([0.5, 0.3, 0.2]), np.array([0.125, 0.55, 0.325])
    dense, sparse = (samples(random, random.poisson(600, RUNS), mix) for mix in strata)
    test = Confusion(dense + 4.0 * sparse, dense + 16.0 * sparse, (dense + sparse).sum(-1))
    for estimator in (fc.accuracy.inverse, fc.accuracy.calibration):
        assert_unbiased_and_covering(estimator(classified(random, TRUE), test), TRUE)


def test_only_the_inverse_survives_a_shift_in_prevalence():
    random, shifted = np.random.default_rng(3), np.array([0.4, 0.3, 0.3])
    counts, tests = classified(random, shifted, 2000), samples(random, 2000)
    assert_unbiased_and_covering(fc.accuracy.inverse(counts, tests), shifted)
    assert fc.accuracy.calibration(counts, tests).raw[:, 0].mean() < 0.35


def test_subtracting_the_bias_leaves_the_stated_part_of_it():
    bias = fc.accuracy.proportion([300, 700], [[0.8, 0.2], [0.3, 0.7]]).bias[0]
    found = fc.accuracy.subtracted_bias([0.3 + bias, 0.7 - bias], [[0.8, 0.2], [0.3, 0.7]])
    assert found.raw[0] - 0.3 == approx((2 - 0.8 - 0.7) * bias)


@pytest.mark.parametrize(
    "table",
    [
        [[0.6, 0.4], [0.6, 0.4]],
        [[600, 400], [600, 400]],
        [[62, 38], [55, 45]],
        [[90, 10], [0, 0]],
        [[50, 0], [0, 0]],
    ],
)
def test_a_matrix_that_cannot_be_inverted_is_refused(table):
    with pytest.raises(fc.DataError, match="not identifiable"):
        fc.accuracy.inverse([60, 40], table)


def test_refusal_is_at_two_standard_errors():
    for hits in range(50, 70):
        p11, p00 = hits / 100, 0.52
        error = np.sqrt((p11 * (1 - p11) + p00 * (1 - p00)) / 100)
        table = [[hits, 100 - hits], [48, 52]]
        assert fc.accuracy.identifiable(table) == (p11 + p00 - 1 > 2 * error)
    assert fc.accuracy.condition_number(1000 * THREE) == approx(np.linalg.cond(THREE))


def test_a_share_outside_0_to_1_is_flagged_and_constrained():
    found = fc.accuracy.inverse([50, 950], [[0.9, 0.1], [0.1, 0.9]])
    assert found.raw[0] == approx(-0.0625)
    assert found.estimate.tolist() == approx([0, 1])
    assert found.constrained.all()
    three = fc.accuracy.inverse([0, 500, 500], THREE)
    assert (three.estimate.min(), three.estimate.sum()) == approx((0, 1))


def test_a_sample_without_errors_still_leaves_doubt():
    assert fc.accuracy.calibration([4e6, 6e6], [[40, 0], [0, 60]]).standard_error.min() > 0.005


def test_a_label_that_the_sample_lacks_widens_the_interval():
    table = [[4000, 10, 0], [10, 6000, 0], [0, 0, 0]]
    lower, upper = fc.accuracy.calibration([4e5, 5e5, 1e5], table).interval
    assert (lower[2], upper[2]) == approx((0, 0.2), abs=0.003)


def test_a_labelled_sample_is_tabulated_in_the_given_order():
    random, classes = np.random.default_rng(4), ["c", "a", "b"]
    true, label = random.choice(classes, (2, 300))
    weights = random.uniform(1, 9, 300)
    test = fc.accuracy.confusion(true, label, classes, weights)
    assert test.weights == approx(
        confusion_matrix(true, label, labels=classes, sample_weight=weights)
    )
    scaled = fc.accuracy.confusion(true, label, classes, 100 * weights)
    one, other = (fc.accuracy.calibration([5, 6, 7], table) for table in (test, scaled))
    assert one.standard_error == approx(other.standard_error)
    with pytest.raises(fc.DataError, match="not among the classes"):
        fc.accuracy.confusion(true, label, ["a", "b"])


def test_calibrated_probabilities_have_no_bias_where_the_mode_has():
    random = np.random.default_rng(5)
    chance = random.beta(1, 4, 40_000)
    chances, true = np.c_[1 - chance, chance], (random.random(40_000) < chance).astype(int)
    counts = np.bincount(true)
    draws = fc.accuracy.confusion(true, chances, [0, 1])
    mode = fc.accuracy.confusion(true, chances.argmax(1), [0, 1])
    assert abs(fc.accuracy.proportion(counts, draws.matrix).bias[1]) < 0.005
    assert fc.accuracy.proportion(counts, mode.matrix).bias[1] < -0.1
    summed = fc.accuracy.sum_probabilities(chances)
    assert abs(summed.estimate[1] - true.mean()) < 3 * summed.standard_error[1]


def test_multiple_imputation_covers():
    random = np.random.default_rng(6)
    found = fc.accuracy.multiple_imputation(classified(random, TRUE), samples(random, 2000), 40)
    assert_unbiased_and_covering(found, TRUE)


def test_corrected_records_follow_their_own_domains_table():
    tables = np.array([[[9000, 3000], [1000, 7000]], [[2000, 0], [8000, 10_000]]])
    labels, domain = np.tile(["x", "y"], 4000), np.repeat([0, 1], 4000)
    drawn = fc.accuracy.correct_records(labels, tables, ["x", "y"], domain, imputations=5)
    assert drawn.shape == (8000, 5)
    shares = (drawn == "x").mean(axis=1).groupby([domain, labels]).mean()
    assert shares.tolist() == approx([0.9, 0.3, 0.2, 0], abs=0.02)


def test_few_imputations_widen_the_interval_by_students_t():
    found = fc.accuracy.multiple_imputation([1200, 8800], [[139, 29], [51, 1499]], imputations=5)
    assert found.interval[1] - found.estimate == approx(2.776445 * found.standard_error)
