"""Any scikit-learn classifier as a candidate method."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fullcount.arrays import Floats, Integers

ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class ClassifierFit:
    """A fitted classifier. A class that it never saw keeps its column, with probability 0."""

    classifier: Any
    levels: dict[str, list[str]]
    classes: int

    def inputs(self, codes: Integers) -> Any:
        """Categories for a classifier that takes them, and one-hot columns for any other."""
        tags = get_tags(self.classifier).input_tags
        if isinstance(self.classifier, Pipeline) or (tags.categorical and tags.string):
            pairs = zip(self.levels.items(), codes.T, strict=True)
            return pd.DataFrame({n: pd.Categorical.from_codes(c, known) for (n, known), c in pairs})
        first = np.cumsum([0, *map(len, self.levels.values())], dtype=np.int32)
        starts = np.arange(0, codes.size + 1, codes.shape[1], dtype=np.int32)
        ones = (np.ones(codes.size), (codes + first[:-1]).ravel().astype(np.int32), starts)
        matrix = sparse.csr_array(ones, shape=(len(codes), first[-1]))
        return matrix if tags.sparse else matrix.toarray()

    def probabilities(self, codes: Integers) -> Floats:
        found = np.zeros((len(codes), self.classes))
        for first in range(0, len(codes), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            chances = self.classifier.predict_proba(self.inputs(codes[rows]))
            found[rows, self.classifier.classes_] = chances
        return found


def fit_classifier(
    classifier: Any,
    levels: dict[str, list[str]],
    codes: Integers,
    target: Integers,
    weight: Floats,
    classes: int,
    seed: int,
) -> ClassifierFit:
    """Fit a copy, seeded if it was not.

    One that gives no probabilities is calibrated. One that takes no weights is fitted on a
    systematic sample of the records, drawn in proportion to their weights.
    """
    unseeded = [k for k, v in classifier.get_params().items() if "random_state" in k and v is None]
    classifier = clone(classifier).set_params(**dict.fromkeys(unseeded, seed % 2**32))
    final, keyword = classifier, "sample_weight"
    if isinstance(classifier, Pipeline):
        final, keyword = classifier[-1], f"{classifier.steps[-1][0]}__sample_weight"
    takes_weights = has_fit_parameter(final, "sample_weight")
    if not hasattr(classifier, "predict_proba"):
        if final is classifier:
            classifier = CalibratedClassifierCV(final)
        else:
            classifier.steps[-1] = (classifier.steps[-1][0], CalibratedClassifierCV(final))
    rows = np.flatnonzero(weight)
    scaled = weight[rows] / weight[rows].mean()
    if not takes_weights:
        rows = rows[np.searchsorted(np.cumsum(scaled), np.arange(len(rows)) + 0.5)]
    fit = ClassifierFit(classifier, levels, classes)
    classifier.fit(
        fit.inputs(codes[rows]), target[rows], **({keyword: scaled} if takes_weights else {})
    )
    return fit
