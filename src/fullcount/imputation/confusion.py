"""Out-of-fold, survey-weighted confusion matrices of the rule that completed the register."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.imputation.alignment import FLOOR, unsampled_weight
from fullcount.imputation.comparison import OutOfFold
from fullcount.imputation.completion import Completion
from fullcount.imputation.patterns import add_up, distinct
from fullcount.imputation.records import Records
from fullcount.imputation.variance import by_class, domains_of


@dataclass(frozen=True)
class ConfusionTable:
    """One published table, or with no `by` the whole population. Both frames start with `by`.

    `confusion` has a row for each `true` class with test records and each `predicted` class. A
    record counts there by its chance of that prediction: in `weight` as the people outside the
    survey for whom it stands, in `squares` as that squared, and in `records` as one. `expected` is
    `weight` for a random draw whatever the rule, and `effective_records` the true class's
    effective size.
    `classified` has for each `predicted` class the imputed `count`, its `expected` value and the
    `observed` count.
    """

    by: list[str]
    confusion: pd.DataFrame
    classified: pd.DataFrame


@dataclass(frozen=True)
class Confusions:
    """The whole population first, and then each published table."""

    draw: str
    tables: list[ConfusionTable]


def confusion_matrices(
    records: Records, predicted: OutOfFold, completion: Completion
) -> Confusions:
    """Tabulate the true class against the probabilities, or against the mode if that was used."""
    scheme, sample, size = records.scheme, records.sample, len(records.scheme.classes)
    chances, weight = predicted.aligned, unsampled_weight(sample, records.rows)[:, None] + FLOOR
    given = np.eye(size)[chances.argmax(1)] if completion.draw == "mode" else chances
    sums = {"weight": weight * given, "squares": weight**2 * given, "records": given}
    sums["expected"] = weight * chances
    counts = {"count": completion.drawn[completion.draw], "expected": completion.expected}
    counts["observed"] = completion.observed
    tables = []
    for by in scheme.tables.values():
        rows, place = distinct(
            np.column_stack([sample.codes[:, scheme.columns(by)], sample.target])
        )
        total = {name: add_up(place, values, len(rows)) for name, values in sums.items()}
        effective = total["weight"].sum(1) ** 2 / total["squares"].sum(1)
        confusion = by_class(scheme, by, rows[:, :-1]).rename(columns={scheme.target: "predicted"})
        true = pd.Categorical.from_codes(rows[:, -1].repeat(size), scheme.classes)
        confusion.insert(len(by), "true", true)
        confusion = confusion.assign(**{name: values.ravel() for name, values in total.items()})
        confusion["effective_records"] = effective.repeat(size)
        domains, place = domains_of(scheme, completion.cells, by)
        classified = by_class(scheme, by, domains).rename(columns={scheme.target: "predicted"})
        for name, values in counts.items():
            classified[name] = add_up(place, values, len(domains)).ravel()
        tables.append(ConfusionTable(by, confusion, classified))
    return Confusions(completion.draw, tables)
