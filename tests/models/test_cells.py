"""Distinct rows are numbered as pandas numbers its groups."""

import numpy as np
import pandas as pd
import pytest

from fullcount.models import cells


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("in_order", [True, False])
def test_patterns_are_numbered_by_first_appearance(seed, in_order, monkeypatch):
    monkeypatch.setattr(cells, "_HASHED_ROWS", 16)
    random = np.random.default_rng(seed)
    size = int(random.integers(1, 400))
    lead = random.integers(1 + 3 * seed, size=size).astype(np.uint16)
    columns = [
        np.sort(lead) if in_order else lead,
        random.integers(3, size=size),
        random.normal(size=size).round(0) + 0.0,
    ]
    expected = pd.DataFrame(dict(enumerate(columns))).groupby([0, 1, 2], sort=False).ngroup()
    pattern, first = cells.patterns(columns)
    assert pattern.tolist() == expected.tolist()
    assert first.tolist() == expected.drop_duplicates().index.tolist()


def test_no_rows_have_no_patterns():
    assert [part.size for part in cells.patterns([np.zeros(0, int)] * 2)] == [0, 0]
