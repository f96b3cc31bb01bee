"""Who is in the population: a file's records after the geography lookup and the filters."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.arrays import Flags
from fullcount.errors import DataError
from fullcount.params.data import DISCLOSURE_THRESHOLD, FileFormat, Geography
from fullcount.params.section import Section
from fullcount.tables.cells import FILL_GAPS
from fullcount.tables.codes import as_codes, as_text, tally
from fullcount.tables.disclosure import counted, gaps_error
from fullcount.tables.expressions import FLAG
from fullcount.tables.reader import InputFile, folded
from fullcount.tables.rules import Rule


class Source(Section):
    """One input file and all that decides which of its records count.

    `setting` is the parameter that holds `format`; `filters` pairs a parameter with its rule.
    """

    file: Path
    format: FileFormat = FileFormat()
    setting: str = "format"
    rename: dict[str, str] = {}  # noqa: RUF012
    geography: Geography | None = None
    filters: tuple[tuple[str, str], ...] = ()
    id: str | None = None
    threshold: int = DISCLOSURE_THRESHOLD


class Lookup:
    """A geography lookup, in which each code leads to one area."""

    def __init__(self, geography: Geography, threshold: int) -> None:
        file = InputFile(
            geography.lookup, geography.format, setting="data.geography.format", threshold=threshold
        )
        self.name, self.match = file.name, geography.match
        self.keep = geography.unmatched == "keep"
        key = geography.key or geography.match
        table = file.table([key, *geography.take.values()])
        codes = pd.DataFrame(
            {name: as_text(table[name]).to_pandas() for name in table.column_names}
        )
        for column, gaps in codes.isna().sum().items():
            if gaps:
                raise gaps_error(file.name, column, gaps, "Complete the lookup.")
        codes = codes.drop_duplicates()
        if split := tally(codes[key][codes[key].duplicated(keep=False)]):
            fix = "Keep one row for each code, or look up a smaller area."
            raise file.cells.error(key, "sends a code to more than one area", fix, split)
        self.keys = as_text(codes[key])
        self.areas = {folded(new): as_codes(codes[old]) for new, old in geography.take.items()}

    def positions(self, values: pa.Array) -> pa.Array:
        """Find each code's row in the lookup, or null."""
        codes = as_codes(values)
        return pc.index_in(codes.dictionary, self.keys).take(codes.indices)


class Population:
    """Selects the records of a source, batch by batch, and counts those that it leaves out.

    The caller adds each batch's length to `rows`.
    """

    def __init__(self, source: Source) -> None:
        self.file = InputFile(
            source.file,
            source.format,
            setting=source.setting,
            rename=source.rename,
            threshold=source.threshold,
        )
        self.cells = self.file.cells
        self.rules = [Rule(text, setting, FLAG) for setting, text in source.filters]
        self.lookup = Lookup(source.geography, source.threshold) if source.geography else None
        self.rows = 0
        self._steps: dict[str, tuple[int, int]] = {}
        self._undecided: Counter[str] = Counter()
        self._unmatched: Counter[str] = Counter()

    def _looked_up(self, column: str) -> bool:
        return self.lookup is not None and folded(column) in self.lookup.areas

    def has(self, column: str) -> bool:
        """Say whether the file or the lookup gives this column."""
        return self._looked_up(column) or self.file.has(column)

    def _wanted(self, columns: Iterable[str]) -> list[str]:
        return list(dict.fromkeys([*columns, *(c for rule in self.rules for c in rule.columns)]))

    def reads(self, columns: Iterable[str]) -> list[str]:
        """List the columns to read from the file, in order to select rows of `columns`."""
        wanted = self._wanted(columns)
        if self.lookup is None:
            return wanted
        own = [name for name in wanted if self.lookup.keep or not self._looked_up(name)]
        return list(dict.fromkeys([self.lookup.match, *own]))

    def record(self, step: str, removed: int = 0, changed: int = 0) -> None:
        """Add to a line of the account."""
        before = self._steps.get(step, (0, 0))
        self._steps[step] = before[0] + removed, before[1] + changed

    def keep(self, table: pa.Table, kept: Flags, step: str) -> pa.Table:
        """Keep some rows, and account for the others."""
        self.record(step, removed=len(kept) - int(kept.sum()))
        return table if kept.all() else table.filter(kept)

    def select(self, table: pa.Table, columns: Iterable[str]) -> pa.Table:
        """Look up the areas and apply the filters. `finish` refuses what could not be decided."""
        doubts: dict[str, Flags] = {}
        if lookup := self.lookup:
            codes = as_codes(table[lookup.match])
            positions = lookup.positions(codes)
            doubts[""] = positions.is_null().to_numpy(False)
            arrays = dict(zip(table.column_names, table.columns, strict=True))
            for name in filter(self._looked_up, self._wanted(columns)):
                areas = lookup.areas[folded(name)].take(positions)
                arrays[name] = pc.coalesce(areas, as_codes(table[name])) if lookup.keep else areas
            table = pa.table(arrays)
            self.record(f"looked up in {lookup.name}", changed=len(table) - positions.null_count)
        rows = np.arange(size := len(table))
        for rule in self.rules:
            holds = rule.evaluate(table, self.cells)
            doubts[rule.setting] = np.zeros(size, dtype=bool)
            doubts[rule.setting][rows] = holds.is_null().to_numpy(False)
            kept = holds.fill_null(True).to_numpy(False)
            table, rows = self.keep(table, kept, f"left out by {rule.setting}"), rows[kept]
        if lookup and len(lost := rows[doubts.pop("")[rows]]) and not lookup.keep:
            self._unmatched.update(tally(codes.take(lost)))
            self._undecided[""] += codes.take(lost).null_count
        self._undecided.update({step: int(doubt[rows].sum()) for step, doubt in doubts.items()})
        return table

    def finish(self) -> pd.DataFrame:
        """Refuse rows whose place is unknown, or no rows at all, and return the account."""
        where = self.file.name
        if self.lookup and self._undecided[""]:
            raise gaps_error(where, self.lookup.match, self._undecided[""], FILL_GAPS)
        if self.lookup and self._unmatched:
            fix = "Add the codes to the lookup, or set `data.geography.unmatched` to keep."
            cause = f"has a code that {self.lookup.name} lacks"
            raise self.cells.error(self.lookup.match, cause, fix, self._unmatched)
        for rule in self.rules:
            if undecided := self._undecided[rule.setting]:
                names = ", ".join(f"`{column}`" for column in rule.columns)
                raise DataError(
                    f"{where}: `{rule.setting}` is neither true nor false for {counted(undecided)}"
                    f", because of a missing value in {names}. Say where they belong: "
                    "`x IS NOT NULL AND ...` leaves them out, and `x IS NULL OR ...` keeps them."
                )
        lines, rows = [(f"read from {where}", self.rows, 0, 0, self.rows)], self.rows
        for step, (removed, changed) in self._steps.items():
            lines.append((step, rows, removed, changed, rows := rows - removed))
        if not rows:
            losses = "".join(f", {line[2]:,} {line[0]}" for line in lines if line[2])
            raise DataError(
                f"{where}: no rows are left ({self.rows:,} read{losses}). "
                "Check the file and the filters."
            )
        return pd.DataFrame(lines, columns=["step", "rows_in", "removed", "changed", "rows_out"])
