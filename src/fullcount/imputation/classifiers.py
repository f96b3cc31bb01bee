"""The imputers as scikit-learn classifiers over a table of categories."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError, ParameterError
from fullcount.imputation.coding import MOST_LEVELS, encode, levels_of
from fullcount.imputation.loglinear import fit_loglinear
from fullcount.imputation.network import fit_network
from fullcount.imputation.patterns import Counts, distinct, tally
from fullcount.models.terms import parse_terms
from fullcount.params.imputation import Network
from fullcount.tables.recipe import too_many_levels


class _Imputer(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Every column is categorical, whatever its type, and a missing value is a level."""

    def _fit_counts(self, counts: Counts, names: list[str]) -> Any:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to records with survey weights, whose scale does not matter.

        A categorical `y` gives a column to each of its categories, even one that does not occur.
        """
        table = self._table(X, reset=True)
        self.classes_, target = _classes(y)
        weight = np.ones(len(target)) if sample_weight is None else np.asarray(sample_weight, float)
        check_consistent_length(table, target, weight)
        if weight.ndim > 1:
            raise DataError("`sample_weight` must hold one number for each record.")
        if wrong := np.count_nonzero(~(np.isfinite(weight) & (weight >= 0))):
            raise DataError(f"`sample_weight` is negative, infinite or empty in {wrong:,} rows.")
        self.levels_ = {name: levels_of(table[name][weight > 0]) for name in self._columns(table)}
        for name, levels in self.levels_.items():
            if len(levels) > MOST_LEVELS:
                raise too_many_levels(f"Column `{name}`", len(levels), MOST_LEVELS)
        counts = tally(encode(table, self.levels_), target, weight, len(self.classes_))
        self.fit_ = self._fit_counts(counts, list(self.levels_))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Each record's probabilities, in the order of `classes_`."""
        patterns, place = distinct(self._codes(X))
        return np.asarray(self.fit_.probabilities(patterns)[place])

    def predict(self, X: Any) -> Any:
        """The likeliest class. To impute, draw instead: the mode wipes out rare classes."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _columns(self, table: pd.DataFrame) -> list[str]:
        return list(table)

    def _codes(self, X: Any) -> Integers:
        check_is_fitted(self)
        return encode(self._table(X, reset=False), self.levels_)

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame) or X.empty:
            X = check_array(X, dtype=None, ensure_all_finite=False)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        return pd.DataFrame(X).set_axis(list(names), axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


def _classes(y: Any) -> tuple[Any, Integers]:
    declared = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    labels = pd.Categorical(y) if declared else column_or_1d(y, warn=True)
    if gaps := int(pd.isna(labels).sum()):
        raise DataError(f"The target is empty (NaN) in {gaps:,} rows. Fit on the observed rows.")
    if declared:  # sorted, as scikit-learn's metrics assume
        classes, place = np.unique(labels.categories.to_numpy(), return_inverse=True)
        return classes, place[labels.codes]
    target, classes = pd.factorize(labels, sort=True)
    check_classification_targets(classes[target[:1000]] if len(classes) < 100 else labels)
    return classes, target


class LogLinearImputer(_Imputer):
    """A log-linear model of the weighted table, each term of `formula` crossed with the target.

    By default each column is a term; `a:b:c` alone is the weighted hot deck. For a record that
    the model cannot estimate, terms are dropped: those in `back_off` first, then the finest.
    """

    def __init__(self, formula: str | None = None, back_off: Sequence[str] = ()) -> None:
        self.formula = formula
        self.back_off = back_off

    def _columns(self, table: pd.DataFrame) -> list[str]:
        if self.formula is None:
            return list(table)
        used = {name for term in parse_terms(self.formula) for name in term}
        if absent := sorted(used - set(table)):
            raise ParameterError(f"The formula uses `{absent[0]}`, which is not a column of X.")
        return [name for name in table if name in used]

    def _fit_counts(self, counts: Counts, names: list[str]) -> Any:
        terms = [(name,) for name in names] if self.formula is None else parse_terms(self.formula)
        return fit_loglinear(counts, names, terms, self.back_off)

    def formula_used(self, X: Any) -> list[str]:
        """For each record, the model that gave its probabilities after any back-off."""
        codes = self._codes(X)
        return [self.fit_.formulas[step] for step in self.fit_.back_off(codes)[1]]


class NetworkImputer(_Imputer):
    """Two hidden layers with dropout, stopped early on a held-out tenth of the records.

    A list for `width`, `dropout` or `learning_rate` is searched as a grid, and `fit_.grid` has
    the results. Levels with under `min_records` records are pooled in any column of over 100
    levels, or with `all_in` in every column.
    """

    def __init__(
        self,
        width: int | Sequence[int] = 128,
        dropout: float | Sequence[float] = 0.1,
        learning_rate: float | Sequence[float] = 0.005,
        max_epochs: int = 100,
        min_records: int = 20,
        all_in: bool = False,
        random_state: Any = None,
    ) -> None:
        self.width = width
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.min_records = min_records
        self.all_in = all_in
        self.random_state = random_state

    def _fit_counts(self, counts: Counts, names: list[str]) -> Any:
        settings = Network(
            width=np.ravel(self.width).tolist(),
            dropout=np.ravel(self.dropout).tolist(),
            learning_rate=np.ravel(self.learning_rate).tolist(),
            max_epochs=self.max_epochs,
            min_records=self.min_records,
        )
        seed = int(check_random_state(self.random_state).randint(2**31))
        return fit_network(counts, settings, seed, self.all_in)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on measurements, whose every value is a rare level
        return tags
