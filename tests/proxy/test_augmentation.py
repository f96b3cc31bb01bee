"""Augmentation against simulated truth, and each of its steps on its own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import fullcount as fc
from fullcount import storage
from fullcount.proxy.augmentation import augment_survey
from fullcount.simulation.proxy import simulate_proxy_survey

SURVEY = simulate_proxy_survey()
SETTINGS = {
    "answers": ["work"],
    "weighting": {"strata": ["age"]},
    "grading": {"items": ["relationship", "sure"], "alternatives": []},
    "columns": {"could_name": "could_name", "in_census": None},
    "replicates": 20,
}


def run(survey=SURVEY, **settings):
    return augment_survey(survey, fc.proxy.Plan(**SETTINGS | settings))


def with_reports(reports):
    return replace(SURVEY, reports=reports)


def shares(result, column="share"):
    return result.estimates["all"].pivot(index="level", columns="estimator", values=column)


@pytest.fixture(scope="module")
def plain():
    return run()


def test_augmentation_removes_most_of_the_bias_and_correction_the_rest():
    tables = []
    for seed in range(60):
        survey = simulate_proxy_survey(1500, seed, checked=0.5)
        truth = survey.benchmark.set_index("level")["count"] / 150_000
        table = run(survey, replicates=30).estimates["all"]
        tables.append(table.assign(truth=table.level.map(truth)))
    table = pd.concat(tables).assign(error=lambda rows: rows.share - rows.truth)
    errors = table.groupby(["estimator", "level"]).error
    bias = errors.mean().abs()
    assert bias["direct", "employed"] > 0.12
    assert bias["augmented", "employed"] < 0.3 * bias["direct", "employed"]
    assert (bias["corrected"] < 3 * errors.sem()["corrected"]).all()
    corrected = table[table.estimator == "corrected"].dropna(subset="share")
    assert len(corrected) > 170
    assert corrected.truth.between(corrected.lower, corrected.upper).mean() > 0.91
    assert np.sqrt((corrected.standard_error**2).mean()) == approx(corrected.error.std(), rel=0.2)


def test_the_estimates_by_hand(plain):
    records, counts = plain.records, SURVEY.population[0].set_index(["age", "reachable"])["count"]
    direct = records.source == "direct"
    start = 1 / records.id.map(SURVEY.reports.groupby("subject").could_name.first()).mask(direct, 1)
    cells = pd.MultiIndex.from_arrays([records.age, direct.astype(int)])
    weights = start / start.groupby(cells).transform("sum") * counts[cells].to_numpy()
    assert records.augmented_weight.tolist() == approx(weights.tolist())
    found = shares(plain)
    assert found.augmented.tolist() == approx(weights.groupby(records.work).sum() / counts.sum())
    by_age = pd.crosstab(records.age[direct], records.work[direct], normalize="index")
    assert found.direct.tolist() == approx(counts.groupby("age").sum() @ by_age / counts.sum())
    assert plain.effective_sizes["augmented"] == approx(weights.sum() ** 2 / (weights**2).sum())
    distances = plain.benchmarks.set_index("estimator").hellinger
    assert distances["direct"] == approx(
        fc.proxy.hellinger(found.direct, SURVEY.benchmark.set_index("level")["count"])
    )
    assert distances["corrected"] < distances["augmented"] < distances["direct"] / 2


def test_every_row_is_accounted_for_and_each_person_appears_once(plain):
    rows = plain.account.set_index("rows")["count"]
    assert rows.iloc[3:].sum() == rows["reports"] == 2000
    assert plain.records.id.is_unique
    assert plain.records.source.value_counts().tolist() == [2000, rows["accepted"]]
    assert plain.records.grade.min() >= 0.8
    assert set(plain.assumptions.status) == {"holds"}


def test_a_self_report_beats_a_proxy_and_the_best_grade_beats_the_rest():
    respondents = pd.DataFrame({"id": list("abcd"), "age": "any", "work": "employed"})
    reports = pd.DataFrame(
        {"reporter": list("abcd"), "subject": list("bxxy"), "score": [1, 0.85, 0.95, 0.5]}
    ).assign(age="any", work=["inactive", "employed", "inactive", "inactive"])
    plan = SETTINGS | {"grading": {"score": "score"}, "columns": {}}
    population = pd.DataFrame({"age": ["any"], "count": [100]})
    result = fc.proxy.augment(respondents, reports, population, fc.proxy.Plan(**plan))
    kept = result.records[["id", "reporter", "work"]].to_numpy().tolist()
    assert kept[1] == ["b", "b", "employed"]
    assert kept[4:] == [["x", "c", "inactive"]]
    assert result.assumptions.status.tolist() == ["holds", "doubtful", "unverified"]
    assert shares(result).corrected.isna().all()
    assert set(shares(result, "flag").corrected) == {"too few checked reports"}


def test_grades_are_the_logistic_models_predictions(plain):
    own = SURVEY.reports.merge(SURVEY.respondents, left_on="subject", right_on="id")
    model = fc.fit(own.assign(agrees=own.work_x == own.work_y), "agrees ~ relationship + sure")
    proxies = plain.records.merge(SURVEY.reports, left_on="id", right_on="subject")
    proxies = proxies[
        (proxies.source == "proxy") & (proxies.reporter_x == proxies.reporter_y.astype(str))
    ]
    assert proxies.grade.tolist() == approx(model.predict(proxies), abs=0.01)


def test_without_checked_reports_a_score_must_be_given():
    unchecked = with_reports(SURVEY.reports[~SURVEY.reports.subject.isin(SURVEY.respondents.id)])
    with pytest.raises(fc.ParameterError, match=r"grading\.score"):
        run(unchecked)
    scores = {"relationship": {"partner": 0.95, "relative": 0.85, "neighbour": 0.5}}
    result = run(unchecked, grading={"scores": scores, "alternatives": [0, 0.9]})
    assert (result.grading, result.assumptions.status.iloc[2]) == ("score", "unverified")
    accepted = result.thresholds.groupby("threshold").accepted.first()
    assert accepted[0] > accepted[0.8] > accepted[0.9]


def test_reports_that_are_guesses_fail_the_check_and_are_not_corrected():
    guesses = with_reports(SURVEY.reports.assign(work=np.roll(SURVEY.reports.work, 1)))
    result = run(guesses, grading={"threshold": 0})
    assert result.assumptions.status.iloc[2] == "fails"
    assert set(shares(result, "flag").corrected) == {"not identifiable"}
    assert result.thresholds.share[result.thresholds.threshold == 0.9].isna().all()


def test_matching_the_census_moves_no_report_in_or_out(plain):
    linked = {"could_name": "could_name"}
    flipped = run(
        with_reports(SURVEY.reports.assign(in_census=1 - SURVEY.reports.in_census)), columns=linked
    )
    assert flipped.records[["id", "grade"]].equals(plain.records[["id", "grade"]])
    rates = flipped.coverage.match_rates.set_index("source").match_rate
    assert rates["direct"] == approx(SURVEY.respondents.in_census.mean())
    assert rates["proxy"] < 0.3
    for grading in ({"items": ["In_Census"]}, {"score": "in_census"}):
        with pytest.raises(ValueError, match="selects on the outcome"):
            run(grading=grading)


def test_an_empty_stratum_stops_the_run():
    with pytest.raises(fc.DataError, match=r"age = 65\+, reachable = 0.*collapse"):
        run(with_reports(SURVEY.reports[SURVEY.reports.age != "65+"]))
    with pytest.raises(fc.DataError, match="no population count"):
        run(replace(SURVEY, population=[SURVEY.population[0][2:]]))


def test_raking_meets_every_margin_and_shows_the_arbitrary_mix():
    def region(frame, by):
        return frame.assign(region=np.where(frame[by] % 3, "north", "south"))

    ages = SURVEY.population[0].groupby("age", as_index=False)["count"].sum()
    regions = pd.DataFrame({"region": ["north", "south"], "count": [120_000, 80_000]})
    files = region(SURVEY.respondents, "id"), region(SURVEY.reports, "subject")
    survey = replace(SURVEY, respondents=files[0], reports=files[1], population=[ages, regions])
    result = run(survey, weighting={"strata": ["age", "region"]})
    for name, margin in (("age", ages), ("region", regions)):
        assert result.records.groupby(name).augmented_weight.sum().tolist() == approx(
            margin["count"]
        )
    mixes = result.mixes.groupby(["level", "estimator"]).get_group(("employed", "augmented")).share
    assert len(mixes) == 5
    assert mixes.is_monotonic_decreasing
    with pytest.raises(fc.DataError, match="margins agree"):
        run(
            replace(survey, population=[ages, regions[:1]]), weighting={"strata": ["age", "region"]}
        )


def test_the_subsample_is_allocated_in_proportion():
    records = run(weighting={"strata": ["age"], "subsample": True}).records
    strata = records.groupby(["age", "source"])
    allocated = strata.augmented_weight.sum() / records.augmented_weight.max()
    assert (abs(strata.subsample.sum() - allocated) < 1).all()


def test_a_domain_is_corrected_by_its_own_matrix_unless_errors_are_declared_alike():
    def oldest(**settings):
        table = run(domains=[["age"]], **settings).estimates["age"]
        return table[(table.age == "65+") & (table.estimator == "corrected")]

    assert set(oldest().flag) == {"too few checked reports"}
    assert oldest(same_errors_across=["age"]).share.sum() == approx(1)


def test_a_proxy_is_resampled_with_its_reporters_cluster():
    def copies(frame, columns):
        return pd.concat(
            frame.assign(**{c: frame[c] + 10**6 * n for c in columns}) for n in range(4)
        )

    respondents = copies(SURVEY.respondents.assign(home=SURVEY.respondents.id), ["id"])
    repeated = replace(
        SURVEY, respondents=respondents, reports=copies(SURVEY.reports, ["reporter", "subject"])
    )
    whole, apart = (run(repeated, design=d, replicates=80) for d in ({"cluster": "home"}, {}))
    errors = [shares(result, "standard_error").augmented.mean() for result in (whole, apart)]
    assert errors[0] / errors[1] == approx(2, rel=0.2)
    assert (whole.records.home == whole.records.reporter.astype(int) % 10**6).all()


def test_row_order_a_linkage_key_and_the_scale_of_weights_change_nothing(plain, tmp_path):
    respondents = SURVEY.respondents.assign(weight=250, name=SURVEY.respondents.id)[::-1]
    reports = SURVEY.reports.rename(columns={"subject": "name"}).sample(frac=1, random_state=1)
    columns = SETTINGS["columns"] | {"key": ["name"]}
    survey = replace(SURVEY, respondents=respondents, reports=reports)
    storage.write(run(survey, columns=columns, design={"weight": "weight"}), tmp_path)
    other = storage.read(fc.proxy.Augmented, tmp_path)
    pd.testing.assert_frame_equal(other.estimates["all"], plain.estimates["all"])
    assert "name" not in other.records


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r.assign(reporter=r.reporter.astype(str).mask(r.index == 5, "Quaife")), "1 row"),
        (lambda r: r.assign(subject=r.reporter), "their own reporter"),
        (lambda r: pd.concat([r, r[:3]]), "3 reports repeat"),
        (lambda r: r.assign(work=r.work.mask(r.index < 4)), "`work` has a missing value in 4 rows"),
        (lambda r: r.assign(age=r.age.mask(r.index < 9, "Quaife")), "no population count"),
        (lambda r: r.assign(work=r.work.str.title()), "only in letter case"),
        (lambda r: r.assign(work=r.work.factorize()[0]), "no level is shared"),
        (lambda r: r.assign(could_name=0), "below 1"),
        (lambda r: r.drop(columns="sure"), "no column `sure`"),
    ],
)
def test_bad_reports_are_refused_without_quoting_a_record(change, message):
    with pytest.raises(fc.DataError, match=message) as fault:
        run(with_reports(change(SURVEY.reports)))
    assert "Quaife" not in str(fault.value)


def test_one_stratum_of_wrong_reports_puts_their_accuracy_in_doubt():
    reports = SURVEY.reports
    wrong = reports.assign(work=reports.work.where(reports.age != "65+", "unemployed"))
    result = run(with_reports(wrong), grading={"threshold": 0, "alternatives": []})
    assert result.strata.stratum[result.strata.status == "inaccurate"].str.contains("65").all()
    assert result.assumptions.status.tolist() == ["holds", "holds", "doubtful"]
