import hashlib

import numpy as np
import pytest

from fullcount.imputation.draws import UNDECIDED, draw_balanced, draw_independent, salt
from fullcount.imputation.joining import identify
from fullcount.imputation.scores import kl_contributions, noise_floor
from fullcount.tables.reader import InputFile


def records(size, classes, cells, seed=0):
    random = np.random.default_rng(seed)
    chances = random.dirichlet(np.ones(classes), size)
    chances[:, 1:] *= random.random((size, classes - 1)) < 0.7
    keys = random.integers(2**64, size=size, dtype=np.uint64)
    return chances / chances.sum(1, keepdims=True), np.sort(random.integers(cells, size=size)), keys


@pytest.mark.parametrize("rule", ["independent", "balanced", "weighted"])
def test_each_record_keeps_its_probabilities(rule):
    chances, cell, keys = records(40, 5, 3)
    weight = np.linspace(1, 4, 40) if rule == "weighted" else np.ones(40)
    times, counts = 6000, np.zeros(chances.shape)
    for repetition in range(times):
        if rule == "independent":
            drawn = draw_independent(chances, keys, salt(0, repetition))
        else:
            drawn = draw_balanced(chances.copy(), weight, cell, keys, salt(0, repetition), True)
        counts[np.arange(40), drawn] += 1
    assert not counts[chances == 0].any()
    assert (np.abs(counts - times * chances) <= 4 * np.sqrt(times * chances * (1 - chances))).all()


@pytest.mark.parametrize("classes", [2, 3, 8, 30])
def test_every_count_is_its_expectation_rounded_up_or_down(classes):
    chances, cell, keys = records(5000, classes, 60, classes)
    drawn = draw_balanced(chances.copy(), np.ones(5000), cell, keys, salt(0), True)
    gap = np.zeros((60, classes))
    np.add.at(gap, cell, np.eye(classes)[drawn] - chances)
    assert np.abs(gap).max() < 1


def test_weighted_totals_stay_within_a_few_records():
    chances, cell, keys = records(20_000, 6, 1)
    weight = np.random.default_rng(0).uniform(1, 2, 20_000)
    drawn = draw_balanced(chances.copy(), weight, cell, keys, salt(0), True)
    assert np.abs(weight @ (np.eye(6)[drawn] - chances)).max() < 4


def test_the_undecided_carry_over_so_that_batches_change_nothing():
    chances, cell, keys = records(500, 6, 4)
    whole = draw_balanced(chances.copy(), np.ones(500), cell, keys, salt(0), True)
    drawn = np.full(500, UNDECIDED)
    for end in [*range(7, 500, 7), 500]:
        rows = np.flatnonzero(drawn[:end] == UNDECIDED)
        part = chances[rows]
        ones = np.ones(len(rows))
        drawn[rows] = draw_balanced(part, ones, cell[rows], keys[rows], salt(0), end == 500)
        chances[rows] = part
    np.testing.assert_array_equal(drawn, whole)


def test_kl_in_hundredths_of_a_bit():
    parts = 100 * kl_contributions(np.array([0.5, 0.3, 0.2]), np.array([0.45, 0.35, 0.2]))
    np.testing.assert_allclose(parts, [7.600, -6.672, 0], atol=5e-4)
    assert parts.sum() == pytest.approx(0.9284, abs=5e-5)
    assert list(kl_contributions(np.array([0.0, 1.0]), np.array([1.0, 0.0]))) == [0, np.inf]
    assert 100 * noise_floor(8, 62_563) == pytest.approx(0.008, abs=1e-4)


def test_keys_are_md5_digests_whatever_the_version_of_duckdb(tmp_path):
    (tmp_path / "ids.csv").write_text("id\n1.0\nS\u00e8te\n", encoding="utf-8")
    digests = [hashlib.md5(text.encode()).digest() for text in ("1", "S\u00e8te")]
    keys = identify(InputFile(tmp_path / "ids.csv"), "id").keys
    assert keys.tolist() == [int.from_bytes(digest[8:], "little") for digest in digests]
