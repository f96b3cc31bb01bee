"""The five estimators of class shares that Kloos and others (2020) compare, for K classes.

Each takes the classified counts and the test sample's confusion table. Variances are first-order.
They follow the sample's design weights, and include the scatter of a finite population.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fullcount.accuracy.matrices import Confusion, as_confusion, class_counts, ratio
from fullcount.arrays import Flags, Floats
from fullcount.errors import DataError

Z95 = 1.959963984540054
SINGULAR = 1e-10


@dataclass(frozen=True)
class Estimate:
    """Estimated shares. `raw` may leave 0 to 1; `estimate` never does.

    `sampling` is the variance that the test sample causes, and `scatter` the variance that would
    remain if the error rates were known. The 95% limits lie `quantile` standard errors away.
    """

    raw: Floats
    sampling: Floats
    scatter: Floats
    quantile: float = Z95

    @property
    def constrained(self) -> Flags:
        """Whether any raw share of the domain is outside 0 to 1, so that all were moved."""
        outside = (self.raw < -1e-12).any(-1, keepdims=True)
        return np.broadcast_to(outside, self.raw.shape)

    @property
    def estimate(self) -> Floats:
        """The nearest shares that lie in 0 to 1 and sum to 1."""
        falling = -np.sort(-self.raw, axis=-1)
        excess = (falling.cumsum(-1) - 1) / np.arange(1, falling.shape[-1] + 1)
        return np.asarray(np.clip(self.raw - excess.max(-1, keepdims=True), 0, 1))

    @property
    def standard_error(self) -> Floats:
        return np.sqrt(self.sampling + self.scatter)

    @property
    def interval(self) -> tuple[Floats, Floats]:
        """95% limits, which take no account of bias."""
        reach, centre = self.quantile * self.standard_error, self.estimate
        lower, upper = np.minimum(self.raw - reach, centre), np.maximum(self.raw + reach, centre)
        return np.clip(lower, 0, 1), np.clip(upper, 0, 1)


def baseline(classified: ArrayLike, table: Confusion | ArrayLike) -> Estimate:
    """The test sample's own true shares, with no use of the classifier."""
    shares, size, test = _inputs(classified, table, sampled=True)
    weights, squares = test.weights.sum(-1)[..., None, :], test.squares.sum(-1)[..., None, :]
    true = ratio(weights, weights.sum(-1, keepdims=True))[..., 0, :] + 0 * shares
    sampling = _sampling(np.ones((*shares.shape[:-1], 1)), weights, squares)
    return Estimate(true, sampling, ratio(true * (1 - true), size))


def classify_and_count(
    classified: ArrayLike, table: Confusion | ArrayLike, true: Floats | None = None
) -> Estimate:
    """The classified shares as they are. The variance is taken at the `true` shares, if given."""
    shares, size, test = _inputs(classified, table)
    scatter = _scatter(shares if true is None else true, test.matrix, size)
    return Estimate(shares, np.zeros_like(scatter), scatter)


def subtracted_bias(classified: ArrayLike, table: Confusion | ArrayLike) -> Estimate:
    """The classified shares less the bias that they would have if they were true."""
    shares, size, test = _inputs(classified, table)
    matrix = np.where(shares[..., None] == 0, 0, test.matrix)
    effect = 2 * np.eye(shares.shape[-1]) - matrix
    return Estimate(
        through(shares, effect),
        _sampling(shares, test.weights, test.padded().squares),
        _scatter(shares, matrix, size, effect),
    )


def inverse(
    classified: ArrayLike, table: Confusion | ArrayLike, *, refuse: bool = True
) -> Estimate:
    """Solve for the shares that the error matrix turns into the classified ones.

    It stays right when prevalence shifts and the error rates do not. A matrix that is not
    `identifiable` is refused, or gives NaN if `refuse` is off.
    """
    shares, size, test = _inputs(classified, table)
    untested = ((shares > 0) & ~test.present).any(-1)
    refused = ~identifiable(test) | untested
    if refuse and refused.any():
        raise DataError(
            f"The correction is not identifiable for {refused.sum()} of {refused.size} error "
            "matrices: a class has no test record, or the labels do not tell the true classes "
            "apart beyond chance. Merge the classes that are confused, label more records or "
            "improve the classifier."
        )
    undo = invert(test.weights)
    raw = np.where(refused[..., None], np.nan, through(shares, undo))
    return Estimate(
        raw,
        _sampling(raw, test.weights, test.padded().squares, undo),
        _scatter(np.clip(raw, 0, 1), test.matrix, size, undo),
    )


def calibration(classified: ArrayLike, table: Confusion | ArrayLike) -> Estimate:
    """Share out each label as the test sample does. It needs a sample of this very population.

    A label that the sample lacks is taken as right, and its whole share widens the interval.
    """
    shares, size, test = _inputs(classified, table, sampled=True)
    weights = np.swapaxes(test.weights, -1, -2)
    untested = weights.sum(-1) == 0
    chances = np.where(
        untested[..., None],
        np.eye(shares.shape[-1]),
        ratio(weights, weights.sum(-1, keepdims=True)),
    )
    sampling = _sampling(shares, weights, np.swapaxes(test.padded().squares, -1, -2))
    return Estimate(
        np.where(untested.all(-1, keepdims=True), np.nan, through(shares, chances)),
        sampling + ((shares * untested).sum(-1, keepdims=True) / 2) ** 2,
        _scatter(shares, chances, size),
    )


def identifiable(table: Confusion | ArrayLike) -> Flags:
    """Whether the error matrix's determinant is over two standard errors from 0.

    With two classes the determinant is sensitivity + specificity - 1.
    """
    test = as_confusion(table)
    totals = test.weights.sum(-1, keepdims=True)
    slopes = np.swapaxes(invert(test.weights), -1, -2)
    relative_variance = (ratio(test.squares, totals**2, 0) * (slopes - 1) ** 2).sum((-2, -1))
    return np.asarray((relative_variance < 0.25) & test.present.any(-1))


def condition_number(table: Confusion | ArrayLike) -> Floats:
    """How many times the inverse can magnify a relative error in the classified shares."""
    matrix = _square_up(as_confusion(table).weights)
    sizes = np.linalg.svd(matrix, compute_uv=False)
    return ratio(sizes[..., 0], sizes[..., -1], np.inf)


def invert(weights: Floats) -> Floats:
    """The inverse of each table's error matrix, or NaN where there is none."""
    matrix = _square_up(weights)
    sign, size = np.linalg.slogdet(matrix)
    singular = ((sign == 0) | (size < np.log(SINGULAR) * matrix.shape[-1]))[..., None, None]
    undo = np.linalg.inv(np.where(singular, np.eye(matrix.shape[-1]), matrix))
    singular = singular | (np.abs(undo).max((-2, -1), keepdims=True) > 1 / SINGULAR)
    return np.where(singular, np.nan, undo)


def through(shares: Floats, matrix: Floats) -> Floats:
    """Multiply each row of shares by its matrix."""
    return np.asarray(np.einsum("...a,...ab->...b", shares, matrix))


def _square_up(weights: Floats) -> Floats:
    """The error matrix, in which a class that never occurs stands apart as always right."""
    rows = weights.sum(-1, keepdims=True)
    absent = (rows + weights.sum(-2)[..., None]) == 0
    return np.asarray(ratio(weights, rows, 0) + absent * np.eye(weights.shape[-1]))


def _inputs(classified: Any, table: Any, sampled: bool = False) -> tuple[Floats, Floats, Confusion]:
    counts, test = class_counts(classified, table), as_confusion(table)
    if sampled and np.isinf(test.records).any():
        raise DataError("This estimator needs the test sample's counts, not its error rates.")
    counts = counts + np.zeros(test.weights.shape[:-1])
    size = counts.sum(-1, keepdims=True)
    return ratio(counts, size), size, test


def _spread(mass: Floats, chances: Floats, effect: Floats | None) -> Floats:
    """Sum over cells of mass * (the cell's effect less its row's mean effect) squared."""
    total = mass.sum(-1, keepdims=True)
    if effect is None:
        first = second = mass
    else:
        chances, first, second = chances @ effect, mass @ effect, mass @ effect**2
    return np.asarray(np.maximum((second - 2 * first * chances + total * chances**2).sum(-2), 0))


def _sampling(
    shares: Floats, weights: Floats, squares: Floats, effect: Floats | None = None
) -> Floats:
    """The variance of shares @ (each row's estimated shares) @ effect."""
    totals = weights.sum(-1, keepdims=True)
    mass = ratio(shares[..., None], totals, 0) ** 2 * squares
    return _spread(mass, ratio(weights, totals, 0), effect)


def _scatter(shares: Floats, chances: Floats, size: Floats, effect: Floats | None = None) -> Floats:
    """The variance from each record's own draw from its row of chances."""
    chances = np.where(shares[..., None] == 0, 0, chances)
    return ratio(_spread(shares[..., None] * chances, chances, effect), size)
