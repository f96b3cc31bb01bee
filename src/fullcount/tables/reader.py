"""The one reader for every input file."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fullcount import paths
from fullcount.digests import path_digest
from fullcount.errors import DataError, FullcountError
from fullcount.params.data import DISCLOSURE_THRESHOLD, FileFormat
from fullcount.tables import formats
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_codes, spelling
from fullcount.tables.delimited import Delimited

_FORMATS: dict[str, type[formats.Format]] = {
    **dict.fromkeys((".parquet", ".pq"), formats.Parquet),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".gz"), Delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), formats.Workbook),
    **dict.fromkeys(formats.STATISTICAL, formats.Statistical),
}
TOTAL = "totals?|totale|totalt|totaal|sum|summe|gesamt|insgesamt|ensemble"

_opened: ContextVar[dict[tuple[str, ...], formats.Format] | None] = ContextVar(
    "opened", default=None
)


@contextmanager
def parsed_once() -> Iterator[None]:
    """Keep each workbook or statistical file as parsed, for a checkpoint and a stage to share."""
    opened: dict[tuple[str, ...], formats.Format] = {}
    token = _opened.set(opened)
    try:
        yield
    finally:
        _opened.reset(token)
        opened.clear()  # a thread may have copied the context


def _open(
    kind: type[formats.Format], path: Path, format: FileFormat, setting: str
) -> formats.Format:
    opened = _opened.get()
    if opened is None or not issubclass(kind, formats.Whole):
        return kind(path, format, setting)
    key = str(path), path_digest(path), format.model_dump_json(), setting
    if key not in opened:
        opened[key] = kind(path, format, setting)
    return opened[key]


def folded(name: str) -> str:
    """Reduce a column name to what matters: not its letter case, nor stray spaces."""
    return re.sub(r"\s+", "_", name.strip()).casefold()


class InputFile:
    """A user's file, whose columns are asked for by name and read by `cells`.

    `setting` is the parameter that holds `format`, for messages. `rename` maps a name in the
    file to the name that the caller uses; one that the file lacks is passed over.
    """

    def __init__(
        self,
        path: Path,
        format: FileFormat | None = None,
        *,
        setting: str = "format",
        rename: Mapping[str, str] | None = None,
        threshold: int = DISCLOSURE_THRESHOLD,
    ) -> None:
        self.path, self.name, self._setting = path, path.name, setting
        self._format = format = format or FileFormat()
        paths.require(path)
        kind = formats.Parquet if path.is_dir() else _FORMATS.get(path.suffix.lower())
        if kind is None:
            raise DataError(
                f"{self.name}: the name's ending does not say what kind of file this is. "
                f"Use one of {', '.join(_FORMATS)}."
            )
        with self._reading():
            self._source = source = _open(kind, path, format, setting)
        if not source.names:
            raise DataError(f"{self.name} has no header and no rows. Export it again.")
        self.columns = [name.strip() for name in source.names]
        renamed = {at: new for old, new in (rename or {}).items() for at in self._matches(old)}
        taken = set(map(folded, renamed.values()))
        self.columns = [
            renamed.get(at, "" if folded(name) in taken else name)
            for at, name in enumerate(self.columns)
        ]
        self.cells = Cells(self.name, setting, threshold, format.decimal, source.semicolons)

    def _matches(self, name: str) -> list[int]:
        exact = [at for at, column in enumerate(self.columns) if column == name]
        near = [at for at, column in enumerate(self.columns) if folded(column) == folded(name)]
        return exact or near

    def has(self, name: str) -> bool:
        """Say whether the file has this column."""
        return bool(self._matches(name))

    def advice(self, name: str) -> str:
        """Say what to do about a column that the file lacks.

        Only a near match is quoted, since the first row of a file with no header is a record.
        """
        known = {folded(column): column for column in self.columns}
        if near := difflib.get_close_matches(folded(name), known, n=1, cutoff=0.75):
            return f"Did you mean `{known[near[0]]}`? Correct the name, or rename the column."
        advice = "Add the column, or correct its name in the parameters."
        if (hint := self._source.header_hint) is not None:
            advice += f" If the header was misread, set `{self._setting}.header_row`{hint}."
        return advice

    def require(self, names: Iterable[str]) -> list[int]:
        """Refuse a name that fits no column or several, and return the columns' positions."""
        matches = {name: self._matches(name) for name in names}
        if absent := [name for name, found in matches.items() if not found]:
            listed = ", ".join(f"`{name}`" for name in absent)
            raise DataError(f"{self.name} has no column {listed}. {self.advice(absent[0])}")
        for name, found in matches.items():
            if len(found) > 1:
                raise DataError(
                    f"{self.name} has {len(found)} columns called `{name}`. Rename all but one."
                )
            if found[0] in self._source.labelled:
                self.cells.labelled[name] = self._source.labelled[found[0]]
        return [found[0] for found in matches.values()]

    def batches(
        self, columns: Sequence[str], *, identifiers: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        """Yield these columns in the file's order and stored types, under the names given.

        Memory is bounded for Parquet and text files. Naming the columns that are `identifiers`
        saves building dictionaries for them.
        """
        names = list(dict.fromkeys(columns))
        positions = self.require(names)
        plain = [at for name, at in zip(names, positions, strict=True) if name in identifiers]
        pending: list[pa.Table] = []
        with self._reading():
            for arrays in self._source.read(positions, plain):
                usable = map(self._usable, arrays, names, strict=True)
                pending.append(pa.table(list(usable), names=names))
                if sum(map(len, pending)) >= formats.BATCH_ROWS:
                    yield _joined(pending)
                    pending = []
            self._refuse_total_at_foot()
            if pending:
                yield _joined(pending)

    def _refuse_total_at_foot(self) -> None:
        """Refuse a last row that opens with a word for a total, if no row just above it does."""
        firsts = [next(filter(None, map(str.strip, row)), "") for row in self._source.foot]
        named = [bool(re.fullmatch(rf"(?i)(grand )?({TOTAL}) ?:?", first)) for first in firsts]
        if sum(named) == 1 and named[-1] and not _ends_in_a_record(self._source.foot):
            raise DataError(
                f"{self.name}: the last row looks like a row of totals. Remove it or, if it is a "
                "record, move it up."
            )

    def table(self, columns: Sequence[str], *, identifiers: Sequence[str] = ()) -> pa.Table:
        """Return these columns whole. A file with no rows is refused."""
        batches = list(self.batches(columns, identifiers=identifiers))
        if not any(map(len, batches)):
            raise DataError(f"{self.name} has a header but no rows. Export it again.")
        return _joined(batches)

    def frame(
        self,
        codes: Sequence[str] = (),
        *,
        numbers: Sequence[str] = (),
        flags: Sequence[str] = (),
        weights: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Return the whole table, each column read by its rule. Only `codes` may have gaps."""
        table, cells = self.table([*codes, *numbers, *flags, *weights]), self.cells
        return pd.DataFrame(
            {name: cells.codes(table[name]) for name in codes}
            | {name: cells.numbers(table[name], name) for name in numbers}
            | {name: cells.flags(table[name], name) for name in flags}
            | {name: cells.weights(table[name], name) for name in weights}
        )

    def _usable(self, values: pa.Array, name: str) -> pa.Array:
        if pa.types.is_nested(values.type):
            raise DataError(
                f"{self.name}: column `{name}` holds lists or records. Give it one value a row."
            )
        if isinstance(values.type, pa.BaseExtensionType):
            values = pa.array([v if v is None else str(v) for v in values.to_pandas()], "string")
        if not self._format.missing_values:
            return values
        missing = pc.is_in(as_codes(values), pa.array(spelling(self._format.missing_values)))
        return pc.if_else(missing, None, values) if missing.true_count else values

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Replace the libraries' errors, which may quote a record, and keep no link to them."""
        try:
            yield
            return
        except FullcountError, MemoryError:
            raise
        except Exception as fault:
            cause = f"cannot be read as this kind of file ({type(fault).__name__})"
            fix = "Check that it is whole and may be read, and that its name's ending is right."
            if isinstance(fault, UnicodeError) or re.search("encoding|unicode", str(fault).lower()):
                cause = f"is not in the encoding {self._format.encoding or 'UTF-8'}"
                fix = f"Set `{self._setting}.encoding`, for example to windows-1252 or utf-16."
        error = DataError(f"{self.name} {cause}. {fix}")
        try:
            raise error from None
        finally:
            error.__context__ = None


def _ends_in_a_record(rows: Sequence[Sequence[str]]) -> bool:
    """Whether each of the last row's cells but the first is a value from above, or a lesser number.

    A row of totals has a gap, a mark of its own or a sum.
    """

    def ordinary(*column: str) -> bool:
        *above, last = map(str.strip, column)
        if last.isdecimal() and any(cell.isdecimal() and int(cell) > int(last) for cell in above):
            return True
        return bool(last) and last in above

    return len(rows) > 2 and all(list(map(ordinary, *rows, strict=False))[1:] or [False])


def _joined(tables: list[pa.Table]) -> pa.Table:
    """Stack tables. A column that the files of a folder store in different types becomes text."""
    for at, name in enumerate(tables[0].column_names):
        if len({table[name].type for table in tables}) > 1:
            tables = [table.set_column(at, name, as_codes(table[name])) for table in tables]
    return pa.concat_tables(tables).combine_chunks()
