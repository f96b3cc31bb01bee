"""Which values a message may name. A stray value may be somebody's name."""

from collections.abc import Collection, Mapping

import pandas as pd

from fullcount.errors import DataError
from fullcount.params.data import DISCLOSURE_THRESHOLD

MAX_NAMED = 8
MAX_LABEL = 60
RARE = "(a rare level)"


def may_name(rows: float, declared: bool, threshold: int = DISCLOSURE_THRESHOLD) -> bool:
    """Say whether a level with this many rows may appear in a message or a report."""
    return declared or rows >= threshold


def counted(number: int, noun: str = "row") -> str:
    """Write "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def values_error(
    where: str,
    column: str,
    cause: str,
    fix: str,
    rows: Mapping[str, int],
    *,
    declared: Collection[str] = (),
    threshold: int | None = DISCLOSURE_THRESHOLD,
) -> DataError:
    """Build the error for some faulty values of a column; `rows` counts each.

    The message names those that it may, and none if `threshold` is None, as for identifiers.
    All of them are in the error's `details`.
    """
    ranked = sorted(rows.items(), key=lambda item: (-item[1], item[0]))
    shown = [
        f"`{value[:MAX_LABEL]}`"
        for value, number in ranked
        if threshold is not None and may_name(number, value in declared, threshold)
    ][:MAX_NAMED]
    if withheld := len(ranked) - len(shown):
        shown.append(f"{counted(withheld, 'value')} not shown here")
    error = DataError(
        f"{where}: column `{column}` {cause} in {counted(sum(rows.values()))} "
        f"({', '.join(shown)}). {fix}"
    )
    if withheld:
        error.details = pd.DataFrame(ranked, columns=["value", "rows"]).assign(column=column)
    return error


def gaps_error(where: str, column: str, rows: int, fix: str) -> DataError:
    """Build the error for missing values."""
    return DataError(f"{where}: column `{column}` has a missing value in {counted(rows)}. {fix}")
