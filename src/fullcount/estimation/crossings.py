"""Sums by the cells of a cross-classification. Only the occupied cells take room."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import pandas as pd
from scipy import sparse

from fullcount.arrays import Floats, Integers
from fullcount.errors import ParameterError

MAX_NUMBERS = 300_000_000


class Crossing:
    """Numbers the cells of `columns` as they turn up, and keeps arrays with a row for each."""

    def __init__(self, columns: Sequence[str], levels: Mapping[str, list[str]]) -> None:
        self.levels = {name: levels[name] for name in columns}
        self.shape = [len(labels) for labels in self.levels.values()]
        if prod(self.shape) >= 2**63:
            raise self._too_fine()
        self.keys = pd.Index(np.zeros(0, dtype=np.int64))
        self.arrays: dict[str, Floats] = {}

    def __len__(self) -> int:
        return len(self.keys)

    def occupied(self, frame: pd.DataFrame) -> tuple[Integers, Integers]:
        """Each record's place among the cells that `frame` occupies, and those cells' keys."""
        keys = np.zeros(len(frame), dtype=np.int64)
        for name, size in zip(self.levels, self.shape, strict=True):
            keys *= size
            keys += frame[name].array.codes
        places, distinct = pd.factorize(keys)
        return places, distinct

    def number(self, keys: Integers) -> Integers:
        """The row of each of these distinct keys. New ones get rows of zeros."""
        numbers: Integers = self.keys.get_indexer(keys)
        if len(new := np.flatnonzero(numbers < 0)):
            numbers[new] = len(self) + np.arange(len(new))
            self.keys = self.keys.append(pd.Index(keys[new]))
            if len(self) * sum(prod(a.shape[1:]) for a in self.arrays.values()) > MAX_NUMBERS:
                raise self._too_fine()
            for array in self.arrays.values():
                array.resize((len(self), *array.shape[1:]), refcheck=False)
        return numbers

    def keep(self, name: str, *width: int) -> None:
        """Start an array, before any cell is numbered."""
        self.arrays[name] = np.zeros((0, *width))

    def coarsen(self, columns: Sequence[str]) -> tuple[pd.DataFrame, sparse.csr_array]:
        """The occupied cells of some columns in level order, and the matrix that sums into them."""
        codes = {}
        if self.shape:
            codes = dict(zip(self.levels, np.unravel_index(self.keys, self.shape), strict=True))
        keys = np.zeros(len(self), dtype=np.int64)
        for name in columns:
            keys = keys * len(self.levels[name]) + codes[name]
        _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
        labels = {
            name: pd.array(self.levels[name], dtype="str").take(codes[name][first])
            for name in columns
        }
        adding = sparse.csr_array((np.ones(len(self)), (cell, np.arange(len(self)))))
        return pd.DataFrame(labels, index=pd.RangeIndex(len(first))), adding

    def _too_fine(self) -> ParameterError:
        return ParameterError(
            f"The table by {', '.join(self.levels)} has too many cells: they would need over "
            f"{MAX_NUMBERS:,} sums. Make that entry of `domains` coarser, or lower "
            "`variance.replicates`."
        )


def finest(domains: Sequence[Sequence[str]]) -> list[list[str]]:
    """The fewest of the domains from which all can be added up."""
    kept: list[list[str]] = []
    for domain in sorted(domains, key=len, reverse=True):
        if not any(set(domain) <= set(other) for other in kept):
            kept.append(list(domain))
    return kept or [[]]
