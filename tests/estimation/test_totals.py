"""Weights and domain totals, against plain prediction and sums worked out on paper."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from estimation_cases import fitted, people, prepared

from fullcount import storage
from fullcount.errors import DataError, ParameterError
from fullcount.estimation.composite import Composite, LocalModel
from fullcount.estimation.crossings import Crossing
from fullcount.estimation.totals import Totals, estimate_totals
from fullcount.reports.html import render_html
from fullcount.reports.totals import totals_section
from fullcount.tables import formats

DOMAINS = [["area"], ["age", "area"], ["tenure"]]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    frame = people(9_000, areas=9, seed=1)
    survey, census = prepared(
        tmp_path_factory.mktemp("case"), people(4_000), frame, DOMAINS, id="id"
    )
    return survey, census, frame, fitted(survey)


@pytest.mark.parametrize("overcoverage", [False, True])
def test_totals_are_sums_of_predicted_weights(case, overcoverage, tmp_path):
    _, census, frame, model = case
    totals = estimate_totals(model, census, DOMAINS, overcoverage, folder=tmp_path)
    frame = frame.assign(weight=model.predict(frame) ** (1 if overcoverage else -1))
    assert totals.total == pytest.approx(frame.weight.sum(), rel=1e-12)
    for domain in DOMAINS:
        table = totals.tables[",".join(domain)].set_index(domain)
        plain = frame.groupby(domain).weight.agg(["size", "sum"])
        assert table.index.equals(plain.index) and (table.census == plain["size"]).all()
        np.testing.assert_allclose(table.estimate, plain["sum"], rtol=1e-12)
        assert table[["standard_error", "lower", "upper"]].isna().all(axis=None)
    pd.testing.assert_frame_equal(pd.read_parquet(totals.weights), frame[["id", "weight"]])
    assert totals.spread.quantiles[0.75] == pytest.approx(frame.weight.quantile(0.75), rel=1e-3)
    assert totals.spread.greatest == pytest.approx(frame.weight.max())
    storage.write(totals, tmp_path)
    page = render_html("Totals", [totals_section(storage.read(Totals, tmp_path))], "", 10)
    assert "independently" in page and "did not reach 1 of" in page
    in_view = page[: page.index("<details")]
    assert "The first 6 of 9 rows" in in_view and in_view.count("<table") == 1


def test_an_unsampled_area_is_averaged_over_its_effect_and_flagged(tmp_path):
    frame = people(2_000)[["cluster", "area", "tenure", "counted"]]
    survey, census = prepared(
        tmp_path, frame, frame[:100].assign(area=["A0", "new"] * 50), [["area"]]
    )
    model = fitted(survey, "tenure")
    model = replace(model, beta=np.array([2.0, 0, 0]), sigma=0.5)
    totals = estimate_totals(model, census, [["area"]], False)
    table = totals.tables["area"].set_index("area")
    assert table.estimate["new"] == pytest.approx(50 * 1.14811, abs=1e-3)
    assert table.unsampled.to_dict() == {"A0": 0, "new": 50}
    assert totals.unsampled_areas == ("new",)


def test_no_predictor_gives_the_lincoln_petersen_total(case):
    survey, census, *_ = case
    totals = estimate_totals(fitted(survey, "1", mixed=False), census, [], False)
    assert totals.total == pytest.approx(9_000 * 4_000 / survey.frame.counted.sum())


def test_a_composite_averages_probabilities_then_inverts(case):
    survey, census, frame, model = case
    local = fitted(survey, "tenure", mixed=False)
    composite = Composite(model, "area", local=(LocalModel("A2", local, 0.7),))
    share = 0.7 * (frame.area == "A2")
    weights = 1 / (share * local.predict(frame) + (1 - share) * model.predict(frame))
    table = estimate_totals(composite, census, [["area"]], False).tables["area"]
    np.testing.assert_allclose(table.estimate, weights.groupby(frame.area).sum(), rtol=1e-12)


def test_batches_and_workers_change_nothing(case, monkeypatch):
    _, census, _, model = case
    whole = estimate_totals(model, census, DOMAINS, False).tables["age,area"]
    monkeypatch.setattr(formats, "BATCH_ROWS", 700)
    tables = []
    for workers in "13":
        monkeypatch.setenv("FULLCOUNT_WORKERS", workers)
        tables.append(estimate_totals(model, census, DOMAINS, False).tables["age,area"])
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    pd.testing.assert_frame_equal(whole, tables[0], rtol=1e-13)


def test_a_cell_that_the_survey_left_empty_is_named(tmp_path):
    frame = people(3_000)
    gap = (frame.tenure == "social") & (frame.age == "young")
    survey, census = prepared(tmp_path, frame[~gap], frame)
    with pytest.raises(DataError, match="tenure = social, age = young"):
        estimate_totals(fitted(survey), census, [], False)


def test_a_crossing_keeps_only_its_occupied_cells():
    labels = [str(number) for number in range(100_000)]
    frame = pd.DataFrame(dict.fromkeys("abc", pd.Categorical(["7", "99999", "7"], labels)))
    crossing = Crossing(list("abc"), dict.fromkeys("abc", labels))
    crossing.keep("sums", 200)
    crossing.number(crossing.occupied(frame)[1])
    assert crossing.arrays["sums"].shape == (2, 200)
    assert crossing.coarsen(["c"])[0].c.tolist() == ["7", "99999"]
    with pytest.raises(ParameterError, match="too many cells"):
        Crossing(list("abcd"), dict.fromkeys("abcd", labels))
