"""CSV and TSV files, plain or gzipped. DuckDB finds the separator and Arrow reads the rows."""

import codecs
import csv
import glob
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fullcount.errors import DataError
from fullcount.params.data import FileFormat
from fullcount.tables.formats import TOP_ROWS, Format, header_position

BLOCK_BYTES = 1 << 22


class Delimited(Format):
    """Every field is read as text. Empty rows are not records."""

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        super().__init__(path, format, setting)
        self.encoding = format.encoding or "utf-8"
        with io.TextIOWrapper(self._open(), self.encoding, newline="") as text:
            lines = list(islice(text, max(TOP_ROWS, format.header_row or 0)))
        if any("\0" in line for line in lines):
            raise UnicodeError
        self.separator = format.separator or (self._sniff() if "".join(lines).strip() else ",")
        reader = csv.reader((line.lstrip("\ufeff") for line in lines), delimiter=self.separator)
        rows = [(row, reader.line_num) for row in reader]
        position = header_position([row for row, _ in rows], format.header_row)
        self.names, self.skipped = rows[position] if position < len(rows) else ([], 0)
        self.semicolons = self.separator == ";"
        self.header_hint = f" or `{setting}.separator`"

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(self.path, "gzip" if self.path.suffix.lower() == ".gz" else None)

    def _sniff(self) -> str:
        # DuckDB passes over rows that are not UTF-8, but would stop at such a header.
        query = """SELECT Delimiter FROM sniff_csv(?, encoding = ?, compression = ?,
            all_varchar = true, header = false, null_padding = true, ignore_errors = true,
            strict_mode = false, sample_size = 200)"""
        wide = codecs.lookup(self.encoding).name in ("utf-16", "utf-16-le")
        compression = "gzip" if self.path.suffix.lower() == ".gz" else "none"
        given = [glob.escape(str(self.path.resolve())), "utf-16" if wide else "utf-8", compression]
        with (
            duckdb.connect(config={"autoinstall_known_extensions": False}) as connection,
            suppress(duckdb.InvalidInputException),
        ):
            return str(connection.execute(query, given).fetchall()[0][0])
        raise DataError(
            f"{self.path.name}: its separator cannot be told. Set `{self.setting}.separator`."
        )

    def read(self, positions: Sequence[int], plain: Sequence[int]) -> Iterator[list[pa.Array]]:
        ragged: list[Any] = []
        self.foot = []

        def uneven(row: Any) -> str:
            if not row.text.strip(f' \t\x1a"{self.separator}'):
                return "skip"
            ragged.append(row)
            return "error"

        names = [str(position) for position in range(len(self.names))]
        try:
            with self._open() as stream:
                for block in pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,  # or Arrow cannot number a faulty row
                        block_size=BLOCK_BYTES,
                        skip_rows=self.skipped,
                        column_names=names,
                        encoding=self.encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=True,
                        invalid_row_handler=uneven,
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
                ):
                    records = self._records(block)
                    last = [column[-TOP_ROWS:].to_pylist() for column in records.columns]
                    self.foot = [*self.foot, *zip(*map(_legible, last), strict=True)][-TOP_ROWS:]
                    columns = {position: _decoded(records[position]) for position in positions}
                    yield [
                        columns[p] if p in plain else columns[p].dictionary_encode()
                        for p in positions
                    ]
        except pa.ArrowInvalid as fault:
            if not ragged:
                if "Empty CSV file" in str(fault):
                    return
                raise
        if ragged:
            row = ragged[0]
            raise DataError(
                f"{self.path.name}: row {row.number:,} (not counting empty lines) has "
                f"{row.actual_columns} fields, and the header has {row.expected_columns}. Complete "
                "or remove the row, put quotes around a value that holds the separator, or set "
                f"`{self.setting}.header_row`{self.header_hint}."
            )

    def _records(self, block: pa.RecordBatch) -> pa.RecordBatch:
        """Drop the rows that are empty in every column, and refuse rows lost inside a quote."""
        if block.num_columns == 1:
            return block
        swallowed = rf"[\r\n]([^\r\n]*\x{ord(self.separator):02x}){{{block.num_columns - 1}}}"
        for column in block.columns:
            content = np.frombuffer(column.buffers()[2] or b"", np.uint8)
            breaks = content.size and content.min() <= ord("\r")
            if breaks and pc.match_substring_regex(column, swallowed).true_count:
                raise DataError(
                    f"{self.path.name}: a quotation mark is opened and not closed, so whole rows "
                    "lie inside one value. Close it or remove it."
                )
        empty = np.arange(block.num_rows)
        for column in block.columns:
            text = column.take(empty).view(pa.string())
            empty = empty[pc.binary_length(pc.ascii_trim_whitespace(text)).to_numpy() == 0]
            if not len(empty):
                return block
        return block.take(np.delete(np.arange(block.num_rows), empty))


def _legible(cells: list[bytes]) -> list[str]:
    return [cell.decode(errors="replace") for cell in cells]


def _decoded(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        raise UnicodeError from None
