"""The rules for codes, numbers, flags and weights, and what a message may name."""

from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from fullcount.errors import DataError
from fullcount.models.variables import natural_order
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_text
from fullcount.tables.disclosure import values_error


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 100000], ["1", "100000"]),
        ([1.0, 1e15, 2.5, float("nan")], ["1", "1000000000000000", "2.5", None]),
        (["1.0", "1,0", "1e+05", " 1 ", " "], ["1", "1", "100000", "1", None]),
        (["01", "01.0", "1.10", "1E5", "NA"], ["01", "01.0", "1.10", "1E5", "NA"]),
        ([Decimal("1.000"), Decimal("2.500")], ["1", "2.5"]),
        (pa.array([0.1], pa.float32()), ["0.1"]),
        ([True, False], ["true", "false"]),
        (["TRUE", "False"], ["true", "false"]),
        ([date(2021, 3, 21)], ["2021-03-21"]),
        ([datetime(2021, 3, 21), datetime(2021, 3, 21, 9)], ["2021-03-21", "2021-03-21 09:00:00"]),
    ],
)
def test_a_code_has_one_spelling(values, codes):
    assert as_text(values).to_pylist() == codes


def test_natural_order():
    levels = ["-9", "-1", "001", "01", "1", "1.25", "1.5", "2", "10", "5-9", "10-14", "a2", "A10"]
    assert natural_order(reversed(levels)) == levels


@pytest.mark.parametrize(
    ("text", "settings", "numbers"),
    [
        (["1,5", "1,234", "7"], {}, [1.5, 1.234, 7]),
        (["1,234.5", "1,234", "1.234"], {}, [1234.5, 1234, 1.234]),
        (["1.234.567", "1.234", "0,5"], {}, [1234567, 1234, 0.5]),
        (["12 345,5"], {}, [12345.5]),
        (["0,123"], {}, [0.123]),
        (["1.234", "1e-3", "+.5"], {}, [1.234, 0.001, 0.5]),
        (["1.234", "2.5"], {"semicolons": True}, [1.234, 2.5]),
        (["1,234", "1,234,567.5"], {"decimal": "."}, [1234, 1234567.5]),
        (["1.234", "1 234,5", "1,234"], {"decimal": ","}, [1234, 1234.5, 1.234]),
    ],
)
def test_numbers(text, settings, numbers):
    assert Cells("a.csv", **settings).numbers(text, "x").tolist() == numbers


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (["1,234", "12"], {}, "decimals or thousands"),
        (["1.234", "12"], {"semicolons": True}, "decimals or thousands"),
        (["1,5", "1.5"], {}, "decimals or thousands"),
        (["1,234", "1.5"], {}, "decimals or thousands"),
        (["1,234.5", "1.234,5"], {}, "decimals or thousands"),
        (["1.5"], {"decimal": ","}, "not a finite number"),
        (["1,5"], {"decimal": "."}, "not a finite number"),
        (["inf", "1e999", "nan", "5%"], {}, "not a finite number in 4 rows"),
        (["1", ""], {}, "missing value in 1 row"),
    ],
)
def test_doubtful_numbers_are_refused(text, settings, message):
    with pytest.raises(DataError, match=message):
        Cells("a.csv", **settings).numbers(text, "x")


def test_batches_of_one_column_share_a_decimal_mark():
    cells = Cells("a.csv")
    cells.numbers(["1,5"], "x")
    assert cells.numbers(["1,234"], "x").tolist() == [1.234]
    with pytest.raises(DataError, match="decimals or thousands"):
        cells.numbers(["1.234"], "x")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "negative weight in 1 row"),
        ([1, float("inf")], "not a finite number"),
        ([1, None], "missing value"),
        ([0, 0], "every weight"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(DataError, match=message):
        Cells("a.csv").weights(pd.Series(weights), "weight")


def test_a_message_names_only_declared_or_frequent_values():
    rows = {"boat": 1, "hut": 10, "Marker": 9}
    error = values_error("a.csv", "tenure", "is odd", "Mend.", rows, declared=["boat"])
    assert error.args == (
        "a.csv: column `tenure` is odd in 20 rows (`hut`, `boat`, 1 value not shown here). Mend.",
    )
    assert dict(zip(error.details.value, error.details.rows, strict=True)) == rows


def test_a_repeated_identifier_is_never_named():
    with pytest.raises(DataError, match="repeats an identifier in 50 rows") as caught:
        Cells("a.csv").unique(["Marker"] * 50 + ["other", None, None], "id")
    assert "Marker" not in str(caught.value)
