"""The chosen method, fitted on the whole survey: what is saved, and what records are drawn from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fullcount import storage
from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError, ParameterError
from fullcount.imputation.alignment import align, discount, unsampled_weight
from fullcount.imputation.coding import Encoder
from fullcount.imputation.comparison import OutOfFold
from fullcount.imputation.loglinear import Margins
from fullcount.imputation.methods import Classifiers, Fit, fit_method
from fullcount.imputation.records import Records, Scheme
from fullcount.params.imputation import Alignment, Methods
from fullcount.tables.cells import Cells
from fullcount.tables.codes import whole
from fullcount.threads import serial_blas


@dataclass(frozen=True)
class ImputationModel:
    """A fit and its alignment, stored as JSON and Parquet."""

    scheme: Scheme
    fit: Fit
    alignment: Margins | None

    @property
    def variables(self) -> list[str]:
        """The domain columns, and then the others that the probabilities depend on."""
        return list(dict.fromkeys([*self.scheme.crossed, *self.fit.names]))

    def probabilities(self, codes: Integers) -> Floats:
        found = self.fit.probabilities(self.scheme, codes)
        return self.alignment.apply(found, codes) if self.alignment else found

    def predict_proba(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The probability of each class, for records with the columns of the register."""
        scheme, names = self.scheme, self.variables
        encoder = Encoder(names, scheme.target, scheme.variables, scheme.structural_zeros)
        if absent := [name for name in encoder.sources if name not in frame]:
            raise DataError(f"The records have no column `{absent[0]}`, which the model needs.")
        table = pa.table({name: whole(frame[name]) for name in encoder.sources})
        numbers = encoder.number(table, {}, Cells("the records"))
        for name in names:
            encoder.codings[name].finish(scheme.levels[name])
        codes = np.zeros((len(frame), len(scheme.levels) + 1), np.int32)
        codes[:, [*scheme.columns(names), -1]] = encoder.codes(numbers, scheme.levels)
        return pd.DataFrame(self.probabilities(codes), frame.index, scheme.classes)

    def save(self, folder: str | Path) -> None:
        """Write the model into a new or empty folder."""
        if self.fit.classifier is not None:
            raise ParameterError(
                "A classifier of your own cannot be saved without pickle. "
                "It is in `fit.classifier.classifier`, to store as you see fit."
            )
        Path(folder).mkdir(parents=True, exist_ok=True)
        if any(Path(folder).iterdir()):
            raise ParameterError(f"{folder} is not empty. Save the model in a new folder.")
        storage.write(self, Path(folder))

    @classmethod
    def load(cls, folder: str | Path) -> ImputationModel:
        """Read a model that `save` or `fullcount impute` wrote."""
        return storage.read(cls, Path(folder))


def fit_model(
    records: Records,
    method: str,
    predicted: OutOfFold,
    methods: Methods,
    alignment: Alignment,
    seed: int,
    classifiers: Classifiers = None,
) -> ImputationModel:
    """Fit `method` on the whole survey, and align it by its out-of-fold residuals."""
    scheme, sample = records.scheme, records.sample
    outside = unsampled_weight(sample, records.rows)
    with serial_blas():
        fit = fit_method(method, scheme, sample, sample.design_weight, methods, seed, classifiers)
        discounts = discount(fit, scheme, sample, outside, predicted.fitted)
        return ImputationModel(
            scheme, fit, align(fit, scheme, sample, outside, alignment, discounts)
        )
