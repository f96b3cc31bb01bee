"""Every format, and every ordinary way of saving one, gives the same records."""

import gzip
import io
import pickle
import traceback

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from fullcount.errors import DataError
from fullcount.params.data import FileFormat
from fullcount.tables import delimited, formats
from fullcount.tables.reader import InputFile

RECORDS = pd.DataFrame(
    {
        "area": ["01", "001", "1", "01"],
        "country": ["NA", "GB", None, "None"],
        "size": [1.0, 2.0, 10.0, None],
        "rate": [0.5, 1.25, -3.0, 1234.5],
        "counted": [1, 0, 1, 1],
    }
)
TEXT = RECORDS.to_csv(index=False)
SEMICOLONS = RECORDS.to_csv(index=False, sep=";", decimal=",")


def assert_records(path, **settings):
    file = InputFile(path, FileFormat(**settings))
    frame = file.frame(["area", "country", "size"], numbers=["rate"], flags=["counted"])
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == {
        "area": ["01", "001", "1", "01"],
        "country": ["NA", "GB", None, "None"],
        "size": ["1", "2", "10", None],
        "rate": [0.5, 1.25, -3.0, 1234.5],
        "counted": [1, 0, 1, 1],
    }
    assert list(frame["size"].cat.categories) == ["1", "2", "10"]


def saved(folder, text, name="records.csv", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


WRITERS = {
    "a.parquet": RECORDS.to_parquet,
    "a[1].csv": RECORDS.to_csv,
    "a.tsv": lambda path: RECORDS.to_csv(path, sep="\t", index=False),
    "a.CSV.GZ": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "a.xlsx": lambda path: RECORDS.to_excel(path, index=False, startrow=2, startcol=1),
    "a.sav": lambda path: pyreadstat.write_sav(RECORDS, path),
    "a.zsav": lambda path: pyreadstat.write_sav(RECORDS, path, compress=True),
    "a.xlsm": lambda path: path.write_bytes(written(RECORDS.to_excel)),
    "a.dta": lambda path: pyreadstat.write_dta(RECORDS, path),
    "a.xpt": lambda path: pyreadstat.write_xport(RECORDS, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_records(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_records(tmp_path / name)


FORMS = {
    "semicolons": SEMICOLONS,
    "byte-order mark": "\ufeff" + TEXT,
    "windows": TEXT.replace("\n", "\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "empty rows": "\n" + TEXT.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Coverage survey, 2021\n\n" + TEXT,
    "title over semicolons": "Coverage survey, 2021\n\n" + SEMICOLONS,
    "padded title": "Coverage survey,,,,\n,,,,\n" + TEXT,
    "header case": TEXT.replace("area,country", " AREA , Country"),
    "padded values": TEXT.replace(",", " , "),
    "yes and no": TEXT.replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "true and false": TEXT.replace(",1\n", ",TRUE\n").replace(",0\n", ",FALSE\n"),
    "no last line end": TEXT.rstrip(),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_ways_of_saving_text(tmp_path, form):
    assert_records(saved(tmp_path, FORMS[form]))


@pytest.mark.parametrize("encoding", ["windows-1252", "iso-8859-16", "utf-16", "utf-16-be"])
def test_another_encoding_is_refused_until_it_is_set(tmp_path, encoding):
    path = saved(tmp_path, "town;âge\nSète;1\nŒuf;2\n", encoding=encoding)
    with pytest.raises(DataError, match=r"format\.encoding"):
        InputFile(path).frame(["town"])
    assert list(InputFile(path, FileFormat(encoding=encoding)).frame(["town"]).town) == [
        "Sète",
        "Œuf",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "Marker,GB\n" + "01,GB,1,1,1\n", "row 6 .* 2 fields, and the header has 5"),
        (TEXT + "01,GB,1,1,1,Marker\n", "6 fields"),
        (TEXT + '01,GB,1,1,"Marker\n01,GB,1,1,1\n', "quotation mark"),
        (TEXT + "01,GB,1,Marker,1\n", "`rate` is not a finite number in 1 row"),
        (TEXT + "01,GB,1,1,Marker\n", "`counted` is not 0/1"),
        ("Marker,GB,1,1,1\n01,GB,1,1,1\n", "no column `area`"),
        (TEXT.replace("country", "area"), "2 columns called `area`"),
        (TEXT.replace("rate", "rates"), "Did you mean `rates`"),
        (TEXT.splitlines()[0] + "\n", "no rows"),
        ("", "no header"),
    ],
)
def test_a_faulty_file_is_refused_without_quoting_it(tmp_path, text, message):
    with pytest.raises(DataError, match=message) as caught:
        InputFile(saved(tmp_path, text)).frame(["area"], numbers=["rate"], flags=["counted"])
    assert caught.value.__context__ is None
    assert "Marker" not in "".join(traceback.format_exception(caught.value))
    assert b"Marker" not in pickle.dumps(caught.value)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.sav", "a.dta", "a.sas7bdat", "a.gz"])
def test_a_damaged_file_is_refused(tmp_path, name):
    with pytest.raises(DataError, match=name) as caught:
        InputFile(saved(tmp_path, "Marker" * 50, name)).frame(["area"])
    assert caught.value.__context__ is None


def test_a_row_with_a_gap_in_the_only_column_read_is_still_a_row(tmp_path):
    path = saved(tmp_path, "id,tenure\n1,own\n2,\n,\n3,rent\n")
    assert InputFile(path).frame(["tenure"]).tenure.isna().tolist() == [False, True, False]


def test_missing_values_can_be_declared(tmp_path):
    path = saved(tmp_path, "a,b\nNA,-9.0\nx,2\n")
    frame = InputFile(path, FileFormat(missing_values=["NA", -9])).frame(["a", "b"])
    assert frame.isna().to_numpy().tolist() == [[True, True], [False, False]]


def test_a_workbook_with_two_sheets_needs_one_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        RECORDS.head(1).to_excel(book, sheet_name="old")
        RECORDS.to_excel(book, sheet_name="new")
    with pytest.raises(DataError, match=r"format\.sheet"):
        InputFile(tmp_path / "a.xlsx")
    assert_records(tmp_path / "a.xlsx", sheet="new")


def test_value_labels(tmp_path):
    labels = {
        "town": {1: "Newport", 2: "Newport", 3: "Bath"},
        "counted": {0: "Missed", 1: "Counted"},
        "agreed": {1: "Yes", 2: "No"},
    }
    frame = pd.DataFrame({"town": [1, 2, 3], "counted": [0, 1, 1], "agreed": [1, 2, 2]})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels=labels)
    read = InputFile(tmp_path / "a.sav").frame(["town"], flags=["counted", "agreed"])
    assert read.to_dict("list") == {
        "town": ["Newport (1)", "Newport (2)", "Bath"],
        "counted": [0, 1, 1],
        "agreed": [1, 0, 0],
    }
    codes = InputFile(tmp_path / "a.sav", FileFormat(value_labels=False)).frame(["town"])
    assert list(codes.town) == ["1", "2", "3"]


def test_a_parquet_folder_keeps_its_partition_codes_as_text(tmp_path):
    for area, sizes in {"01": pa.array([1, 2]), "1": pa.array(["2.0"])}.items():
        (tmp_path / f"area={area}").mkdir()
        pq.write_table(pa.table({"size": sizes}), tmp_path / f"area={area}" / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    frame = InputFile(tmp_path).frame(["area", "size"])
    assert frame.to_dict("list") == {"area": ["01", "01", "1"], "size": ["1", "2", "2"]}
    assert len(InputFile(tmp_path).table(["area"])) == 3


def test_renaming_may_swap_names(tmp_path):
    file = InputFile(saved(tmp_path, "A,b,c\n1,2,3\n"), rename={"a": "b", "b": "a", "z": "c"})
    assert file.frame(["a", "b", "c"]).iloc[0].tolist() == ["2", "1", "3"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_batches_are_bounded_and_in_order(tmp_path, monkeypatch, name):
    monkeypatch.setattr(formats, "BATCH_ROWS", 100)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
    frame = pd.DataFrame({"n": np.arange(1000), "note": "two\nlines, one value"})
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    file = InputFile(tmp_path / name)
    batches = [file.cells.numbers(batch["n"], "n") for batch in file.batches(["n"])]
    assert max(map(len, batches)) < 200
    assert np.concatenate(batches).tolist() == list(range(1000))
