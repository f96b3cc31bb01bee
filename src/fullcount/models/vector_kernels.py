"""The compiled steps on short vectors, of which the other kernels are made."""

from math import factorial

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models.compiling import compiled, inlined, summing

STRIP = 4096  # rows handled at a time, so that their working arrays stay in the cache
LANES = 4

# Even and odd terms are summed apart, which halves the chain of steps that wait for each other.
_EXP_SERIES = np.array([[1 / factorial(n), 1 / factorial(n + 1)] for n in range(12, -1, -2)])
_ATANH_SERIES = np.array([[1 / n, 1 / (n + 2)] for n in range(17, 0, -4)])


@summing
def total(values: Floats) -> float:
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@summing
def dot(a: Floats, b: Floats) -> float:
    result = 0.0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@inlined
def _series(pairs: Floats, x: float) -> float:
    even, odd = 0.0, 0.0
    for term in range(len(pairs)):
        even, odd = even * (x * x) + pairs[term, 0], odd * (x * x) + pairs[term, 1]
    return even + x * odd


@compiled
def bernoulli(
    eta: Floats,
    shift: float,
    y: Floats,
    w: Floats,
    residual: Floats,
    variance: Floats,
    work: Floats,
) -> float:
    """Fill w(y - p) and wp(1 - p) at p = expit(eta + shift); return the log likelihood.

    exp and log1p are series, exact to rounding, because calls into the C library would keep the
    loop from using vector instructions.
    """
    for i in range(len(eta)):
        x = max(-abs(eta[i] + shift), -700.0)
        k = np.floor(x * 1.4426950408889634 + 0.5)
        x = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
        power = np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
        work[i] = _series(_EXP_SERIES, x) * power
    for i in range(len(eta)):
        e, sign = work[i], 2.0 * y[i] - 1.0
        margin = (eta[i] + shift) * sign
        # log(1 + e) is 2 atanh(s), plus log 2 if 1 + e is first halved to keep s small.
        halved = 1.0 if e > 0.41421356237309503 else 0.0
        below = e + 2.0 + halved
        inverse = 1.0 / (below * (1.0 + e))
        s, likelier = (e - halved) * (inverse * (1.0 + e)), inverse * below
        log = 2.0 * s * _series(_ATANH_SERIES, s * s) + halved * 0.6931471805599453
        residual[i] = w[i] * sign * (e * likelier if margin >= 0.0 else likelier)
        variance[i] = w[i] * e * likelier * likelier
        work[i] = w[i] * (min(margin, 0.0) - log)
    return total(work[: len(eta)])


@compiled
def scaled(amounts: Floats, values: Floats, lines: Integers, low: int, room: Floats) -> Floats:
    """The amounts from row `low` on, times some lines, padded with -1. It may be made in `room`."""
    first = amounts[low : low + len(room)]
    if len(lines) == 0 or lines[0] < 0:
        return first
    factor = values[lines[0], low:]
    for i in range(len(first)):
        room[i] = first[i] * factor[i]
    for line in lines[1:]:
        if line >= 0:
            factor = values[line, low:]
            for i in range(len(first)):
                room[i] *= factor[i]
    return room[: len(first)]


@compiled
def product(values: Floats, lines: Integers, low: int, room: Floats) -> Floats:
    """The product of some lines from row `low` on, which is 1 if there are none."""
    if lines[0] < 0:
        room[:] = 1.0
        return room
    return scaled(values[lines[0]], values, lines[1:], low, room)
