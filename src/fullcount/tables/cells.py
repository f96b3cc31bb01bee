"""The one rule each for numbers, 0/1 columns and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.arrays import Flags, Floats, Integers
from fullcount.errors import DataError
from fullcount.models.variables import natural_order
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.tables.codes import as_codes, as_doubles, as_text, split, tally, whole
from fullcount.tables.disclosure import counted, gaps_error, values_error

_FLAGS = dict.fromkeys(("1", "yes", "y", "true", "t"), 1.0) | dict.fromkeys(
    ("0", "no", "n", "false", "f"), 0.0
)
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_THOUSAND = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACE = "[ '\u00a0\u202f]"
_SPACED = rf"^[+-]?[1-9]\d{{0,2}}({_SPACE}\d{{3}})+([.,]\d*)?$"
FILL_GAPS = "Fill the gaps, or leave those rows out with a filter."


@dataclass(frozen=True)
class Cells:
    """Reads the values of one file's columns, and says what is wrong with them.

    `where` names the file and `setting` its format section, for messages. `semicolons` marks a
    file in which a point may well separate thousands. `labelled` holds, by column, the SPSS or
    Stata labels of the codes 0 and 1. `marks` keeps the marks that a column has shown, so
    that all its batches are read alike. Values may be Arrow arrays or pandas columns.
    """

    where: str
    setting: str = "format"
    threshold: int = DISCLOSURE_THRESHOLD
    decimal: str | None = None
    semicolons: bool = False
    labelled: dict[str, dict[str, float]] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)

    def error(self, column: str, cause: str, fix: str, rows: Mapping[str, int]) -> DataError:
        """Build the error for some values of a column; `rows` counts each."""
        return values_error(self.where, column, cause, fix, rows, threshold=self.threshold)

    def codes(self, values: Any) -> pd.Categorical:
        """Return text codes, with the levels that occur in natural order. Gaps stay gaps."""
        codes = as_codes(values).to_pandas().array.remove_unused_categories()
        return codes.set_categories(pd.Index(natural_order(codes.categories), dtype="str"))

    def numbers(self, values: Any, column: str, *, gaps: bool = False) -> Floats:
        """Return finite numbers. With `gaps`, a missing value is NaN and not an error."""
        values = whole(values)
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            numbers: Floats = as_doubles(values).to_numpy(zero_copy_only=False)
            wrong = np.isinf(numbers)
        else:
            positions, distinct = split(values)
            text = as_text(distinct)
            used = np.bincount(positions, minlength=len(text)) > 0
            plain = self._with_point(pc.if_else(used, text, None), positions, column)
            parsed = pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, None)
            numbers = parsed.cast(pa.float64()).to_numpy(zero_copy_only=False)
            wrong = (text.is_valid().to_numpy(False) & ~np.isfinite(numbers))[positions]
            numbers = numbers[positions]
        self._refuse(values, wrong, column, "is not a finite number")
        return numbers if gaps else self._complete(numbers, column)

    def flags(self, values: Any, column: str) -> Integers:
        """Return 0 or 1 as int8, from 0/1, yes/no, y/n, true/false or t/f in any letter case."""
        return self._complete(self.flags_with_gaps(values, column), column).astype(np.int8)

    def flags_with_gaps(self, values: Any, column: str) -> Floats:
        """Do as `flags`, with NaN for a missing value."""
        flags = self.read_flags(values, column)
        self._refuse(whole(values), flags < 0, column, "is not 0/1, yes/no or true/false")
        return flags

    def read_flags(self, values: Any, column: str) -> Floats:
        """Return 0, 1, NaN for a missing value and -1 for any other, refusing nothing."""
        positions, distinct = split(values)
        labels = self.labelled.get(column, {})
        meanings = [
            np.nan if code is None else _FLAGS.get(code.lower(), labels.get(code, -1.0))
            for code in as_text(distinct).to_pylist()
        ]
        return np.array(meanings, dtype=np.float64)[positions]

    def weights(self, values: Any, column: str) -> Floats:
        """Return weights: finite, present, none negative and not all zero."""
        weights = self.numbers(values, column)
        if negative := int((weights < 0).sum()):
            raise DataError(
                f"{self.where}: column `{column}` has a negative weight in {counted(negative)}. "
                "Correct the weights, or leave those rows out with a filter."
            )
        if len(weights) and not weights.any():
            raise DataError(f"{self.where}: every weight in `{column}` is 0. Name another column.")
        return weights

    def unique(self, values: Any, column: str) -> None:
        """Refuse an identifier that occurs twice. Missing values are not compared."""
        codes = as_codes(values)
        if pc.count_distinct(codes.indices).as_py() < len(codes) - codes.null_count:
            raise self.repeats_error(column, {c: n for c, n in tally(codes).items() if n > 1})

    def repeats_error(self, column: str, rows: Mapping[str, int]) -> DataError:
        """Build the error for repeated identifiers, which names none of them."""
        fix = "Give each record its own identifier, or remove the repeated records."
        return values_error(self.where, column, "repeats an identifier", fix, rows, threshold=None)

    def _complete(self, numbers: Floats, column: str) -> Floats:
        if missing := int(np.isnan(numbers).sum()):
            raise gaps_error(self.where, column, missing, FILL_GAPS)
        return numbers

    def _refuse(self, values: pa.Array, wrong: Flags, column: str, cause: str) -> None:
        if wrong.any():
            fix = (
                f"Correct the file, or list what means missing in `{self.setting}.missing_values`."
            )
            if column in self.labelled:
                fix += f" To read codes and not labels, set `{self.setting}.value_labels: false`."
            raise self.error(column, cause, fix, tally(values.filter(wrong)))

    def _with_point(self, text: pa.Array, positions: Integers, column: str) -> pa.Array:
        """Rewrite numbers with a decimal point and no grouping, or as null if they do not fit."""
        if _matching(text, _SPACED).true_count:
            joined = pc.replace_substring_regex(text, _SPACE, "")
            text = pc.if_else(_matching(text, _SPACED), joined, text)
        if self.decimal:
            decimal, thousands = self.decimal, "." if self.decimal == "," else ","
        else:
            marks = self._marks(text, positions, column)
            decimal, thousands = marks[:1], marks[1:]
        if thousands:
            grouped = _matching(text, _grouped(decimal, thousands))
            other = pc.if_else(pc.match_substring(text, thousands), None, text)
            text = pc.if_else(grouped, pc.replace_substring(text, thousands, ""), other)
        return pc.replace_substring(text, ",", ".") if decimal == "," else text

    def _marks(self, text: pa.Array, positions: Integers, column: str) -> str:
        """Return the decimal mark, and the thousands mark if a value such as 1,234.5 shows one."""
        marked = _matching(text, r"^[+-]?\d*[.,][\d.,]*([eE][+-]?\d+)?$")
        values, known = text.filter(marked), self.marks.get(column, "")
        if not len(values):
            return known
        for decimal, thousands in (".,", ",."):
            if known[:1] not in ("", decimal):
                continue
            with_groups = values.filter(pc.match_substring(values, thousands))
            if not len(with_groups):
                settled = known or (decimal == "." and not self.semicolons)
                if settled or _matching(values, _THOUSAND).false_count:
                    return self.marks.setdefault(column, decimal)
            elif not _matching(with_groups, _grouped(decimal, thousands)).false_count and (
                known[1:] or _matching(with_groups, _THOUSAND).false_count
            ):
                self.marks[column] = decimal + thousands
                return decimal + thousands
        raise DataError(
            f"{self.where}: column `{column}` has a point or comma that could mark decimals or "
            f"thousands, in {counted(int(marked.to_numpy(False)[positions].sum()))}. "
            f'Set `{self.setting}.decimal` to "." or ",".'
        )


def _matching(text: pa.Array, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(text, pattern).fill_null(False)


def _grouped(decimal: str, thousands: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$"
