"""Numbers and tables as they are shown, with small counts hidden."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from fullcount.arrays import Flags
from fullcount.reports.blocks import Table
from fullcount.tables.disclosure import RARE
from fullcount.workspace.exports import flattened
from fullcount.workspace.suppression import hidden_within, too_few

HIDDEN = "hidden"
ABSENT = "\N{EN DASH}"


@dataclass(frozen=True)
class Cells:
    """A table as text. `numeric` marks the columns to align right."""

    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    note: str


def show(value: Any, form: str = "") -> str:
    """Write a value for a reader: thousands separated, and about four significant digits."""
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(show(item, form) for item in value)
    if pd.isna(value):
        return ABSENT
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, int | float | np.number):
        return str(value)
    if form:
        return format(value, form)
    value = float(value)
    if abs(value) >= 1e15:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 1000 or value == int(value) else f"{value:.4g}"


@lru_cache(maxsize=256)
def cells(table: Table, threshold: int) -> Cells:
    """Return the table's text, made once for an artifact and the report."""
    frame = flattened(table.frame)
    counts, (wholes, parts) = _counts(table), _hide(table, threshold)
    for name in table.levels:
        sizes = frame.groupby(name, observed=True)[table.total or counts[0]].transform("sum")
        frame[name] = frame[name].astype(object).mask(sizes < threshold, RARE)
    shown = frame.head(table.limit)
    forms = {name: table.formats.get(name) or _form(column) for name, column in shown.items()}
    columns = {name: [show(x, forms[name]) for x in column] for name, column in shown.items()}
    small = too_few(shown[counts].to_numpy(dtype=float, na_value=np.nan), threshold)
    affected = np.flatnonzero(parts[: len(shown)])
    for row in affected:
        for place, name in enumerate(counts):
            if name != table.total or wholes[row]:
                columns[name][row] = f"<{threshold}" if small[row, place] else HIDDEN
        for name in table.reveals:
            columns[name][row] = HIDDEN
    notes = [table.note]
    if len(frame) > len(shown):
        notes.append(f"The first {len(shown):,} of {len(frame):,} rows.")
    if len(affected):
        notes.append(f"Counts below {threshold} are hidden, with what would reveal them.")
    return Cells(
        headings=list(columns),
        numeric=[column.dtype.kind in "iuf" for _, column in shown.items()],
        rows=[list(row) for row in zip(*columns.values(), strict=True)],
        note=" ".join(filter(None, notes)),
    )


def hidden_rows(table: Table, threshold: int) -> Flags:
    """Mark the rows in which something is hidden. A plot of the table must leave them out."""
    return _hide(table, threshold)[1]


def _form(column: pd.Series) -> str:
    """Give a column of like magnitudes one number of decimals, so that its digits line up."""
    if column.dtype.kind != "f":
        return ""
    sizes = np.abs(column.to_numpy(dtype=float, na_value=np.nan))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not len(sizes) or (sizes % 1 == 0).all() or sizes.max() >= 1e15:
        return ""
    decimals = max(0, 3 - max(-1, math.floor(math.log10(sizes.max()))))
    return f",.{decimals}f" if sizes.min() >= 10.0 ** (1 - decimals) else ""


def _counts(table: Table) -> list[str]:
    return list(dict.fromkeys([*table.counts, *([table.total] if table.total else [])]))


@lru_cache(maxsize=256)
def _hide(table: Table, threshold: int) -> tuple[Flags, Flags]:
    """Return the rows whose `total` is hidden, and those whose other counts are."""
    frame = flattened(table.frame)
    groups = (table.within or [[]]) if table.adds_up else []
    values = frame[_counts(table)].to_numpy(dtype=float, na_value=np.nan)
    wholes = np.zeros(len(frame), bool) if table.hidden is None else np.asarray(table.hidden, bool)
    if table.total:
        whole = frame[[table.total]].to_numpy(dtype=float, na_value=np.nan)
        wholes = hidden_within(frame, whole, threshold, groups, wholes)
        values = np.hstack([values, whole - values])
    return wholes, hidden_within(frame, values, threshold, groups, wholes)
