"""Runs a suite from `suites/` as a Great Expectations checkpoint, and keeps no value from it."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import pandas as pd

from fullcount.errors import DataError
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.tables.codes import tally
from fullcount.tables.disclosure import counted, values_error

MAX_REPORTED = 10

_EXISTS = "expect_column_to_exist"
_IN_SET = "expect_column_values_to_be_in_set"
_UNIQUE = "expect_column_values_to_be_unique"

# Great Expectations keeps one current context for the whole process.
_lock = threading.Lock()


@dataclass(frozen=True)
class Check:
    """One rule on one column. `count` is of the rows that break it, where it is about rows."""

    rule: str
    column: str | None
    success: bool
    count: int | None


@dataclass(frozen=True)
class Validation:
    """A checkpoint that passed: `suite` held on the `rows` rows of `where`."""

    suite: str
    where: str
    rows: int
    checks: tuple[Check, ...]


def checkpoint(
    suite: str,
    frame: pd.DataFrame,
    where: str,
    columns: Mapping[str, str | Sequence[str] | None],
    values: Mapping[str, Any] | None = None,
    *,
    advice: Mapping[str, str] | None = None,
    unit: str = "row",
    threshold: int | None = DISCLOSURE_THRESHOLD,
) -> Validation:
    """Validate `frame` against `suites/<suite>.json`, or raise DataError.

    A rule on the column `$role` is repeated for each of `columns[role]`, and dropped if there is
    none. Any other `$name` is `values[name]`, or its entry for the column if that is a mapping.
    `where` names the data and `unit` a row of `frame` in messages. `advice` replaces the fix for
    a column that does not exist. With `threshold=None`, a message names no value at all.
    """
    rules = [done for rule in _rules(suite) for done in _completed(rule, columns, values or {})]
    # Without its columns, a suite's other rules could only add noise.
    if any(rule["type"] == _EXISTS and _column(rule) not in frame for rule in rules):
        rules = [rule for rule in rules if rule["type"] == _EXISTS]
    checks = _run(suite, rules, frame)
    failed = [(rule, check) for rule, check in zip(rules, checks, strict=True) if not check.success]
    if not failed:
        return Validation(suite, where, len(frame), checks)
    faults = [_fault(*failure, frame, where, advice or {}, unit, threshold) for failure in failed]
    lines = [str(fault) for fault in faults[:MAX_REPORTED]]
    broken = counted(len(faults), "rule")
    error = DataError("\n".join([*lines, f"The data break {broken} of the contract `{suite}`."]))
    if details := [fault.details for fault in faults if fault.details is not None]:
        error.details = pd.concat(details, ignore_index=True)
    raise error


def _rules(suite: str) -> list[dict[str, Any]]:
    file = files("fullcount.data_contracts") / "suites" / f"{suite}.json"
    content = json.loads(file.read_text(encoding="utf-8"))
    parent = content.get("meta", {}).get("extends")
    return [*(_rules(parent) if parent else []), *content["expectations"]]


def _role(value: Any) -> str | None:
    return value[1:] if isinstance(value, str) and value.startswith("$") else None


def _column(rule: dict[str, Any]) -> Any:
    """A rule is about the first column among its arguments."""
    return next((value for key, value in rule["kwargs"].items() if key.startswith("column")), None)


def _completed(
    rule: dict[str, Any], columns: Mapping[str, Any], values: Mapping[str, Any]
) -> list[dict[str, Any]]:
    subject = _column(rule)
    names = columns[role] if (role := _role(subject)) else [subject]

    def filled(value: Any, column: str) -> Any:
        if not (name := _role(value)):
            return value
        if value == subject:
            return column
        return values[name][column] if isinstance(values[name], Mapping) else values[name]

    return [
        rule | {"kwargs": {key: filled(value, name) for key, value in rule["kwargs"].items()}}
        for name in ([names] if isinstance(names, str) else names or [])
    ]


def _run(name: str, rules: list[dict[str, Any]], frame: pd.DataFrame) -> tuple[Check, ...]:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types import base

    # A suite drops a repeated expectation, so each distinct one is run once and found by its key.
    keys = [json.dumps([rule["type"], rule["kwargs"]]) for rule in rules]
    distinct = dict(zip(keys, rules, strict=True))
    numbers = {key: number for number, key in enumerate(distinct)}
    expectations = [rule | {"meta": {"number": numbers[key]}} for key, rule in distinct.items()]
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    with _lock:
        context = gx.get_context(config, mode="ephemeral")
        asset = context.data_sources.add_pandas("frames").add_dataframe_asset(name)
        definition = gx.ValidationDefinition(
            name=name,
            data=asset.add_batch_definition_whole_dataframe("whole"),
            suite=context.suites.add(gx.ExpectationSuite(name, expectations)),
        )
        gate = gx.Checkpoint(
            name=name,
            validation_definitions=[context.validation_definitions.add(definition)],
            result_format={"result_format": "BASIC", "partial_unexpected_count": 0},
        )
        (outcome,) = context.checkpoints.add(gate).run({"dataframe": frame}).run_results.values()
    results = {result["expectation_config"].meta["number"]: result for result in outcome.results}
    checks = []
    for rule, key in zip(rules, keys, strict=True):
        result = results[numbers[key]]
        count = result.result.get("unexpected_count")
        count = None if count is None else int(count)
        checks.append(Check(rule["meta"]["rule"], _column(rule), bool(result.success), count))
    return tuple(checks)


def _fault(
    rule: dict[str, Any],
    check: Check,
    frame: pd.DataFrame,
    where: str,
    advice: Mapping[str, str],
    unit: str,
    threshold: int | None,
) -> DataError:
    column, fix = check.column, rule["meta"]["fix"]
    if rule["type"] == _EXISTS:
        fix = advice.get(str(column), fix)
    if column and check.count and unit == "row" and rule["type"] in (_IN_SET, _UNIQUE):
        values = frame[column]
        if rule["type"] == _UNIQUE:
            wrong, threshold = values.duplicated(keep=False), None
        else:
            wrong = ~values.isin(rule["kwargs"]["value_set"])
        cause = f"{check.rule}, and fails"
        return values_error(where, column, cause, fix, tally(values[wrong]), threshold=threshold)
    subject = f"column `{column}`" if column else "the table"
    outcome = f"fails in {counted(check.count, unit)}" if check.count else "does not"
    return DataError(f"{where}: {subject} {check.rule}, and {outcome}. {fix}")
