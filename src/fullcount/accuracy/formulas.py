"""Bias and variance of counted figures, given the true counts and the error matrix.

The formulas are those of Scholtus and van Delden (2020), for any number of classes. Errors are
independent between records and between periods. Classes are the last axis, and any axes before it
are domains.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from fullcount.accuracy.matrices import class_counts, probabilities, ratio, square
from fullcount.arrays import Flags, Floats

STEADY = 0.05
"""The relative change in a share or a population up to which the rules of thumb may apply."""
LARGEST_CV = 0.1
"""Above this coefficient of variation in its base, a growth rate's Taylor formulas fail."""


@dataclass(frozen=True)
class Figure:
    """A true figure, and what counting the classifier's labels does to it."""

    true: Floats
    bias: Floats
    variance: Floats

    @property
    def expected(self) -> Floats:
        return self.true + self.bias

    @property
    def standard_error(self) -> Floats:
        return np.sqrt(self.variance)

    @property
    def rmse(self) -> Floats:
        return np.sqrt(self.bias**2 + self.variance)

    @property
    def relative_bias(self) -> Floats:
        return ratio(self.bias, self.true)

    @property
    def cv(self) -> Floats:
        return ratio(self.standard_error, np.abs(self.expected))


@dataclass(frozen=True)
class Change(Figure):
    """A figure that compares two periods, with the paper's rules of thumb beside it.

    `thumb_holds` where the share and the population barely change and the rule misses the bias by
    less than a standard error. `doubtful` where the full formulas are a poor approximation.
    """

    thumb_bias: Floats
    thumb_standard_error: Floats
    thumb_holds: Flags
    doubtful: Flags


def count(counts: ArrayLike, matrix: ArrayLike) -> Figure:
    """The error of each class's count. `matrix[i][j]` is P(classified j | truly i)."""
    true, rates = _inputs(counts, matrix)
    expected = np.einsum("...a,...ab->...b", true, rates)
    variance = np.einsum("...a,...ab->...b", true, rates * (1 - rates))
    return Figure(np.broadcast_to(true, expected.shape), expected - true, variance)


def covariance(counts: ArrayLike, matrix: ArrayLike) -> Floats:
    """The covariance matrix of the classified counts."""
    true, rates = _inputs(counts, matrix)
    flows = true[..., None] * rates
    diagonal = flows.sum(-2)[..., None] * np.eye(true.shape[-1])
    return np.asarray(diagonal - np.swapaxes(flows, -1, -2) @ rates)


def proportion(counts: ArrayLike, matrix: ArrayLike) -> Figure:
    """The error of each class's share, from the true count of each class."""
    return _shares(count(counts, matrix))


def difference(
    later: ArrayLike, earlier: ArrayLike, matrix: ArrayLike, earlier_matrix: ArrayLike | None = None
) -> Change:
    """The error of the later share less the earlier, from the true counts of both periods."""
    counted = _periods(later, earlier, matrix, earlier_matrix)
    new, old = map(_shares, counted)
    figure = Figure(new.true - old.true, new.bias - old.bias, new.variance + old.variance)
    return _change(figure, np.zeros_like(figure.bias), np.sqrt(2) * new.standard_error, *counted)


def growth(
    later: ArrayLike,
    earlier: ArrayLike,
    matrix: ArrayLike,
    earlier_matrix: ArrayLike | None = None,
    *,
    relative: bool = False,
    warn: bool = True,
) -> Change:
    """The error of the later count over the earlier, G, or of G - 1 if `relative`.

    It is undefined (NaN) for a class whose earlier count, true or expected, is 0.
    """
    new, old = _periods(later, earlier, matrix, earlier_matrix)
    true = ratio(new.true, old.true)
    typical = np.where(np.isnan(true), np.nan, ratio(new.expected, old.expected))
    figure = Figure(
        true - relative,
        typical * (1 + old.cv**2) - true,
        ratio(new.variance + typical**2 * old.variance, old.expected**2),
    )
    doubtful = np.broadcast_to(old.cv > LARGEST_CV, figure.bias.shape)
    if warn and doubtful.any():
        warnings.warn(
            f"{doubtful.sum()} growth rates have a base with a coefficient of variation above "
            f"{LARGEST_CV}, so their bias and variance are rough. See `doubtful`.",
            stacklevel=2,
        )
    return replace(_change(figure, old.cv**2, np.sqrt(2) * new.cv, new, old), doubtful=doubtful)


def _inputs(counts: ArrayLike, matrix: ArrayLike) -> tuple[Floats, Floats]:
    """The undefined row of a class with nobody in it does no harm."""
    true, rates = class_counts(counts, matrix), probabilities(square(matrix))
    if np.isnan(rates).any():
        rates = np.where(true[..., None] == 0, 0, rates)
    return true, rates


def _shares(counted: Figure) -> Figure:
    size = counted.true.sum(-1, keepdims=True)
    return Figure(
        ratio(counted.true, size), ratio(counted.bias, size), ratio(counted.variance, size**2)
    )


def _periods(
    later: ArrayLike, earlier: ArrayLike, matrix: ArrayLike, earlier_matrix: ArrayLike | None
) -> tuple[Figure, Figure]:
    return count(later, matrix), count(
        earlier, matrix if earlier_matrix is None else earlier_matrix
    )


def _change(figure: Figure, bias: Floats, error: Floats, new: Figure, old: Figure) -> Change:
    def steady(now: Floats, before: Floats) -> Flags:
        return np.asarray(np.abs(now - before) <= STEADY * before)

    holds = (
        steady(_shares(new).true, _shares(old).true)
        & steady(new.true.sum(-1, keepdims=True), old.true.sum(-1, keepdims=True))
        & (np.abs(figure.bias - bias) <= figure.standard_error)
    )
    return Change(
        figure.true, figure.bias, figure.variance, bias, error, holds, np.zeros_like(holds)
    )
