"""Data coded once, on which every model is fitted."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fullcount import threads
from fullcount.arrays import Floats, Integers
from fullcount.models.terms import Term
from fullcount.models.variables import Variable

PIECE = 2**17  # the most rows that one thread takes at a time
FEW_ROWS = 100_000  # up to here, handing work to another thread costs more than it saves


@dataclass(frozen=True, eq=False)
class Rows:
    """Coded rows. `columns` holds uint16 codes or standardised floats, by variable.

    Weights multiply the log likelihood. Where there are areas, rows are sorted by area. Never
    change the variables or columns in place: they are shared, and the kernels check no bounds.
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

    @cached_property
    def log_odds(self) -> float:
        """Those of the outcome over all the rows, kept finite: where a fit starts."""
        rate = np.clip(self.outcome @ self.weights / self.weights.sum(), 1e-6, 1 - 1e-6)
        return float(np.log(rate / (1 - rate)))

    @cached_property
    def by_outcome(self) -> tuple[Floats, Floats]:
        """The weights where the outcome is 0, and where it is 1; elsewhere zero."""
        ones = self.weights * self.outcome
        return self.weights - ones, ones

    @cached_property
    def cuts(self) -> Integers:
        """The ends of equal pieces, in fours, so that two or four threads finish together."""
        count = 4 * -(-len(self) // (4 * PIECE)) if len(self) > FEW_ROWS else 1
        return len(self) * np.arange(count + 1) // count

    @cached_property
    def pieces(self) -> list[slice]:
        return [slice(low, high) for low, high in pairwise(self.cuts.tolist())]

    def runs(self, count: int) -> list[slice]:
        """Like `threads.runs`, where there are enough rows."""
        return threads.runs(count) if len(self) > FEW_ROWS else [slice(0, count)]

    def sweep(self, function: Callable[[Integers, slice], object]) -> None:
        """Call `function` for runs of pieces, with their ends and their numbers."""
        cuts = self.cuts
        self.each(lambda at: function(cuts[at.start : at.stop + 1], at), self.runs(len(cuts) - 1))

    def each[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Map over threads, where there are enough rows."""
        if len(self) <= FEW_ROWS:
            return [function(item) for item in items]
        return threads.each(function, items)

    @cached_property
    def continuous(self) -> tuple[list[str], Floats]:
        """The continuous variables, and a matrix with a line for each."""
        return self._stacked(np.float64, categorical=False)

    @cached_property
    def categorical(self) -> tuple[list[str], Integers]:
        """Likewise for the others."""
        return self._stacked(np.uint16, categorical=True)

    def _stacked(self, kind: type, categorical: bool) -> tuple[list[str], NDArray[Any]]:
        names = [name for name, one in self.variables.items() if bool(one.levels) == categorical]
        matrix: NDArray[Any] = np.empty((len(names), len(self)), dtype=kind)
        lines = list(zip(matrix, map(self.columns.__getitem__, names), strict=True))
        self.each(lambda pair: np.copyto(pair[0], pair[1], casting="unsafe"), lines)
        self.columns.update(zip(names, matrix, strict=True))  # so that the values are held once
        return names, matrix

    def term(self, names: Iterable[str]) -> Term:
        """The one spelling of a term: its variables in the order in which they were coded."""
        wanted = set(names)
        return tuple(name for name in self.variables if name in wanted)

    def take(self, index: Integers) -> Rows:
        """The rows at `index`, which must keep the areas in order."""
        taken = self.each(lambda values: values.take(index), list(self.columns.values()))
        return replace(
            self,
            columns=dict(zip(self.columns, taken, strict=True)),
            outcome=self.outcome.take(index),
            weights=self.weights.take(index),
            areas=None if self.areas is None else self.areas.take(index),
        )

    def recoded(self, variable: Variable, values: NDArray[Any]) -> Rows:
        """These rows with one variable coded in another way."""
        variables, name = self.variables | {variable.name: variable}, variable.name
        return replace(self, variables=variables, columns=self.columns | {name: values})

    def by_area(self, area: Variable, areas: Integers) -> tuple[Rows, Integers]:
        """These rows sorted by their areas, and the position from which each came."""
        order = np.argsort(areas, kind="stable")
        return replace(self, area=area, areas=areas).take(order), order

    def only(self, names: Iterable[str], areas: bool = False) -> Rows:
        """The same rows with fewer variables, so that more of them are identical."""
        kept = self.term(names)
        rows = replace(
            self,
            variables={name: self.variables[name] for name in kept},
            columns={name: self.columns[name] for name in kept},
            area=self.area if areas else None,
            areas=self.areas if areas else None,
        )
        if len(kept) == len(self.variables):  # then the two hold the values once
            vars(rows).update(continuous=self.continuous, categorical=self.categorical)
            rows.columns.update(self.columns)
        return rows


def sums_by(codes: Integers, amounts: Floats, size: int = 0) -> Floats:
    return np.asarray(np.bincount(codes, amounts, size), dtype=np.float64)


def effective_weights(design_weights: Floats) -> Floats:
    """Design weights rescaled to add up to Kish's effective sample size, whatever their scale."""
    shares = design_weights / design_weights.max()
    return np.asarray(shares * (shares.sum() / np.sum(shares * shares)))
