"""Columns of categories as a matrix of codes. An empty value is a level like any other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fullcount.arrays import Integers
from fullcount.errors import ParameterError
from fullcount.models.variables import natural_order
from fullcount.params.data import Variable
from fullcount.params.imputation import StructuralZero
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_text
from fullcount.tables.disclosure import may_name
from fullcount.tables.expressions import FLAG
from fullcount.tables.recipe import Coding, Derivations, Recipe, too_many_levels
from fullcount.tables.rules import Rule

MISSING = "(missing)"
MOST_LEVELS = 50_000


def _labels(column: Any) -> tuple[Integers, list[str]]:
    """Each row's place among the distinct values, and those values spelt as codes."""
    place, values = pd.factorize(column)
    values = np.asarray(values)
    text = as_text(pa.array(values.astype(str) if values.dtype == object else values))
    return place, [*text.fill_null(MISSING).to_pylist(), *[MISSING] * bool((place < 0).any())]


def levels_of(column: Any) -> list[str]:
    """The levels that occur, in natural order."""
    return natural_order(set(_labels(column)[1]))


def encode(table: pd.DataFrame, levels: Mapping[str, Sequence[str]]) -> Integers:
    """A column of codes for each variable in `levels`, with -1 for any other level."""
    codes = np.empty((len(table), len(levels)), np.int32, order="F")
    for number, (name, known) in enumerate(levels.items()):
        place, labels = _labels(table[name])
        codes[:, number] = pd.Index(known).get_indexer(labels)[place]
    return codes


class LevelCoding(Coding):
    """One variable of a file, whose gaps take a level of their own unless one is declared."""

    def __init__(self, name: str, variable: Variable | None, cells: Cells, limit: int) -> None:
        variable = variable or Variable()
        filled = variable.model_copy(update={"missing": variable.missing or MISSING})
        super().__init__(name, filled, cells, limit)

    def _refuse_beyond(self, levels: int, limit: int) -> None:
        if levels > limit:
            raise too_many_levels(f"{self.cells.where}: column `{self.name}`", levels, self.limit)


def withheld(coding: Coding) -> list[str]:
    """The levels that are neither declared nor frequent enough to be named."""
    rows, threshold = coding.finish(), coding.cells.threshold
    return [
        x for x, number in rows.items() if not may_name(number, x in coding.declared, threshold)
    ]


class Encoder:
    """Derives and codes a register batch by batch, and marks its structural zeros.

    `sources` are the columns that it reads.
    """

    def __init__(
        self,
        names: Sequence[str],
        target: str,
        variables: dict[str, Variable],
        zeros: Sequence[StructuralZero],
    ) -> None:
        self._names, self._variables = names, variables
        self._rules = [Rule(zero.where, "structural_zeros.where", FLAG) for zero in zeros]
        self._wanted = [*names, *(column for rule in self._rules for column in rule.columns)]
        self.derivations = Derivations(Recipe(variables=variables))
        if target.casefold() in map(str.casefold, self.derivations.involved(self._wanted)):
            raise ParameterError(
                f"A predictor, domain or structural zero is made from the target `{target}`, "
                "which the register's records do not have. Make it from other columns."
            )
        self.sources = self.derivations.sources(self._wanted)
        self.codings: dict[str, Coding] = {}

    def number(self, table: pa.Table, cells: Mapping[str, Cells], usual: Cells) -> list[Integers]:
        """Return each variable's values as numbered so far, and then the structural zeros' bits.

        `cells` reads the columns that come from another file than `usual` does.
        """
        table = self.derivations.apply(table, self._wanted, usual)
        for name in set(self._names) - set(self.codings):
            variable = self._variables.get(name)
            self.codings[name] = LevelCoding(name, variable, cells.get(name, usual), MOST_LEVELS)
        bits = np.zeros(len(table), np.int32)
        for place, rule in enumerate(self._rules):
            bits[rule.evaluate(table, usual).fill_null(False).to_numpy(False)] |= 1 << place
        numbers = [self.codings[name].number(table[name]) for name in self._names]
        return [part.astype(np.min_scalar_type(part.max(initial=0))) for part in (*numbers, bits)]

    def levels(self) -> dict[str, list[str]]:
        """Each variable's levels, after the last batch. A code that is not declared is refused."""
        return {name: list(self.codings[name].finish()) for name in self._names}

    def withheld(self) -> dict[str, list[str]]:
        return {name: withheld(self.codings[name]) for name in self._names}

    def codes(self, numbers: Sequence[Integers], levels: Mapping[str, list[str]]) -> Integers:
        """Turn what `number` gave for a batch into its matrix of codes."""
        codes = np.empty((len(numbers[-1]), len(numbers)), np.int32, order="F")
        for place, name in enumerate(self._names):
            codes[:, place] = self.codings[name].positions(levels[name])[numbers[place]]
        codes[:, -1] = numbers[-1]
        return codes
