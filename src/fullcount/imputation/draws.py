"""Drawing a class for each record from its probabilities.

Random numbers are keyed on the seed, the repetition and the record's identifier.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fullcount.arrays import Floats, Integers
from fullcount.seeds import stream

Keys = NDArray[np.uint64]

UNDECIDED = -1
_DUST = 1e-12


def salt(seed: int, *names: str | int) -> np.uint64:
    """What the records' keys are mixed with for one purpose."""
    return np.uint64(stream(seed, "draw", *names).integers(2**64, dtype=np.uint64))


@njit(nogil=True, cache=True)
def _uniform(key: Any, salt: Any, number: int) -> float:
    """The record's uniform number of this rank, by the SplitMix64 mixing function."""
    bits = (key ^ salt) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@njit(nogil=True, cache=True)
def draw_independent(probabilities: Floats, keys: Keys, salt: np.uint64) -> Integers:
    """Give each record the first class whose cumulative probability exceeds its number."""
    drawn = np.zeros(len(keys), np.int16)
    for i in range(len(keys)):
        left = _uniform(keys[i], salt, 0)
        for k in range(probabilities.shape[1]):
            if probabilities[i, k] > 0:
                drawn[i] = k
                left -= probabilities[i, k]
                if left < 0:
                    break
    return drawn


@njit(nogil=True, cache=True)
def draw_balanced(
    chances: Floats, weight: Floats, cell: Integers, keys: Keys, salt: np.uint64, last: bool
) -> Integers:
    """Draw so that each cell's count of each class is its expected count, rounded up or down.

    This is dependent rounding. Records join a pool one by one. Wherever they and their possible
    classes form a loop, probability moves round it, one way or the other, by a fair bet that
    changes no class's weighted total and empties one entry. So every record keeps its chances,
    and the pool stays smaller than the number of classes. With unequal weights a total ends within
    a few records of its expectation.

    The rows of a cell must be together, and `chances` is overwritten. Unless this batch is the
    `last`, the final pool comes back `UNDECIDED`, to go in front of the next batch.
    """
    classes = chances.shape[1]
    drawn = np.full(len(keys), UNDECIDED, np.int16)
    pool, size = np.empty(classes + 1, np.int64), 0
    moves = np.empty((classes + 1, 3), np.int64)
    search = np.empty((4, classes + 1), np.int64)
    for i in range(len(keys)):
        pool[size] = i
        size, bets = _settle(chances, pool, size + 1, drawn), 0
        while size > 1 and drawn[i] == UNDECIDED:
            length = _loop(chances, pool, size, search, moves)
            if length == 0:
                break
            _bet(chances, weight, moves, length, _uniform(keys[i], salt, bets))
            size, bets = _settle(chances, pool, size, drawn), bets + 1
        if (cell[i + 1] != cell[i]) if i + 1 < len(keys) else last:
            key, bets = keys[pool[0]] if size else keys[i], classes
            while size:
                length = _path(chances, pool, size, moves)
                _bet(chances, weight, moves, length, _uniform(key, salt, bets))
                size, bets = _settle(chances, pool, size, drawn), bets + 1
    return drawn


@njit(nogil=True, cache=True, inline="always")
def _settle(chances: Floats, pool: Integers, size: int, drawn: Integers) -> int:
    """Take from the pool the records that have one class left, and return its new size."""
    kept = 0
    for j in range(size):
        row, possible, only = pool[j], 0, 0
        for k in range(chances.shape[1]):
            if chances[row, k] > 0:
                possible, only = possible + 1, k
        if possible > 1:
            pool[kept] = row
            kept += 1
        else:
            drawn[row] = only
    return kept


@njit(nogil=True, cache=True, inline="always")
def _put(moves: Integers, at: int, row: int, source: int, sink: int) -> int:
    moves[at, 0], moves[at, 1], moves[at, 2] = row, source, sink
    return at + 1


@njit(nogil=True, cache=True, inline="always")
def _loop(chances: Floats, pool: Integers, size: int, search: Integers, moves: Integers) -> int:
    """Find a loop through the newest record, breadth first from all its classes at once.

    Write it to `moves` as (record, class it gives up, class it takes), and return its length.
    """
    parent, through, queue, used = 0, 1, 2, 3  # the rows of `search`
    newest, classes, tail = pool[size - 1], chances.shape[1], 0
    for k in range(classes):
        search[through, k], search[used, k] = -1, 0
        if chances[newest, k] > 0:
            search[through, k], search[queue, tail] = newest, k
            tail += 1
    head = 0
    while head < tail:
        near = search[queue, head]
        head += 1
        for j in range(size - 1):
            row = pool[j]
            if search[used, j] or chances[row, near] == 0:
                continue
            search[used, j] = 1
            for far in range(classes):
                if far == near or chances[row, far] == 0:
                    continue
                if search[through, far] < 0:
                    search[parent, far], search[through, far], search[queue, tail] = near, row, far
                    tail += 1
                    continue
                length, a, b = _put(moves, 0, row, near, far), near, far
                while search[through, a] != newest:
                    length = _put(moves, length, search[through, a], search[parent, a], a)
                    a = search[parent, a]
                while search[through, b] != newest:
                    length = _put(moves, length, search[through, b], b, search[parent, b])
                    b = search[parent, b]
                return _put(moves, length, newest, b, a)
    return 0


@njit(nogil=True, cache=True)
def _path(chances: Floats, pool: Integers, size: int, moves: Integers) -> int:
    """In a pool without loops, find a path between two classes that each have one record."""
    possible = chances[pool[:size]] > 0
    near, length = int(np.argmax(possible.sum(axis=0) == 1)), 0
    while possible[:, near].any():
        j = np.argmax(possible[:, near])
        possible[j, near] = False
        far = int(np.argmax(possible[j]))
        possible[j] = False
        length, near = _put(moves, length, pool[j], near, far), far
    return length


@njit(nogil=True, cache=True, inline="always")
def _bet(chances: Floats, weight: Floats, moves: Integers, length: int, uniform: float) -> None:
    """Move as much as possible forwards or backwards, with odds that make the mean move 0."""
    forwards = backwards = np.inf
    for m in range(length):
        row = moves[m, 0]
        forwards = min(forwards, weight[row] * chances[row, moves[m, 1]])
        backwards = min(backwards, weight[row] * chances[row, moves[m, 2]])
    amount = forwards if uniform * (forwards + backwards) < backwards else -backwards
    for m in range(length):
        row = moves[m, 0]
        for k, sign in ((moves[m, 1], -1.0), (moves[m, 2], 1.0)):
            moved = chances[row, k] + sign * amount / weight[row]
            chances[row, k] = moved if moved > _DUST else 0.0
