"""Which columns of the model matrix each term has."""

from collections.abc import Callable, Iterable, Mapping
from itertools import product
from math import prod

import numpy as np

from fullcount.arrays import Integers
from fullcount.errors import ParameterError
from fullcount.models.terms import INTERCEPT, MAX_ORDER, Term, name_of
from fullcount.models.variables import Variable

MAX_COLUMNS = 6_000
MAX_CELLS = 2**16 - 1

Coding = tuple[tuple[str, int, int], ...]
"""For each categorical variable of a term: name, levels, and the level left out (or -1)."""


class Layout:
    """Terms, lowest order first, and their columns under treatment coding.

    As in R, a variable keeps its reference level in a term only if the rest of that term is not
    in the model. With `candidates`, the terms are taken one by one as if their parents were in.
    """

    def __init__(
        self, variables: Mapping[str, Variable], terms: Iterable[Term], candidates: bool = False
    ) -> None:
        place = {name: index for index, name in enumerate(variables)}
        present = set(terms) if candidates else {INTERCEPT, *terms}
        self.variables = variables
        self.terms = tuple(sorted(present, key=lambda t: (len(t), [place[name] for name in t])))
        self.codings: dict[Term, Coding] = {}
        self.spans: dict[Term, slice] = {}
        self.size = 0
        for term in self.terms:
            coding = []
            for name in term:
                if levels := len(variables[name].levels):
                    nested = candidates or tuple(v for v in term if v != name) in present
                    coding.append((name, levels, variables[name].reference if nested else -1))
            width = prod(levels - (left_out >= 0) for _, levels, left_out in coding)
            self.codings[term] = tuple(coding)
            self.spans[term] = slice(self.size, self.size + width)
            self.size += width
        if not candidates:
            self._check_size()

    def _check_size(self) -> None:
        if len(self.terms[-1]) > MAX_ORDER:
            raise ParameterError(
                f"`{name_of(self.terms[-1])}` crosses more than {MAX_ORDER} variables. Remove it."
            )
        largest = max(self.terms, key=self.cells)
        if self.size > MAX_COLUMNS or self.cells(largest) > MAX_CELLS:
            raise ParameterError(
                f"The model has {self.size:,} columns, and the limit is {MAX_COLUMNS:,}. Its "
                f"largest term is `{name_of(largest)}`: drop it, or collapse its levels."
            )

    def cells(self, term: Term) -> int:
        return prod(levels for _, levels, _ in self.codings[term])

    def columns(self, terms: Iterable[Term]) -> Integers:
        spans = [self.spans[term] for term in terms]
        return np.concatenate([np.arange(span.start, span.stop) for span in spans])

    def tiers(self) -> list[int]:
        """The column at which each order of terms ends."""
        return sorted({len(term): span.stop for term, span in self.spans.items()}.values())

    def column_names(
        self, label: Callable[[Variable, int], str] = lambda variable, code: variable.levels[code]
    ) -> list[str]:
        """Names such as `tenure[rent]:age`."""
        names = []
        for term in self.terms:
            left_out = {name: code for name, _, code in self.codings[term]}
            factors = [
                [
                    f"{name}[{label(self.variables[name], code)}]"
                    for code in range(len(self.variables[name].levels))
                    if code != left_out[name]
                ]
                if name in left_out
                else [name]
                for name in term
            ]
            names += [name_of(parts) for parts in product(*factors)]
        return names
