"""Which rows of some tables to hide, so that no subtraction gives a small count back.

A reader knows some sums: a table's total, and each margin that two tables share. The rows under
such a sum make a line. A line that has hidden rows needs two or more, which together hold twice the
threshold, and its smallest rows are hidden until it has them.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fullcount.arrays import Flags, Floats, Integers


def too_few(counts: Any, threshold: int) -> Flags:
    """Mark the counts that may not be shown. Zero describes nobody, so it may."""
    values = np.asarray(counts, dtype=float)
    return (values > 0) & (values < threshold)


def hidden_within(
    frame: pd.DataFrame,
    counts: Floats,
    threshold: int,
    groups: Sequence[Sequence[str]],
    given: Flags | bool = False,
) -> Flags:
    """Return the rows to hide, with those `given`, if the sums by each of `groups` are known.

    `counts` has a line for each row, and a column for each thing that is counted.
    """
    hidden = np.asarray(too_few(counts, threshold).any(axis=1) | given)
    if hidden.any():
        lines = [(np.arange(len(frame)), 2 * _numbers(frame[list(by)])) for by in groups]
        _protect(hidden, counts, lines, threshold)
    return hidden


def hidden_together(
    tables: Mapping[str, tuple[pd.DataFrame, Any]], threshold: int, classes: bool = False
) -> dict[str, Flags]:
    """Return the rows to hide in tables of the same records. Each is its labels and its counts.

    With `classes`, the last label is a class, and each domain's sum over the classes is known.
    """
    labels = [frame for frame, _ in tables.values()]
    counts = np.concatenate([[], *(counts for _, counts in tables.values())])[:, None]
    ends = np.cumsum([len(frame) for frame in labels], dtype=np.int64)
    hidden = too_few(counts[:, 0], threshold)
    if hidden.any():
        lines = _shared_lines(labels, np.split(np.arange(len(counts)), ends), classes)
        _protect(hidden, counts, list(lines), threshold)
    return dict(zip(tables, np.split(hidden, ends), strict=False))


def _shared_lines(
    labels: list[pd.DataFrame], rows: list[Integers], classes: bool
) -> Iterator[tuple[Integers, Integers]]:
    for frame, own in zip(labels, rows, strict=False):
        yield own, 2 * _numbers(frame.iloc[:, : -1 if classes else 0])
    for one, other in combinations(range(len(labels)), 2):
        if shared := [name for name in labels[one] if name in labels[other]]:
            both = pd.concat([labels[one][shared], labels[other][shared]])
            sides = np.repeat([0, 1], [len(rows[one]), len(rows[other])])
            yield np.concatenate([rows[one], rows[other]]), 2 * _numbers(both) + sides


def _numbers(labels: pd.DataFrame) -> Integers:
    if not labels.shape[1]:
        return np.zeros(len(labels), dtype=np.int64)
    groups = labels.groupby(list(labels), observed=True, dropna=False, sort=False)
    return np.asarray(groups.ngroup(), dtype=np.int64)


def _protect(
    hidden: Flags, counts: Floats, lines: Sequence[tuple[Integers, Integers]], threshold: int
) -> None:
    """Add to `hidden`. `lines` has rows and their lines' numbers: 2n and 2n + 1 have one sum."""
    counts, before = np.nan_to_num(counts), -1
    # The rarest thing counted chooses first, or the row that has most of it would be the one to go.
    counts = counts[:, np.argsort(counts.sum(axis=0), kind="stable")]
    while hidden.sum() > before:
        before = int(hidden.sum())
        for rows, numbers in lines:
            for sizes in counts[rows].T:
                hidden[rows[_cover(hidden[rows], sizes, numbers, threshold)]] = True


def _cover(hidden: Flags, sizes: Floats, lines: Integers, threshold: int) -> Integers:
    """One more row for each line that gives too much away: its own, or else from its twin."""
    size = (lines.max(initial=0) | 1) + 1
    twin, free = np.arange(size) ^ 1, ~hidden & (sizes > 0)
    gone, held, spare = (np.bincount(lines, x, size) for x in (hidden, hidden * sizes, free))
    exposed = (held > 0) & (gone[twin] == 0) & ((gone == 1) | (held < 2 * threshold))
    wanted = exposed | (exposed & (spare == 0))[twin]
    choices = np.flatnonzero(free & wanted[lines])
    choices = choices[np.argsort(sizes[choices], kind="stable")]
    return choices[np.unique(lines[choices], return_index=True)[1]]
