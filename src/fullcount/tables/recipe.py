"""How columns become variables: derive, fill, recode, collapse, then order the levels."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ConfigDict

from fullcount.arrays import Integers
from fullcount.errors import DataError, ParameterError
from fullcount.models.variables import natural_order
from fullcount.params.data import Variable
from fullcount.params.section import Section
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_text, spelling, split
from fullcount.tables.disclosure import gaps_error, values_error
from fullcount.tables.expressions import NUMBER, TEXT
from fullcount.tables.rules import Rule
from fullcount.tables.spellings import recode_or_declare, refuse_lookalikes

MAX_LEVELS = 2_000
MAX_AREAS = 100_000
MAX_DOMAIN_LEVELS = 1_000_000


def too_many_levels(what: str, levels: int, limit: int) -> DataError:
    return DataError(
        f"{what} has at least {levels:,} levels, and the limit is {limit:,}. "
        "Group its values, or leave it out if it is an identifier."
    )


def refuse_identifier(what: str, levels: int, records: float) -> None:
    """Refuse a column of many levels with under two records each, whatever its own limit."""
    if levels > (limit := max(MAX_LEVELS, int(records // 2))):
        raise too_many_levels(what, levels, limit)


class Recipe(Section):
    """The model's variables, the domain columns, and how each is made. Stored with the survey."""

    model_config = ConfigDict(use_attribute_docstrings=False)  # it has none, and the search is slow

    predictors: tuple[str, ...] = ()
    continuous: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    variables: dict[str, Variable] = {}  # noqa: RUF012

    def limit(self, name: str, area: str | None) -> int:
        """Return the most levels that a column may have."""
        if name in self.predictors:
            return MAX_LEVELS
        return MAX_AREAS if name == area else MAX_DOMAIN_LEVELS


class Derivations:
    """The `derive` rules. A rule sees other variables as derived, and its own name as read."""

    def __init__(self, recipe: Recipe) -> None:
        self._rules = {
            name: Rule(
                variable.derive,
                f"variables.{name}.derive",
                NUMBER if name in recipe.continuous else TEXT,
            )
            for name, variable in recipe.variables.items()
            if variable.derive
        }
        needs = {name: set(rule.columns) - {name} for name, rule in self._rules.items()}
        try:
            self._order = list(TopologicalSorter(needs).static_order())
        except CycleError as cycle:
            raise ParameterError(
                f"The `derive` rules of {' and '.join(cycle.args[1][1:])} depend on each other. "
                "Derive one of them from the file's own columns."
            ) from None

    def involved(self, names: Iterable[str]) -> set[str]:
        """Return these variables and all that they are made from."""
        found = set(names)
        for name in reversed(self._order):
            if name in found and name in self._rules:
                found.update(self._rules[name].columns)
        return found

    def sources(self, names: Iterable[str]) -> list[str]:
        """List the file's columns that these variables are made from."""
        return sorted(
            name
            for name in self.involved(names)
            if name not in self._rules or name in self._rules[name].columns
        )

    def apply(self, table: pa.Table, names: Iterable[str], cells: Cells) -> pa.Table:
        """Add those of these variables that are derived."""
        involved = self.involved(names)
        for name in self._order:
            if name in involved and name in self._rules:
                values = self._rules[name].evaluate(table, cells)
                others = [column for column in table.column_names if column != name]
                table = table.select(others).append_column(name, values)
        return table


class Coding:
    """One categorical variable. `number` takes the batches, and `finish` gives the levels.

    Rows get the number of their value as read, 0 for a gap, so recoding costs nothing per row.
    """

    def __init__(
        self, name: str, variable: Variable | None, cells: Cells, limit: int = MAX_LEVELS
    ) -> None:
        self.name, self.cells, self.limit = name, cells, limit
        variable = variable or Variable()
        self.ordered = variable.ordered
        self._missing = None if variable.missing is None else spelling([variable.missing])[0]
        self._recode = self._mapping(variable.recode.items(), "recode")
        pairs = [(old, new) for new, members in variable.collapse.items() for old in members]
        self._collapse = self._mapping(pairs, "collapse")
        self.merges = [self._collapsed(spelling(members)) for members in variable.merge]
        self._listed = None if variable.levels is None else spelling(variable.levels)
        self.declared = {
            *(self._listed or ()),
            *(code for pair in (*self._recode.items(), *self._collapse.items()) for code in pair),
            *(level for members in self.merges for level in members),
            *([] if self._missing is None else [self._missing]),
        }
        if "" in self.declared:
            raise ParameterError(
                f"`variables.{name}` has an empty level. Give it a name, and say with `missing` "
                "which level an empty value takes."
            )
        self._values = pa.nulls(1, pa.string())
        self._rows = np.zeros(1, dtype=np.int64)

    def _mapping(self, pairs: Iterable[tuple[str, str]], key: str) -> dict[str, str]:
        olds, news = zip(*listed, strict=True) if (listed := list(pairs)) else ((), ())
        mapping: dict[str, str] = {}
        for old, new in zip(spelling(olds), spelling(news), strict=True):
            if mapping.setdefault(old, new) != new:
                raise ParameterError(
                    f"`variables.{self.name}.{key}` sends `{old}` to two levels. Keep one."
                )
        return mapping

    def _collapsed(self, levels: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(self._collapse.get(level, level) for level in levels))

    def allowed(self) -> list[str]:
        """List the declared levels and the missing level, as they are after collapsing."""
        return self._collapsed([*(self._listed or ()), *filter(None, [self._missing])])

    def number(self, values: Any) -> Integers:
        """Count a batch's values, and return their numbers."""
        positions, distinct = split(values)
        positions = positions.astype(np.intp)
        rows = np.bincount(positions, minlength=len(distinct))
        text = as_text(distinct.take(used := np.flatnonzero(rows)))
        new = text.filter(pc.invert(pc.is_in(text, self._values))).unique()
        if len(new):
            self._values = pa.concat_arrays([self._values, new.sort()])
            self._rows = np.pad(self._rows, (0, len(new)))
            self._refuse_beyond(len(self._values) - 1, self.limit + len(self.declared))
        numbers = np.zeros(len(distinct), dtype=np.int32)
        numbers[used] = pc.index_in(text, self._values).to_numpy()
        np.add.at(self._rows, numbers, rows)
        return numbers.take(positions)

    def _refuse_beyond(self, levels: int, limit: int) -> None:
        if levels > limit:
            raise DataError(
                f"{self.cells.where}: column `{self.name}` has at least {levels:,} levels, and "
                f"the limit is {self.limit:,}. Collapse it, list it in `main_effects.continuous` "
                "if it is a quantity, or leave it out if it is an identifier."
            )

    def _recoded(self) -> list[str | None]:
        values = self._values.to_pylist()[1:]
        return [self._missing, *(self._recode.get(value, value) for value in values)]

    def _final(self) -> list[str | None]:
        return [level and self._collapse.get(level, level) for level in self._recoded()]

    def error(self, cause: str, fix: str, rows: Mapping[str, int]) -> DataError:
        """Build the error for some of the levels."""
        where, threshold = self.cells.where, self.cells.threshold
        return values_error(
            where, self.name, cause, fix, rows, declared=self.declared, threshold=threshold
        )

    def finish(self, known: Collection[str] = ()) -> dict[str, int]:
        """Return the rows of each level, in level order, with the `known` levels among them."""
        setting = f"variables.{self.name}"
        if self._rows[0] and self._missing is None:
            fix = f"Fill the gaps, or give them a level with `{setting}.missing`."
            raise gaps_error(self.cells.where, self.name, int(self._rows[0]), fix)
        rows: Counter[str] = Counter()
        for level, number in zip(self._final(), self._rows.tolist(), strict=True):
            if level and number:
                rows[level] += number
        merged = [level for members in self.merges for level in members]
        if self._listed is None:
            # A collapsed level takes the place of its first member, and the gaps come last.
            olds = {*self._recoded()[1:], *({*known, *merged} - {self._missing})}
            olds -= set(self._collapse.values())
            order = self._collapsed(natural_order([*filter(None, olds), *self._collapse]))
        else:
            order = []
        listed = set(self._collapsed(self._listed or ()))
        named = {*known, *rows, *listed, *merged}
        levels = [level for level in dict.fromkeys([*order, *self.allowed()]) if level in named]
        if stray := {level: rows[level] for level in rows.keys() - set(levels)}:
            fix = f"Add the level there, or map it to another with `{setting}.recode`."
            raise self.error(f"has a level that is not in `{setting}.levels`", fix, stray)
        if odd := [level for level in merged if level not in levels]:
            raise ParameterError(f"`{setting}.merge` names `{odd[0]}`. Add it to the `levels`.")
        self._refuse_beyond(len(levels), self.limit)
        if self._listed is None:
            refuse_lookalikes(
                self.cells.where,
                self.name,
                rows,
                recode_or_declare(self.name),
                known,
                declared=self.declared,
                threshold=self.cells.threshold,
            )
        return {level: rows[level] for level in levels}

    def positions(self, levels: Iterable[str]) -> Integers:
        """Return, for each number, the position of its level among `levels`."""
        at: dict[str | None, int] = {level: position for position, level in enumerate(levels)}
        return np.array([at.get(level, -1) for level in self._final()], dtype=np.int32)

    def changes(self) -> list[tuple[str, str, str, int]]:
        """List the variable, value, level and rows of each recoding. A gap's value is empty."""
        triples = zip(self._values.to_pylist(), self._final(), self._rows.tolist(), strict=True)
        return sorted(
            (self.name, value or "", level, rows)
            for value, level, rows in triples
            if rows and level and value != level
        )
