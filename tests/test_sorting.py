"""The quick stable sort gives NumPy's order."""

import numpy as np
import pytest

from fullcount.sorting import ranks, stable_order

KEYS = {
    "codes": lambda random, size: random.integers(5, size=size).astype(np.uint16),
    "hashes": lambda random, size: random.integers(2**64, size=size, dtype=np.uint64),
    "low bits only": lambda random, size: 2**63 + random.integers(9, size=size, dtype=np.uint64),
    "fractions": lambda random, size: random.random(size),
    "tied fractions": lambda random, size: random.choice([-0.0, 0, 1e-300, 0.5, np.inf], size),
}


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("size", [0, 1, 2, 255, 256, 257, 5000])
def test_the_order_is_that_of_a_stable_sort(kind, size):
    keys = KEYS[kind](np.random.default_rng(size), size)
    kept, expected = keys.copy(), np.argsort(keys, kind="stable")
    assert stable_order(keys).tolist() == expected.tolist()
    assert ranks(expected).tolist() == np.argsort(expected).tolist()
    assert keys.tolist() == kept.tolist()
