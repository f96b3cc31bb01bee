"""The smallest merge of levels that leaves both outcomes in every cell that is needed."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations
from math import prod

import numpy as np

from fullcount.arrays import Flags, Floats
from fullcount.models.rows import Rows
from fullcount.models.terms import Term
from fullcount.selection.sample import Merges

Groups = list[list[int]]

# Up to these numbers of levels, every grouping of a variable is considered.
EXACT_UNORDERED = 8
EXACT_ORDERED = 120


def faulty(tables: Floats, needed: Flags) -> Flags:
    """The needed cells that lack an outcome in one of the outcome tables along axis 0."""
    return np.asarray(needed & ~(tables > 0).all(axis=(0, 1)))


def cure(
    tables: Floats, needed: Flags, ordered: Sequence[bool], fewest: int
) -> list[Groups] | None:
    """Group each variable's levels so that no cell is faulty, keeping `fewest` levels or more.

    The smallest merge is the one that leaves the most cells. Each variable is tried alone and all
    together, greedily; then each is regrouped as finely as the others' groups allow.
    """
    axes = list(range(needed.ndim))
    choices = [[axis] for axis in axes] + ([axes] if len(axes) > 1 else [])
    cures = [_greedy(tables, needed, ordered, fewest, choice) for choice in choices]
    found = [_refined(tables, needed, ordered, groups) for groups in cures if groups is not None]
    return max(found, key=lambda groups: prod(map(len, groups)), default=None)


def joined(*settings: Mapping[str, Sequence[Sequence[str]]]) -> Merges:
    """Several `merge` settings as one. Groups that share a level become one group."""
    merges: Merges = {}
    for setting in settings:
        for name, groups in setting.items():
            for group in groups:
                known = merges.get(name, [])
                met = [other for other in known if set(other) & set(group)]
                union = dict.fromkeys(label for part in (group, *met) for label in part)
                merges[name] = [*(other for other in known if other not in met), list(union)]
    return merges


def merge_thinnest(tables: Floats, ordered: bool) -> Groups:
    """Merge the level of one variable that has least of its rarer outcome with its likest."""
    level = int(tables.min(axis=(0, 1)).argmin())
    groups = [[code] for code in range(tables.shape[2])]
    partner = _partner(tables, np.ones(len(groups), dtype=bool), level, ordered)[1]
    groups[min(level, partner)] += groups.pop(max(level, partner))
    return groups


def as_merges(rows: Rows, term: Term, cured: Sequence[Groups]) -> Merges:
    """The `merge` settings, in labels, of the variables that a cure changes."""
    merges: Merges = {}
    for name, groups in zip(term, cured, strict=True):
        variable = rows.variables[name]
        if len(groups) < len(variable.levels):
            labels = [[x for code in sorted(g) for x in variable.labels_of(code)] for g in groups]
            merges[name] = [group for group in labels if len(group) > 1]
    return merges


def _greedy(
    tables: Floats, needed: Flags, ordered: Sequence[bool], fewest: int, axes: list[int]
) -> list[Groups] | None:
    groups = [[[code] for code in range(size)] for size in needed.shape]
    while (bad := faulty(tables, needed)).any():
        moves = []
        for axis in (axis for axis in axes if needed.shape[axis] > fewest):
            level = int(np.moveaxis(bad, axis, 0).reshape(bad.shape[axis], -1).sum(axis=1).argmax())
            turned = np.moveaxis(tables, axis + 2, 2), np.moveaxis(needed, axis, 0)
            cured, partner = _partner(*turned, level, ordered[axis])
            # The share of the faulty cells cured, for the share of all cells lost.
            worth = cured * needed.shape[axis]
            moves.append((worth, needed.shape[axis], axis, *sorted((level, partner))))
        if not moves:
            return None
        _, _, axis, kept, gone = max(moves)
        groups[axis][kept] += groups[axis].pop(gone)
        tables, needed = _add(tables, axis + 2, kept, gone), _add(needed, axis, kept, gone)
    return groups


def _refined(
    tables: Floats, needed: Flags, ordered: Sequence[bool], cured: list[Groups]
) -> list[Groups]:
    """Undo the merges that later ones made needless."""
    for axis, size in enumerate(needed.shape):
        if len(cured[axis]) == size:
            continue
        has, needs = tables > 0, needed
        for other, groups in enumerate(cured):
            if other != axis:
                has = np.stack([has.take(g, other + 2).any(other + 2) for g in groups], other + 2)
                needs = np.stack([needs.take(g, other).any(other) for g in groups], other)
        had, wanted = (_bits(flags, axis + 2) for flags in np.broadcast_arrays(has, needs))
        limit = EXACT_ORDERED if ordered[axis] else EXACT_UNORDERED
        finer: Groups = []
        for part in [list(range(size))] if size <= limit else map(sorted, cured[axis]):
            finer += _finest(part, had, wanted, ordered[axis]) if len(part) <= limit else [part]
        if len(finer) > len(cured[axis]):
            cured[axis] = sorted(finer)
    return cured


def _bits(flags: Flags, axis: int) -> list[int]:
    return [int.from_bytes(np.packbits(level).tobytes()) for level in np.moveaxis(flags, axis, 0)]


def _finest(levels: list[int], has: list[int], needs: list[int], ordered: bool) -> Groups:
    """The most groups of these levels in which each group has all that its levels need."""

    @cache
    def sound(group: tuple[int, ...]) -> bool:
        had = wanted = 0
        for level in group:
            had, wanted = had | has[level], wanted | needs[level]
        return not wanted & ~had

    @cache
    def best(left: tuple[int, ...]) -> Groups | None:
        if not left:
            return []
        found = []
        for size in range(len(left)):
            for others in [left[1 : size + 1]] if ordered else combinations(left[1:], size):
                if sound(group := (left[0], *others)):
                    after = left[size + 1 :] if ordered else [x for x in left if x not in group]
                    if (rest := best(tuple(after))) is not None:
                        found.append([list(group), *rest])
        return max(found, key=len, default=None)

    return best(tuple(levels)) or [levels]


def _partner(tables: Floats, needed: Flags, level: int, ordered: bool) -> tuple[int, int]:
    """The cells cured by the best merge of a level of the first variable, and its partner.

    Among equal cures the partner is the level with the nearest rate.
    """
    size = len(needed)
    tables, needed = tables.reshape(*tables.shape[:3], -1), needed.reshape(size, -1)
    before = faulty(tables, needed).sum(axis=1)
    after = faulty(tables + tables[:, :, [level]], needed | needed[level]).sum(axis=1)
    cured = before + before[level] - after
    zeros, ones = tables.sum(axis=(0, 3))
    overall = ones.sum() / (zeros.sum() + ones.sum())
    rates = (ones + overall) / (zeros + ones + 1)
    others = [level - 1, level + 1] if ordered else range(size)
    partner = max(
        (other for other in others if other != level and 0 <= other < size),
        key=lambda other: (cured[other], -abs(rates[other] - rates[level])),
    )
    return int(cured[partner]), partner


def _add(array: Floats | Flags, axis: int, kept: int, gone: int) -> np.ndarray:
    result = np.delete(array, gone, axis)
    np.moveaxis(result, axis, 0)[kept] += array.take(gone, axis)
    return result
