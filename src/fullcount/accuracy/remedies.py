"""Two remedies for bias: summing probabilities, and correcting records by multiple imputation.

The other two are a better classifier (`regions`) and a corrected aggregate (`estimators`).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from fullcount.accuracy.estimators import Estimate
from fullcount.accuracy.matrices import (
    Confusion,
    as_confusion,
    class_codes,
    class_counts,
    probabilities,
    ratio,
)
from fullcount.arrays import Floats
from fullcount.errors import DataError, ParameterError
from fullcount.seeds import DEFAULT_SEED, stream


def sum_probabilities(chances: ArrayLike) -> Estimate:
    """Shares from a row of predicted probabilities for each record: unbiased if calibrated."""
    rows = probabilities(chances)
    scatter = (rows * (1 - rows)).sum(0) / len(rows) ** 2
    return Estimate(rows.mean(0), np.zeros_like(scatter), scatter)


def multiple_imputation(
    classified: ArrayLike,
    table: Confusion | ArrayLike,
    imputations: int = 20,
    seed: int = DEFAULT_SEED,
) -> Estimate:
    """Shares from corrected records, combined by Rubin's rules.

    Every record is counted, so no variance lies within an imputation. Like calibration, it needs
    a test sample of this very population.
    """
    if imputations < 2:
        raise ParameterError("Give at least 2 imputations: their spread is the variance.")
    counts, random = class_counts(classified, table), stream(seed, "imputed shares")
    whole = np.ceil(counts).astype(np.int64)
    test = as_confusion(table)
    test = Confusion(test.weights + np.zeros_like(counts)[..., None], test.squares, test.records)
    drawn = random.multinomial(whole, _chances(test, counts > 0, imputations, random))
    shares = np.einsum("m...ba,...b->m...a", drawn, ratio(counts, whole, 0))
    shares = ratio(shares, counts.sum(-1, keepdims=True))
    variance = (1 + 1 / imputations) * shares.var(0, ddof=1)
    quantile = float(stdtrit(imputations - 1, 0.975))
    return Estimate(shares.mean(0), variance, np.zeros_like(variance), quantile)


def correct_records(
    predicted: ArrayLike,
    table: Confusion | ArrayLike,
    classes: Sequence[Any],
    domain: ArrayLike | None = None,
    imputations: int = 20,
    seed: int = DEFAULT_SEED,
) -> pd.DataFrame:
    """Draw each record's true class given its label: a column for each imputation.

    With a table for each domain, `domain` gives each record's position among them.
    """
    labels, test = class_codes(predicted, classes), as_confusion(table)
    if test.weights.shape[-1] != len(classes) or test.weights.ndim != 2 + (domain is not None):
        raise DataError(
            f"The table has shape {test.weights.shape}. Give one table of {len(classes)} classes, "
            "or one for each domain together with `domain`."
        )
    cell = labels if domain is None else (class_codes(domain, range(len(test.weights))), labels)
    used = np.zeros(test.weights.shape[:-1], bool)
    used[cell] = True
    random, columns = stream(seed, "imputed records"), {}
    for number, chances in enumerate(_chances(test, used, imputations, random), 1):
        passed = chances.cumsum(-1)[..., :-1][cell] <= random.random((len(labels), 1))
        columns[f"imputation_{number}"] = pd.Categorical.from_codes(passed.sum(1), list(classes))
    return pd.DataFrame(
        columns, index=predicted.index if isinstance(predicted, pd.Series) else None
    )


def _chances(test: Confusion, used: Any, imputations: int, random: np.random.Generator) -> Floats:
    """Draw P(true | label) from Dirichlet(effective counts + 1/2), a row for each label.

    A class that occurs neither in the sample nor among the labels is never drawn.
    """
    if np.isinf(test.records).any():
        raise DataError("Multiple imputation needs the test sample's counts, not its error rates.")
    effective = test.weights * ratio(test.weights.sum(-2), test.squares.sum(-2), 0)[..., None, :]
    possible = test.present | used
    possible |= ~possible.any(-1, keepdims=True)
    shape = np.swapaxes(effective, -1, -2) + 0.5 * possible[..., None, :]
    draws = random.standard_gamma(shape, (imputations, *shape.shape))
    return np.asarray(draws / draws.sum(-1, keepdims=True))
