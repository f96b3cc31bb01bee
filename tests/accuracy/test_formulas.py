"""The formulas against the tables of Scholtus and van Delden (2020), and against Monte Carlo."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import fullcount as fc

BASIC = fc.accuracy.error_matrix([[133, 35], [33, 1517]])
THREE = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.02, 0.08, 0.9]])


def binary(sensitivity, specificity):
    return [[sensitivity, 1 - sensitivity], [1 - specificity, specificity]]


@pytest.mark.parametrize(
    ("table", "sensitivity", "specificity", "bias", "error"),
    [
        ([[133, 35], [33, 1517]], 0.79167, 0.97871, -0.1164, 0.18689),
        ([[139, 29], [51, 1499]], 0.82738, 0.96710, 1.2806, 0.20658),
        ([[136, 32], [14, 1536]], 0.80952, 0.99097, -1.0477, 0.15216),
    ],
)
def test_the_papers_tables(table, sensitivity, specificity, bias, error):
    matrix = fc.accuracy.error_matrix(table)
    share = fc.accuracy.proportion([168, 1550], matrix)
    assert np.diag(matrix) == approx([sensitivity, specificity], abs=5e-6)
    assert 100 * share.bias == approx([bias, -bias], abs=5e-5)
    assert share.standard_error * np.sqrt(1718) == approx([error, error], abs=5e-6)


def test_the_papers_rounded_share_gives_other_last_digits():
    matrices = fc.accuracy.error_matrix([[[133, 35], [33, 1517]], [[136, 32], [14, 1536]]])
    errors = fc.accuracy.proportion([0.098, 0.902], matrices).standard_error[:, 0]
    assert errors.round(4).tolist() == [0.1870, 0.1523]


def test_counts_relative_bias_and_cv():
    counted = fc.accuracy.count([300, 700], binary(0.9, 0.8))
    share = fc.accuracy.proportion([300, 700], binary(0.9, 0.8))
    assert (counted.bias[0], counted.variance[0]) == approx((110, 27 + 112))
    for figure in (counted, share):
        assert (figure.relative_bias[0], figure.cv[0]) == approx((110 / 300, 139**0.5 / 410))


@pytest.mark.parametrize(
    ("size", "sensitivity", "specificity", "error"),
    [(2000, 0.9, 0.55, 0.010006), (2000, 0.7, 0.73, 0.010024), (2500, 0.5, 0.5, 0.01)],
)
def test_points_on_the_papers_ellipses(size, sensitivity, specificity, error):
    share = fc.accuracy.proportion([0.3 * size, 0.7 * size], binary(sensitivity, specificity))
    assert share.standard_error[0] == approx(error, abs=5e-7)


def test_the_specificity_that_a_standard_error_needs():
    needed = fc.accuracy.error_ellipse(0.9, 0.3, [1000, 2000], 0.01)
    assert needed == approx([0.88173, 0.55345], abs=5e-6)
    assert fc.accuracy.error_ellipse(0.5, 0.3, 2500, 0.01) == approx(0.5)
    assert np.isnan(fc.accuracy.error_ellipse(0.5, 0.3, 2501, 0.01))


def test_the_curves_agree_with_the_formulas():
    line = fc.accuracy.bias_line(0.8, 0.3, 0.02)
    assert fc.accuracy.proportion([300, 700], binary(0.8, line)).bias[0] == approx(0.02)
    level = fc.accuracy.proportion([300, 700], binary(0.8, fc.accuracy.bias_line(0.8, 0.3)))
    assert fc.accuracy.unbiased_error(0.8, 0.3, 1000) == approx(level.standard_error[0])


@pytest.mark.parametrize(("share", "size"), [(0.3, 1000), (0.8, 600), (0.1, 10**6)])
def test_the_acceptable_region_holds_just_the_classifiers_within_both_limits(share, size):
    hit, clear = np.random.default_rng(1).uniform(0.5, 1, (2, 5000))
    matrices = np.moveaxis(binary(hit, clear), -1, 0)
    figure = fc.accuracy.proportion([share * size, (1 - share) * size], matrices)
    within = (np.abs(figure.bias[:, 0]) <= 0.02) & (figure.standard_error[:, 0] <= 0.01)
    assert 0 < within.sum() < 5000
    assert (fc.accuracy.acceptable(hit, clear, share, size, 0.02, 0.01) == within).all()


def test_a_difference_and_its_rule_of_thumb():
    change = fc.accuracy.difference([150_000, 850_000], [100_000, 900_000], BASIC)
    assert (change.true[0], change.bias[0]) == approx((0.05, -0.011481), abs=5e-7)
    assert change.bias[0] == approx((np.trace(BASIC) - 2) * 0.05)
    errors = change.standard_error[0], change.thumb_standard_error[0]
    assert errors == approx((0.00027874, 0.00029138), abs=5e-9)
    assert change.thumb_bias[0] == 0
    assert not change.thumb_holds.any()


def test_a_growth_rate_and_its_rule_of_thumb():
    periods = [150_000, 850_000], [100_000, 900_000]
    change, less_one = (fc.accuracy.growth(*periods, BASIC, relative=r) for r in (False, True))
    assert (change.true[0], less_one.true[0]) == approx((1.5, 0.5))
    assert change.bias[0] == less_one.bias[0] == approx(-0.108257, abs=5e-7)
    assert change.expected[0] / (1 + change.thumb_bias[0]) == approx(1.391738, abs=5e-7)
    errors = change.standard_error[0], change.thumb_standard_error[0]
    assert errors == approx((0.0033841, 0.0021292), abs=5e-8)
    assert change.thumb_bias[0] == approx(3.6e-6, abs=5e-8)
    assert round(-change.bias[0] / change.standard_error[0]) == 32


@pytest.mark.parametrize("measure", [fc.accuracy.difference, fc.accuracy.growth])
def test_the_rules_of_thumb_hold_only_when_little_changes(measure):
    steady = measure([1010, 9000], [1000, 9000], BASIC)
    assert steady.thumb_holds.all()
    assert steady.thumb_standard_error == approx(steady.standard_error, rel=0.02)
    assert not measure([2000, 18_000], [1000, 9000], BASIC).thumb_holds.any()
    assert not measure([1000, 9000], [1000, 9000], BASIC, binary(0.9, 0.9)).thumb_holds.any()


def test_growth_warns_of_a_noisy_base_and_is_undefined_on_an_empty_one():
    with pytest.warns(UserWarning, match="coefficient of variation"):
        change = fc.accuracy.growth([10, 990], [[5, 995], [0, 1000]], BASIC)
    assert change.doubtful[0].tolist() == [True, False]
    assert np.isnan([change.bias[1, 0], change.standard_error[1, 0]]).all()


def test_three_classes_agree_with_monte_carlo():
    random, draws = np.random.default_rng(2), 200_000
    later, earlier = np.array([500, 300, 400]), np.array([200, 500, 300])
    other = 0.5 * THREE + 0.5 * np.eye(3)
    new = random.multinomial(later, THREE, (draws, 3)).sum(1)
    old = random.multinomial(earlier, other, (draws, 3)).sum(1)
    for figure, counted in [
        (fc.accuracy.proportion(later, THREE), new / 1200),
        (fc.accuracy.difference(later, earlier, THREE, other), new / 1200 - old / 1000),
        (fc.accuracy.growth(later, earlier, THREE, other), new / old),
    ]:
        missed = np.abs(counted.mean(0) - figure.true - figure.bias)
        assert (missed < 4 * figure.standard_error / np.sqrt(draws)).all()
        assert figure.standard_error == approx(counted.std(0), rel=0.01)
    assert fc.accuracy.covariance(later, THREE) == approx(np.cov(new.T), rel=0.04)


def test_domains_are_leading_axes():
    counts = np.random.default_rng(3).integers(1, 1000, (4, 5, 3))
    together = fc.accuracy.proportion(counts, THREE)
    alone = fc.accuracy.proportion(counts[2, 3], THREE)
    assert together.bias[2, 3] == approx(alone.bias)
    assert together.standard_error[2, 3] == approx(alone.standard_error)


def test_labels_decide_the_class_order():
    matrix = pd.DataFrame(BASIC, ["yes", "no"], ["yes", "no"])[["no", "yes"]]
    share = fc.accuracy.proportion(pd.Series({"no": 1550, "yes": 168}), matrix)
    assert share.bias[0] == approx(-2 / 1718)


def test_a_class_with_no_test_record_has_an_undefined_row():
    matrix = fc.accuracy.error_matrix([[8, 2, 0], [1, 9, 0], [0, 0, 0]])
    assert np.isnan(matrix[2]).all()
    assert np.isnan(fc.accuracy.proportion([5, 5, 1], matrix).bias).all()
    assert fc.accuracy.proportion([5, 5, 0], matrix).bias == approx([-0.05, 0.05, 0])


def test_one_against_the_rest_collapses_counts():
    tables = fc.accuracy.one_against_rest([[8, 1, 1], [20, 70, 10], [0, 2, 18]])
    assert tables[0].tolist() == [[8, 2], [20, 100]]


@pytest.mark.parametrize(
    ("counts", "matrix", "message"),
    [
        ([1, 2, 3], THREE.T, "true classes in its rows"),
        ([1, 2], [[133, 35], [33, 1517]], "sum to 1"),
        ([1, 2], [[1.1, -0.1], [0, 1]], "negative"),
        ([1, 2], THREE, "one count for each class"),
        ([[1, 2, 3]] * 3, [THREE] * 2, "one for each domain"),
        ([-1, 2, 3], THREE, "negative"),
        ([1, 2], THREE[:2], "shape"),
    ],
)
def test_bad_input_is_refused(counts, matrix, message):
    with pytest.raises(fc.DataError, match=message):
        fc.accuracy.proportion(counts, matrix)
