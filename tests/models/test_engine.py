"""The fast paths against plain dense arithmetic and known values."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.special import expit, log_expit
from scipy.stats import chi2

import fullcount as fc
from fullcount.models.design import Design
from fullcount.models.factor import factorise
from fullcount.models.frames import code_frame
from fullcount.models.layout import Layout
from fullcount.models.logistic import climb, fit_logistic
from fullcount.models.loss import averaged_probability, marginal_loss
from fullcount.models.search import Search
from fullcount.models.second_fitter import SecondFitter
from fullcount.models.term_tests import ChiSquare, joint_score_test, score_tests
from fullcount.models.terms import parse_formula, with_parents
from fullcount.models.vector_kernels import bernoulli
from fullcount.threads import serial_blas


def random_rows(seed, size):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.integers(0, rng.integers(2, 7), size) for name in "abcde"})
    eta = 0.5 * (frame["a"] * frame["b"] % 2) + 0.3 * (frame["c"] == frame["d"])
    frame = frame.astype(str).assign(x=rng.normal(size=size), z=rng.random(size))
    frame["y"] = rng.random(size) < expit(eta + frame["x"] * (frame["e"] == "1") / 2)
    return rng, frame, code_frame(frame, parse_formula("y ~ a + b + c + d + e + x + z"))


def dense(rows, layout):
    parts = []
    for term in layout.terms:
        part = np.ones((len(rows), 1))
        for name in term:
            variable, values = rows.variables[name], rows.columns[name]
            factor = values[:, None]
            if variable.levels:
                factor = np.delete(np.eye(len(variable.levels))[values], variable.reference, axis=1)
            part = (part[:, :, None] * factor[:, None, :]).reshape(len(rows), -1)
        parts.append(part)
    return np.hstack(parts)


@pytest.mark.parametrize(
    ("seed", "size"), [(0, 1), (1, 40), (2, 999), (3, 5000), (4, 60_001), (5, 150_003)]
)
def test_products_equal_those_of_the_dense_matrix(seed, size):
    rng, _, rows = random_rows(seed, size)
    triples = list(combinations(rows.variables, 3))
    layout = Layout(
        rows.variables,
        with_parents([("x", "z"), *(triples[i] for i in rng.choice(len(triples), 3))]),
    )
    design, matrix = Design(rows, layout), dense(rows, layout)
    beta, weights = rng.normal(size=layout.size), rng.random(size)
    np.testing.assert_allclose(design.predictor(beta), matrix @ beta, atol=1e-10)
    np.testing.assert_allclose(design.totals(weights), weights @ matrix, atol=1e-8)
    gram = (matrix.T * weights) @ matrix
    np.testing.assert_allclose(design.gram(weights), gram, atol=1e-8)
    columns = np.concatenate([block.columns for block in design.blocks])
    np.testing.assert_allclose(design.cross(design.blocks, weights), gram[columns], atol=1e-8)


@pytest.mark.parametrize(("slopes", "size"), [(4, 700), (12, 3000), (5, 110_001)])
def test_products_of_many_continuous_columns_equal_those_of_the_dense_matrix(slopes, size):
    rng, frame, _ = random_rows(slopes, size)
    numbers = [f"x{n}" for n in range(slopes)]
    frame[numbers] = rng.normal(size=(size, slopes))
    rows = code_frame(frame, parse_formula("y ~ a + b + c + e + " + " + ".join(numbers)))
    terms = [
        *combinations(numbers, 2),
        ("a", "x0", "x1"),
        ("b", "x2"),
        ("c", "e"),
        *combinations(numbers[:4], 3),
    ]
    layout = Layout(rows.variables, with_parents(terms))
    design, matrix, weights = Design(rows, layout), dense(rows, layout), rng.normal(size=size)
    beta, gram = rng.normal(size=layout.size), (matrix.T * weights) @ matrix
    np.testing.assert_allclose(design.predictor(beta), matrix @ beta, atol=1e-10)
    np.testing.assert_allclose(design.totals(weights), weights @ matrix, atol=1e-8)
    np.testing.assert_allclose(design.gram(weights), gram, atol=1e-8)
    for block, own in design.squares(weights).items():
        np.testing.assert_allclose(own, gram[np.ix_(block.columns, block.columns)], atol=1e-8)
    for blocks in (design.blocks[::-1], design.blocks[:1], design.blocks[::-4]):
        columns = np.concatenate([block.columns for block in blocks])
        np.testing.assert_allclose(design.cross(blocks, weights), gram[columns], atol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_score_tests_beside_many_continuous_columns_are_those_of_the_dense_matrix(seed):
    rng, frame, _ = random_rows(seed, 1500)
    numbers = [f"x{n}" for n in range(7 + seed % 4)]
    frame[numbers] = rng.normal(size=(len(frame), len(numbers)))
    rows = code_frame(frame, parse_formula("y ~ a + b + " + " + ".join(numbers)))
    main, pairs = [(name,) for name in rows.variables], list(combinations(rows.variables, 2))
    some = [pairs[i] for i in rng.choice(len(pairs), 20, replace=False)]
    terms = [[("a", name) for name in numbers], pairs, some][seed // 4]
    summit = climb(Design(rows, Layout(rows.variables, main)))
    x, point = dense(rows, summit.fit.layout), summit.point
    root = np.sqrt(point.variance)[:, None]

    def statistic(added):
        t = dense(rows, Layout(rows.variables, added, candidates=True))
        left = root * t - root * x @ np.linalg.lstsq(root * x, root * t)[0]
        return point.residual @ t @ np.linalg.solve(left.T @ left, point.residual @ t)

    for term, (test, _) in score_tests(summit, terms).items():
        assert test.statistic == pytest.approx(statistic([term]), rel=1e-8)
    assert joint_score_test(summit, terms).statistic == pytest.approx(statistic(terms), rel=1e-8)


def test_a_fit_has_the_same_bits_whether_its_pieces_run_together_or_apart(monkeypatch):
    _, _, rows = random_rows(7, 130_003)
    layout = Layout(rows.variables, with_parents([("a", "b", "x"), ("x", "z"), ("c", "d", "e")]))
    found = []
    for workers in "12":
        monkeypatch.setenv("FULLCOUNT_WORKERS", workers)
        with serial_blas():
            summit = climb(Design(rows, layout))
        found.append([summit.design.predictor(summit.fit.beta), summit.information])
    assert all(map(np.array_equal, *found, strict=True))


@pytest.mark.parametrize("terms", [[("g",), ("a",), ("x",)], [("g", "b"), ("g", "x"), ("a", "b")]])
def test_the_factor_of_a_variable_of_many_levels_is_the_dense_one(terms):
    rng, frame, _ = random_rows(3, 9000)
    frame = frame.assign(g=rng.integers(700, size=len(frame)).astype(str), b=frame["z"] < 0.2)
    rows = code_frame(frame, parse_formula("y ~ g + a + b + x"))
    layout = Layout(rows.variables, with_parents(terms))
    matrix = Design(rows, layout).gram(rng.uniform(0.5, 1, len(rows)))
    factor = factorise(matrix)
    assert factor.arrow is not None
    kept = np.flatnonzero(matrix.diagonal())  # some levels have no row with `b`
    inverse = np.zeros_like(matrix)
    inverse[np.ix_(kept, kept)] = np.linalg.inv(matrix[np.ix_(kept, kept)])
    vector = rng.normal(size=layout.size)
    np.testing.assert_allclose(factor.root @ factor.root.T, inverse, atol=1e-8)
    np.testing.assert_allclose(factor.renewed(2 * matrix).solve(vector), inverse @ vector / 2)


def test_the_series_are_exact_to_rounding():
    eta = np.concatenate([np.linspace(-40, 40, 4001), [-699, 699, 1e-300]])
    for y in (0.0, 1.0):
        residual, variance, each = np.empty((3, len(eta)))
        ones, sign = np.ones(len(eta)), 2 * y - 1
        bernoulli(eta, 0.0, y * ones, ones, residual, variance, each)
        np.testing.assert_allclose(each, log_expit(sign * eta), rtol=2e-15)
        np.testing.assert_allclose(residual, sign * expit(-sign * eta), rtol=2e-15)
        np.testing.assert_allclose(variance, expit(eta) * expit(-eta), rtol=2e-15)


@pytest.mark.parametrize("seed", range(40))
def test_separation_agrees_with_the_full_linear_programme(seed):
    _, _, rows = random_rows(seed, 25 + 2 * seed)
    layout = Layout(
        rows.variables, with_parents([("a",), ("b", "x") if seed % 2 else ("c",), ("z",)])
    )
    margins = dense(rows, layout) * (2 * rows.outcome - 1)[:, None]
    best = linprog(-margins.sum(axis=0), -margins, np.zeros(len(rows)), bounds=(-1, 1))
    assert (fit_logistic(Design(rows, layout)).separation is not None) == (-best.fun > 1e-7)


@pytest.mark.parametrize(("seed", "size"), [(0, 3000), (1, 9000), (2, 120_000)])
def test_a_fit_from_a_neighbour_is_the_fit_from_nothing(seed, size):
    rng, frame, _ = random_rows(seed, size)
    frame["f"] = frame["a"]  # aliased beside `a`, and estimable once that has gone
    rows = code_frame(frame, parse_formula("y ~ a + b + c + e + f + x + z"))
    pairs = list(combinations(rows.variables, 2))
    small = [(name,) for name in rows.variables]
    large = [*small, *(pairs[i] for i in rng.choice(len(pairs), 3))]
    summit = climb(Design(rows, Layout(rows.variables, small)))
    for terms in (large, small, small[1:], [("b",), ("a", "x")], [("a",), ("b",), ("a", "x")]):
        layout = Layout(rows.variables, terms)
        summit, cold = summit.toward(layout), fit_logistic(Design(rows, layout))
        matrix, near = dense(rows, layout), summit.fit
        assert near.converged and near.rank == cold.rank
        assert near.log_likelihood == pytest.approx(cold.log_likelihood, abs=1e-7)
        if terms[-1] != ("a", "x"):  # `dense` codes hierarchical models only
            p = expit(matrix @ near.beta)
            np.testing.assert_allclose((rows.outcome - p) @ matrix, 0, atol=1e-3)
            information = matrix.T * (p - p * p) @ matrix
            np.testing.assert_allclose(summit.information, information, atol=1e-7)


@pytest.mark.parametrize("size", [4000, 110_000])
def test_the_second_fitter_reaches_the_same_maximum(size):
    _, _, rows = random_rows(5, size)
    second = SecondFitter(rows)
    for terms in ([("a",)], [("a", "b"), ("e", "x")], [("a", "b", "x"), ("x", "z")]):
        first = fit_logistic(Design(rows, Layout(rows.variables, with_parents(terms))))
        other = second.fit(first)
        assert other.converged
        assert other.log_likelihood == pytest.approx(first.log_likelihood, abs=1e-5)
        np.testing.assert_allclose(other.beta, first.beta, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_shortlisted_search_takes_the_exact_searchs_steps(seed):
    _, _, rows = random_rows(seed, 6000)
    pairs, paths = list(combinations(rows.variables, 2)), []
    for shortlist in (False, True):
        search = Search(rows, shortlist)
        base = search.fit((name,) for name in rows.variables)
        paths.append([(s.term, s.action) for s in search.run(base, pairs, 0.2, 0.2)[1]])
    assert paths[0] == paths[1] and len(paths[0]) > 2


def test_a_term_that_would_separate_is_banned_and_the_search_goes_on():
    _, frame, _ = random_rows(1, 12_000)
    frame.loc[(frame["c"] == "0") & (frame["e"] == "0"), "y"] = True
    chosen = fc.stepwise(frame, "y ~ a + b + c + e", ["c:e", "a:b"])
    assert chosen.path.loc[chosen.path["term"] == "c:e", "cause"].tolist() == ["separation"]
    assert chosen.terms == ["a", "b", "c", "e", "a:b"]


def test_log_p_stays_finite_and_is_continuous():
    assert ChiSquare(5000, 10).log_p == pytest.approx(-2471.880, abs=1e-3)
    for statistic, df in [(1390, 10), (1340, 1), (6400, 3000), (3.2, 4)]:
        assert ChiSquare(statistic, df).log_p == pytest.approx(chi2.logsf(statistic, df), rel=1e-9)


def test_marginal_loss_of_eight_areas():
    successes = [44, 47, 41, 48, 45, 39, 46, 43]
    frame = pd.DataFrame([(a, i < s) for a, s in enumerate(successes) for i in range(50)])
    rows = code_frame(frame.set_axis(["area", "y"], axis=1), parse_formula("y ~ 1"), area="area")
    eta = np.full(len(rows), 2.0)
    assert marginal_loss(rows, eta, 0.5) == pytest.approx(289.1811, abs=1e-4)
    simulated = marginal_loss(rows, eta, 0.5, np.random.default_rng(0))
    assert simulated == pytest.approx(289.1811, abs=0.3)


def test_an_unsampled_areas_weight_inverts_the_averaged_probability():
    assert 1 / averaged_probability(np.array([2.0]), 0.5)[0] == pytest.approx(1.14811, abs=1e-5)
