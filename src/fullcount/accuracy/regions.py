"""How good a classifier must be: curves in the plane of sensitivity and specificity.

Each is for one class against the rest, whose true share is `share` among `size` records.
"""

import numpy as np
from numpy.typing import ArrayLike

from fullcount.accuracy.matrices import ratio
from fullcount.arrays import Flags, Floats


def error_ellipse(
    sensitivity: ArrayLike, share: ArrayLike, size: ArrayLike, error: float
) -> Floats:
    """The specificity, from 1/2 up, at which the share's standard error equals `error`.

    It is NaN where any specificity does better, and above 1 where none is good enough.
    """
    share = np.asarray(share)
    room = 0.25 - np.multiply(size, error**2) - share * (np.asarray(sensitivity) - 0.5) ** 2
    return 0.5 + np.sqrt(ratio(np.where(room < -1e-15, np.nan, np.abs(room)), 1 - share))


def bias_line(sensitivity: ArrayLike, share: ArrayLike, bias: float = 0.0) -> Floats:
    """The specificity at which the share's bias equals `bias`."""
    share = np.asarray(share)
    return ratio(share * np.asarray(sensitivity) + 1 - 2 * share - bias, 1 - share)


def unbiased_error(sensitivity: ArrayLike, share: ArrayLike, size: ArrayLike) -> Floats:
    """The standard error along the line of zero bias."""
    hit, share = np.asarray(sensitivity), np.asarray(share)
    clear = bias_line(hit, share)
    clear = np.where(clear < 0, np.nan, np.minimum(clear, 1))
    return np.sqrt(ratio(hit * (1 - hit) * share + clear * (1 - clear) * (1 - share), size))


def required_specificity(
    sensitivity: ArrayLike, share: ArrayLike, size: ArrayLike, bias: float, error: float
) -> tuple[Floats, Floats]:
    """The lowest and highest specificity, from 1/2 up, that meet both limits; NaN if none does."""
    precise = np.fmax(error_ellipse(sensitivity, share, size, error), 0.5)
    lowest = np.maximum(precise, bias_line(sensitivity, share, bias))
    highest = np.minimum(1, bias_line(sensitivity, share, -bias))
    possible = lowest <= highest
    return np.where(possible, lowest, np.nan), np.where(possible, highest, np.nan)


def acceptable(
    sensitivity: ArrayLike,
    specificity: ArrayLike,
    share: ArrayLike,
    size: ArrayLike,
    bias: float,
    error: float,
) -> Flags:
    """Whether a classifier lies in the acceptable region, which is drawn from 1/2 to 1."""
    lowest, highest = required_specificity(sensitivity, share, size, bias, error)
    clear = np.asarray(specificity)
    return np.asarray((np.asarray(sensitivity) >= 0.5) & (lowest <= clear) & (clear <= highest))
