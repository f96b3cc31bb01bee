"""Parquet, Excel, SAS, SPSS and Stata files, each as column names and batches of Arrow arrays."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fullcount.errors import DataError
from fullcount.params.data import FileFormat
from fullcount.tables.codes import as_codes, as_text, whole

BATCH_ROWS = 1 << 19
TOP_ROWS = 50

STATISTICAL = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
}


class Format:
    """One kind of file. `labelled` holds the labels of the codes 0 and 1, by column position."""

    names: list[str]
    semicolons = False
    header_hint: str | None = None

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        self.path, self.format, self.setting = path, format, setting
        self.labelled: dict[int, dict[str, float]] = {}

    def read(self, positions: Sequence[int], plain: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yield the columns at `positions`. Those in `plain` are not worth a dictionary."""
        raise NotImplementedError


def header_position(rows: Sequence[Sequence[Any]], header_row: int | None) -> int:
    """Pass over titles: the header is the first row with over half the cells of the fullest."""
    if header_row:
        return header_row - 1
    filled = [sum(bool(str(cell).strip()) for cell in row) for row in rows]
    return next((row for row, cells in enumerate(filled) if 2 * cells > max(filled)), len(rows))


class Parquet(Format):
    """A file, or a folder of them, in which a subfolder `name=value` gives a column of text."""

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        super().__init__(path, format, setting)
        self.parts: dict[Path, dict[str, str]] = {} if path.is_dir() else {path: {}}
        for file in sorted(path.rglob("*")):
            steps = file.relative_to(path).parts
            if file.is_file() and not any(step.startswith(("_", ".")) for step in steps):
                self.parts[file] = dict(step.split("=", 1) for step in steps[:-1] if "=" in step)
        headers = [
            list(dict.fromkeys([*pq.read_schema(file).names, *keys]))
            for file, keys in self.parts.items()
        ]
        if not headers or any(set(header) != set(headers[0]) for header in headers):
            raise DataError(
                f"{path.name}: a folder must hold Parquet files that all have the same columns. "
                "Move the other files out of it."
            )
        self.names = headers[0]

    def read(self, positions: Sequence[int], plain: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.names[position] for position in positions]
        for file, keys in self.parts.items():
            header = pq.read_schema(file).names
            stored = [name for name in dict.fromkeys(names) if name in header]
            coded = [name for name in stored if self.names.index(name) not in plain]
            with pq.ParquetFile(file, read_dictionary=coded, pre_buffer=False) as parquet:
                for batch in parquet.iter_batches(BATCH_ROWS, columns=stored):
                    yield [
                        batch[name] if name in stored else _constant(keys[name], batch.num_rows)
                        for name in names
                    ]


def _constant(value: str, rows: int) -> pa.Array:
    label = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [label])


class Workbook(Format):
    """One sheet, read whole."""

    header_hint = ""

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        super().__init__(path, format, setting)
        with pd.ExcelFile(path, engine="calamine") as book:
            chosen = [name for name in book.sheet_names if format.sheet in (None, name)]
            options = {"header": None, "dtype": object, "na_filter": False}
            sheets = [pd.read_excel(book, name, **options) for name in chosen]
            filled = [sheet for sheet in sheets if sheet.size]
            if len(filled) != 1:
                raise DataError(
                    f"{path.name} has the sheets {', '.join(map(repr, book.sheet_names))}. "
                    f"Set `{setting}.sheet` to the one that holds the records."
                )
        cells = filled[0].fillna("").to_numpy()
        position = header_position(cells[:TOP_ROWS], format.header_row)
        self.names = [str(cell) for cell in cells[position : position + 1].ravel()]
        body = cells[position + 1 :]
        self.body = body[(body != "").any(axis=1)]

    def read(self, positions: Sequence[int], plain: Sequence[int]) -> Iterator[list[pa.Array]]:
        yield [_sheet_column(self.body[:, at], self.format.decimal or ".") for at in positions]


def _sheet_column(cells: Any, decimal: str) -> pa.Array:
    values = [None if cell == "" else cell for cell in cells]
    if {type(value) for value in values} <= {int, float, type(None)}:
        return pa.array(np.array(values, dtype=np.float64), from_pandas=True)
    text = [str(cell).replace(".", decimal) if type(cell) is float else str(cell) for cell in cells]
    return pa.array(text, pa.string())


class Statistical(Format):
    """A SAS, SPSS or Stata file, of which the columns asked for are read whole."""

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        super().__init__(path, format, setting)
        meta = self._call(metadataonly=True)[1]
        self.names = list(meta.column_names)
        self.labels: dict[int, dict[str, str]] = {}
        for name, labels in meta.variable_value_labels.items() if format.value_labels else ():
            # Two codes with one label, such as two towns of one name, must stay apart.
            texts = as_text(pa.array(labels.values(), pa.string())).to_pylist()
            codes = as_text(pa.array(map(str, labels), pa.string())).to_pylist()
            uses, position = Counter(texts), self.names.index(name)
            self.labels[position] = {
                code: text if uses[text] == 1 else f"{text} ({code})"
                for code, text in zip(codes, texts, strict=True)
                if code and text
            }
            self.labelled[position] = {
                text: float(code)
                for code, text in self.labels[position].items()
                if code in ("0", "1") and "0" in codes
            }

    def _call(self, **options: Any) -> Any:
        import pyreadstat

        function = getattr(pyreadstat, STATISTICAL[self.path.suffix.lower()])
        return function(str(self.path), encoding=self.format.encoding, **options)

    def read(self, positions: Sequence[int], plain: Sequence[int]) -> Iterator[list[pa.Array]]:
        frame = self._call(usecols=list({self.names[position] for position in positions}))[0]
        yield [self._column(frame[self.names[position]], position) for position in positions]

    def _column(self, values: pd.Series, position: int) -> pa.Array:
        if not (labels := self.labels.get(position)):
            return whole(values)
        codes = as_codes(values)
        texts = [labels.get(code, code) for code in codes.dictionary.to_pylist()]
        return pc.take(pa.array(texts, pa.string()), codes.indices)
