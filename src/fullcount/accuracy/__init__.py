"""Bias and variance of figures counted from a classifier or an imputer.

An error matrix has the true classes in its rows: `matrix[i][j]` is P(classified j | truly i).
"""

from fullcount.accuracy.assessment import Assessment, assess
from fullcount.accuracy.estimators import (
    baseline,
    calibration,
    classify_and_count,
    condition_number,
    identifiable,
    inverse,
    subtracted_bias,
)
from fullcount.accuracy.formulas import count, covariance, difference, growth, proportion
from fullcount.accuracy.matrices import confusion, error_matrix, one_against_rest
from fullcount.accuracy.regions import (
    acceptable,
    bias_line,
    error_ellipse,
    required_specificity,
    unbiased_error,
)
from fullcount.accuracy.remedies import correct_records, multiple_imputation, sum_probabilities
from fullcount.params.accuracy import Standards

__all__ = [
    "Assessment",
    "Standards",
    "acceptable",
    "assess",
    "baseline",
    "bias_line",
    "calibration",
    "classify_and_count",
    "condition_number",
    "confusion",
    "correct_records",
    "count",
    "covariance",
    "difference",
    "error_ellipse",
    "error_matrix",
    "growth",
    "identifiable",
    "inverse",
    "multiple_imputation",
    "one_against_rest",
    "proportion",
    "required_specificity",
    "subtracted_bias",
    "sum_probabilities",
    "unbiased_error",
]
