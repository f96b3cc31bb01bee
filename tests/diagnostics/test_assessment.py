import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import fullcount as fc
from fullcount import storage
from fullcount.diagnostics.assessment import (
    Assessments,
    assess_model,
    distinct_models,
    weight_spread,
)
from fullcount.diagnostics.influence import area_quantiles, pattern_measures, summarise_patterns
from fullcount.diagnostics.pooling import Patterns
from fullcount.diagnostics.refits import refit_fold
from fullcount.models.frames import code_frame
from fullcount.models.terms import parse_formula
from fullcount.params.diagnostics import Diagnostics
from fullcount.reports.diagnostics import diagnostics_section
from fullcount.reports.html import render_html


def pool(frame, formula, area=None):
    model = fc.fit(frame, formula, random_intercept=area)
    return Patterns(model, code_frame(frame, parse_formula(formula), area=area))


def columns_of(pooled):
    return np.column_stack(
        [pooled.predictor(unit) for unit in np.eye(len(pooled.totals(pooled.p)))]
    )


@pytest.mark.parametrize("terms", ["a * x + b * c", "a * x + b + x * z"])
def test_pattern_measures_match_statsmodels(people, terms):
    z = np.arange(len(people)) % 3 / 2
    pooled = pool(people.assign(x=people["x"].round(), z=z), f"y ~ {terms}")
    counts = np.column_stack([pooled.successes, pooled.size - pooled.successes])
    theirs = sm.GLM(counts, columns_of(pooled), sm.families.Binomial()).fit(tol=1e-12)
    influence, rank = theirs.get_influence(), pooled.model.rank
    leverage, residual, chi_square, beta = pattern_measures(pooled).values()
    assert leverage.sum() == pytest.approx(rank)
    np.testing.assert_allclose(leverage, influence.hat_matrix_diag, rtol=1e-5)
    expected = theirs.resid_pearson / np.sqrt(1 - influence.hat_matrix_diag)
    np.testing.assert_allclose(residual, expected, atol=1e-5)
    np.testing.assert_allclose(chi_square, expected**2, atol=1e-4)
    np.testing.assert_allclose(beta, expected**2 * leverage / (1 - leverage), atol=1e-4)


def test_leverage_in_a_mixed_model_counts_the_area_effects(people):
    pooled = pool(people, "y ~ a * b + c", "area")
    Q = columns_of(pooled)
    penalty = np.diag(np.r_[np.zeros(8), np.full(10, pooled.model.sigma**-2)])
    inverse = np.linalg.inv((Q.T * pooled.variance) @ Q + penalty)
    np.testing.assert_allclose(pooled.leverage, pooled.variance * np.sum(Q @ inverse * Q, axis=1))
    df = fc.goodness_of_fit(pooled.model, people).loc["pearson", "df"]
    assert df == pytest.approx(len(pooled) - pooled.leverage.sum())
    assert all(
        one.counts.sum() == len(pooled) for one in summarise_patterns(pooled).densities.values()
    )


def test_standardised_area_effects_are_standard_normal_however_much_they_shrink():
    rng = np.random.default_rng(0)
    area = np.repeat(np.arange(400), rng.integers(3, 60, 400))
    frame = pd.DataFrame(
        {"area": area, "y": rng.logistic(size=len(area)) < rng.normal(0, 0.5, 400)[area]}
    )
    model = fc.fit(frame, "y ~ 1", random_intercept="area")
    table = area_quantiles(model)
    assert model.effects.std() < 0.85 * model.sigma
    assert stats.kstest(table["effect"], "norm").pvalue > 0.05
    assert table["effect"].between(table["lower"], table["upper"]).mean() > 0.9
    assert area_quantiles(fc.fit(frame, "y ~ 1")).empty


def assess(stages, model, domains=(), **options):
    survey, effects = stages.survey, stages.effects
    refits = [refit_fold(survey, effects, [model], stages.checks, n)[0] for n in range(1, 6)]
    return assess_model(survey, effects, model, refits, list(domains), Diagnostics(), **options)


def test_the_fixed_model_is_refitted_without_each_fold(stages, people):
    model = stages.choice.model
    assessment, outside = assess(stages, model, [["a", "b"], ["absent"]]), np.empty(len(people))
    for fold in range(5):
        out = stages.effects.folds == fold
        refit = fc.fit(people[~out], f"y ~ {' + '.join(model.terms)}", random_intercept="area")
        outside[out] = refit.predict(people[out])
    loss = -2 * np.mean(np.log(np.where(people["y"], outside, 1 - outside)))
    assert assessment.conditional_error == pytest.approx(loss)
    assert [fit.domain for fit in assessment.domains] == [("area",), ("a", "b")]
    assert assessment.skipped == (("absent",),)
    expected = pd.Series(outside).groupby([people["a"], people["b"]]).mean()
    np.testing.assert_allclose(assessment.out_of_fold[1].table["fitted"], expected, rtol=1e-5)
    assert assessment.weights["max"] == pytest.approx(1 / model.predict(people).min())
    pd.testing.assert_frame_equal(assessment.goodness.tests, fc.goodness_of_fit(model, people))


def test_a_term_that_one_fold_cannot_fit_is_dropped_there_and_named(stages, people):
    model = fc.fit(people, "y ~ a + b * noise")
    assessment = assess(stages, model, overcoverage=True)
    assert sorted(assessment.folds["dropped"]) == ["", "", "", "", "b:noise"]
    assert assessment.weights["max"] == pytest.approx(model.predict(people).max())


def test_identical_models_are_assessed_once(people):
    formulas = {"one": "y ~ a * b", "two": "y ~ a", "three": "y ~ b * a"}
    models = {name: fc.fit(people, formula) for name, formula in formulas.items()}
    assert distinct_models(models) == [["one", "three"], ["two"]]


def test_equal_weights_have_a_histogram():
    figures, bins = weight_spread(np.full(50, 1.25))
    assert (figures["sd"], bins["respondents"].max()) == (0, 50)


def test_the_stored_result_names_no_small_domain_in_the_report(stages, tmp_path):
    assessment = assess(stages, stages.choice.model, [["b", "noise", "c"], ["absent"]])
    storage.write(Assessments({"selected": assessment}), tmp_path)
    section = diagnostics_section(storage.read(Assessments, tmp_path), 10)
    page = render_html("Fit", [section])
    assert "3 with fewer than 10 respondents are not shown" in page
    assert "<code>absent</code> is skipped" in page
    (poorest,) = (one for one in section.blocks if "poorest fits in b" in getattr(one, "title", ""))
    assert poorest.blocks[0].limit == 9
