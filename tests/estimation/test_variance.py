"""Stage 7, against dense algebra, plain refits and closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from estimation_cases import errors_of, fitted, people, prepared
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import t as student

import fullcount as fc
from fullcount.errors import ConvergenceError
from fullcount.estimation.composite import Composite, LocalModel
from fullcount.estimation.intervals import squared_margins
from fullcount.estimation.refits import refit, shared_bootstraps, survey_bootstrap
from fullcount.estimation.variance import estimate_errors
from fullcount.params.estimation import Variance
from fullcount.reports.html import render_html
from fullcount.reports.variance import variance_section
from fullcount.tables import formats
from fullcount.tables.loading import LoadedSurvey

DOMAINS = [["area"], ["age", "area"], ["tenure"]]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """The census has a ninth area, which the survey lacks."""
    frame = people(9_000, areas=9, seed=1)
    survey, census = prepared(tmp_path_factory.mktemp("case"), people(4_000), frame, DOMAINS)
    return survey, census, frame, fitted(survey)


def dense(model, frame):
    design = model.design(frame)
    return np.column_stack([design.predictor(unit) for unit in np.eye(len(model.beta))])


def test_a_logistic_refit_is_the_fit_under_the_multipliers(case):
    survey, _, frame, _ = case
    model, bootstrap = fitted(survey, mixed=False), survey_bootstrap(survey, 1, 0.5)
    moved = refit(Composite(model), survey, bootstrap, 7, 8).coefficients[0][0]
    weighted = survey.frame.assign(times=bootstrap.multipliers(7))
    again = fc.fit(weighted, "counted ~ tenure * age + tenure * x", weights="times")
    ours = replace(model, beta=model.beta + moved)
    np.testing.assert_allclose(ours.predict(frame), again.predict(frame), rtol=1e-6)


def test_a_mixed_refit_holds_the_area_variance(case):
    survey = case[0]
    model, bootstrap = fitted(survey, "tenure"), survey_bootstrap(survey, 1, 0.5)
    x, y, m = dense(model, survey.frame), survey.frame.counted.to_numpy(), bootstrap.multipliers(0)
    area, tau = model.area.lookup(survey.frame), model.sigma**2

    def modes(beta):
        u = np.zeros(8)
        for _ in range(8):
            p = expit(x @ beta + u[area])
            information = np.bincount(area, m * p * (1 - p))
            u += (np.bincount(area, m * (y - p)) - u / tau) / (information + 1 / tau)
        return u, information

    def loss(beta):
        u, information = modes(beta)
        fit = m @ log_expit((2 * y - 1) * (x @ beta + u[area]))
        return u @ u / (2 * tau) + np.log1p(tau * information).sum() / 2 - fit

    best = minimize(loss, model.beta, jac="3-point").x
    moves = refit(Composite.of(model), survey, bootstrap, 0, 1)
    np.testing.assert_allclose(model.beta + moves.coefficients[0][0], best, atol=1e-5)
    np.testing.assert_allclose(model.effects + moves.effects[0][0], modes(best)[0], atol=1e-5)


def test_the_survey_part_rescores_both_models_and_the_composite(tmp_path):
    sample, frame = people(4_000), people(6_000, seed=1)
    survey, census = prepared(tmp_path, sample, frame, DOMAINS)
    over, over_census = prepared(tmp_path, sample, frame, outcome="correct")
    local = fc.fit(survey.frame[survey.frame.area == "A2"], "counted ~ tenure")
    p = Composite(fitted(survey), "area", local=(LocalModel("A2", local, 0.7),))
    g = Composite(fitted(over, "tenure + x", mixed=False), "area")
    bootstrap, count = survey_bootstrap(survey, 1, 0.5), 137
    refits = [refit(p, survey, bootstrap, 0, count), refit(g, over, bootstrap, 0, count)]
    errors = estimate_errors(
        *([p, g], [False, True], [census, over_census], [survey, over], [bootstrap] * 2),
        *([[one] for one in refits], DOMAINS, Variance(), 1.3),
    )

    def chances(model, side, number):
        eta = dense(model, frame) @ (model.beta + refits[side].coefficients[number]).T
        if model.area:
            eta += (model.effects + refits[side].effects[number]).T[model.area.lookup(frame)]
        return expit(eta)

    share = 0.7 * (frame.area == "A2").to_numpy()[:, None]
    counted = share * chances(local, 0, 1) + (1 - share) * chances(p.main, 0, 0)
    weights = pd.DataFrame(chances(g.main, 1, 0) * (1 + 1.3 * (1 / counted - 1)))
    for domain in DOMAINS:
        plain = weights.groupby([frame[name] for name in domain]).sum().var(axis=1) / 0.25
        np.testing.assert_allclose(errors.parts[",".join(domain)].survey, plain, rtol=1e-4)


def test_the_census_and_shrinkage_parts_follow_their_formulas(case):
    survey, census, frame, model = case
    errors = errors_of(Composite.of(model), survey, census, DOMAINS)

    def columns(rows):
        return np.hstack([dense(model, rows), np.eye(9)[rows.area.astype(str).str[1].astype(int)]])

    q, fit, p = columns(survey.frame), model.predict(survey.frame), model.predict(frame)
    penalty = np.diag([0] * len(model.beta) + [model.sigma**-2] * 9)
    inverse = np.linalg.inv(q.T @ (q * (fit * (1 - fit))[:, None]) + penalty)
    for domain in DOMAINS:
        keys, parts = [frame[name] for name in domain], errors.parts[",".join(domain)]
        a = pd.DataFrame(columns(frame) * ((1 - p) / p)[:, None]).groupby(keys).sum().to_numpy()
        shrinkage = np.sum((a @ inverse @ penalty @ inverse) * a, axis=1)
        true_to_fitted = (errors.area_sds[0] / model.sigma) ** 2
        np.testing.assert_allclose(parts.shrinkage, true_to_fitted * shrinkage, rtol=1e-5)
        inflation = parts.census / pd.Series((1 - p) / p**2).groupby(keys).sum().to_numpy()
        assert np.ptp(inflation) < 1e-9 and 1 - 1e-9 < inflation[0] < 1.3
    assert "Parts of the variance" in render_html("", [variance_section(errors, "7")], "", 10)


def test_an_intercept_gives_the_dual_system_variance(tmp_path):
    frame = people(20_000)
    sample, counted = frame[:4_000], frame[frame.counted == 1]
    survey, census = prepared(tmp_path, sample, counted, design={})
    model = Composite(fitted(survey, "1"))
    found, matched = len(counted), sample.counted.sum()
    sekar_deming = found * 4_000 * (found - matched) * (4_000 - matched) / matched**3
    totals = errors_of(model, survey, census, replicates=600).totals
    assert totals.standard_error == pytest.approx(np.sqrt(sekar_deming), rel=0.1)
    plain = errors_of(model, survey, census, replicates=600, overlap=False).totals
    assert (plain.standard_error / totals.standard_error) ** 2 == pytest.approx(1.2 / 0.8, rel=0.1)


def test_a_census_too_small_to_hold_the_respondents_has_no_overlap(tmp_path):
    frame = people(4_000)
    survey, census = prepared(tmp_path, frame, frame[:1_000], design={})
    totals = errors_of(Composite(fitted(survey, "1")), survey, census, replicates=600).totals
    p = frame.counted.mean()
    apart = 1_000 * (1 - p) / p**2 + (1_000 / p) ** 2 * (1 - p) / (4_000 * p)
    assert totals.standard_error == pytest.approx(np.sqrt(apart), rel=0.05)


def test_only_respondents_in_the_census_areas_overlap_with_it(tmp_path):
    frame = people(20_000, sigma=0)
    sample, counted = frame[:4_000], frame[(frame.counted == 1) & (frame.area == "A0")]
    survey, census = prepared(tmp_path, sample, counted)
    errors = errors_of(Composite(fitted(survey, "1", mixed=False)), survey, census)
    parts, fraction = errors.parts[""].iloc[0], (sample.area == "A0").sum() / errors.totals.total
    assert -parts.overlap / parts.survey == pytest.approx(2 * fraction)


def test_pairs_that_are_missed_together_double_the_census_part(tmp_path):
    frame = people(4_000).loc[np.repeat(range(4_000), 2)]
    survey, census = prepared(tmp_path, frame, frame, design={"cluster": "id", "area": "area"})
    errors = errors_of(Composite.of(fitted(survey)), survey, census)
    assert errors.design_effects[0] == pytest.approx(2, rel=0.05)


def test_a_model_without_area_effects_still_answers_for_them(tmp_path):
    frame = people(24_000, areas=60, sigma=0.3, seed=3)
    survey, census = prepared(tmp_path, frame, frame, [["area"]])
    errors = errors_of(Composite(fitted(survey, mixed=False), "area"), survey, census, [["area"]])
    assert errors.area_sds[0] == pytest.approx(0.3, abs=0.07)
    assert (errors.parts["area"].shrinkage > 10 * errors.parts["area"].survey).all()


def test_limits_are_students_and_lognormal_in_a_models_error():
    one, freedom = np.ones(1), np.array([6.0])
    t = student.ppf(0.975, 6)
    plain = squared_margins(9 * one, freedom, [(0 * one, one)])
    assert np.sqrt([plain["below"], plain["above"]]) == pytest.approx(3 * t)
    skewed = squared_margins(9 * one, freedom, [(9 * one, one / 20)])  # 20 missed people
    assert 20 - np.sqrt(skewed["below"]) == pytest.approx(20 * np.exp(-t * 3 / 20))
    assert 20 + np.sqrt(skewed["above"]) == pytest.approx(20 * np.exp(t * 3 / 20))


def test_batches_and_workers_change_nothing(case, monkeypatch):
    survey, census, _, model = case
    arguments = Composite.of(model), survey, census, DOMAINS
    tables = [errors_of(*arguments).totals.tables["age,area"]]
    monkeypatch.setattr(formats, "BATCH_ROWS", 700)
    for workers in "13":
        monkeypatch.setenv("FULLCOUNT_WORKERS", workers)
        tables.append(errors_of(*arguments).totals.tables["age,area"])
    pd.testing.assert_frame_equal(*tables[1:], check_exact=True)
    pd.testing.assert_frame_equal(*tables[:2], rtol=1e-10)


def test_failed_replicates_are_counted_and_too_many_stop_the_run(case):
    survey, census, _, model = case
    composite, bootstrap = Composite.of(model), survey_bootstrap(survey, 1, 0.5)
    refits = refit(composite, survey, bootstrap, 0, 20)
    arguments = [composite], [False], [census], [survey], [bootstrap], [[refits]], [], Variance()
    refits.coefficients[0][3] = np.nan
    errors = estimate_errors(*arguments)
    assert (errors.replicates, errors.failed) == (19, 1) and errors.totals.standard_error > 0
    refits.coefficients[0][9] = np.nan
    with pytest.raises(ConvergenceError, match="2 of the 20"):
        estimate_errors(*arguments)


def test_two_surveys_share_the_multipliers_of_the_clusters_that_they_share(tmp_path):
    whole = people(2_000)
    frames = [whole[whole.cluster != 3], whole[whole.cluster != 20]]
    surveys = [prepared(tmp_path, frame, whole)[0] for frame in frames]
    loaded = [LoadedSurvey(frame, "counted", None, None) for frame in frames]
    first, second = (
        pd.Series(bootstrap.multipliers(5), frame.index)
        for bootstrap, frame in zip(shared_bootstraps(surveys, loaded, 1, 0.5), frames, strict=True)
    )
    assert (first - second).dropna().abs().max() == 0 and first.nunique() > 2


def test_an_area_with_one_cluster_does_not_hide_its_sampling_error(tmp_path):
    """Each cluster is an area, so the totals' spread over repeated samples is the yardstick."""
    frame = people(6_000, areas=150, sigma=0.8)
    design = {"cluster": "cluster", "area": "area", "strata": []}
    survey, census = prepared(tmp_path, frame, frame, design=design)
    model = fitted(survey, "tenure")
    parts = errors_of(Composite.of(model), survey, census, replicates=200).parts[""].iloc[0]
    p, rng, totals = model.predict(frame), np.random.default_rng(0), []
    for _ in range(100):
        again = survey.frame.assign(counted=(rng.random(len(p)) < p).astype(int))
        totals.append(np.sum(1 / fitted(replace(survey, frame=again), "tenure").predict(frame)))
    assert parts.survey < 0.5 * np.var(totals)
    assert parts.survey + parts.absorbed == pytest.approx(np.var(totals), rel=0.35)
