"""The compiled loop that weights each census record under every replicate."""

from math import factorial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fullcount.arrays import Flags, Floats, Integers
from fullcount.models.compiling import compiled

Singles = NDArray[np.float32]

TABLES = 4  # that one call adds to; a fixed number, so that the loop is compiled once

_ONE, _HALF, _LIMIT = np.float32(1), np.float32(0.5), np.float32(20)
_LOG2_E, _LN_2 = np.float32(1 / np.log(2)), np.float32(np.log(2))
_EXP_SERIES = tuple(np.float32(1 / factorial(power)) for power in range(6, -1, -1))


@compiled
def add_replicates(
    cells: Integers,
    offsets: Integers,
    slopes: Integers,
    values: Singles,
    moves: Singles,
    ends: Integers,
    odds: Singles,
    shares: Singles,
    correcting: Flags,
    dependence: Any,
    domains: Integers,
    sums: tuple[Floats, ...],
) -> None:
    """Add each record's replicate weights to row `domains[k, record]` of `sums[k]`.

    Replicates are the inner axis. A model has the blocks up to `ends[model]`; in each, a record's
    predictor moves by row `offsets[block] + cells[block, record]` of `moves`, times row
    `slopes[block]` of `values` if that is not -1. `correcting` marks the models of g. A weight
    is exact to single precision, and the sums are in double.
    """
    width = moves.shape[1]
    shift, weight = np.empty(width, np.float32), np.empty(width, np.float32)
    chances = np.empty((2, width), np.float32)
    p, g = chances[0], chances[1]
    no_p, no_g = np.float32(correcting.all()), np.float32(not correcting.any())
    for record in range(cells.shape[1]):
        for b in range(width):
            p[b], g[b] = no_p, no_g
        for model in range(len(ends)):
            for b in range(width):
                shift[b] = 0
            for block in range(ends[model - 1] if model else 0, ends[model]):
                row = np.uint64(offsets[block] + cells[block, record])
                value = values[slopes[block], record] if slopes[block] >= 0 else _ONE
                for b in range(width):
                    shift[b] -= moves[row, b] * value
            against, share = odds[model, record], shares[model]
            side = np.uint64(correcting[model])
            for b in range(width):
                x = max(min(shift[b], _LIMIT), -_LIMIT)
                k = np.floor(x * _LOG2_E + _HALF)
                x -= k * _LN_2
                e = np.float32(0)
                for coefficient in _EXP_SERIES:
                    e = e * x + coefficient
                e *= np.int32((np.int32(k) + 127) << 23).view(np.float32)
                chances[side, b] += share / (_ONE + against * e)
        for b in range(width):
            weight[b] = g[b] * (dependence / p[b] + (_ONE - dependence))
        for table in range(len(domains)):
            into, row = sums[table], np.uint64(domains[table, record])
            for b in range(width):
                into[row, b] += weight[b]
