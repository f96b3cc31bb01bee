"""The compiled loops that cross blocks, from which X'WX is made."""

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models.kernels import LANES, STRIP, compiled, dot, product, total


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


@compiled
def cross_dense(
    values: Floats, slopes_a: Integers, slopes_b: Integers, w: Floats, low: int
) -> Floats:
    """A'WB over the rows from `low` on, where each column is a product of lines of `values`."""
    out, strip = np.zeros((len(slopes_a), len(slopes_b))), STRIP // 8
    a, b, room = np.zeros((len(slopes_a), strip)), np.zeros((len(slopes_b), strip)), np.empty(strip)
    for start in range(0, len(w), strip):
        size = min(strip, len(w) - start)
        weight, a[:, size:] = w[start:], 0.0
        for j in range(len(a)):
            value, line = product(values, slopes_a[j], low + start, room[:size]), a[j]
            for i in range(size):
                line[i] = weight[i] * value[i]
        for k in range(len(b)):
            value, line = product(values, slopes_b[k], low + start, room[:size]), b[k]
            for i in range(size):
                line[i] = value[i]
        out += a @ b.T
    return out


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
