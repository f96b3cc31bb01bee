"""What is particular to workbooks, SAS, SPSS, Stata and Parquet, and to their libraries."""

import re
from contextlib import nullcontext
from datetime import date
from decimal import Decimal
from pathlib import Path
from unittest.mock import Mock
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import python_calamine
import xlsxwriter

from fullcount.errors import DataError
from fullcount.params.data import FileFormat
from fullcount.tables.codes import spelling
from fullcount.tables.reader import InputFile, parsed_once

RECORDS = pd.DataFrame(
    {
        "area": ["01", "001", "1", "01"],
        "country": ["NA", "GB", None, "None"],
        "size": [1.0, 2.0, 10.0, None],
        "rate": [0.5, 1.25, -3.0, 1234.5],
        "counted": [1, 0, 1, 1],
        "town": ["Sète", "Bath  ", "Œuf", "Bath"],
        "born": [date(2001, 3, 4), date(1950, 12, 25), None, date(2001, 3, 4)],
    }
)
WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
}
SAVED = Path(__file__).parent / "saved"


def codes(path, *columns, **settings):
    file = InputFile(path, FileFormat(**settings))
    frame = file.frame(columns or file.columns)
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.mark.parametrize(
    ("kind", "parser"),
    [("xlsx", (python_calamine, "load_workbook")), ("sav", (pyreadstat, "read_sav"))],
)
def test_a_slow_file_is_parsed_once_unless_it_changes(tmp_path, monkeypatch, kind, parser):
    path, spy = tmp_path / f"records.{kind}", Mock(wraps=getattr(*parser))
    monkeypatch.setattr(*parser, spy)
    WRITERS[kind](RECORDS, path)
    expected = codes(path)
    with parsed_once():
        assert codes(path, "town") == {"town": expected["town"]}
        assert codes(path) == expected
        spy.reset_mock()
        assert codes(path) == expected
        assert not spy.called
        assert codes(path, "town", missing_values=["Bath"])["town"] == ["Sète", None, "Œuf", None]
        WRITERS[kind](RECORDS[::-1], path)
        assert codes(path, "town") == {"town": expected["town"][::-1]}
    spy.reset_mock()
    codes(path)
    assert spy.called


@pytest.mark.parametrize("kind", [*WRITERS, "xls", "xlsb", "ods", "sas7bdat"])
def test_dates_accents_padding_and_zeros_are_read_as_from_parquet(tmp_path, kind):
    RECORDS.to_parquet(tmp_path / "records.parquet")
    expected = codes(tmp_path / "records.parquet")
    assert expected["born"] == ["2001-03-04", "1950-12-25", None, "2001-03-04"]
    path = (tmp_path if kind in WRITERS else SAVED) / f"records.{kind}"
    if kind in WRITERS:
        WRITERS[kind](RECORDS, path)
    assert codes(path) == expected
    assert InputFile(path).frame(numbers=["rate"]).rate.tolist() == RECORDS.rate.tolist()


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_short_is_refused(tmp_path, kind):
    WRITERS[kind](pd.DataFrame({"a": np.arange(2000.0), "b": "x"}), path := tmp_path / f"a.{kind}")
    path.write_bytes(path.read_bytes()[:-1003])
    with pytest.raises(DataError, match=r"cannot be read|cut short"):
        codes(path)


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_cut_between_two_of_its_records_is_refused(tmp_path, version):
    path = tmp_path / "a.xpt"
    for rows in range(30, 40):  # whole files, with every length of padding
        frame = pd.DataFrame({"a": np.arange(rows) + 0.1, "b": "xyz"})
        pyreadstat.write_xport(frame, path, file_format_version=version)
        assert len(InputFile(path).frame(numbers=["a"])) == rows
    path.write_bytes(path.read_bytes()[:-160])
    with pytest.raises(DataError, match="cut short"):
        codes(path)


@pytest.mark.parametrize("version", [5, 8])
def test_a_second_data_set_in_a_transport_file_is_not_read_as_rows(tmp_path, version):
    pyreadstat.write_xport(
        RECORDS[["rate"]], path := tmp_path / "a.xpt", file_format_version=version
    )
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])  # past the library's header
    with pytest.raises(DataError, match="several data sets"):
        codes(path)


def test_declared_missing_values_are_missing_whatever_their_labels(tmp_path):
    frame = pd.DataFrame({"a": [1, 8, 9, -9], "b": ["x", "?", "x", "x"]})
    pyreadstat.write_sav(
        frame,
        tmp_path / "a.sav",
        variable_value_labels={"a": {1: "Own", 9: "Refused", -9: "Not asked"}},
        missing_ranges={"a": [{"lo": 8, "hi": 9}], "b": ["?"]},
    )
    assert codes(tmp_path / "a.sav") == {
        "a": ["Own", None, None, "Not asked"],
        "b": ["x", None, "x", "x"],
    }
    assert codes(tmp_path / "a.sav", missing_values=[-9])["a"] == ["Own", None, None, None]
    pyreadstat.write_dta(
        pd.DataFrame({"a": [1, "a", 2]}),
        tmp_path / "a.dta",
        variable_value_labels={"a": {1: "Own", "a": "Refused"}},
        missing_user_values={"a": ["a"]},
    )
    assert codes(tmp_path / "a.dta") == {"a": ["Own", None, "2"]}


def test_a_label_neither_joins_another_code_nor_passes_for_a_number(tmp_path):
    labels = {"rooms": {1: "2"}, "age": {99: "Not known"}}
    frame = pd.DataFrame({"rooms": [1, 2], "age": [30, 99]})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels=labels)
    assert codes(tmp_path / "a.sav")["rooms"] == ["2 (1)", "2"]
    with pytest.raises(DataError, match=r"format\.value_labels"):
        InputFile(tmp_path / "a.sav").frame(numbers=["age"])


def test_statas_floats_dates_and_old_encodings(tmp_path):
    frame = pd.DataFrame({"code": np.float32([1.1, 2]), "town": ["Sète", "Bath"]})
    frame.to_stata(tmp_path / "a.dta", write_index=False, version=114)
    for settings in ({}, {"encoding": "latin-1"}):
        assert codes(tmp_path / "a.dta", **settings) == {
            "code": ["1.1", "2"],
            "town": ["Sète", "Bath"],
        }
    shown = {"born": "%tdDD/NN/CCYY"}
    pyreadstat.write_dta(pd.DataFrame({"born": [366]}), tmp_path / "b.dta", variable_format=shown)
    assert codes(tmp_path / "b.dta") == {"born": ["1961-01-01"]}


def test_a_transport_file_in_another_encoding_is_refused_until_it_is_set(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"town": ["S#te"]}), path := tmp_path / "a.xpt")
    path.write_bytes(path.read_bytes().replace(b"S#te", "Sète".encode("cp1252")))
    with pytest.raises(DataError, match=r"format\.encoding"):
        codes(path)
    assert codes(path, encoding="windows-1252") == {"town": ["Sète"]}


def test_a_workbooks_errors_and_merged_cells_are_not_taken_for_gaps(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("A1:C1", "A title")
        for at, row in enumerate([["area", "tenure", 2021], ["", "own", 1], [" "], ["", "", True]]):
            sheet.write_row(at + 1, 0, row)
        sheet.merge_range("A3:A5", "north")
        sheet.write_formula("B5", "=NA()", None, "#N/A")
    assert codes(path, "2021") == {"2021": ["1", "true"]}
    with pytest.raises(DataError, match="`area` has a merged cell in 1 row"):
        codes(path, "area")
    with pytest.raises(DataError, match=r"`tenure` has a formula's error .*missing_values"):
        codes(path, "tenure")
    assert codes(path, "tenure", missing_values=["#N/A"]) == {"tenure": ["own", None]}


@pytest.mark.parametrize("rows", [1, 2])
def test_merged_rows_in_an_ods_file_are_not_taken_for_gaps(tmp_path, rows):
    def row(*texts):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        cells = [cell.format(text) if text else "<table:covered-table-cell/>" for text in texts]
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    first = row("north", "1").replace("-cell ", f'-cell table:number-rows-spanned="{rows}" ', 1)
    sheet = row("area", "id") + first + row("", "2")
    with ZipFile(SAVED / "records.ods") as old, ZipFile(path := tmp_path / "a.ods", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            new.writestr(name, re.sub("<table:table-row>.*</table:table-row>", sheet, text))
    assert codes(path, "id") == {"id": ["1", "2"]}
    with nullcontext() if rows == 1 else pytest.raises(DataError, match="may be merged cells"):
        assert codes(path, "area") == {"area": ["north", None]}


def test_long_decimal_identifiers_stay_apart(tmp_path):
    ids = ["12345678901234567", "12345678901234568"]
    column = pa.array(map(Decimal, ids), pa.decimal128(20, 0))
    pq.write_table(pa.table({"id": column}), tmp_path / "a.parquet")
    assert codes(tmp_path / "a.parquet") == {"id": ids}


def test_a_spreadsheets_exponents_are_whole_numbers():
    assert spelling(["1E+05", "1.5E+01", "0E+00", "1E5"]) == ["100000", "15", "0", "1E5"]
