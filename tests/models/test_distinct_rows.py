"""Distinct rows are numbered as pandas numbers its groups."""

import numpy as np
import pandas as pd
import pytest

from fullcount.models import patterns


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("sorted_rows", [0, 1000])
@pytest.mark.parametrize("digits", [0, 2])
def test_patterns_are_numbered_by_first_appearance(
    seed, in_order, sorted_rows, digits, monkeypatch
):
    monkeypatch.setattr(patterns, "_HASHED_ROWS", 16)
    monkeypatch.setattr(patterns, "_SORTED_ROWS", sorted_rows)
    random = np.random.default_rng(seed)
    size = int(random.integers(1, 400))
    lead = random.integers(1 + 3 * seed, size=size).astype(np.uint16)
    columns = [
        np.sort(lead) if in_order else lead,
        random.integers(3, size=size),
        random.normal(size=size).round(digits),
    ]
    expected = pd.DataFrame(dict(enumerate(columns))).groupby([0, 1, 2], sort=False).ngroup()
    pattern, first = patterns.patterns(columns)
    assert pattern.tolist() == expected.tolist()
    assert first.tolist() == expected.drop_duplicates().index.tolist()


@pytest.mark.parametrize("distinct", [50, 300])
def test_many_columns_do_not_overflow_the_key(distinct):
    random = np.random.default_rng(0)
    chosen = random.permutation(300) % distinct
    pattern, first = patterns.patterns(list(random.integers(5000, size=(12, distinct))[:, chosen]))
    assert pattern.tolist() == pd.factorize(chosen)[0].tolist()
    assert len(first) == distinct


def test_no_rows_have_no_patterns():
    assert [part.size for part in patterns.patterns([np.zeros(0, int)] * 2)] == [0, 0]


def test_keys_that_are_very_large_already_do_not_overflow():
    columns = [np.array([0, 4, 8, 1, 4, 2]), np.array([2**62 - 1, 0, 0, 0, 0, 0])]
    assert patterns.patterns(columns)[0].tolist() == [0, 1, 2, 3, 1, 4]
    assert patterns.count_distinct(patterns.row_keys(columns)) == 5
