"""Tidy tables of a test sample and a classified population, and their layout as arrays."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from fullcount.accuracy.matrices import Confusion, amounts, ratio
from fullcount.arrays import Flags, Floats, Integers
from fullcount.errors import DataError, ParameterError
from fullcount.models.variables import natural_order
from fullcount.params.accuracy import Standards
from fullcount.tables.codes import as_codes
from fullcount.tables.codes import tally as count_codes
from fullcount.tables.spellings import refuse_lookalikes

MOST_CLASSES = 200
MOST_CELLS = 20_000_000
"""Domains by periods by classifiers by classes squared, in one table."""
SHIFT_LEVEL = 0.001
"""The level at which the sample's mix of labels or domains is held to differ from the whole's."""
LEAST_TESTED = 0.9
"""The share of the population that must lie in tested domains for those to stand for it."""


@dataclass(frozen=True)
class Tally:
    """What one table of domains is assessed from.

    `confusion` has the columns `true`, `predicted` and `weight` (the sum of design weights, or a
    count). A weighted sample adds `squares` (the sum of squared weights) and `records`.
    `classified` has `predicted` and `count`. Both have the columns of `by`, and may have
    `classifier`, `period` and `expected` (the predicted probabilities of the class in `predicted`,
    summed like `weight` or `count`). Other columns are summed over. Categoricals keep their order.
    """

    by: list[str]
    confusion: pd.DataFrame
    classified: pd.DataFrame


@dataclass(frozen=True)
class Layout:
    """A tally as arrays over (series, period, class); a series is a domain and a classifier.

    `source` gives the position in `test` of the matrix that serves each series and period, and
    `own` says whether it was measured there. The last matrix is empty.
    """

    series: pd.DataFrame
    periods: list[str] | None
    classes: list[str]
    counts: Floats
    test: Confusion
    source: Integers
    own: Flags
    expected_counts: Floats | None
    expected_test: Floats | None


def lay_out(tally: Tally, standards: Standards) -> Layout:
    """Match each domain, classifier and period to its error matrix."""
    test, counted = tally.confusion, tally.classified
    keys = [*tally.by, *(["classifier"] if "classifier" in test else [])]
    shared = [key for key in tally.by if key in standards.same_errors_across]
    _check_columns(tally, keys, shared)
    classes, (true, label, given) = joint_codes(
        "class", test.true, test.predicted, counted.predicted
    )
    size = len(classes)
    if not 2 <= size <= MOST_CLASSES:
        raise DataError(
            f"There are {size} classes; 2 to {MOST_CLASSES} can be assessed. Check the columns "
            "named as the true and the predicted class."
        )

    coded = {
        key: joint_codes(key, counted[key], *([] if key in shared else [test[key]])) for key in keys
    }
    series, first = group_numbers([codes[0] for _, codes in coded.values()], len(counted))
    matched = [codes for key, (_, codes) in coded.items() if key not in shared]
    group, groups = group_numbers(
        [np.concatenate(two) for two in matched], len(counted) + len(test)
    )
    periods, when, tested = _periods(counted, test)
    shown = np.unique(when)
    if len(first) * len(shown) * size**2 > MOST_CELLS:
        raise ParameterError(
            f"The table by {', '.join(keys)} has {len(first) * len(shown):,} domains and periods "
            f"of {size} classes. Domains times classes squared may be {MOST_CELLS:,} at most; "
            "use coarser domains."
        )

    slots = len(periods) if periods else 1
    wanted = np.isin(group[len(counted) :], group[: len(counted)])
    if not wanted.any():
        raise DataError(
            f"The test sample and the classified population share no level of {', '.join(keys)}. "
            "Code the two alike."
        )
    held, matrix = np.unique((group[len(counted) :] * slots + tested)[wanted], return_inverse=True)
    lookup = np.full((len(groups), slots), np.nan)
    lookup.flat[held] = np.arange(len(held))
    own = np.isfinite(lookup) & (not shared) & (slots == 1 or "period" in test)
    nearest = pd.DataFrame(lookup.T).ffill().bfill() if slots > 1 else pd.DataFrame(lookup.T)
    source = np.nan_to_num(nearest.to_numpy().T, nan=len(held)).astype(np.int64)

    def of_test(column: str) -> Floats:
        values = amounts(test[column if column in test else "weight"], f"test sample's {column}")
        cell = (matrix * size + true[wanted]) * size + label[wanted]
        cells = np.bincount(cell, values[wanted], (len(held) + 1) * size**2)
        return cells.reshape(-1, size, size).astype(float)

    def of_population(column: str) -> Floats:
        cell = (series * len(shown) + np.searchsorted(shown, when)) * size + given
        values = amounts(counted[column], f"classified {column}")
        counts = np.bincount(cell, values, len(first) * len(shown) * size)
        return counts.reshape(len(first), -1, size).astype(float)

    summed = "expected" in counted
    return Layout(
        series=pd.DataFrame(
            {
                key: pd.Categorical.from_codes(codes[0][first], levels)
                for key, (levels, codes) in coded.items()
            },
            index=range(len(first)),
        ),
        periods=periods and [periods[place] for place in shown],
        classes=classes,
        counts=of_population("count"),
        test=Confusion(
            of_test("weight"),
            of_test("squares") * standards.design_effect,
            of_test("records").sum(-1).round(6),
        ),
        source=source[group[first]][:, shown],
        own=own[group[first]][:, shown],
        expected_counts=of_population("expected") if summed else None,
        expected_test=of_test("expected") if summed and "expected" in test else None,
    )


def post_stratified(tally: Tally) -> pd.DataFrame:
    """Weight the test sample to the sizes of the domains in `by`, if it is out of proportion.

    A sample of equally many from each domain would else give the whole the errors of its small
    domains.
    """
    test, counted = tally.confusion, tally.classified
    _check_columns(tally, [], tally.by)
    keys = [key for key in tally.by if key in test and key in counted]
    if not keys:
        return test
    apart = [key for key in ("classifier", "period") if key in test]
    codes = [np.concatenate(joint_codes(k, test[k], counted[k])[1]) for k in (*apart, *keys)]
    domain, first = group_numbers(codes, len(test) + len(counted))
    whole = group_numbers([column[first] for column in codes[: len(apart)]], len(first))[0]
    tested, given = np.split(domain, [len(test)])
    weight = amounts(test.weight, "test sample's weight")
    test = test.assign(**{name: weight for name in ("squares", "records") if name not in test})
    found, squares = (np.bincount(tested, test[n], len(first)) for n in ("weight", "squares"))
    size = np.bincount(given, amounts(counted["count"], "classified count"), len(first))

    def total(values: Any) -> Floats:
        return np.asarray(np.bincount(whole, values)[whole], dtype=float)

    due = size * ratio(total(found), total(size), 0)
    pearson = total(ratio((found - due) ** 2, due, 0)) * ratio(total(found), total(squares), 0)
    uneven = chdtrc(np.maximum(total(size > 0) - 1, 1), pearson) < SHIFT_LEVEL
    uneven &= total(size * (found > 0)) >= LEAST_TESTED * total(size)
    factor = np.where(uneven & (size > 0), ratio(due, found, 1), 1)[tested]
    powers = {"weight": 1, "squares": 2, "expected": 1}
    return test.assign(**{n: test[n] * factor**power for n, power in powers.items() if n in test})


def _check_columns(tally: Tally, keys: list[str], shared: list[str]) -> None:
    test, counted = tally.confusion, tally.classified
    if lacking := [key for key in tally.by if key not in test and key not in shared]:
        raise ParameterError(
            f"The test sample has no column `{lacking[0]}`, and a pooled error matrix would show "
            "biases inside domains that are not there. Add the column or, if the error rates are "
            f"known to be equal, set standards.same_errors_across: [{', '.join(lacking)}]."
        )
    both = [name for name in ("period", "classifier") if name in test]
    needs = {
        "test sample": (test, ["true", "predicted", "weight"]),
        "classified population": (counted, [*keys, *both, "predicted", "count"]),
    }
    if "classifier" in counted:
        needs["test sample"][1].append("classifier")
    if "squares" in test or "records" in test:
        needs["test sample"][1].extend(["squares", "records"])
    for name, (frame, columns) in needs.items():
        if lacking := [column for column in columns if column not in frame]:
            raise DataError(f"The {name} has no column `{lacking[0]}`. Add it.")
        if frame.empty:
            raise DataError(f"The {name} has no rows.")


def joint_codes(name: str, *columns: pd.Series) -> tuple[list[str], list[Any]]:
    """Code columns on their joint levels, matched as text. A declared order is kept.

    Levels that look alike are refused, unless a categorical column declares them all.
    """
    coded = [as_codes(column).to_pandas() for column in columns]
    if gaps := sum(int(column.isna().sum()) for column in coded):
        raise DataError(f"`{name}` is empty in {gaps} rows. Give every row a value.")
    orders = [column.cat.categories.tolist() for column in coded]
    levels = natural_order({level for order in orders for level in order})
    declared = [len(o) for o, c in zip(orders, columns, strict=True) if c.dtype == "category"]
    if len(levels) not in declared:
        rows = sum((Counter(count_codes(column)) for column in coded), Counter[str]())
        fix = "Spell them alike or, if they differ, make the column a categorical of every level."
        refuse_lookalikes("The data", name, rows, fix)
    place = {level: number for number, level in enumerate(levels)}
    for order, column in zip(orders[::-1], columns[::-1], strict=True):
        if column.dtype == "category" and order != sorted(order, key=place.__getitem__):
            levels = list(dict.fromkeys([*order, *levels]))
    return levels, [c.cat.set_categories(levels).cat.codes.to_numpy(np.int64) for c in coded]


def group_numbers(codes: list[Any], rows: int) -> tuple[Any, Any]:
    """Number the combinations of codes in order, and give the first row of each."""
    number, first = np.zeros(rows, np.int64), np.zeros(1, np.int64)
    for column in codes:
        joint = number * (column.max() + 1) + column
        _, first, number = np.unique(joint, return_index=True, return_inverse=True)
    return number, first


def _periods(counted: pd.DataFrame, test: pd.DataFrame) -> tuple[list[str] | None, Any, Any]:
    nowhen = [np.zeros(len(frame), np.int64) for frame in (counted, test)]
    if "period" not in counted:
        return None, nowhen[0], nowhen[1]
    periods, codes = joint_codes("period", *(f.period for f in (counted, test) if "period" in f))
    return periods, codes[0], codes[1] if "period" in test else nowhen[1]
