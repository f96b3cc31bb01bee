"""The compiled sweeps over rows.

A design reaches them as `cells[block, row]`, the row's cell in each block's table, which begins
at `offsets[block]` in one long array. The last `len(slopes)` blocks are multiplied by the lines
`slopes[k]` of `values`. Those that are purely continuous come last, and are not in `cells`.
"""

from collections.abc import Callable
from math import factorial
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba
import numpy as np

from fullcount.arrays import Floats, Integers

Function = TypeVar("Function", bound=Callable[..., Any])

STRIP = 4096  # rows handled at a time, so that their working arrays stay in the cache
LANES = 4

_VERSION = crc32(Path(__file__).read_bytes())

# Even and odd terms are summed apart, which halves the chain of steps that wait for each other.
_EXP_SERIES = np.array([[1 / factorial(n), 1 / factorial(n + 1)] for n in range(12, -1, -2)])
_ATANH_SERIES = np.array([[1 / n, 1 / (n + 2)] for n in range(17, 0, -4)])


def compiled(function: Function) -> Function:
    return _cached(function, error_model="numpy", fastmath={"contract"})


def summing(function: Function) -> Function:
    """Compile a loop whose sums may be taken in any fixed order, so that it can use vectors."""
    return _cached(function, fastmath={"reassoc", "contract"})


def _cached(function: Function, **options: Any) -> Function:
    """numba checks only a function's own file, so its name says which of these kernels it holds."""
    if function.__module__ != __name__:
        function.__qualname__ += f"_{_VERSION:08x}"
    return cast(Function, numba.njit(nogil=True, cache=True, **options)(function))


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


@numba.njit(inline="always")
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


@compiled
def _four(
    cells: Integers, offsets: Integers, table: Floats, block: int, low: int
) -> tuple[Any, ...]:
    """Four blocks' cells from row `low` on, and their tables. The last block fills any gap.

    A loop that serves several blocks reads each row's sum or amount once, and overlaps their waits.
    """
    b, c, d = (
        min(block + 1, len(cells) - 1),
        min(block + 2, len(cells) - 1),
        min(block + 3, len(cells) - 1),
    )
    return (
        (cells[block, low:], cells[b, low:], cells[c, low:], cells[d, low:]),
        (table[offsets[block] :], table[offsets[b] :], table[offsets[c] :], table[offsets[d] :]),
    )


@compiled
def _alike(values: Floats, slopes: Integers, first: int, low: int) -> tuple[Any, ...]:
    """Up to four slopes in a row that differ only in their first line: how many, and those lines.

    They are crossed with the lines that they share in one loop. The last fills any gap.
    """
    last = first
    while last + 1 < min(first + 4, len(slopes)):
        differ = False
        for place in range(1, slopes.shape[1]):
            differ |= slopes[last + 1, place] != slopes[first, place]
        if differ:
            break
        last += 1
    b, c = min(first + 1, last), min(first + 2, last)
    return last + 1 - first, (
        values[slopes[first, 0], low:],
        values[slopes[b, 0], low:],
        values[slopes[c, 0], low:],
        values[slopes[last, 0], low:],
    )


@summing
def _four_dots(amount: Floats, shared: Floats, lines: tuple[Floats, ...]) -> tuple[float, ...]:
    (a, b, c, d), p, q, r, s = lines, 0.0, 0.0, 0.0, 0.0
    for i in range(len(amount)):
        x = amount[i] * shared[i]
        p, q, r, s = p + x * a[i], q + x * b[i], r + x * c[i], s + x * d[i]
    return p, q, r, s


@compiled
def gather(
    cells: Integers,
    values: Floats,
    slopes: Integers,
    offsets: Integers,
    table: Floats,
    low: int,
    eta: Floats,
) -> None:
    """Fill `eta` with the linear predictor of the rows from `low` on."""
    plain, room = len(offsets) - 1 - len(slopes), np.empty(STRIP)
    for start in range(0, len(eta), STRIP):
        out = eta[start : start + STRIP]
        out[:] = 0.0
        for block in range(0, plain, 4):
            (a, b, c, d), (of_a, of_b, of_c, of_d) = _four(
                cells, offsets, table, block, low + start
            )
            for i in range(len(out)):
                running = out[i] + of_a[a[i]]
                if block + 1 < plain:
                    running += of_b[b[i]]
                if block + 2 < plain:
                    running += of_c[c[i]]
                if block + 3 < plain:
                    running += of_d[d[i]]
                out[i] = running
        for block in range(plain, len(cells)):
            part, cell = table[offsets[block] :], cells[block, low + start :]
            value = product(values, slopes[block - plain], low + start, room[: len(out)])
            for i in range(len(out)):
                out[i] += part[cell[i]] * value[i]
        block = len(cells)
        while block < len(offsets) - 1:
            count, (x, y, z, t) = _alike(values, slopes, block - plain, low + start)
            shared = product(values, slopes[block - plain, 1:], low + start, room[: len(out)])
            part = table[offsets[block] :]
            p, q = part[0], part[1] if count > 1 else 0.0
            r, s = part[2] if count > 2 else 0.0, part[3] if count > 3 else 0.0
            for i in range(len(out)):
                out[i] += shared[i] * (p * x[i] + q * y[i] + r * z[i] + s * t[i])
            block += count


@compiled
def scatter(
    cells: Integers,
    values: Floats,
    slopes: Integers,
    offsets: Integers,
    amounts: Floats,
    low: int,
    table: Floats,
) -> None:
    """Add the amounts of the rows from `low` on to their cells."""
    plain, room = len(offsets) - 1 - len(slopes), np.empty(STRIP)
    for start in range(0, len(amounts), STRIP):
        amount = amounts[start : start + STRIP]
        for block in range(0, plain, 4):
            (a, b, c, d), (of_a, of_b, of_c, of_d) = _four(
                cells, offsets, table, block, low + start
            )
            for i in range(len(amount)):
                add = amount[i]
                of_a[a[i]] += add
                if block + 1 < plain:
                    of_b[b[i]] += add
                if block + 2 < plain:
                    of_c[c[i]] += add
                if block + 3 < plain:
                    of_d[d[i]] += add
        for block in range(plain, len(cells)):
            part, cell = table[offsets[block] :], cells[block, low + start :]
            value = product(values, slopes[block - plain], low + start, room[: len(amount)])
            for i in range(len(amount)):
                part[cell[i]] += amount[i] * value[i]
        block = len(cells)
        while block < len(offsets) - 1:
            count, lines = _alike(values, slopes, block - plain, low + start)
            shared = product(values, slopes[block - plain, 1:], low + start, room[: len(amount)])
            sums = _four_dots(amount, shared, lines)
            for k in range(count):
                table[offsets[block + k]] += sums[k]
            block += count


@compiled
def scatter_pieces(
    cells: Integers,
    values: Floats,
    slopes: Integers,
    offsets: Integers,
    amounts: Floats,
    cuts: Integers,
    sums: Floats,
) -> None:
    """Add the amounts of each piece between `cuts` to its own line of `sums`."""
    for piece in range(len(sums)):
        low, high = cuts[piece], cuts[piece + 1]
        scatter(cells, values, slopes, offsets, amounts[low:high], low, sums[piece])


@compiled
def logistic_pass(
    cells: Integers,
    values: Floats,
    slopes: Integers,
    offsets: Integers,
    table: Floats,
    y: Floats,
    w: Floats,
    residual: Floats,
    variance: Floats,
    cuts: Integers,
    sums: Floats,
    log_likelihoods: Floats,
) -> None:
    """Predictor, likelihood and the residuals' cell sums, in one sweep over each piece."""
    eta, work = np.empty(STRIP), np.empty(STRIP)
    for piece in range(len(sums)):
        for a in range(cuts[piece], cuts[piece + 1], STRIP):
            b = min(a + STRIP, cuts[piece + 1])
            gather(cells, values, slopes, offsets, table, a, eta[: b - a])
            log_likelihoods[piece] += bernoulli(
                eta[: b - a], 0.0, y[a:b], w[a:b], residual[a:b], variance[a:b], work
            )
            scatter(cells, values, slopes, offsets, residual[a:b], a, sums[piece])


@compiled
def to_cells(starts: Integers, columns: Integers, beta: Floats) -> Floats:
    """Each cell's sum of coefficients. It has ones in `columns[starts[cell]:starts[cell + 1]]`."""
    table = np.zeros(len(starts) - 1)
    for cell in range(len(table)):
        for place in range(starts[cell], starts[cell + 1]):
            table[cell] += beta[columns[place]]
    return table


@compiled
def to_columns(starts: Integers, columns: Integers, tables: Floats, size: int) -> Floats:
    """The transpose of `to_cells`, on the sum of some tables."""
    totals = np.zeros(size)
    for cell in range(len(starts) - 1):
        amount = 0.0
        for table in range(len(tables)):
            amount += tables[table, cell]
        for place in range(starts[cell], starts[cell + 1]):
            totals[columns[place]] += amount
    return totals


@compiled
def number_cells(
    codes: Integers, lines: Integers, bases: Integers, copies: int, out: Integers
) -> None:
    """Read lines of `codes` as digits, after a first digit that the rows take in turn."""
    turns = (np.arange(STRIP) % copies).astype(np.uint16)
    for low in range(0, len(out), STRIP):
        cells = out[low : low + STRIP]
        for i in range(len(cells)):
            cells[i] = turns[i]
        for k in range(len(lines)):
            digits, base = codes[lines[k], low:], np.uint16(bases[k])
            for i in range(len(cells)):
                cells[i] = cells[i] * base + digits[i]


@compiled
def area_modes(
    starts: Integers,
    eta: Floats,
    y: Floats,
    w: Floats,
    tau: float,
    modes: Floats,
    sums: Floats,
    residual: Floats,
    variance: Floats,
) -> None:
    """Move each area's effect to its conditional mode, given the effects' variance `tau`.

    `sums[area]` gets the log likelihood, sum wv and sum wv(1 - 2p) there. `residual` gets the
    derivative of the Laplace likelihood in each row's predictor, log-determinant included.
    """
    for area in range(len(modes)):
        a, b = starts[area], starts[area + 1]
        r, v, skew = residual[a:b], variance[a:b], np.empty(b - a)
        outcome, weight = y[a:b], w[a:b]
        u, low, high = modes[area], -np.inf, np.inf
        log_likelihood, information = 0.0, 0.0
        for _ in range(200):
            log_likelihood = bernoulli(eta[a:b], u, outcome, weight, r, v, skew)
            information = total(v)
            step = (tau * total(r) - u) / (1.0 + tau * information)
            if abs(step) < 1e-11:
                break
            low, high = (u, high) if step > 0.0 else (low, u)
            u += max(min(step, 3.0), -3.0)
            if not low < u < high:
                u = 0.5 * (low + high)
        for i in range(len(v)):
            p = outcome[i] - r[i] / max(weight[i], 1e-300)
            skew[i] = v[i] * (1.0 - 2.0 * p)
        third, spread = total(skew), tau / (1.0 + tau * information)
        for i in range(len(v)):
            r[i] += 0.5 * spread * (spread * third * v[i] - skew[i])
        modes[area] = u
        sums[area, 0], sums[area, 1], sums[area, 2] = log_likelihood, information, third


@compiled
def area_likelihoods(
    starts: Integers, eta: Floats, y: Floats, w: Floats, effects: Floats
) -> Floats:
    """The log likelihood of each area's rows at each of `effects[area]`."""
    result = np.empty_like(effects)
    for area in range(len(effects)):
        a, b = starts[area], starts[area + 1]
        work = np.empty((3, b - a))
        for k in range(effects.shape[1]):
            result[area, k] = bernoulli(
                eta[a:b], effects[area, k], y[a:b], w[a:b], work[0], work[1], work[2]
            )
    return result
