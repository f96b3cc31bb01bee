"""A stage shares the cores only if it would otherwise run alone."""

import pytest

from fullcount.flows import runners


@pytest.mark.parametrize(
    ("address", "count", "workers", "cores", "expected"),
    [
        ("threads", 5, 2, 2, True),
        ("threads", 5, 4, 4, True),
        ("threads", 4, 2, 2, False),
        ("threads", 1, 2, 2, False),
        ("threads", 5, 1, 1, False),
        ("threads", 5, 2, 16, False),
        ("tcp://127.0.0.1:8786", 5, 2, 2, False),
    ],
)
def test_one_left_over(address, count, workers, cores, expected, monkeypatch):
    monkeypatch.setenv("FULLCOUNT_WORKERS", str(workers))
    monkeypatch.setattr(runners, "cores", lambda: cores)
    assert runners.one_left_over(address, count) == expected
