"""Users' rules: one SQL expression each, run by DuckDB on a locked connection."""

import json
import re

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.errors import DataError, ParameterError
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_codes, tally, whole
from fullcount.tables.expressions import (
    DATE,
    FLAG,
    ISO_DATE,
    NUMBER,
    TEXT,
    Unsupported,
    type_columns,
)

_LOCKED: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "2GB",
    "temp_directory": "",
}
_TYPES = {TEXT: pa.string(), NUMBER: pa.float64(), FLAG: pa.bool_(), DATE: pa.timestamp("us")}


class Rule:
    """An expression over the columns of one record. `setting` names it in messages.

    `gives` is FLAG for a condition, NUMBER for a continuous variable and TEXT for a code.
    `columns` are the columns that it reads. One thread at a time may use it.
    """

    def __init__(self, text: str, setting: str, gives: str = TEXT) -> None:
        self.setting = setting
        self._connection = duckdb.connect(config=_LOCKED)
        self._connection.execute(
            "SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET lock_configuration = true"
        )
        try:
            self._compile(text, gives)
            empty = {alias: pa.nulls(0, _TYPES[kind]) for alias, (_, kind) in self._inputs.items()}
            result = self._run(empty, 0).type
        except Unsupported as fault:
            cause = f"it uses {fault}, and a rule must work on one record at a time, repeatably"
        except RecursionError:
            cause = "it is nested too deeply"
        except duckdb.Error as fault:  # no record has been seen yet, so none can be quoted
            cause = str(fault).splitlines()[0].rstrip(".")
        else:
            self.columns = list(dict.fromkeys(column for column, _ in self._inputs.values()))
            if not pa.types.is_nested(result) and (gives != FLAG or pa.types.is_boolean(result)):
                return
            cause = "it does not give " + ("true or false" if gives == FLAG else "one value")
        raise ParameterError(
            f"`{setting}` cannot be used: {cause}. "
            "Write one SQL expression, such as age >= 16 and region <> 'W'."
        )

    def _compile(self, text: str, gives: str) -> None:
        duckdb.SQLExpression(text)
        tree = json.loads(self._call("json_serialize_sql", f"SELECT (\n{text}\n) FROM records"))
        bare = json.loads(self._call("json_serialize_sql", "SELECT 1 FROM records"))
        if tree["error"] or len(found := tree["statements"][0]["node"].get("select_list", [])) != 1:
            raise Unsupported("more than one expression")
        self._inputs = type_columns(found[0], gives)
        bare["statements"][0]["node"]["select_list"] = found
        self._query = self._call("json_deserialize_sql", json.dumps(bare))

    def _call(self, function: str, argument: str) -> str:
        return str(self._connection.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])

    def _run(self, inputs: dict[str, pa.Array], rows: int) -> pa.Array:
        self._connection.register("records", pa.table(inputs or {"none": np.zeros(rows, bool)}))
        try:
            return whole(self._connection.sql(self._query).to_arrow_table().column(0))
        finally:
            self._connection.unregister("records")

    def evaluate(self, table: pa.Table, cells: Cells) -> pa.Array:
        """Return the rule's value for each row, null where it has none."""
        inputs = {
            alias: _typed(whole(table[column]), column, kind, cells, self.setting)
            for alias, (column, kind) in self._inputs.items()
        }
        try:
            return self._run(inputs, len(table))
        except duckdb.Error as fault:
            kind = re.sub("Exception$", "", type(fault).__name__)
        raise DataError(
            f"{cells.where}: `{self.setting}` fails on some values of "
            f"{', '.join(f'`{column}`' for column in self.columns)} ({kind} error). "
            "Guard it with CASE or TRY_CAST, or correct the file."
        )


def _typed(values: pa.Array, column: str, kind: str, cells: Cells, setting: str) -> pa.Array:
    if kind == TEXT:
        return as_codes(values)
    if kind == FLAG:
        return whole(cells.flags_with_gaps(values, column)).cast(pa.bool_())
    if kind == NUMBER:
        try:
            return whole(cells.numbers(values, column, gaps=True))
        except DataError as error:
            if not ((flags := cells.read_flags(values, column)) < 0).any():
                return whole(flags)
            error.args = (f"{error} `{setting}` reads it as a number; write a code in 'quotes'.",)
            raise
    codes = as_codes(values)
    text = pc.replace_substring(codes.dictionary, "/", "-")
    stamps = pc.if_else(pc.match_substring_regex(text, f"^{ISO_DATE}$"), text, None)
    parsed = pd.to_datetime(stamps.to_pandas(), format="ISO8601", errors="coerce")
    dates = whole(parsed).cast(_TYPES[DATE], safe=False).take(codes.indices)
    if wrong := tally(codes.filter(dates.is_null())):
        fix = f"Write dates as 2021-03-21, or read them in `{setting}` with strptime."
        raise cells.error(column, "is not a date in the order year, month, day", fix, wrong)
    return dates
