"""The compiled loops that cross blocks, from which X'WX is made.

The weights `w` are multiplied, a strip at a time, by the `lines` of `values` that the blocks have.
"""

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.models.compiling import compiled, summing
from fullcount.models.vector_kernels import LANES, STRIP, product, scaled, total

NO_LINES = np.zeros((0, 0)), np.zeros(0, dtype=np.int64)
TABLE_CELLS = 2**22
PAIRED_CELLS = 2**18  # up to here, two partners share a table and a pass over the rows
DENSE_STRIP = 1032  # not a power of two, so that its lines do not compete for places in the cache

Four = tuple[float, float, float, float]
OneBlock = tuple[Integers, Integers, Integers, Integers, Integers]
AllBlocks = tuple[Integers, Floats, Integers, Integers, Integers, Integers, Integers, Integers]


@compiled
def tabulate(cells: Integers, size: int, w: Floats, values: Floats, lines: Integers) -> Floats:
    """Each cell's sum of the weights. Rows take `LANES` tables in turn."""
    table, lanes, room = np.zeros(size * LANES), np.uint64(LANES), np.empty(STRIP)
    for low in range(0, len(w), STRIP):
        amounts, cell = scaled(w, values, lines, low, room), cells[low:]
        if size == 1:
            table[0] += total(amounts)
            continue
        for i in range(len(amounts)):
            table[cell[i] * lanes + np.uint64(i) % lanes] += amounts[i]
    sums = np.empty(size)
    for place in range(size):
        sums[place] = total(table[place * LANES : (place + 1) * LANES])
    return sums


@summing
def _plus(sums: Four, x: float, ys: Four) -> Four:
    return sums[0] + x * ys[0], sums[1] + x * ys[1], sums[2] + x * ys[2], sums[3] + x * ys[3]


@summing
def _add_tile(a: Floats, b: Floats, out: Floats) -> None:
    """Add the products of four lines with four others. The sixteen sums stay in registers."""
    p = q = r = s = 0.0, 0.0, 0.0, 0.0
    for i in range(a.shape[1]):
        ys = b[0, i], b[1, i], b[2, i], b[3, i]
        p, q = _plus(p, a[0, i], ys), _plus(q, a[1, i], ys)
        r, s = _plus(r, a[2, i], ys), _plus(s, a[3, i], ys)
    for j, sums in enumerate((p, q, r, s)):
        for k in range(4):
            out[j, k] += sums[k]


@compiled
def cross_dense(
    values: Floats,
    columns: Integers,
    cells: Integers,
    slopes: Integers,
    offsets: Integers,
    marks: Integers,
    twins: bool,
    w: Floats,
    low: int,
    high: int,
) -> Floats:
    """Sum W times `columns`, which are products of lines, times the columns of small blocks.

    Block b has the lines `slopes[b]`, and its columns begin at `offsets[b]`. Each has ones in the
    cells that are the bits of its mark. Blocks beyond `cells` are purely continuous, and with
    `twins` the last of them are the columns themselves. Only the rows from `low` to `high` count.
    """
    count, size = len(columns), offsets[-1]
    square = size - count if twins else size  # from here on, half of the products are mirrored
    a, b = np.zeros((count + 3, DENSE_STRIP)), np.zeros((size + 3, DENSE_STRIP))
    out, room = np.zeros((len(a), len(b))), np.empty(DENSE_STRIP)
    for start in range(low, high, DENSE_STRIP):
        rows = min(DENSE_STRIP, high - start)
        a[:, rows:] = 0.0
        for j in range(count):
            scaled(w, values, columns[j], start, a[j, :rows])
        for block, lines in enumerate(slopes):
            value = product(values, lines, start, room[:rows])
            if block >= len(cells):
                into = b[offsets[block]]
                for i in range(rows):
                    into[i] = value[i]
                continue
            cell = cells[block, start:]
            for column in range(offsets[block], offsets[block + 1]):
                into, mark = b[column], marks[column]
                for i in range(rows):
                    into[i] = value[i] * ((mark >> cell[i]) & 1 != 0)
        for k in range(0, size, 4):
            for j in range(max(k - square, 0), count, 4):
                _add_tile(a[j:], b[k:], out[j:, k:])
    for k in range(size - square):
        out[:k, square + k] = out[k, square : square + k]
    return out[:count, :size]


@compiled
def cross_blocks(
    block: OneBlock, packed: AllBlocks, partners: Integers, own: int, w: Floats, out: Floats
) -> None:
    """Cross one block with `partners` among a packing's, each pair in the quickest way.

    Block b's `ones` are columns of `out`, and it has `columns[ends[b]:ends[b + 1]]` in all.
    """
    cells_a, starts_a, ones_a, lines_a, rows = block
    cells, values, slopes, offsets, starts, ones, ends, columns = packed
    height, rows_a = len(starts_a) - 1, np.empty(len(ones_a), np.uint32)
    for k in range(len(ones_a)):
        rows_a[k] = rows[ones_a[k]]
    place = 0
    while place < len(partners):
        b = partners[place]
        end = b + 1 + _pairs_up(partners, place, own, slopes, offsets, height, len(w))
        place += end - b
        starts_b = starts[offsets[b] : offsets[end] + 1]
        width, lines = len(starts_b) - 1, np.empty(len(lines_a) + slopes.shape[1], np.int64)
        for k in range(len(lines)):
            lines[k] = lines_a[k] if k < len(lines_a) else slopes[b, k - len(lines_a)]
        if b == own or width == 1:  # one block's cells say it all
            table = tabulate(cells_a, height, w, values, lines)
            cross_by_cells(table, starts_a, rows_a, starts_b, ones, out)
        elif height == 1:
            table = tabulate(cells[b], width, w, values, lines)
            cross_by_cells(table, starts_a, rows_a, starts_b, ones, out)
        elif height * width <= min(2 * len(w), TABLE_CELLS):
            split = offsets[b + 1] - offsets[b]
            table = _joint_table(cells_a, height, cells[b:end], split, width, w, values, lines)
            cross_by_table(table, starts_a, ones_a, rows, starts_b, ones, out)
        else:
            cross_by_rows(
                cells_a, starts_a, rows_a, cells[b], starts_b, ones, w, values, lines, out
            )
        if own >= 0 and b != own:
            mirror(rows, columns[ends[b] : ends[end]], out)


@compiled
def _pairs_up(
    partners: Integers,
    place: int,
    own: int,
    slopes: Integers,
    offsets: Integers,
    height: int,
    rows: int,
) -> bool:
    """Whether the next partner is this one's neighbour, and both can be in one joint table."""
    b = partners[place]
    if place + 1 == len(partners) or partners[place + 1] != b + 1 or b <= own <= b + 1:
        return False
    for k in range(slopes.shape[1]):
        if slopes[b, k] != slopes[b + 1, k]:
            return False
    first, second = offsets[b + 1] - offsets[b], offsets[b + 2] - offsets[b + 1]
    fits = height * (first + second) <= min(2 * rows, PAIRED_CELLS)
    return bool(fits and min(height, first, second) > 1)


@compiled
def mirror(rows: Integers, columns: Integers, out: Floats) -> None:
    """Copy a part of a symmetric matrix to its transposed place, which holds zeros."""
    for row in rows:
        for column in columns:
            if out[row, column] != 0.0:
                out[column, row] = out[row, column]


@compiled
def cross_by_cells(
    table: Floats,
    starts_a: Integers,
    columns_a: Integers,
    starts_b: Integers,
    columns_b: Integers,
    out: Floats,
) -> None:
    """Add A'WB to `out`, where each block has either the table's cells or a single one."""
    for cell in range(len(table)):
        a, b = min(cell, len(starts_a) - 2), min(cell, len(starts_b) - 2)
        for j in range(starts_a[a], starts_a[a + 1]):
            for k in range(starts_b[b], starts_b[b + 1]):
                out[columns_a[j], columns_b[k]] += table[cell]


@compiled
def _joint_table(
    cells_a: Integers,
    height: int,
    cells_b: Integers,
    split: int,
    width: int,
    w: Floats,
    values: Floats,
    lines: Integers,
) -> Floats:
    """The weights by one block's cells and those of one or two others, side by side at `split`."""
    table, stride, room = np.zeros(height * width), np.uint64(width), np.empty(STRIP)
    beside = table[split:]
    for low in range(0, len(w), STRIP):
        amounts = scaled(w, values, lines, low, room)
        a, b, c = cells_a[low:], cells_b[0, low:], cells_b[-1, low:]
        if len(cells_b) == 1:
            for i in range(len(amounts)):
                table[np.uint64(a[i]) * stride + np.uint64(b[i])] += amounts[i]
            continue
        for i in range(len(amounts)):
            line, amount = np.uint64(a[i]) * stride, amounts[i]
            table[line + np.uint64(b[i])] += amount
            beside[line + np.uint64(c[i])] += amount
    return table


@compiled
def cross_by_table(
    table: Floats,
    starts_a: Integers,
    columns_a: Integers,
    rows: Integers,
    starts_b: Integers,
    columns_b: Integers,
    out: Floats,
) -> None:
    """Add A'WB to `rows` of `out`, given the weights by both sides' cells.

    Cell c of a block has ones in `columns[starts[c]:starts[c + 1]]`.
    """
    height, width = len(starts_a) - 1, len(starts_b) - 1
    half = np.zeros((len(rows), width))
    for cell in range(height):
        line = table[cell * width : (cell + 1) * width]
        for k in range(starts_a[cell], starts_a[cell + 1]):
            into = half[columns_a[k]]
            for j in range(width):
                into[j] += line[j]
    for column in range(len(rows)):
        line, into = half[column], out[rows[column]]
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
    values: Floats,
    lines: Integers,
    out: Floats,
) -> None:
    """Add A'WB to `out` row by row, for blocks whose joint table would outnumber the rows."""
    room = np.empty(STRIP)
    for low in range(0, len(w), STRIP):
        amounts = scaled(w, values, lines, low, room)
        for i in range(len(amounts)):
            a, b = cells_a[low + i], cells_b[low + i]
            for j in range(starts_a[a], starts_a[a + 1]):
                for k in range(starts_b[b], starts_b[b + 1]):
                    out[columns_a[j], columns_b[k]] += amounts[i]
