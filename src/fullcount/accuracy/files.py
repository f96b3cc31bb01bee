"""From a user's files to the tidy tables of an assessment. Records are streamed into sums."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fullcount.accuracy.matrices import ROUNDING
from fullcount.accuracy.tallies import MOST_CELLS, MOST_CLASSES
from fullcount.errors import DataError, ParameterError
from fullcount.params.accuracy import Evidence
from fullcount.tables.codes import as_codes, spelling, tally
from fullcount.tables.disclosure import counted, gaps_error
from fullcount.tables.margins import refuse_margins
from fullcount.tables.reader import InputFile, folded
from fullcount.tables.recipe import MAX_DOMAIN_LEVELS, refuse_identifier, too_many_levels
from fullcount.tables.spellings import refuse_lookalikes

_LACKING = "has a value that the classified population lacks"
_ONE_SIDED = "has a class that is never both true and predicted"
_COUNT_NAMES = ("n", "freq", "frequency", "counts", "number", "total")
_DECLARE = "Correct the spelling or, if it is a class, list every class in `classes`."


@dataclass(frozen=True)
class Tables:
    """The two frames that `Tally` describes, by every domain column at once."""

    confusion: pd.DataFrame
    classified: pd.DataFrame


def open_file(path: Path, data: Evidence) -> InputFile:
    return InputFile(path, data.format, setting="data.format", threshold=data.disclosure_threshold)


def needed_columns(data: Evidence, domains: Sequence[str]) -> list[tuple[Path, list[str]]]:
    """The columns without which each file cannot be read."""
    named = list(filter(None, [data.classifier]))
    if data.classified is None:
        named += filter(None, [data.period])
    needs = [
        (data.confusion, [data.true, *named]),
        (data.labelled, [data.true, data.predicted, *named, *filter(None, [data.weight])]),
        (data.classified, [data.predicted, *named, *domains, *filter(None, [data.period])]),
    ]
    return [(path, columns) for path, columns in needs if path]


def read_tables(
    data: Evidence, domains: list[str], classes: list[str] | None, periods: list[str] | None
) -> Tables:
    """Read the test sample and the classified population. `domains` are columns."""
    path = data.confusion or data.labelled
    assert path is not None
    file = open_file(path, data)
    keys = {name: name for name in domains}
    keys |= {role: name for role in ("period", "classifier") if (name := getattr(data, role))}
    tested = {role: name for role, name in keys.items() if role == "classifier" or file.has(name)}
    tested["true"] = data.true
    if data.confusion:
        test = _confusion(file, tested, data, classes)
    else:
        test = _sums(file, tested | {"predicted": data.predicted}, data.weight, data.probabilities)
    listed = {"true": classes, "predicted": classes, "period": periods}
    undeclared = {
        role: name
        for role, name in (keys | {"true": data.true, "predicted": data.predicted}).items()
        if not listed.get(role)
    }
    _refuse_stray_labels(file, test, test, undeclared, data)
    _refuse_thin_classifiers(file, test, test, data)
    true, predicted = set(test.true.unique()), set(test.predicted.unique())
    if len(true | predicted) > MOST_CLASSES:
        raise DataError(
            f"{file.name} has {len(true | predicted):,} classes, and the limit is {MOST_CLASSES}. "
            "Check `data.true` and `data.predicted`."
        )
    if data.classified is None:
        if classes is None:
            _refuse_odd_classes(file, test, true & predicted, _ONE_SIDED, data)
        if periods is None:
            _refuse_unclear_order(file, [test], data)
        test = _declared(file, test, data, classes, periods)
        return Tables(test, _in_proportion(test, list(tested), data.population or 0))

    other = open_file(data.classified, data)
    counts = _classified(other, keys, data, classes)
    _refuse_stray_labels(other, counts, test, undeclared, data)
    _refuse_misread_counts(other, counts, keys, data)
    _refuse_thin_classifiers(other, counts, test, data)
    if periods is None:
        _refuse_unclear_order(other, [counts, test], data)
    if classes is None:
        _refuse_odd_classes(file, test, set(counts.predicted.unique()), _LACKING, data)
        cause = "has a class that the test sample lacks"
        _refuse(other, counts, "predicted", true | predicted, data.predicted, cause, _DECLARE)
    for role in sorted(tested.keys() - {"true", "period"}):
        fix = f"Code the two files alike, or give it a row in {other.name} with a count of 0."
        _refuse(file, test, role, counts[role].unique(), keys[role], _LACKING, fix)
    return Tables(
        _declared(file, test, data, classes, periods),
        _declared(other, counts, data, classes, periods),
    )


def _confusion(
    file: InputFile, keys: dict[str, str], data: Evidence, declared: list[str] | None
) -> pd.DataFrame:
    """A row for each cell or, with no predicted column, a column for each predicted class."""
    levels = dict.fromkeys([data.true, data.predicted], declared)
    if file.has(data.predicted):
        refuse_margins(file, data.count, levels, data.classifier)
        sums = _sums(file, keys | {"predicted": data.predicted}, data.count)
    else:
        classes = list(tally(file.table([data.true])[data.true]))
        if len(classes) > MOST_CLASSES or not all(map(file.has, classes)):
            file.require([data.predicted])
        true = len(classes)
        classes += [name for name in spelling(declared or []) if file.has(name)]
        classes = list(dict.fromkeys(classes))
        others = _other_columns(file, [*keys.values(), *classes])
        if unread := sum(_holds_counts(tally(file.table([n])[n]), true) for n in others):
            raise DataError(
                f"{file.name} has {counted(unread, 'column')} of numbers that no true class is "
                "named after. If it is a predicted class, list every class in `classes`; if not, "
                "remove it."
            )
        for name in classes[:2]:
            refuse_margins(file, name, levels, data.classifier)
        sums = pd.concat(_sums(file, keys, name).assign(predicted=name) for name in classes)
    if broken := int((sums.weight % 1 != 0).sum()):
        raise DataError(
            f"{file.name} has a count that is not whole in {counted(broken, 'cell')}. Give numbers "
            "of test records, not rates; for a weighted sample, give its records as `labelled`."
        )
    return sums.assign(squares=sums.weight, records=sums.weight)


def _other_columns(file: InputFile, used: Collection[str]) -> list[str]:
    return [name for name in file.columns if folded(name) not in {"", *map(folded, used)}]


def _holds_counts(values: dict[str, int], classes: int) -> bool:
    """Each code of a domain or a period comes once for every class; counts do not."""
    coded = len(values) > 1 and not any(rows % classes for rows in values.values())
    return not coded and all(map(str.isdigit, values)) and bool(values.keys() - {"0"})


def _classified(
    file: InputFile, keys: dict[str, str], data: Evidence, declared: list[str] | None
) -> pd.DataFrame:
    count = data.count if file.has(data.count) else None
    if count:
        refuse_margins(file, count, {data.predicted: declared}, data.classifier)
    sums = _sums(file, keys | {"predicted": data.predicted}, count, data.probabilities)
    return sums.drop(columns=["squares", "records"]).rename(columns={"weight": "count"})


def _refuse_misread_counts(
    file: InputFile, sums: pd.DataFrame, keys: dict[str, str], data: Evidence
) -> None:
    others = _other_columns(file, [*keys.values(), data.predicted, *data.probabilities.values()])
    crossed = len(others) > 1 and len(sums) > 1 and sums["count"].nunique() == 1
    named = any(folded(name) in _COUNT_NAMES for name in others)
    if not file.has(data.count) and (sums["count"].max() <= 1 or crossed or named):
        raise DataError(
            f"{file.name} looks like a table of counts, but has no column `{data.count}`. Name "
            "their column in `data.count` or, if each row is one record, add a column of ones."
        )
    if 0 < sums["count"].max() <= 1:
        raise DataError(
            f"{file.name}: column `{data.count}` is never above 1. Give numbers of records, not "
            "shares."
        )


def _sums(
    file: InputFile, keys: dict[str, str], weight: str | None, chances: dict[str, str] | None = None
) -> pd.DataFrame:
    """Sum the weights, their squares, the records and any probabilities by the keys' roles."""
    chances = chances if chances and any(map(file.has, chances.values())) else {}
    parts: list[pd.DataFrame] = []
    for batch in file.batches([*keys.values(), *filter(None, [weight]), *chances.values()]):
        labels = {role: as_codes(batch[name]).to_pandas() for role, name in keys.items()}
        for role, values in labels.items():
            if gaps := int(values.isna().sum()):
                raise gaps_error(file.name, keys[role], gaps, "Give every row a value.")
            _refuse_many(file, role, keys[role], values.nunique())
        weights = _amounts(file, batch, weight) if weight else np.ones(len(batch))
        frame = pd.DataFrame(labels).assign(weight=weights, squares=weights**2, records=weights > 0)
        rows = {label: _amounts(file, batch, name) for label, name in chances.items()}
        if rows and (off := int((np.abs(sum(rows.values()) - 1) > 10 * ROUNDING).sum())):
            raise DataError(
                f"{file.name}: the probabilities do not sum to 1 in {counted(off)}. Name a column "
                "for every class in `data.probabilities`."
            )
        parts.append(_by(frame, list(keys)))
        for label, values in zip(spelling(rows), rows.values(), strict=True):
            expected = pd.DataFrame(labels).assign(predicted=label, expected=weights * values)
            parts.append(_by(expected, list(keys)))
        parts = [_by(pd.concat(parts), list(keys))]
        for role, name in keys.items():
            _refuse_many(file, role, name, parts[0][role].nunique())
        if len(parts[0]) > MOST_CELLS:
            raise ParameterError(f"{file.name} has over {MOST_CELLS:,} cells. Use coarser domains.")
    if not parts or parts[0].empty:
        raise DataError(f"{file.name} has a header but no rows. Export it again.")
    return parts[0].astype(dict.fromkeys(keys, "str"))


def _refuse_many(file: InputFile, role: str, column: str, levels: int) -> None:
    if levels > (limit := MOST_CLASSES if role in ("true", "predicted") else MAX_DOMAIN_LEVELS):
        raise too_many_levels(f"{file.name}: column `{column}`", levels, limit)


def _by(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return frame.groupby(keys, observed=True, as_index=False, sort=False).sum()


def _amounts(file: InputFile, batch: pa.Table, name: str) -> np.ndarray:
    values = file.cells.numbers(batch[name], name)
    if negative := int((values < 0).sum()):
        raise DataError(
            f"{file.name}: column `{name}` is negative in {counted(negative)}. Correct it."
        )
    return values


def _refuse(
    file: InputFile,
    frame: pd.DataFrame,
    role: str,
    known: Collection[str],
    column: str,
    cause: str,
    fix: str,
) -> None:
    """A stray label would take its records out of the matrix that they belong to."""
    size = "records" if "records" in frame else "count"
    strays = frame[~frame[role].isin(known)].groupby(role)[size].sum().round().astype(int)
    if strays.any():
        raise file.cells.error(column, cause, fix, strays[strays > 0].to_dict())


def _refuse_stray_labels(
    file: InputFile,
    frame: pd.DataFrame,
    test: pd.DataFrame,
    columns: dict[str, str],
    data: Evidence,
) -> None:
    """Refuse an identifier, and a second spelling of a label here or in the test sample."""
    size = "records" if frame is test else "count"
    for role, name in columns.items():
        if role not in frame:
            continue
        rows = frame.groupby(role)[size].sum().round().astype(int)
        if frame is not test or data.classified is None:
            refuse_identifier(f"{file.name}: column `{name}`", (rows > 0).sum(), rows.sum())
        is_class = role in ("true", "predicted")
        others = test.get("true" if is_class else role, pd.Series()).unique()
        fix = _DECLARE if is_class else "Spell them alike or, if they differ, rename one."
        threshold = file.cells.threshold
        refuse_lookalikes(file.name, name, rows.to_dict(), fix, others, threshold=threshold)


def _refuse_thin_classifiers(
    file: InputFile, frame: pd.DataFrame, test: pd.DataFrame, data: Evidence
) -> None:
    """The recommendation names every classifier, so none may be a stray value."""
    if data.classifier:
        records, least = test.groupby("classifier").records.sum(), data.disclosure_threshold
        cause = f"names a classifier with under {least} test records"
        fix = "Correct the spelling, or remove its rows."
        known = records.index[records >= least]
        _refuse(file, frame, "classifier", known, data.classifier, cause, fix)


def _refuse_unclear_order(file: InputFile, frames: list[pd.DataFrame], data: Evidence) -> None:
    """Periods sort rightly only if they differ in one number, or in numbers led by the year."""
    labels = {label for frame in frames if "period" in frame for label in frame.period.unique()}
    parts = [re.split(r"([0-9]+)", label) for label in labels]
    if len({tuple(part[::2]) for part in parts}) <= 1:
        numbers = [set(place) for place in zip(*(part[1::2] for part in parts), strict=True)]
        varying = [place for place in numbers if len(place) > 1]
        if len(varying) <= 1 or all(len(year) == 4 for year in varying[0]):
            return
    raise DataError(
        f"{file.name}: the values of `{data.period}` do not show which period comes first. List "
        "them in `periods`, earliest first, or write them like 2021-03 or 2021Q1."
    )


def _refuse_odd_classes(
    file: InputFile, test: pd.DataFrame, known: set[str], cause: str, data: Evidence
) -> None:
    """Where no classes are declared, take margins and misspellings for what they are."""
    cells = test.pivot_table("weight", "true", "predicted", "sum", fill_value=0).to_numpy()
    for table in (cells, cells.T):
        if len(table) > 2 and (2 * table == table.sum(0)).all(1).any():
            raise DataError(
                f"{file.name}: one class is the sum of the others. Remove the row and the column "
                "of totals or, if it is a class, list every class in `classes`."
            )
    for role in ("true", "predicted"):
        _refuse(file, test, role, known, getattr(data, role), cause, _DECLARE)


def _declared(
    file: InputFile,
    frame: pd.DataFrame,
    data: Evidence,
    classes: list[str] | None,
    periods: list[str] | None,
) -> pd.DataFrame:
    """Give columns their declared levels, which must hold every value."""
    for role, levels in {"true": classes, "predicted": classes, "period": periods}.items():
        if levels and role in frame:
            order = list(dict.fromkeys(spelling(levels)))
            cause = f"has a value that is not in `{'periods' if role == 'period' else 'classes'}`"
            _refuse(file, frame, role, order, getattr(data, role), cause, "Add it there.")
            frame = frame[frame[role].isin(order)].astype({role: pd.CategoricalDtype(order)})
    return frame


def _in_proportion(test: pd.DataFrame, keys: list[str], population: float) -> pd.DataFrame:
    """A population of the given size for each classifier and period, labelled like the sample."""
    keys = [key for key in keys if key != "true"]
    sums = _by(test.filter([*keys, "predicted", "weight", "expected"]), [*keys, "predicted"])
    apart = [key for key in keys if key in ("classifier", "period")]
    total = (
        sums.groupby(apart, observed=True).weight.transform("sum") if apart else sums.weight.sum()
    )
    for name in sums.filter(["weight", "expected"]):
        sums[name] *= population / total
    return sums.rename(columns={"weight": "count"})
