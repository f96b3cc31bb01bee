"""Parquet, Excel, SAS, SPSS and Stata files, each as column names and batches of Arrow arrays."""

import codecs
import mmap
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import python_calamine as calamine

from fullcount.errors import DataError
from fullcount.params.data import FileFormat
from fullcount.paths import files, is_hidden
from fullcount.tables.codes import as_codes, as_text, spelling, whole
from fullcount.tables.disclosure import counted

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
    """One kind of file.

    `labelled` holds the labels of the codes 0 and 1, by the position of each column that has value
    labels. `foot` is the last rows as text, once a file of a kind that people edit has been read.
    """

    names: list[str]
    foot: Sequence[Sequence[str]] = ()
    semicolons = False
    header_hint: str | None = None

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        self.path, self.format, self.setting = path, format, setting
        self.labelled: dict[int, dict[str, float]] = {}

    def read(self, positions: Sequence[int], plain: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yield the columns at `positions`. Those in `plain` are not worth a dictionary."""
        raise NotImplementedError


class Whole(Format):
    """A kind of file that is slow to parse, and cannot be read in batches. It keeps its columns."""

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        super().__init__(path, format, setting)
        self._parsed: dict[int, pa.Array] = {}

    def read(self, positions: Sequence[int], plain: Sequence[int]) -> Iterator[list[pa.Array]]:
        if fresh := [at for at in positions if at not in self._parsed]:
            self._parsed |= zip(fresh, self._parse(fresh), strict=True)
        yield [self._parsed[at] for at in positions]

    def _parse(self, positions: Sequence[int]) -> list[pa.Array]:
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
        self.parts: dict[Path, dict[str, str]] = {}
        for file in files(path):
            if not is_hidden(below := file.relative_to(path)):
                steps = below.parent.parts
                self.parts[file] = dict(step.split("=", 1) for step in steps if "=" in step)
        if len({file.resolve() for file in self.parts}) < len(self.parts):
            raise DataError(
                f"{path.name}: a link leads to a file that the folder already holds, whose rows "
                "would count twice. Remove the link."
            )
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


class Workbook(Whole):
    """One sheet, read whole. In a column that is used, errors and merged cells are refused."""

    header_hint = ""

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        super().__init__(path, format, setting)
        with path.open("rb") as stream, calamine.load_workbook(stream) as book:
            worksheet = calamine.SheetTypeEnum.WorkSheet
            names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == worksheet]
            merges = path.suffix.lower() != ".ods"  # for which calamine does not know them
            chosen = [name for name in names if format.sheet in (None, name)]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in chosen]
            filled = [sheet for sheet in sheets if sheet.height]
            if len(filled) != 1:
                raise DataError(
                    f"{path.name} has the sheets {', '.join(map(repr, names))}. "
                    f"Set `{setting}.sheet` to the one that holds the records."
                )
            cells = np.array(filled[0].to_python(False, preserve_errors=True), dtype=object)
            covered = np.zeros(cells.shape, bool)
            for (top, left), (bottom, right) in filled[0].merged_cell_ranges if merges else ():
                covered[top : bottom + 1, left : right + 1].flat[1:] = True
        self.hidden_merges = not merges and _merges_rows(path)
        position = header_position(cells[:TOP_ROWS].tolist(), format.header_row)
        self.names = [self._text(cell) for cell in cells[position : position + 1].ravel()]
        records = [
            at
            for at in range(position + 1, len(cells))
            if any(type(cell) is not str or cell.strip() for cell in cells[at])
        ]
        self.body, self.covered = cells[records], covered[records]
        self.foot = [list(map(self._text, row)) for row in self.body[-TOP_ROWS:]]

    def _parse(self, positions: Sequence[int]) -> list[pa.Array]:
        return [self._column(position) for position in positions]

    def _text(self, cell: Any) -> str:
        if type(cell) is float:
            decimal = self.format.decimal or "."
            return str(int(cell)) if cell.is_integer() else str(cell).replace(".", decimal)
        return cell.value if type(cell) is calamine.CellError else str(cell)

    def _column(self, position: int) -> pa.Array:
        cells, where = self.body[:, position], f"{self.path.name}: column `{self.names[position]}`"
        if merged := int(self.covered[:, position].sum()):
            raise DataError(
                f"{where} has a merged cell in {counted(merged)}. Unmerge the cells, and give "
                "every row its own value."
            )
        if self.hidden_merges and any(cell == "" for cell in cells):
            raise DataError(
                f"{where} has gaps that may be merged cells. Unmerge the file's cells and give "
                "every row its own value, or save it as .xlsx."
            )
        errors = [cell.value for cell in cells if type(cell) is calamine.CellError]
        if errors := [error for error in errors if error not in self.format.missing_values]:
            raise DataError(
                f"{where} has a formula's error in {counted(len(errors))}. Correct the formula, "
                f"or list errors such as '#N/A' in `{self.setting}.missing_values`."
            )
        values = [None if cell == "" else cell for cell in cells]
        if {type(value) for value in values} <= {int, float, type(None)}:
            return pa.array(np.array(values, dtype=np.float64), from_pandas=True)
        return pa.array(list(map(self._text, cells)), pa.string())


def _merges_rows(path: Path) -> bool:
    """Whether some cell of an .ods file spans several rows."""
    with zipfile.ZipFile(path) as archive:
        return bool(re.search(rb'number-rows-spanned="(?!1")', archive.read("content.xml")))


def _check_transport(path: Path, width: int) -> None:
    """A transport file does not count its rows, so pyreadstat takes all that follows for rows.

    They are `width` bytes each, and the last is padded with blanks to an 80-byte record.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        begin, size = content.find(b"HEADER RECORD*******OBS") + 80, len(content)
        if content.find(b"HEADER RECORD*******MEMB", begin) >= 0:
            raise DataError(f"{path.name} holds several data sets. Export the one that you need.")
        rest = content[size - (size - begin) % max(width, 1) :]
    if size % 80 or len(rest) >= 80 or rest.strip(b" \0"):
        raise DataError(f"{path.name} is cut short. Copy it again.")


class Statistical(Whole):
    """A SAS, SPSS or Stata file, of which the columns asked for are read whole."""

    def __init__(self, path: Path, format: FileFormat, setting: str) -> None:
        super().__init__(path, format, setting)
        self.meta = meta = self._call(metadataonly=True)[1]
        if path.suffix.lower() == ".xpt":
            _check_transport(path, sum(meta.variable_storage_width.values()))
        self.names = list(meta.column_names)
        self.labels: dict[int, dict[str, str]] = {}
        missing = spelling(format.missing_values)
        for name, labels in meta.variable_value_labels.items() if format.value_labels else ():
            # Two codes with one label, such as two towns of one name, must stay apart.
            texts = as_text(pa.array(labels.values(), pa.string())).to_pylist()
            codes = as_text(pa.array(map(str, labels), pa.string())).to_pylist()
            uses, position = Counter(texts), self.names.index(name)
            self.labels[position] = {
                code: text if uses[text] == 1 else f"{text} ({code})"
                for code, text in zip(codes, texts, strict=True)
                if code and text and code not in missing
            }
            self.labelled[position] = {
                text: float(code)
                for code, text in self.labels[position].items()
                if code in ("0", "1") and "0" in codes
            }

    def _call(self, **options: Any) -> Any:
        import pyreadstat

        function = getattr(pyreadstat, STATISTICAL[self.path.suffix.lower()])
        if self.format.encoding:  # iconv lacks some of Python's names, such as latin-1
            options["encoding"] = codecs.lookup(self.format.encoding).name.removesuffix("-sig")
        return function(str(self.path.absolute()), **options)

    def _parse(self, positions: Sequence[int]) -> list[pa.Array]:
        # pyreadstat knows only a few of the ways in which Stata shows a date.
        shown = set(filter(None, self.meta.original_variable_types.values()))
        dates = [style for style in shown if style.startswith(("%td", "%-td"))]
        names = list({self.names[position] for position in positions})
        frame = self._call(usecols=names, extra_date_formats=dates)[0]
        return [self._column(whole(frame[self.names[at]]), at) for at in positions]

    def _column(self, values: pa.Array, position: int) -> pa.Array:
        name = self.names[position]
        if self.meta.readstat_variable_types[name] == "float" and values.type == pa.float64():
            values = values.cast(pa.float32())  # widened, 1.1 would read 1.100000023841858
        if not (labels := self.labels.get(position)):
            return values
        codes = as_codes(values)
        found = codes.dictionary.to_pylist()
        bare = set(found) - labels.keys()
        texts = [
            f"{labels[code]} ({code})" if labels.get(code) in bare else labels.get(code, code)
            for code in found
        ]
        return pc.take(pa.array(texts, pa.string()), codes.indices)
