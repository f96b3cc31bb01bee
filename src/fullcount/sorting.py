"""Stable sorts of millions of rows, in about the same time per row as of thousands."""

import numpy as np

from fullcount.arrays import Floats, Integers


def stable_order(keys: Integers | Floats) -> Integers:
    """`np.argsort(keys, kind="stable")`, for keys that are not negative.

    NumPy sorts values many times faster than it sorts their positions, so each position is put
    into the low bits of its key. The bits of a float that is not negative rise with its value.
    """
    assert keys.min(initial=0) >= 0
    if keys.dtype.kind == "f":
        keys = np.abs(keys, dtype=np.float64).view(np.uint64)
    bits = len(keys).bit_length()
    dropped = max(int(keys.max(initial=0)).bit_length() + bits - 64, 0)
    packed = keys.astype(np.uint64)
    packed >>= dropped
    packed <<= bits
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= 2**bits - 1
    order = packed.view(np.int64)
    # The dropped bits leave few out of place, and a merge sort passes over the rest.
    return order.take(np.argsort(keys.take(order), kind="stable")) if dropped else order


def ranks(order: Integers) -> Integers:
    """The place in `order` of each position."""
    places = np.empty(len(order), dtype=np.int64)
    places[order] = np.arange(len(order))
    return places
