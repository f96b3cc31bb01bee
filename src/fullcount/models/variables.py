"""How a column of the user's data becomes small integer codes or standardised numbers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError, ParameterError

MAX_LEVELS = 5_000
_BATCH = 2**12


@dataclass(frozen=True)
class Variable:
    """A categorical variable, which has `levels`, or a continuous one, which has none.

    `merged` sends a label to the level that it shares with others. A continuous variable is
    `(column ** power - centre) / scale`.
    """

    name: str
    column: str
    levels: tuple[str, ...] = ()
    merged: dict[str, str] = field(default_factory=dict)
    reference: int = 0
    power: int = 1
    centre: float = 0.0
    scale: float = 1.0

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {level: code for code, level in enumerate(self.levels)}
        return codes | {label: codes[level] for label, level in self.merged.items()}

    def codes_of(self, labels: Iterable[str]) -> Integers:
        """The code of each label, or -1 for one that this variable does not have."""
        return np.array([self._codes.get(label, -1) for label in labels], dtype=np.int32)

    def labels_of(self, code: int) -> list[str]:
        """The labels in the data that have this code."""
        level = self.levels[code]
        return [label for label, shared in self.merged.items() if shared == level] or [level]

    def lookup(self, frame: pd.DataFrame) -> Integers:
        """The code of each row, or -1 for a level that this variable does not have."""
        codes, labels = _factorise(column_of(frame, self.column))
        return _recoded(codes, self.codes_of(labels), np.int32)

    def encode(self, frame: pd.DataFrame) -> Integers | Floats:
        """Each row's code or standardised value. An unseen level is an error."""
        if not self.levels:
            return (numbers(frame, self.column) ** self.power - self.centre) / self.scale
        codes = self.lookup(frame)
        if unseen := np.count_nonzero(codes < 0):
            raise DataError(
                f"`{self.column}` has a level that the model was not fitted on, in {unseen:,} "
                "rows. Merge it with another level, or drop the variable."
            )
        return codes.astype(np.uint16)


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    if isinstance(name, pd.Series | np.ndarray | list):
        raise ParameterError("Give the name of a column of the data, not its values.")
    if name not in frame.columns:
        raise DataError(f"The data have no column `{name}`. Check its spelling and letter case.")
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise DataError(f"The data have more than one column `{name}`. Rename all but one.")
    return values


def is_number(values: pd.Series) -> bool:
    return bool(values.dtype.kind in "iuf")


def numbers(frame: pd.DataFrame, name: str) -> Floats:
    """A column as finite floats."""
    values = column_of(frame, name)
    if values.dtype.kind not in "iufb":
        raise DataError(f"`{name}` must be numeric. Convert it first.")
    result: Floats = values.to_numpy(dtype=np.float64, na_value=np.nan)
    if faults := len(result) - np.count_nonzero(np.isfinite(result)):
        raise _gaps(name, faults, "missing or infinite")
    return result


def continuous(
    frame: pd.DataFrame, name: str, column: str, power: int = 1, centred: bool = True
) -> tuple[Variable, Floats]:
    values = numbers(frame, column)
    values = values if power == 1 else values**power
    constant = values.min() == values.max()
    centre = float(values[0] if constant else values.mean()) if centred else 0.0
    values = values - centre
    scale = float(np.sqrt(np.einsum("i,i", values, values) / len(values))) or 1.0
    values /= scale
    return Variable(name, column, power=power, centre=centre, scale=scale), values


def categorical(
    frame: pd.DataFrame, name: str, merges: Sequence[Sequence[str]] = ()
) -> tuple[Variable, Integers]:
    """Code a column by the levels that occur in it, with the first as reference."""
    values = column_of(frame, name)
    codes, labels = _factorise(values)
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    seen = np.zeros(len(labels), dtype=bool)
    for low in range(0, len(codes), _BATCH):
        seen[codes[low : low + _BATCH]] = True
        if seen.all():
            break
    present = [label for label, occurs in zip(labels, seen, strict=True) if occurs]
    merged = {label: " + ".join(group) for group in merges for label in group}
    ordered = present if declared else natural_order(present)
    levels = tuple(dict.fromkeys(merged.get(label, label) for label in ordered))
    merged = {label: level for label, level in merged.items() if level in levels}
    variable = Variable(name, name, levels, merged)
    kind: type[np.integer[Any]] = np.uint16 if len(levels) < 2**16 else np.uint32
    return variable, _recoded(codes, variable.codes_of(labels), kind)


def with_commonest_reference(variable: Variable, codes: Integers) -> Variable:
    return replace(variable, reference=int(np.bincount(codes).argmax()))


def natural_order(levels: Iterable[str]) -> list[str]:
    """Sort numbers by value, then other labels with their runs of digits by value."""

    def key(level: str) -> tuple[Any, ...]:
        if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level):
            return [""], float(level), level
        parts = re.split(r"([0-9]{1,18})", level.casefold())
        return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], 0.0, level

    return sorted(levels, key=key)


def _factorise(values: pd.Series) -> tuple[Integers, list[str]]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, uniques = values.array.codes, values.array.categories
    else:
        codes, uniques = pd.factorize(values)
    if len(codes) and codes.min() < 0:
        raise _gaps(str(values.name), np.count_nonzero(codes < 0), "missing")
    return codes, [_label(value) for value in uniques.tolist()]


def _recoded(codes: Integers, table: Integers, kind: type[np.integer[Any]]) -> Integers:
    same = np.array_equal(table, np.arange(len(table)))
    return codes.astype(kind) if same else table.astype(kind).take(codes)


def _label(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _gaps(name: str, count: Any, kind: str) -> DataError:
    return DataError(
        f"`{name}` is {kind} in {count:,} of the rows. Fill those values or remove the rows: "
        "none is dropped silently."
    )
