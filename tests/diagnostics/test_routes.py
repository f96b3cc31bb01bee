from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orth
from scipy.special import expit, log_expit

import fullcount as fc
from fullcount.models.design import Design
from fullcount.params.diagnostics import Routes
from fullcount.params.search import Checks
from fullcount.selection import lasso, lasso_solver, routes
from fullcount.selection.fullest import fullest_terms
from fullcount.selection.sample import code_survey
from fullcount.selection.trouble import Trouble

KNOWN = ["a", "b", "c", "noise", "x"]


def route(stages, terms, kind="mixed", screened=None):
    data = stages.survey, stages.effects, screened or stages.screened, terms
    grid = routes.fixed_grid(stages.grid, kind)
    folds = [routes.run_route_fold(*data, grid, stages.checks, 1, n) for n in range(1, 6)]
    return routes.finish_route("other", *data, folds, grid, stages.checks)


def written(model):
    return routes.prespecified_models(Routes(prespecified=model), KNOWN, ["x"])


def test_a_model_is_a_list_or_a_formula_and_gets_its_parents():
    expected = {"prespecified": [("c",), ("a",), ("b",), ("a", "b")]}
    assert written(["c", "a:b"]) == written("c + a:b") == expected
    assert list(written({"old": ["a"], "new": "a * x"})) == [
        "prespecified: old",
        "prespecified: new",
    ]
    assert written(None) == {}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (["noize"], "Did you mean `noise`"),
        ("y ~ a", "after `~`"),
        ("C(x)", "plain variables"),
        (["a:b:c:x"], "over 3 variables"),
        ("a + log(x)", "not a column"),
    ],
)
def test_a_slip_in_a_prespecified_model_is_named(model, message):
    with pytest.raises(fc.ParameterError, match=message):
        written(model)


def test_a_prespecified_model_is_scored_on_the_same_folds(stages, people):
    result, losses = route(stages, [("b", "a")], "logistic"), []
    assert set(result.terms) == {"a", "b", "c", "noise", "a:b"}
    for fold in range(5):
        out = stages.effects.folds == fold
        p = fc.fit(people[~out], "y ~ a * b + c + noise").predict(people[out])
        losses.append(-2 * np.log(np.where(people["y"][out], p, 1 - p)))
    table = routes.compare_routes(stages.choice, [result]).table.set_index("route")
    line, best = table.loc["other"], stages.choice.comparison.iloc[0]
    assert line["prediction_error"] == pytest.approx(np.concatenate(losses).mean())
    gaps = [loss.mean() - best[f"fold_{n + 1}"] for n, loss in enumerate(losses)]
    assert line["excess_error"] == pytest.approx(pd.Series(gaps).sem(), rel=1e-4)
    assert (line["shared"], line["gained"]) == (5, 0)
    assert line["lost"] == len(stages.choice.model.terms) - 5
    assert table.loc["selected", ["excess", "excess_error"]].tolist() == [0, 0]


def test_a_prespecified_model_that_fails_a_check_is_rejected(stages):
    rejected = route(stages, [("b", "noise")])
    assert (rejected.rejected, rejected.model) == ("separation in a fold", None)
    assert routes.compare_routes(stages.choice, [rejected]).table["excess"].isna().tolist() == [
        0,
        1,
    ]
    pool = replace(stages.screened, pool=(Trouble("a:b", "not estimable"),))
    assert "in the census" in route(stages, [("b", "a")], screened=pool).rejected


def test_the_fullest_model_has_every_stable_pair(stages):
    fullest = route(stages, None)
    assert len([term for term in fullest.terms if ":" in term]) == 9
    assert "a:c" not in fullest.terms


@pytest.mark.parametrize("limit", [0.15, 0.2, 5])
def test_halving_keeps_the_pairs_that_adding_one_at_a_time_keeps(stages, limit):
    rows, checks = (
        code_survey(stages.survey, stages.effects.coding).rows,
        Checks(max_standard_error=limit),
    )
    pairs, kept = [("a", "c"), *routes.by_strength(stages.screened)], []
    for pair in pairs:
        kept = fullest_terms(rows, None, kept, [pair], checks)
    assert fullest_terms(rows, None, [], pairs, checks) == kept
    assert len(kept) < len(pairs)


def dense_lasso(rows, terms, weights, penalty):
    """Accelerated proximal gradient on dense, separately built blocks."""

    def cells(term):
        result = np.ones((len(rows), 1))
        for name in term:
            values, levels = rows.columns[name], len(rows.variables[name].levels)
            part = np.eye(levels)[values] if levels else np.column_stack([values**0, values])
            result = (result[:, :, None] * part[:, None, :]).reshape(len(rows), -1)
        return result

    root = np.sqrt(rows.weights / rows.weights.sum())[:, None]
    blocks = [orth(root * np.hstack([cells([name]) for name in rows.variables]))]
    for term in terms:
        above = orth(root * np.hstack([cells(set(term) - {name}) for name in term]))
        own = root * cells(term)
        blocks.append(orth(own - above @ (above.T @ own), 1e-8))
    X, sizes = np.hstack(blocks) / root, [block.shape[1] for block in blocks]
    group, limits = np.repeat(range(len(sizes)), sizes), penalty * np.sqrt([0, *sizes[1:]])
    w = weights / weights.sum()
    step = 4 / np.linalg.norm(X * np.sqrt(w)[:, None], 2) ** 2
    theta = ahead = np.zeros(X.shape[1])
    for _ in range(500):
        moved = ahead + step * X.T @ (w * (rows.outcome - expit(X @ ahead)))
        norms = np.sqrt(np.bincount(group, moved**2))
        moved *= np.maximum(1 - step * limits / norms, 0)[group]
        theta, ahead = moved, moved + 0.7 * (moved - theta)
    return X @ theta, np.bincount(group, theta**2)[1:] > 0


@pytest.mark.parametrize("share", [1.01, 0.5, 0.08])
@pytest.mark.parametrize("wide", [2, 512])
def test_the_lasso_matches_an_independent_solution(stages, share, wide, monkeypatch):
    monkeypatch.setattr(lasso_solver, "WIDE", wide)
    rows = code_survey(stages.survey, stages.effects.coding).rows.only(KNOWN)
    rows = replace(rows, weights=1.0 + np.arange(len(rows)) % 3)
    free = lasso.fit_free(rows, [(name,) for name in KNOWN], mixed=False)
    terms = [("a", "b"), ("a", "x"), ("b", "c"), ("b", "x"), ("c", "x"), ("a", "b", "x")]
    whole, groups, largest = lasso.prepare(rows, free, terms)
    weights = rows.weights * (np.arange(len(rows)) % 5 > 0 if share < 1 else 1)
    problem = lasso.Penalised(whole.design, weights, free)
    fit = problem.move(groups, share * largest, tolerance=1e-10)
    eta, active = dense_lasso(rows, terms, weights, share * largest)
    np.testing.assert_allclose(Design(rows, fit.layout).predictor(fit.beta), eta, atol=1e-5)
    assert groups.active(problem.thetas[-1]).tolist() == active.tolist()
    assert active.any() == (share < 1)
    usual = lasso.Penalised(whole.design, weights, free).move(groups, share * largest)
    near = Design(rows, usual.layout).predictor(usual.beta)
    losses = [weights @ log_expit((2 * rows.outcome - 1) * one) for one in (eta, near)]
    assert losses[1] == pytest.approx(losses[0], rel=2e-5)


def test_an_unpenalised_mixed_lasso_is_the_mixed_fit(stages):
    rows = code_survey(stages.survey, stages.effects.coding).rows
    main = [(name,) for name in KNOWN]
    full = lasso.fit_free(rows, [*main, ("a", "b")], mixed=True)
    free = replace(lasso.fit_free(rows, main, mixed=True), sigma=full.sigma)
    whole, groups, _ = lasso.prepare(rows, free, [("a", "b")])
    fit = whole.move(groups, 0.0, tolerance=1e-10)
    np.testing.assert_allclose(fit.beta, full.beta, atol=1e-4)
    np.testing.assert_allclose(fit.effects, full.effects, atol=1e-4)


def test_the_lasso_finds_the_true_pair_and_gives_nothing_to_score_with(stages):
    grid = routes.fixed_grid(stages.grid, "mixed")
    result = lasso.run_lasso(stages.survey, stages.effects, stages.screened, grid, 1)
    assert "a:b" in result.terms
    assert result.model is None
    errors = result.penalties["prediction_error"]
    assert result.figures["prediction_error"].item() == errors.min() < errors.iloc[-1]
    assert errors.min() < stages.choice.baseline_error
    nothing = replace(stages.screened, candidates=())
    assert lasso.run_lasso(stages.survey, stages.effects, nothing, grid, 1).rejected
