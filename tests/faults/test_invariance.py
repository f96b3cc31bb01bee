"""What must not change the selected model or its totals, from the files to the tables."""

import numpy as np
import pandas as pd
import pytest
from estimation_cases import errors_of
from selection_runs import Stages, small_survey

import fullcount as fc
from fullcount.estimation.composite import Composite
from fullcount.tables import formats

DOMAINS = [["area"], ["a"], ["area", "a"]]
NAMES = {
    "a": {"own": "z", "rent": "<script>", "social": "=SUM(A1)"},
    "b": {"young": "10", "middle": "9", "old": "None"},
    "c": {"p": "NA", "q": "01"},
}


def outcome(folder, survey, census):
    """The chosen terms, the prediction error, the totals and their errors."""
    stages = Stages.of(
        folder,
        survey,
        census,
        design={"weight": "weight"},
        cross_validation={"folds": 3, "grid": [0.01]},
        domains=DOMAINS,
    )
    choice = stages.choice
    errors = errors_of(Composite.of(choice.model), stages.survey, stages.census, DOMAINS, 10)
    return choice.model.terms, choice.finalists[0].prediction_error, errors.totals


@pytest.fixture(scope="module", params=[1, 2])
def case(request, tmp_path_factory):
    survey = small_survey(4000, request.param)
    survey["weight"] = 1.0 + 2 * (survey["cluster"] // 40 % 2)
    census = small_survey(6000, request.param + 10).drop(columns="y")
    return survey, census, outcome(tmp_path_factory.mktemp("case"), survey, census)


def assert_same(found, expected, names=None):
    assert found[0] == expected[0] and "a:b" in found[0]
    assert found[1] == pytest.approx(expected[1], rel=1e-6)
    for name, domain in expected[2].domains.items():
        ours = found[2].tables[name].astype(dict.fromkeys(domain, str))
        theirs = expected[2].tables[name].astype(dict.fromkeys(domain, str)).replace(names or {})
        ours, theirs = (table.sort_values(domain, ignore_index=True) for table in (ours, theirs))
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)


def test_row_order_and_batch_size(case, tmp_path, monkeypatch):
    *files, expected = case
    monkeypatch.setattr(formats, "BATCH_ROWS", 777)
    shuffled = (frame.sample(frac=1, random_state=0, ignore_index=True) for frame in files)
    assert_same(outcome(tmp_path, *shuffled), expected)


def test_level_names(case, tmp_path):
    *files, expected = case
    assert_same(outcome(tmp_path, *(frame.replace(NAMES) for frame in files)), expected, NAMES)


def test_the_scale_of_design_weights(case, tmp_path):
    survey, census, expected = case
    assert_same(outcome(tmp_path, survey.assign(weight=100 * survey["weight"]), census), expected)


def test_domain_totals_add_up(case):
    _, census, (_, _, totals) = case
    crossed = totals.tables["area,a"]
    for name in ("area", "a"):
        margin = totals.tables[name].set_index(name)[["census", "estimate"]]
        sums = crossed.groupby(name, observed=True)[["census", "estimate"]].sum()
        np.testing.assert_allclose(sums.loc[margin.index], margin, rtol=1e-12)
        assert margin.sum().tolist() == pytest.approx([len(census), totals.total], rel=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_a_search_takes_a_count_as_repeated_rows(seed):
    counted = small_survey(2000, seed).assign(n=np.random.default_rng(seed).integers(0, 4, 2000))
    repeated = counted.loc[counted.index.repeat(counted["n"])]
    search = {"formula": "y ~ a + b", "candidates": ["c", "x", "noise", "a:b"]}
    one, other = fc.stepwise(counted, **search, weights="n"), fc.stepwise(repeated, **search)
    assert one.terms == other.terms
    pd.testing.assert_frame_equal(one.model.coefficients, other.model.coefficients, rtol=1e-6)
