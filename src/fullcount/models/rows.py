"""Data coded once, on which every model is fitted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fullcount.arrays import Floats, Integers
from fullcount.models.terms import Term
from fullcount.models.variables import Variable


@dataclass(frozen=True, eq=False)
class Rows:
    """Coded rows. `columns` holds uint16 codes or standardised floats, by variable.

    Weights multiply the log likelihood. Where there are areas, rows are sorted by area.
    """

    variables: dict[str, Variable]
    columns: dict[str, NDArray[Any]]
    outcome: Floats
    weights: Floats
    area: Variable | None = None
    areas: Integers | None = None

    def __len__(self) -> int:
        return len(self.outcome)

    @cached_property
    def area_starts(self) -> Integers:
        """Where each area's rows begin, and where the last one's end."""
        assert self.area is not None and self.areas is not None
        return np.searchsorted(self.areas, np.arange(len(self.area.levels) + 1))

    @cached_property
    def tolerance(self) -> float:
        """The Newton decrement below which a fit has converged, on the scale of the weights."""
        lightest = self.weights.min(where=self.weights > 0, initial=np.inf)
        return float(max(1e-11 * lightest, 1e-20 * self.weights.sum()))

    def term(self, names: Iterable[str]) -> Term:
        """The one spelling of a term: its variables in the order in which they were coded."""
        wanted = set(names)
        return tuple(name for name in self.variables if name in wanted)

    def take(self, index: Integers) -> "Rows":
        """The rows at `index`, which must keep the areas in order."""
        return replace(
            self,
            columns={name: values.take(index) for name, values in self.columns.items()},
            outcome=self.outcome.take(index),
            weights=self.weights.take(index),
            areas=None if self.areas is None else self.areas.take(index),
        )

    def by_area(self, area: Variable, areas: Integers) -> tuple["Rows", Integers]:
        """These rows sorted by their areas, and the position from which each came."""
        order = np.argsort(areas, kind="stable")
        return replace(self, area=area, areas=areas).take(order), order

    def only(self, names: Iterable[str], areas: bool = False) -> "Rows":
        """The same rows with fewer variables, so that more of them are identical."""
        kept = self.term(names)
        return Rows(
            {name: self.variables[name] for name in kept},
            {name: self.columns[name] for name in kept},
            self.outcome,
            self.weights,
            self.area if areas else None,
            self.areas if areas else None,
        )

    def merged(self) -> "Rows":
        """Identical rows as one, with their weights added."""
        areas = [] if self.areas is None else [self.areas]
        pattern, first = patterns([*self.columns.values(), *areas, self.outcome.astype(np.uint8)])
        if len(first) > 0.9 * len(self):
            return self
        return replace(self.take(first), weights=np.bincount(pattern, self.weights))


def patterns(columns: Sequence[NDArray[Any]]) -> tuple[Integers, Integers]:
    """Number the distinct rows in order of appearance: each row's number, each number's row."""
    key, size = np.zeros(len(columns[0]), dtype=np.int64), 1
    for values in columns:
        codes = pd.factorize(values)[0] if values.dtype.kind == "f" else values
        levels = int(codes.max(initial=0)) + 1
        if size * levels >= 2**62:
            key, size = pd.factorize(key)[0], len(key)
        key *= levels
        key += codes
        size *= levels
    pattern, distinct = pd.factorize(key)
    first = np.empty(len(distinct), dtype=np.int64)
    first[pattern[::-1]] = np.arange(len(key))[::-1]
    return pattern, first


def effective_weights(design_weights: Floats) -> Floats:
    """Design weights rescaled to add up to Kish's effective sample size, whatever their scale."""
    shares = design_weights / design_weights.max()
    return shares * float(shares.sum() / np.sum(shares * shares))
