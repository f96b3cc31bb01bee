"""A rule means the same whatever the file's types, and can do nothing but compute."""

import traceback
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from fullcount.errors import DataError, ParameterError
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_text
from fullcount.tables.expressions import FLAG
from fullcount.tables.rules import Rule

TYPED = pa.table(
    {
        "age": [9, 16, 100, None],
        "size": [10.0, 2.0, 3.0, 1.0],
        "area": ["01", "1", "001", "2"],
        "student": [True, False, True, None],
        "born": [date(2012, 1, 2), date(2005, 3, 4), date(1921, 5, 6), None],
    }
)
TEXT = pa.table(
    {
        "age": ["9.0", "16.0", "100.0", ""],
        "size": ["10", " 2", "3,0", "1"],
        "area": ["01", "1", "001", "2"],
        "student": ["TRUE", "FALSE", "TRUE", ""],
        "born": ["2012-01-02", "2005/03/04", "1921-05-06", ""],
    }
)


@pytest.mark.parametrize("table", [TYPED, TEXT], ids=["typed", "text"])
@pytest.mark.parametrize(
    ("rule", "values"),
    [
        ("age >= 16 and area <> '001'", "false true false -"),
        ("age >= '16'", "false true true -"),
        ("age IS NOT NULL", "true true true false"),
        ("age = '16.0'", "false true false -"),
        ("area = '01'", "true false false false"),
        ("area in (1, 3)", "true true true false"),
        ("area not in ('1', '2')", "true false true false"),
        ("area like '0%'", "true false true false"),
        ("age < size", "true false false -"),
        ("size between 2 and 3", "false true true false"),
        ("not student", "false true false -"),
        ("student = 1", "true false true -"),
        ("student is true", "true false true false"),
        ("born < '2010-01-01'", "false true true -"),
        ("born + interval 18 year < date '2021-03-21'", "false false true -"),
        ("year(age(date '2021-03-21', born))", "9 16 99 -"),
        ("2021 - year(born)", "9 16 100 -"),
        ("case when size >= 3 then '3+' else size end", "3+ 2 3+ 1"),
        ("least(size, age)", "9 2 3 1"),
        ("coalesce(age, 0) // 5 * 5", "5 15 100 0"),
        ("if(student, age, -1)", "9 -1 100 -1"),
        ("nullif(size, 1)", "10 2 3 -"),
        ("size || ':' || left(area, 1)", "10:0 2:1 3:0 1:2"),
        ("cast(size as integer) % 2 -- odd", "0 0 1 1"),
        ("'all'", "all all all all"),
    ],
)
def test_a_rule_ignores_the_stored_type(table, rule, values):
    result = as_text(Rule(rule, "rule").evaluate(table, Cells("a"))).to_pylist()
    assert " ".join(value or "-" for value in result) == values


@pytest.mark.parametrize(
    "rule",
    [
        "age >=",
        "age > 1; SELECT 2",
        "age > 1) FROM records UNION SELECT (true",
        "age > 1, age < 2",
        "exists (SELECT * FROM read_text('{file}'))",
        "read_text('{file}') IS NULL",
        "age > avg(age)",
        "row_number() over () < 5",
        "random() < 0.5",
        "now() > born",
        "year(age(born)) >= 16",
        "current_setting('threads') = '1'",
        "__import__('os') IS NULL",
        "age + 1",
        "*",
    ],
)
def test_anything_but_a_condition_on_one_record_is_refused(tmp_path, rule):
    (tmp_path / "own.txt").write_text("Marker")
    with pytest.raises(ParameterError, match=r"`data\.filter` cannot be used") as caught:
        Rule(rule.format(file=tmp_path / "own.txt"), "data.filter", FLAG)
    assert "Marker" not in str(caught.value)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("age > 1", "not a finite number in 1 row"),
        ("age > '2020-01-01'", "not a date"),
        ("strptime(age, '%d/%m/%Y') IS NULL", "fails on some values of `age`"),
    ],
)
def test_a_failing_rule_quotes_no_value(rule, message):
    table = pa.table({"age": ["Marker", "2"]})
    with pytest.raises(DataError, match=message) as caught:
        Rule(rule, "data.filter", FLAG).evaluate(table, Cells("a"))
    assert "Marker" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_a_rule_keeps_the_order_of_many_rows():
    numbers = np.arange(1_100_000)
    result = Rule("n + 1", "rule").evaluate(pa.table({"n": numbers}), Cells("a"))
    assert np.array_equal(result.to_numpy(), numbers + 1)
