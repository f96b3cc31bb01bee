"""The compiled sweeps over rows.

A design reaches them as `cells[block, row]`, the row's cell in each block's table, which begins
at `offsets[block]` in one long array. The last `len(slopes)` blocks are multiplied by the lines
`slopes[k]` of `values`. Those that are purely continuous come last, and are not in `cells`.
"""

from typing import Any

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models.compiling import compiled, summing
from fullcount.models.vector_kernels import STRIP, bernoulli, product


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
    turns = np.empty(min(STRIP, len(out)), np.uint16)
    for i in range(len(turns)):
        turns[i] = i % copies
    for low in range(0, len(out), STRIP):
        cells = out[low : low + STRIP]
        for i in range(len(cells)):
            cells[i] = turns[i]
        for k in range(len(lines)):
            digits, base = codes[lines[k], low:], np.uint16(bases[k])
            for i in range(len(cells)):
                cells[i] = cells[i] * base + digits[i]
