"""The one writer of published tables: Parquet, CSV and an Excel workbook."""

import io
import math
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fullcount.digests import digest, path_digest
from fullcount.workspace.content import code_version
from fullcount.workspace.folder import Workspace

WORKBOOK = "tables.xlsx"
MAX_SHEET_CELLS = 500_000


def write_tables(
    tables: Mapping[str, pd.DataFrame], folder: Path, workspace: Workspace | None = None
) -> dict[str, str]:
    """Write each table into the empty `folder`, and return the name of its Parquet file.

    With a workspace, no workbook is made twice.
    """
    if not tables:
        return {}
    frames = [flattened(frame) for frame in tables.values()]
    stems = _distinct_names(tables, 100)
    for stem, frame in zip(stems, frames, strict=True):
        frame.to_parquet(folder / f"{stem}.parquet", index=False)
        (folder / f"{stem}.csv").write_text(as_csv(frame), encoding="utf-8", newline="")
    key = digest([code_version(), list(tables), path_digest(folder)])
    kept = workspace and workspace.folder("workbooks") / f"{key}.xlsx"
    if kept and _is_whole(kept):
        shutil.copyfile(kept, folder / WORKBOOK)
    else:
        _write_workbook(zip(_distinct_names(tables, 31), stems, frames, strict=True), folder)
        if workspace and kept:
            workspace.write(kept, (folder / WORKBOOK).read_bytes())
    return {name: f"{stem}.parquet" for name, stem in zip(tables, stems, strict=True)}


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with text headings, and with a named or labelled index as columns."""
    labelled = any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)
    return frame.reset_index(drop=not labelled).rename(columns=str)


def as_csv(frame: pd.DataFrame) -> str:
    """Return CSV text. An apostrophe goes before a label that a spreadsheet would run."""
    frame = flattened(frame)
    columns = [
        pa.array(column, from_pandas=True)
        if pd.api.types.is_numeric_dtype(column)
        else _inert(pa.array(column.astype("str"), from_pandas=True))
        for _, column in frame.items()
    ]
    stream = io.BytesIO()
    headings = _inert(pa.array(list(frame.columns), pa.string())).to_pylist()
    csv.write_csv(pa.table(columns, headings), stream)
    return stream.getvalue().decode()


def _is_whole(workbook: Path) -> bool:
    try:
        with zipfile.ZipFile(workbook) as archive:
            return archive.testzip() is None
    except OSError, zipfile.BadZipFile, zlib.error:
        return False


def _write_workbook(sheets: Iterable[tuple[str, str, pd.DataFrame]], folder: Path) -> None:
    import xlsxwriter

    # In memory, since its temporary files would lie outside the workspace.
    with (
        (folder / WORKBOOK).open("wb") as stream,
        xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook,
    ):
        bold = workbook.add_format({"bold": True, "bottom": 1})
        for name, stem, frame in sheets:
            sheet = workbook.add_worksheet(name)
            if frame.size > MAX_SHEET_CELLS:
                sheet.write_string(0, 0, f"This table is too long for a sheet: see {stem}.csv.")
                continue
            sheet.freeze_panes(1, 0)
            for place, (heading, column) in enumerate(frame.items()):
                sheet.set_column(place, place, max(14, len(heading) + 2))
                sheet.write_string(0, place, heading, bold)
                present = column.notna().tolist()
                for row, value in enumerate(column.tolist()):
                    if not present[row]:
                        continue
                    if isinstance(value, bool):
                        sheet.write_boolean(row + 1, place, value)
                    elif isinstance(value, int | float) and math.isfinite(value):
                        sheet.write_number(row + 1, place, value)
                    else:
                        sheet.write_string(row + 1, place, str(value))


def _inert(labels: pa.Array) -> pa.Array:
    """Defuse what a spreadsheet would run on opening the file. A signed number is not among it."""
    return pc.replace_substring_regex(
        labels, r"^\s*([=@]|[-+][\d.,]*[^\d.,])", r"'\0", max_replacements=1
    )


def _distinct_names(names: Iterable[str], length: int) -> list[str]:
    """Return names that any file system and Excel accept, distinct in any letter case."""
    taken: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"\W+", "-", name).strip("-") or "table"
        choice, number = stem[:length], 1
        while choice.casefold() in taken or choice.casefold() == "history":  # Excel's own sheet
            number += 1
            choice = f"{stem[: length - 1 - len(str(number))]}-{number}"
        taken[choice.casefold()] = choice
    return list(taken.values())
