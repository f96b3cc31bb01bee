"""The compiled loops over rows.

A design reaches them as `cells[block, row]`, the row's cell in each block's table, and
`values[k, row]`, the multiplier of the last `len(values)` blocks. `offsets` says where each
block's table begins in one long array.
"""

from collections.abc import Callable
from math import factorial
from typing import Any, TypeVar, cast

import numba
import numpy as np

from fullcount.arrays import Floats, Integers

Function = TypeVar("Function", bound=Callable[..., Any])

STRIP = 1024  # rows handled at a time, so that their working arrays stay in the fastest cache
LANES = 4

_EXP_SERIES = np.array([1 / factorial(power) for power in range(13, -1, -1)])
_ATANH_SERIES = np.array([1 / power for power in range(33, 0, -2)])


def compiled(function: Function) -> Function:
    jit = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract"})
    return cast(Function, jit(function))


@numba.njit(nogil=True, cache=True, fastmath={"reassoc"})
def _total(values: Floats) -> float:
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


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
        margin = (eta[i] + shift) * (2.0 * y[i] - 1.0)
        x = max(-abs(margin), -700.0)
        k = np.floor(x * 1.4426950408889634 + 0.5)
        x = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
        e = 0.0
        for term in range(14):
            e = e * x + _EXP_SERIES[term]
        e *= np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
        s = e / (2.0 + e)
        series = 0.0
        for term in range(17):
            series = series * (s * s) + _ATANH_SERIES[term]
        likelier = 1.0 / (1.0 + e)
        miss = e * likelier if margin >= 0.0 else likelier
        residual[i] = w[i] * miss * (2.0 * y[i] - 1.0)
        variance[i] = w[i] * e * likelier * likelier
        work[i] = w[i] * (min(margin, 0.0) - 2.0 * s * series)
    return _total(work[: len(eta)])


@compiled
def gather(
    cells: Integers, values: Floats, offsets: Integers, table: Floats, low: int, eta: Floats
) -> None:
    """Fill `eta` with the linear predictor of the rows from `low` on."""
    plain = len(cells) - len(values)
    for start in range(0, len(eta), STRIP):
        out = eta[start : start + STRIP]
        out[:] = 0.0
        for block in range(len(cells)):
            part, cell = table[offsets[block] :], cells[block, low + start :]
            if block < plain:
                for i in range(len(out)):
                    out[i] += part[cell[i]]
            elif offsets[block + 1] - offsets[block] == 1:
                slope, value = part[0], values[block - plain, low + start :]
                for i in range(len(out)):
                    out[i] += slope * value[i]
            else:
                value = values[block - plain, low + start :]
                for i in range(len(out)):
                    out[i] += part[cell[i]] * value[i]


@compiled
def scatter(
    cells: Integers, values: Floats, offsets: Integers, amounts: Floats, low: int, table: Floats
) -> None:
    """Add the amounts of the rows from `low` on to their cells.

    Neighbouring rows often share a cell, so the table has `LANES` copies, which they take in turn.
    """
    plain, scaled = len(cells) - len(values), np.empty(STRIP)
    for start in range(0, len(amounts), STRIP):
        amount = amounts[start : start + STRIP]
        for block in range(len(cells)):
            add, cell = amount, cells[block, low + start :]
            if block >= plain:
                add, value = scaled[: len(amount)], values[block - plain, low + start :]
                for i in range(len(add)):
                    add[i] = amount[i] * value[i]
            if offsets[block + 1] - offsets[block] == 1:
                table[offsets[block], 0] += _total(add)
                continue
            part = table[offsets[block] :].reshape(-1)
            for i in range(len(add) // LANES):
                for lane in range(LANES):
                    row = LANES * i + lane
                    part[np.uint64(cell[row]) * np.uint64(LANES) + np.uint64(lane)] += add[row]
            for row in range(len(add) - len(add) % LANES, len(add)):
                table[offsets[block] + cell[row], 0] += add[row]


@compiled
def logistic_pass(
    cells: Integers,
    values: Floats,
    offsets: Integers,
    table: Floats,
    low: int,
    y: Floats,
    w: Floats,
    residual: Floats,
    variance: Floats,
    sums: Floats,
) -> float:
    """Predictor, likelihood and the residuals' cell sums, in one sweep over the rows from `low`."""
    eta, work, log_likelihood = np.empty(STRIP), np.empty(STRIP), 0.0
    for a in range(0, len(y), STRIP):
        b = min(a + STRIP, len(y))
        gather(cells, values, offsets, table, low + a, eta[: b - a])
        log_likelihood += bernoulli(
            eta[: b - a], 0.0, y[a:b], w[a:b], residual[a:b], variance[a:b], work
        )
        scatter(cells, values, offsets, residual[a:b], low + a, sums)
    return log_likelihood


@compiled
def cross_by_table(
    cells_a: Integers,
    starts_a: Integers,
    columns_a: Integers,
    cells_b: Integers,
    starts_b: Integers,
    columns_b: Integers,
    w: Floats,
    out: Floats,
) -> None:
    """Add A'WB to `out`: tabulate the weights by both blocks' cells, then sum into columns.

    Cell c of a block has ones in `columns[starts[c]:starts[c + 1]]`.
    """
    height, width = len(starts_a) - 1, len(starts_b) - 1
    table, stride = np.zeros(height * width), np.uint64(width)
    for i in range(len(w)):
        table[np.uint64(cells_a[i]) * stride + np.uint64(cells_b[i])] += w[i]
    half = np.zeros((len(out), width))
    for cell in range(height):
        line = table[cell * width : (cell + 1) * width]
        for k in range(starts_a[cell], starts_a[cell + 1]):
            into = half[columns_a[k]]
            for j in range(width):
                into[j] += line[j]
    for column in range(len(out)):
        line, into = half[column], out[column]
        for cell in range(width):
            if line[cell] != 0.0:
                for k in range(starts_b[cell], starts_b[cell + 1]):
                    into[columns_b[k]] += line[cell]


@compiled
def cross_by_rows(
    cells_a: Integers,
    starts_a: Integers,
    columns_a: Integers,
    cells_b: Integers,
    starts_b: Integers,
    columns_b: Integers,
    w: Floats,
    out: Floats,
) -> None:
    """Add A'WB to `out` row by row, for blocks whose joint table would outnumber the rows."""
    for i in range(len(w)):
        a, b = cells_a[i], cells_b[i]
        for j in range(starts_a[a], starts_a[a + 1]):
            for k in range(starts_b[b], starts_b[b + 1]):
                out[columns_a[j], columns_b[k]] += w[i]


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
            information = _total(v)
            step = (tau * _total(r) - u) / (1.0 + tau * information)
            if abs(step) < 1e-11:
                break
            low, high = (u, high) if step > 0.0 else (low, u)
            u += max(min(step, 3.0), -3.0)
            if not low < u < high:
                u = 0.5 * (low + high)
        for i in range(len(v)):
            p = outcome[i] - r[i] / max(weight[i], 1e-300)
            skew[i] = v[i] * (1.0 - 2.0 * p)
        third, spread = _total(skew), tau / (1.0 + tau * information)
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
