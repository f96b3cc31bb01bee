"""Confusion tables and error matrices. True classes are rows; leading axes are domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fullcount.arrays import Flags, Floats, Integers
from fullcount.errors import DataError

ROUNDING = 0.002
"""How far from 1 a printed row of probabilities may sum."""


def ratio(top: Any, bottom: Any, otherwise: float = np.nan) -> Floats:
    """Divide, with `otherwise` where the divisor is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.equal(bottom, 0), otherwise, np.divide(top, bottom))


@dataclass(frozen=True)
class Confusion:
    """A test sample by true and predicted class.

    `weights` sums the design weights in each cell and `squares` their squares; without weights
    both are counts. `records` counts the records in each true class.
    """

    weights: Floats
    squares: Floats
    records: Floats

    def __getitem__(self, domains: Any) -> Confusion:
        return Confusion(self.weights[domains], self.squares[domains], self.records[domains])

    @property
    def matrix(self) -> Floats:
        """P(classified j | truly i). The row of a class with no test record is undefined."""
        return ratio(self.weights, self.weights.sum(-1, keepdims=True))

    @property
    def present(self) -> Flags:
        """The classes that occur, as truth or as label."""
        return np.asarray(self.weights.sum(-1) + self.weights.sum(-2) > 0)

    @property
    def effective_size(self) -> Floats:
        """The size of a simple random sample that would be as precise."""
        return ratio(self.weights.sum((-2, -1)) ** 2, self.squares.sum((-2, -1)), np.inf)

    def padded(self) -> Confusion:
        """Put 1/K of a record in each empty cell: an error not yet seen is not impossible."""
        weight = ratio(self.squares.sum((-2, -1)), self.weights.sum((-2, -1)), 0)[..., None, None]
        present = self.present
        empty = (self.weights == 0) & present[..., None] & present[..., None, :]
        extra = empty * weight / self.weights.shape[-1]
        return Confusion(self.weights + extra, self.squares + extra * weight, self.records)

    def resample(self, replicates: int, random: np.random.Generator, period: Integers) -> Floats:
        """Draw a row of tables by Rubin's Bayesian bootstrap, on each cell's effective count.

        Draws are independent within a table and between periods. Tables of one `period` are never
        combined, so their cells of equal count share draws, which saves most of the work.
        """
        table = self.padded()
        scale = ratio(table.squares, table.weights, 0)
        counts = ratio(table.weights, scale, 0).ravel()
        owner = np.repeat(np.arange(len(scale)), scale[0].size)
        code, distinct = pd.factorize(counts)
        repeat = pd.Series(code).groupby(owner * len(distinct) + code).cumcount().to_numpy()
        kind, keys = pd.factorize((period[owner] * scale[0].size + repeat) * len(distinct) + code)
        draws = random.standard_gamma(distinct[keys % len(distinct)], (replicates, len(keys)))
        draws = draws.take(kind.reshape(scale.shape), axis=1)
        draws *= scale
        draws += np.where(scale == 0, table.weights, 0)
        return np.asarray(draws)


def confusion(
    true: ArrayLike, predicted: ArrayLike, classes: Sequence[Any], weights: ArrayLike | None = None
) -> Confusion:
    """Tabulate a labelled sample, or out-of-fold predictions, in the order of `classes`.

    `predicted` holds labels, or a row of probabilities for each record where the production rule
    is a random draw from them.
    """
    rows = class_codes(true, classes)
    given = np.asarray(predicted)
    chances = (
        probabilities(given)
        if given.ndim == 2
        else np.eye(len(classes))[class_codes(given, classes)]
    )
    weight = np.ones(len(rows)) if weights is None else amounts(weights, "weights")
    if chances.shape != (len(rows), len(classes)) or weight.shape != rows.shape:
        raise DataError(
            f"There are {len(rows)} true classes, but the predictions have shape {given.shape} "
            f"and the weights {weight.shape}. Give one of each for every record."
        )

    def total(values: Floats) -> Floats:
        return np.stack([np.bincount(rows, values * part, len(classes)) for part in chances.T], 1)

    return Confusion(total(weight), total(weight**2), total(np.sign(weight)).sum(-1).round())


def class_codes(labels: ArrayLike, classes: Sequence[Any]) -> Any:
    """Return the position of each label in `classes`."""
    codes = pd.Index(classes).get_indexer(np.asarray(labels))
    if strays := int((codes < 0).sum()):
        raise DataError(f"{strays} labels are missing or not among the classes. Add their class.")
    return codes


def error_matrix(table: Confusion | ArrayLike) -> Floats:
    """Return P(classified j | truly i) from a confusion table."""
    return as_confusion(table).matrix


def one_against_rest(table: Confusion | ArrayLike) -> Floats:
    """Collapse the counts to a 2 by 2 table for each class, with that class first."""
    cells = as_confusion(table).weights
    hit = np.diagonal(cells, axis1=-2, axis2=-1)
    missed, false = cells.sum(-1) - hit, cells.sum(-2) - hit
    rest = cells.sum((-2, -1))[..., None] - hit - missed - false
    return np.stack([hit, missed, false, rest], -1).reshape(*hit.shape, 2, 2)


def as_confusion(table: Confusion | ArrayLike) -> Confusion:
    """Take a table of counts as a simple random sample, and one of probabilities as exact."""
    if isinstance(table, Confusion):
        return table
    cells = amounts(square(table), "confusion table")
    if np.allclose(cells.sum(-1), 1, atol=ROUNDING):
        return Confusion(cells, np.zeros_like(cells), np.full(cells.shape[:-1], np.inf))
    return Confusion(cells, cells, cells.sum(-1))


def square(table: Any) -> Floats:
    """Return a square array. A data frame's columns are put in the order of its rows."""
    if isinstance(table, pd.DataFrame) and set(table.columns) == set(table.index):
        table = table[table.index]
    cells = _numbers(table, "matrix")
    if cells.ndim < 2 or cells.shape[-1] != cells.shape[-2] or cells.shape[-1] < 2:
        raise DataError(
            f"The matrix has shape {cells.shape}. Give a row for each true class and a column for "
            "each predicted class, with at least two classes."
        )
    return cells


def class_counts(counts: Any, table: Any) -> Floats:
    """Return counts in the table's class order: by label where both have labels."""
    if isinstance(table, pd.DataFrame) and isinstance(counts, pd.Series | pd.DataFrame):
        labels = counts.axes[-1]
        if set(labels) == set(table.index):
            counts = counts[table.index]
        elif not (isinstance(labels, pd.RangeIndex) or isinstance(table.index, pd.RangeIndex)):
            raise DataError("The counts and the matrix name different classes. Label them alike.")
    values = amounts(counts, "counts")
    shape = (table.weights if isinstance(table, Confusion) else square(table)).shape
    domains = zip(values.shape[-2::-1], shape[-3::-1], strict=False)
    if values.shape[-1:] != shape[-1:] or any(1 not in two and two[0] != two[1] for two in domains):
        raise DataError(
            f"The counts have shape {values.shape} and the matrix {shape}. Give one count for "
            "each class, and either one matrix or one for each domain."
        )
    return values


def amounts(values: ArrayLike, name: str) -> Floats:
    """Return numbers that are finite and not negative."""
    numbers = _numbers(values, name)
    if bad := int((~(np.isfinite(numbers) & (numbers >= 0))).sum()):
        raise DataError(
            f"The {name}: {bad} values are negative, missing or infinite. Correct them."
        )
    return numbers


def probabilities(values: ArrayLike) -> Floats:
    """Return rows that sum to 1. A wholly undefined row stays so."""
    rows = _numbers(values, "probabilities")
    totals = rows.sum(-1, keepdims=True)
    proper = (rows >= 0).all(-1) & (np.abs(totals[..., 0] - 1) <= ROUNDING)
    if bad := int((~proper & ~np.isnan(rows).all(-1)).sum()):
        raise DataError(
            f"{bad} rows of probabilities are negative or do not sum to 1. An error matrix has the "
            "true classes in its rows; error_matrix(table) makes one from counts."
        )
    return np.asarray(rows / totals)


def _numbers(values: Any, name: str) -> Floats:
    try:
        return np.asarray(values, dtype=float)
    except TypeError, ValueError:
        pass  # NumPy's message quotes the value, so it is not chained.
    raise DataError(f"The {name}: give a list or an array of numbers, in rows of equal length.")
