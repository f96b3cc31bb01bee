import numpy as np
import pandas as pd
import pytest
from reference_cases import assert_matches, cases, rows
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)
from threadpoolctl import threadpool_limits

import fullcount as fc
from fullcount.imputation.boosting import fit_boosting
from fullcount.imputation.patterns import tally

IMPUTERS = [fc.LogLinearImputer(), fc.NetworkImputer(width=8, max_epochs=5, random_state=0)]


def crossed(size, seed=0):
    """Three predictors, a class that depends on `a` and `b` together, and its probabilities."""
    random = np.random.default_rng(seed)
    codes = random.integers([3, 4, 2], size=(size, 3))
    chances = np.random.default_rng(1).dirichlet([2, 2, 2], (3, 4))[codes[:, 0], codes[:, 1]]
    target = (chances.cumsum(1) < random.random((size, 1))).sum(1)
    return pd.DataFrame(codes, columns=list("abc")), target, random.uniform(1, 5, size), chances


@cases("weighted_loglinear")
def test_loglinear_matches_r(case):
    frame, model = rows(case), case["model"]
    target, weight = frame[model["response"]], frame[model["weights"]]
    imputer = fc.LogLinearImputer(" + ".join(model["terms"]))
    imputer.fit(frame[model["categorical"]], target, sample_weight=weight)
    fitted = imputer.predict_proba(frame[model["categorical"]])
    chance = fitted[np.arange(len(frame)), np.searchsorted(imputer.classes_, target)]
    given = [cell["given"] for cell in case["expected"]["cells"]]
    found = imputer.predict_proba(pd.DataFrame(given))
    cells = [{"given": g, "probability": list(p)} for g, p in zip(given, found, strict=True)]
    loss = -2 * weight @ np.log(chance)
    assert_matches(case, {"minus2loglik": loss, "levels": list(imputer.classes_), "cells": cells})
    assert (found == 0).sum() == case["checks"]["zero_probabilities"]


def test_loglinear_agrees_with_plain_proportional_fitting_of_the_full_table():
    X, y, w, _ = crossed(2000)
    table = np.zeros((3, 4, 2, 3))
    np.add.at(table, (*X.to_numpy().T, y), w)
    fitted = np.ones(table.shape)
    for _ in range(300):
        for summed in (3, 2, (0, 1)):
            fitted *= table.sum(summed, keepdims=True) / fitted.sum(summed, keepdims=True)
    expected = (fitted / fitted.sum(3, keepdims=True))[tuple(X.to_numpy().T)]
    found = fc.LogLinearImputer("a * b + c").fit(X, y, w).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_the_saturated_model_is_the_weighted_hot_deck():
    X, y, w, _ = crossed(500)
    weighted = pd.get_dummies(y).mul(w, axis=0).groupby([X.a, X.b, X.c]).transform("sum")
    found = fc.LogLinearImputer("a:b:c").fit(X, y, w).predict_proba(X)
    np.testing.assert_allclose(found, weighted.div(weighted.sum(axis=1), axis=0), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "order", "expected"),
    [
        ("a * b", [], ["a:b", "a + b", "a", "weighted shares"]),
        ("a * b", ["a"], ["a:b", "a + b", "weighted shares", "b"]),
        ("a:b", [], ["a:b", "a", "a", "weighted shares"]),
    ],
)
def test_a_pattern_that_cannot_be_estimated_backs_off_in_order(formula, order, expected):
    X, y, w, _ = crossed(600)
    kept = ((X.a > 0) | (X.b > 0)).to_numpy()
    imputer = fc.LogLinearImputer(formula, order).fit(X[kept], y[kept], w[kept])
    new = pd.DataFrame({"a": [1, 0, 1, 9], "b": [1, 0, 9, 1], "c": 0})
    assert imputer.formula_used(new) == expected
    shares = np.bincount(y[kept], w[kept]) / w[kept].sum()
    np.testing.assert_allclose(
        imputer.predict_proba(new)[expected.index("weighted shares")], shares
    )


@parametrize_with_checks(IMPUTERS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_default_network_takes_a_count_as_repeated_rows():
    check_sample_weight_equivalence_on_dense_data("network", fc.NetworkImputer(random_state=0))


@pytest.mark.parametrize("imputer", IMPUTERS)
class TestEveryImputer:
    def test_weights_decide_the_probabilities(self, imputer):
        X = pd.DataFrame({"x": ["same"] * 100})
        imputer.fit(X, ["A"] * 50 + ["B"] * 50, sample_weight=[9] * 50 + [1] * 50)
        np.testing.assert_allclose(imputer.predict_proba(X)[0], [0.9, 0.1], atol=1e-6)

    def test_row_order_and_the_scale_of_weights_change_nothing(self, imputer):
        X, y, w, _ = crossed(400)
        first = imputer.fit(X, y, w).predict_proba(X)
        again = imputer.fit(X[::-1], y[::-1], 100 * w[::-1]).predict_proba(X)
        np.testing.assert_allclose(again, first, atol=1e-5)

    def test_a_declared_class_keeps_its_column(self, imputer):
        X, y, _, _ = crossed(400)
        found = imputer.fit(X, pd.Categorical(2 * (y > 0), [0, 1, 2])).predict_proba(X)
        assert (found[:, 1] == 0).all()
        np.testing.assert_allclose(found.sum(1), 1)

    def test_codes_are_text_and_a_gap_is_a_level(self, imputer):
        X = pd.DataFrame({"x": ["01", "1", "NA", None] * 40})
        imputer.fit(X, list("abcd") * 40)
        assert list(imputer.predict(X[:4])) == list("abcd")
        assert list(imputer.predict(pd.DataFrame({"x": [1.0, np.nan]}))) == ["b", "d"]

    def test_negative_weights_are_refused(self, imputer):
        with pytest.raises(fc.DataError, match="negative"):
            imputer.fit(pd.DataFrame({"x": [1, 2]}), [0, 1], sample_weight=[1, -1])


def test_the_network_learns_an_interaction_and_keeps_the_best_of_its_grid():
    X, y, w, chances = crossed(30_000)
    imputer = fc.NetworkImputer(dropout=[0.1, 0.8], random_state=0).fit(X, y, w)
    assert [point.dropout for point in imputer.fit_.grid] == [0.1, 0.8]
    assert np.abs(imputer.predict_proba(X) - chances).mean() < 0.015


def test_the_network_does_not_learn_a_small_survey_by_heart():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(5, size=(2180, 4)))
    y = np.where(random.random(len(X)) < 0.5, X[0] % 3, random.integers(3, size=len(X)))
    found = fc.NetworkImputer(random_state=0).fit(X[:180], y[:180]).predict_proba(X[180:])
    assert -np.log(found[np.arange(2000), y[180:]]).mean() < np.log(3)


def test_all_in_pools_rare_and_unknown_levels():
    X = pd.DataFrame({"x": ["common"] * 100 + ["rare"] * 19 + ["rarer"] * 5})
    imputer = fc.NetworkImputer(width=8, all_in=True, random_state=0).fit(X, X.x == "common")
    found = imputer.predict_proba(pd.DataFrame({"x": ["rare", "rarer", "new", "common"]}))[:, 1]
    assert found[0] == found[1] == found[2] < 0.1 < 0.9 < found[3]


@pytest.mark.parametrize("classes", [2, 3])
def test_boosting_on_merged_records_is_as_good_as_on_the_records(classes):
    X, y, w, _ = crossed(8000)
    X, y = X.to_numpy(), np.minimum(y, classes - 1)
    found = fit_boosting(tally(X, y, w, classes), 20, 0).probabilities(X)
    plain = HistGradientBoostingClassifier(max_iter=40, categorical_features=[0, 1, 2])
    with threadpool_limits(1):
        assert np.abs(found - plain.fit(X, y, w).predict_proba(X)).mean() < 0.02
