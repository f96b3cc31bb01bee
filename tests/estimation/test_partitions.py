"""A census in several partitions gives what it gives in one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from estimation_cases import fitted, people, prepared

import fullcount as fc
from fullcount.estimation.composite import Composite, LocalModel
from fullcount.estimation.refits import refit, survey_bootstrap
from fullcount.estimation.totals import estimate_totals
from fullcount.estimation.variance import PARTS, estimate_errors
from fullcount.params.estimation import Benchmark, Variance
from fullcount.tables import formats
from fullcount.tables import prepared as census_module

DOMAINS = [["age", "area"], ["tenure"]]
BENCHMARK = Benchmark(by=["tenure"], totals=[{"cell": ["own"], "total": 2_500}])


def regrouped(census, rows):
    file = census.file.with_name(f"groups-of-{rows}.parquet")
    pq.write_table(pq.read_table(census.file), file, row_group_size=rows)
    return replace(census, file=file)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """p with a local model, and g. Partitions meet different cells, and cut the row groups."""
    folder, sample = tmp_path_factory.mktemp("case"), people(4_000)
    frame = people(6_000, areas=9, seed=1).sort_values(["age", "area"], ignore_index=True)
    survey, census = prepared(folder, sample, frame, DOMAINS, id="id")
    over, over_census = prepared(folder, sample, frame, outcome="correct")
    local = fc.fit(survey.frame[survey.frame.area == "A2"], "counted ~ tenure")
    p = Composite(fitted(survey), "area", local=(LocalModel("A2", local, 0.7),))
    g = Composite(fitted(over, "tenure + x", mixed=False), "area")
    bootstrap = survey_bootstrap(survey, 1, 0.5)
    refits = [[refit(p, survey, bootstrap, 0, 8)], [refit(g, over, bootstrap, 0, 8)]]
    censuses = [regrouped(census, 950), regrouped(over_census, 2_300)]
    return frame, ([p, g], [False, True], censuses, [survey, over], [bootstrap] * 2, refits)


def cut_small(monkeypatch):
    monkeypatch.setattr(formats, "BATCH_ROWS", 700)
    monkeypatch.setattr(census_module, "PARTITION_ROWS", 1_400)


def assert_same(several, one):
    pd.testing.assert_series_equal(*(pd.Series(t.summary()) for t in (several, one)), rtol=1e-10)
    for name, table in one.tables.items():
        # A benchmarked cell's standard error is the root of a rounding error.
        pd.testing.assert_frame_equal(several.tables[name], table, rtol=1e-9, atol=1e-5)
    pd.testing.assert_frame_equal(several.spread.histogram, one.spread.histogram)
    for name in ("mean", "standard_deviation", "least", "greatest", "large"):
        assert getattr(several.spread, name) == pytest.approx(getattr(one.spread, name), rel=1e-10)


@pytest.mark.parametrize("group", [1, 699, 1_400, 6_000])
def test_partitions_are_whole_batches_wherever_row_groups_end(case, monkeypatch, group):
    frame, (_, _, (census, _), *_) = case
    cut_small(monkeypatch)
    census = regrouped(census, group)
    assert len(census.partitions()) == 5
    for columns in ([], ["x", "id"]):
        batches = [b for rows in census.partitions() for b in census.batches(columns, rows)]
        assert list(map(len, batches)) == [700] * 8 + [400]
        np.testing.assert_array_equal(pd.concat(batches), frame[columns])


def test_totals(case, monkeypatch):
    _, ((p, _), _, (census, _), *_) = case
    one = estimate_totals(p, census, DOMAINS, False)
    cut_small(monkeypatch)
    assert_same(estimate_totals(p, census, DOMAINS, False), one)


@pytest.mark.parametrize("benchmark", [None, BENCHMARK])
def test_errors_and_weights(case, monkeypatch, tmp_path_factory, benchmark):
    frame, sides = case

    def errors():
        folder = tmp_path_factory.mktemp("errors")
        found = estimate_errors(*sides, DOMAINS, Variance(), 1.3, benchmark, None, True, folder)
        assert list(folder.iterdir()) == [found.totals.weights]
        return found, pd.read_parquet(found.totals.weights)

    one, whole = errors()
    cut_small(monkeypatch)
    several, joined = errors()
    assert_same(several.totals, one.totals)
    for name, parts in one.parts.items():
        pd.testing.assert_frame_equal(several.parts[name][[*PARTS]], parts[[*PARTS]], rtol=1e-9)
    pd.testing.assert_frame_equal(joined, whole, rtol=1e-12)
    assert joined["id"].tolist() == frame["id"].tolist()
    by_tenure = joined["weight"].groupby(frame["tenure"]).sum()
    np.testing.assert_allclose(by_tenure, several.totals.tables["tenure"]["estimate"])
