"""Joining other files to the register on the identifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.errors import DataError
from fullcount.imputation.draws import Keys
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_text, whole
from fullcount.tables.disclosure import gaps_error
from fullcount.tables.reader import InputFile


@dataclass(frozen=True)
class Identified:
    """A file with its identifiers: as stored, as text, and hashed to keys."""

    file: InputFile
    stored: pa.Array
    text: pa.Array
    keys: Keys

    def rows_in(self, other: Identified) -> pa.Array:
        """Each record's row in `other`, or null."""
        return pc.index_in(self.text, other.text)


def identify(file: InputFile, column: str) -> Identified:
    """Read the identifiers, and refuse any that is empty or repeated."""
    stored = whole(file.table([column], identifiers=[column])[column])
    text = as_text(stored)
    if text.null_count:
        raise gaps_error(file.name, column, text.null_count, "Give every record an identifier.")
    if pc.is_in(text, pa.array([file.columns[file.require([column])[0]]])).true_count:
        raise DataError(f"{file.name} repeats its header among the records. Remove that row.")
    with duckdb.connect(config={"temp_directory": "", "threads": 1}) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.register("ids", pa.table({"id": text}))
        keys = connection.execute("SELECT md5_number_lower(id) AS key FROM ids").fetchnumpy()["key"]
    ordered = np.sort(keys)
    if len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        file.cells.unique(text.filter(np.isin(keys, shared)), column)
    if not pa.types.is_integer(stored.type):
        stored = stored if pa.types.is_floating(stored.type) else text
    return Identified(file, stored, text, np.asarray(keys))


class Joined:
    """The register's columns, with those that only a further source has.

    A record that a source lacks is empty there. `account` counts the matches.
    """

    def __init__(
        self, register: Identified, sources: Sequence[InputFile], id: str, columns: Sequence[str]
    ) -> None:
        self._file, self._id = register.file, id
        self.cells: dict[str, Cells] = {}
        self.account: dict[str, int] = {}
        taken: list[list[str]] = [[] for _ in sources]
        for column in columns:
            holders = [file for file in (register.file, *sources) if file.has(column)]
            if len(holders) > 1:
                raise DataError(
                    f"Both {holders[0].name} and {holders[1].name} have a column `{column}`. "
                    "Rename one, and combine them with `derive` if both are wanted."
                )
            if holders and holders[0] is not register.file:
                taken[sources.index(holders[0])].append(column)
                self.cells[column] = holders[0].cells
        self._own = [column for column in columns if column not in self.cells]
        register.file.require(self._own)
        self._others = []
        for file, names in zip(sources, taken, strict=True):
            source = identify(file, id)
            rows = register.rows_in(source)
            matched = len(rows) - rows.null_count
            if not matched:
                raise DataError(
                    f"{file.name}: none of the {len(source.text):,} values of `{id}` is in "
                    f"{register.file.name}. Spell the identifiers the same way in both."
                )
            self.account[f"register records found in {file.name}"] = matched
            self.account[f"records of {file.name} not in the register"] = len(source.text) - matched
            if names:
                self._others.append((file.table(names), rows))

    def batches(self) -> Iterator[pa.Table]:
        """Yield the columns in the register's order."""
        first = 0
        for batch in self._file.batches(self._own or [self._id]):
            for table, rows in self._others:
                matched = table.take(rows.slice(first, len(batch)))
                for name in table.column_names:
                    batch = batch.append_column(name, matched[name])
            first += len(batch)
            yield batch
