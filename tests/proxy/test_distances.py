"""Affinity, Kraft's test and R, against values worked out by hand."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import fullcount as fc

F, G = (0.5, 0.3, 0.2), (0.2, 0.3, 0.5)
H0, H1 = [[0.4, 0.2], [0.3, 0.1]], [[0.1, 0.3], [0.2, 0.4]]


def test_affinity_distance_and_sample_size():
    assert fc.proxy.affinity(F, G) == approx(0.932456, abs=5e-7)
    assert fc.proxy.hellinger(F, G) ** 2 == approx(0.135089, abs=5e-7)
    assert fc.proxy.kraft_errors(F, G).total == approx(0.7)
    assert fc.proxy.kraft_sample_size(F, G, 0.05) == 43
    assert fc.proxy.affinity(F, G, 43) <= 0.05 < fc.proxy.affinity(F, G, 42)
    assert fc.proxy.kraft_errors(F, G, 43).total < 0.05


def test_the_ends_of_the_scale():
    assert (fc.proxy.affinity(F, F), fc.proxy.hellinger(F, F)) == (1, 0)
    assert fc.proxy.kraft_sample_size(F, F) == np.inf
    assert fc.proxy.hellinger([1, 0], [0, 1]) ** 2 == approx(2)
    assert fc.proxy.kraft_sample_size([1, 0], [0, 1]) == 1
    assert fc.proxy.hellinger(F, G, 10**6) ** 2 == approx(2)
    assert fc.proxy.hellinger([0.5, 0.5], [0.5 + 1e-9, 0.5 - 1e-9]) == approx(1e-9, rel=1e-5)


def test_cells_are_matched_by_label_and_counts_are_shares():
    first, second = {1: 50, 2: 30, 3: 20}, pd.Series({"3": 5, "2": 3, "1.0": 2})
    assert fc.proxy.affinity(first, second) == approx(fc.proxy.affinity(F, G))
    assert fc.proxy.affinity({"01": 1, "NA": 1}, {"1": 1, "NA": 1}) == approx(0.5)


def test_a_continuous_variable_is_binned_on_shared_edges():
    x, y = np.random.default_rng(1).normal([[0], [1]], 1, (2, 100_000))
    assert fc.proxy.affinity(*fc.proxy.binned(x, y, 50)) == approx(np.exp(-1 / 8), abs=0.004)


@pytest.mark.parametrize("other", [(0.5, 0.5), (0, 0, 0), (-1, 1, 1), (np.nan, 1, 1)])
def test_bad_distributions_are_refused(other):
    with pytest.raises(fc.DataError):
        fc.proxy.hellinger(F, other)


def test_kraft_on_ten_trials():
    fair, biased = (0.5, 0.5), (0.2, 0.8)
    tests = [fc.proxy.kraft_test([1] * k + [0] * (10 - k), fair, biased) for k in range(11)]
    assert [test.choice for test in tests] == [0] * 7 + [1] * 4
    assert tests[0].bound == approx(0.59049)
    counts = [stats.binom.pmf(range(11), 10, p) for p in (0.5, 0.8)]
    for errors in (fc.proxy.kraft_errors(fair, biased, 10), fc.proxy.kraft_errors(*counts)):
        found = errors.under_first, errors.under_second, errors.bound
        assert found == approx((0.171875, 0.120874, 0.59049), abs=5e-7)
    assert np.isnan(fc.proxy.kraft_errors(F, G, 10**6).total)


def test_ties_and_impossible_observations():
    assert fc.proxy.kraft_test([0, 2, 1], F, G).choice == 0
    assert fc.proxy.kraft_test([0, 2, 1], G, F).choice == 0
    first, second = {"a": 9, "b": 1, "d": 1}, {"a": 1, "b": 8, "c": 1}
    assert fc.proxy.kraft_test(["a"] * 50 + ["c"], first, second).choice == 1
    for seen in (["e"], ["c", "d"]):
        with pytest.raises(fc.DataError, match="impossible under both"):
            fc.proxy.kraft_test(seen, first, second)


def test_the_order_of_the_trials_adds_nothing():
    successes = np.array(list(product((0, 1), repeat=10))).sum(1)
    tables = [
        (successes == np.arange(11)[:, None]) * p**successes * (1 - p) ** (10 - successes)
        for p in (0.5, 0.8)
    ]
    assert fc.proxy.added_value(*tables) == approx(0, abs=1e-12)


def test_r_and_the_expanded_test():
    margins = np.sum(H0, 1), np.sum(H1, 1)
    assert fc.proxy.affinity(*margins) == approx(0.979796, abs=5e-7)
    assert fc.proxy.affinity(H0, H1) == approx(0.889898, abs=5e-7)
    assert fc.proxy.added_value(H0, H1) == approx(0.089898, abs=5e-7)
    gain = fc.proxy.hellinger(H0, H1) ** 2 - fc.proxy.hellinger(*margins) ** 2
    assert fc.proxy.added_value(H0, H1) == approx(gain / 2)
    assert fc.proxy.kraft_errors(*margins).total == approx(0.8)
    assert fc.proxy.kraft_errors(H0, H1).total == approx(0.6)
    assert [fc.proxy.kraft_test([cell], H0, H1).choice for cell in [(0, 0), (0, 1)]] == [0, 1]


def noise(random, sizes=(200, 3000)):
    rows = sum(sizes)
    cells = {"t1": random.integers(4, size=rows), "t2": random.integers(10, size=rows)}
    return pd.DataFrame({"y": np.repeat([0, 1], sizes), **cells})


def test_noise_has_a_positive_r_that_the_baseline_explains():
    random = np.random.default_rng(2)
    found = pd.DataFrame(
        fc.proxy.added_value_test(noise(random), "y", ["t1"], "t2", permutations=99)
        for _ in range(80)
    )
    assert (found.r.mean(), found.baseline.mean()) == approx((0.028, 0.028), abs=0.002)
    assert stats.kstest(found.p_value, "uniform").pvalue > 0.01


def test_drawing_tables_is_the_same_as_shuffling_rows():
    random = np.random.default_rng(3)
    frame = noise(random, (200, 600)).assign(w=1 + 1e-9 * random.random(800))
    tables, rows = (
        fc.proxy.added_value_test(frame, "y", ["t1"], "t2", weight=w) for w in (None, "w")
    )
    assert tables.r == approx(rows.r)
    assert tables.baseline == approx(rows.baseline, rel=0.04)
    assert tables.p_value == approx(rows.p_value, abs=0.06)
    assert fc.proxy.added_value_test(frame[::-1], "y", ["t1"], "t2") == tables


def test_only_what_t1_lacks_counts():
    random = np.random.default_rng(4)
    t1, other = random.integers(2, size=(2, 4000))
    echo = np.where(random.random(4000) < 0.8, t1, 1 - t1)
    y = random.random(4000) < 0.3 + 0.3 * t1 + 0.15 * other
    frame = pd.DataFrame({"y": y, "t1": t1, "echo": echo, "other": other})
    assert fc.proxy.added_value_test(frame, "y", ["t1"], "echo").p_value > 0.05
    assert fc.proxy.added_value_test(frame, "y", [], "echo").p_value == 0.001
    assert fc.proxy.added_value_test(frame, "y", ["t1"], "other").p_value == 0.001


def test_a_household_variable_is_shuffled_by_household():
    homes = noise(np.random.default_rng(5), (400, 3000))
    people = homes.rename_axis("home").reset_index().loc[np.repeat(homes.index, 4)]
    whole = fc.proxy.added_value_test(people, "y", ["t1"], "t2", household="home")
    assert whole == fc.proxy.added_value_test(homes, "y", ["t1"], "t2")
    assert fc.proxy.added_value_test(people, "y", ["t1"], "t2").baseline < whole.baseline / 3
