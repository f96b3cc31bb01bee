"""The compiled loops that cross blocks, from which X'WX is made."""

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models.kernels import LANES, STRIP, compiled, dot, product, summing, total


@compiled
def tabulate(cells: Integers, size: int, amounts: Floats, values: Floats) -> Floats:
    """Each cell's sum of the amounts, times any `values`. Rows take `LANES` tables in turn."""
    if size == 1:
        return np.full(1, dot(amounts, values) if len(values) else total(amounts))
    table, lanes = np.zeros(size * LANES), np.uint64(LANES)
    for i in range(len(amounts)):
        amount = amounts[i] * values[i] if len(values) else amounts[i]
        table[cells[i] * lanes + np.uint64(i) % lanes] += amount
    sums = np.empty(size)
    for cell in range(size):
        sums[cell] = total(table[cell * LANES : (cell + 1) * LANES])
    return sums


@summing
def _add_four_dots(x: Floats, lines: Floats, out: Floats) -> None:
    a, b, c, d = 0.0, 0.0, 0.0, 0.0
    for i in range(len(x)):
        a += x[i] * lines[0, i]
        b += x[i] * lines[1, i]
        c += x[i] * lines[2, i]
        d += x[i] * lines[3, i]
    for k, value in enumerate((a, b, c, d)):
        out[k] += value


@compiled
def cross_dense(
    values: Floats, slopes_a: Integers, slopes_b: Integers, w: Floats, low: int
) -> Floats:
    """A'WB over the rows from `low` on, where each column is a product of lines of `values`."""
    same, strip = np.array_equal(slopes_a, slopes_b), STRIP // 4
    out, room = np.zeros((len(slopes_a), len(slopes_b) + 3)), np.empty(strip)
    a, b = np.zeros((len(slopes_a), strip)), np.zeros((4, strip))
    for start in range(0, len(w), strip):
        weight = w[start : start + strip]
        size = len(weight)
        for j in range(len(a)):
            value = product(values, slopes_a[j], low + start, room[:size])
            for i in range(size):
                a[j, i] = weight[i] * value[i]
        for first in range(0, len(slopes_b), 4):
            for k in range(min(4, len(slopes_b) - first)):
                value = product(values, slopes_b[first + k], low + start, room[:size])
                for i in range(size):
                    b[k, i] = value[i]
            for j in range(first if same else 0, len(a)):
                _add_four_dots(a[j, :size], b, out[j, first:])
    for j in range(len(a) if same else 0):
        out[:j, j] = out[j, :j]
    return out[:, : len(slopes_b)]


@compiled
def place(part: Floats, rows: Integers, columns: Integers, out: Floats) -> None:
    """Put a part of a symmetric matrix, and its transpose, among the zeros of `out`."""
    for j in range(len(rows)):
        for k in range(len(columns)):
            if part[j, k] != 0.0:
                out[rows[j], columns[k]] = out[columns[k], rows[j]] = part[j, k]


@compiled
def cross_by_table(
    cells_a: Integers,
    starts_a: Integers,
    columns_a: Integers,
    cells_b: Integers,
    starts_b: Integers,
    columns_b: Integers,
    values_b: Floats,
    w: Floats,
    out: Floats,
) -> None:
    """Add A'WB to `out`: tabulate the weights by both blocks' cells, then sum into columns.

    Cell c of a block has ones in `columns[starts[c]:starts[c + 1]]`. `values_b` may be empty.
    """
    height, width = len(starts_a) - 1, len(starts_b) - 1
    table, stride = np.zeros(height * width), np.uint64(width)
    for i in range(len(w)):
        amount = w[i] * values_b[i] if len(values_b) else w[i]
        table[np.uint64(cells_a[i]) * stride + np.uint64(cells_b[i])] += amount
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
    values_b: Floats,
    w: Floats,
    out: Floats,
) -> None:
    """Add A'WB to `out` row by row, for blocks whose joint table would outnumber the rows."""
    for i in range(len(w)):
        a, b = cells_a[i], cells_b[i]
        amount = w[i] * values_b[i] if len(values_b) else w[i]
        for j in range(starts_a[a], starts_a[a + 1]):
            for k in range(starts_b[b], starts_b[b + 1]):
                out[columns_a[j], columns_b[k]] += amount
