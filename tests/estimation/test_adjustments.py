"""The classical estimate, the odds ratio and benchmarks."""

import numpy as np
import pandas as pd
import pytest
from estimation_cases import errors_of, fitted, people, prepared
from pydantic import ValidationError

from fullcount.errors import ParameterError
from fullcount.estimation.classical import estimate_classically
from fullcount.estimation.composite import Composite
from fullcount.estimation.domains import BenchmarkedDomain, Targets
from fullcount.estimation.population import dependence_factor
from fullcount.estimation.refits import survey_bootstrap
from fullcount.estimation.scoring import Coverage
from fullcount.estimation.tally import Tally
from fullcount.estimation.totals import estimate_totals
from fullcount.params.estimation import Benchmark, Dependence, Variance
from fullcount.tables.loading import SurveySource, load_survey

DOMAINS = [["area"], ["tenure"]]
BENCHMARK = Benchmark(
    by=["tenure"],
    totals=[{"cell": ["own"], "total": 3_500}],
    ratios=[{"cell": ["rent"], "to": ["social"], "ratio": 1.25}],
)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    frame = people(9_000, seed=1)
    survey, census = prepared(tmp_path_factory.mktemp("case"), people(4_000), frame, DOMAINS)
    return Composite.of(fitted(survey)), survey, census, frame


def test_the_classical_estimate_is_count_times_correct_over_matched(tmp_path):
    sample = people(4_000).assign(weight=lambda frame: 1 + frame.cluster % 3)
    sample = sample[(sample.area != "A0") | (sample.cluster == 0)]
    frame, design = people(9_000, areas=9, seed=1), {"cluster": "cluster", "weight": "weight"}
    survey, census = prepared(tmp_path, sample, frame, DOMAINS, design=design)
    over = prepared(tmp_path, sample, frame, DOMAINS, "correct", design)[0]
    totals = estimate_totals(fitted(survey), census, DOMAINS, False)
    bootstraps = [survey_bootstrap(survey, 1, 0.5)] * 2
    classical = estimate_classically(totals, [survey, over], [False, True], bootstraps, Variance())
    for name in ("area", "tenure"):
        sums = sample[["correct", "counted"]].mul(sample.weight, axis=0).groupby(sample[name]).sum()
        plain = frame.groupby(name).size() * sums.correct / sums.counted
        np.testing.assert_allclose(classical.tables[name].classical, plain)
    # A0 has one cluster and A8 none, so the nation is post-stratified by tenure.
    errors = classical.tables["area"].classical_standard_error
    assert errors.isna().tolist() == [True, *[False] * 7, True] and errors.min() > 0
    assert classical.post_strata == ["tenure"]
    assert classical.tables[""].classical.item() == pytest.approx(plain.sum())


def test_a_column_that_the_survey_lacks_does_not_post_stratify(tmp_path):
    sample, frame, domain = people(4_000), people(9_000, seed=1), ["tenure", "half"]
    survey, census = prepared(tmp_path, sample, frame.assign(half=frame.id % 2), [domain])
    totals = errors_of(Composite.of(fitted(survey)), survey, census, [domain]).totals
    bootstraps, table = [survey_bootstrap(survey, 1, 0.5)], totals.tables["tenure,half"]
    classical = estimate_classically(totals, [survey], [False], bootstraps, Variance()).tables
    matched = table.tenure.map(sample.groupby("tenure").counted.mean())
    np.testing.assert_allclose(classical["tenure,half"].classical, table.census / matched)
    assert (table.standard_error > 0).all()


def test_an_odds_ratio_fills_the_cell_that_both_sources_missed(tmp_path):
    cells = {(1, 1): 800, (1, 0): 200, (0, 1): 100}
    rows = [cell for cell, count in cells.items() for _ in range(count)]
    linked = pd.DataFrame(rows, columns=["counted", "in_survey"]).assign(tenure="own")
    linked.to_parquet(file := tmp_path / "both.parquet")
    source = {"file": file, "exercise": "person-undercoverage", "outcome": "counted"}
    loaded = load_survey(SurveySource(**source, respondents="in_survey"))
    factor = dependence_factor(Dependence(odds_ratio=3), loaded)
    survey, census = prepared(tmp_path, linked[linked.in_survey == 1], linked[:1_000], design={})
    totals = errors_of(Composite(fitted(survey, "1")), survey, census, dependence=factor).totals
    assert totals.total == pytest.approx(800 + 200 + 100 + 3 * 200 * 100 / 800)
    with pytest.raises(ParameterError, match="response_rate"):
        dependence_factor(Dependence(odds_ratio=3), load_survey(SurveySource(**source)))


def test_benchmarks_are_met_by_the_tables_and_the_weights(case, tmp_path):
    *model, frame = case
    free = errors_of(*model, DOMAINS).totals.tables["tenure"].set_index("tenure")
    totals = errors_of(*model, DOMAINS, benchmark=BENCHMARK, weights=True, folder=tmp_path).totals
    table = totals.tables["tenure"].set_index("tenure")
    social, error = free.estimate["social"], free.standard_error["social"]
    np.testing.assert_allclose(table.estimate, [3_500, 1.25 * social, social])
    np.testing.assert_allclose(table.standard_error[["own", "social"]], [0, error], atol=1e-3)
    assert table.standard_error["rent"] == pytest.approx(1.25 * error, rel=0.1)
    weights = pd.read_parquet(totals.weights).weight
    for name in ("area", "tenure"):
        np.testing.assert_allclose(weights.groupby(frame[name]).sum(), totals.tables[name].estimate)


def test_benchmarked_errors_follow_the_derivatives(case):
    composite, _, census, _ = case
    tally = Tally([Coverage(composite, census)], [["area", "tenure"]])
    list(tally.read())
    domain = BenchmarkedDomain(tally, ["area"], Targets.of(tally, BENCHMARK, None))
    cells = domain.crossing.arrays["estimate"][:, None]
    steps = np.eye(len(cells)) / 100
    slopes = (domain.totals(cells + steps) - domain.totals(cells - steps)) * 50
    np.testing.assert_allclose(domain.changes(np.eye(len(cells))), slopes, atol=1e-8)
    np.testing.assert_allclose(domain.variance(cells[:, 0]), slopes**2 @ cells[:, 0])


def test_a_benchmark_that_cannot_be_met_is_refused(case):
    absent = Benchmark(by=["tenure"], totals=[{"cell": ["boat"], "total": 9}])
    with pytest.raises(ParameterError, match="boat"):
        errors_of(*case[:3], replicates=2, benchmark=absent)
    with pytest.raises(ValidationError, match="adjusted once"):
        Benchmark(**BENCHMARK.model_dump() | {"totals": [{"cell": ["social"], "total": 9}]})
