"""A fitted model as users hold it: coefficients in their units, prediction, saving."""

import os
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, ndtr, ndtri

from fullcount import storage
from fullcount.arrays import Floats
from fullcount.errors import DataError, StorageError
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit
from fullcount.models.loss import conditional_predictor
from fullcount.models.rows import Rows
from fullcount.models.terms import Term, name_of
from fullcount.models.variables import Variable

ESTIMABLE = 1e-5


class NotEstimableError(DataError):
    """Some rows lie in cells that the fitted data left empty. `terms` says of which terms."""

    terms: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A logistic model, with a random intercept if it has an `area`.

    `beta`, `covariance` and `probe` are on the internal, standardised scale; see `coefficients`
    for the user's. `log_likelihood` is the Laplace marginal one in a mixed model. `weights` and
    `design_weights` name the column that `fit` was given.
    """

    outcome: str
    variables: dict[str, Variable]
    model_terms: tuple[Term, ...]
    beta: Floats
    covariance: Floats
    probe: Floats
    log_likelihood: float
    rank: int
    iterations: int
    area: Variable | None
    sigma: float
    effects: Floats
    area_information: Floats
    weights: str | None = None
    design_weights: str | None = None

    @classmethod
    def from_fit(cls, outcome: str, fit: Fit, area: Variable | None = None) -> Model:
        used = {name for term in fit.terms for name in term}
        return cls(
            outcome,
            {name: variable for name, variable in fit.layout.variables.items() if name in used},
            fit.terms,
            fit.beta,
            fit.factor.root @ fit.factor.root.T,
            fit.probe,
            fit.log_likelihood,
            fit.rank,
            fit.iterations,
            area,
            fit.sigma,
            fit.effects,
            fit.area_information,
        )

    def __repr__(self) -> str:
        area = f" + (1 | {self.area.name}), sigma {self.sigma:.4g}" if self.area else ""
        return (
            f"<Model {self.outcome} ~ {' + '.join(self.terms) or 1}{area}; "
            f"rank {self.rank}, log likelihood {self.log_likelihood:.4f}>"
        )

    @property
    def terms(self) -> list[str]:
        return [name_of(term) for term in self.model_terms]

    @property
    def columns(self) -> list[str]:
        """The columns that prediction reads."""
        variables = [*self.variables.values(), *([self.area] if self.area else [])]
        return list(dict.fromkeys(variable.column for variable in variables))

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.variables, self.model_terms)

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """Estimates in the user's units, with Wald tests and 95% limits. Aliased ones are NaN."""
        change = self._to_user_units()
        error = np.sqrt(change.multiply(change @ self.covariance).sum(axis=1))
        aliased = error == 0
        estimate, error = (np.where(aliased, np.nan, x) for x in (change @ self.beta, error))
        return pd.DataFrame(
            {
                "estimate": estimate,
                "standard_error": error,
                "z": estimate / error,
                "p_value": 2 * ndtr(-np.abs(estimate / error)),
                "lower": estimate + ndtri(0.025) * error,
                "upper": estimate + ndtri(0.975) * error,
                "term": [
                    name_of(term)
                    for term, span in self.layout.spans.items()
                    for _ in range(span.start, span.stop)
                ],
                "aliased": aliased,
            },
            index=pd.Index(self.layout.column_names(), name="coefficient"),
        )

    @property
    def area_effects(self) -> pd.DataFrame:
        """Each area's conditional mode, and its standard deviation given the coefficients."""
        spread = self.sigma / np.sqrt(1 + self.sigma**2 * self.area_information)
        areas = pd.Index(self.area.levels if self.area else [], name="area")
        return pd.DataFrame({"effect": self.effects, "standard_deviation": spread}, index=areas)

    def design(self, frame: pd.DataFrame) -> Design:
        """The model's terms on new rows. Rows that the fit cannot speak for are refused."""
        columns = {name: variable.encode(frame) for name, variable in self.variables.items()}
        blank = np.broadcast_to(0.0, len(frame))
        design = Design(Rows(self.variables, columns, blank, blank), self.layout)
        if self.probe.any():
            outside = np.abs(design.predictor(self.probe)) > ESTIMABLE
            if outside.any():
                raise self._not_estimable(design.rows.take(np.flatnonzero(outside)))
        return design

    def predict(self, frame: pd.DataFrame) -> Floats:
        """Each row's probability, given its area's effect or, in a new area, averaged over it."""
        eta = self.design(frame).predictor(self.beta)
        if self.area is not None:
            areas, sampled = self.area.lookup(frame), self.area_information > 0
            eta = conditional_predictor(eta, areas, self.sigma, self.effects, sampled)
        return np.asarray(expit(eta))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one zip file of JSON and Parquet. It holds no record."""
        target = Path(path)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            folder = Path(scratch)
            storage.write(self, folder)
            files = sorted(folder.iterdir())
            with zipfile.ZipFile(folder / "model.zip", "w") as archive:
                for file in files:
                    archive.write(file, file.name)
            (folder / "model.zip").replace(target)

    def _to_user_units(self) -> sparse.csr_array:
        """Expand each product of (x - centre) / scale into the terms that it contains."""
        layout = self.layout
        targets, sources, factors = [], [], []
        for term in layout.terms:
            slopes = [self.variables[name] for name in term if not self.variables[name].levels]
            scale = np.prod([slope.scale for slope in slopes])
            centred = [slope for slope in slopes if slope.centre]
            for order in range(len(centred) + 1):
                for taken in combinations(centred, order):
                    rest = tuple(name for name in term if self.variables[name] not in taken)
                    targets.append(layout.columns([rest]))
                    sources.append(layout.columns([term]))
                    factor = np.prod([-slope.centre for slope in taken]) / scale
                    factors.append(np.full(len(sources[-1]), factor))
        place = np.concatenate(targets), np.concatenate(sources)
        return sparse.csr_array((np.concatenate(factors), place), (layout.size, layout.size))

    def _not_estimable(self, rows: Rows) -> NotEstimableError:
        design, unknown = Design(rows, self.layout), np.abs(self.probe) > ESTIMABLE
        touched = unknown & (design.gram(np.ones(len(rows))).diagonal() > 0)
        spans = self.layout.spans.items()
        terms = [
            term
            for term, span in spans
            if (touched & (self.covariance.diagonal() == 0))[span].any()
        ]
        terms = terms or [term for term, span in spans if term and unknown[span].any()]
        names = tuple(name_of(term) for term in terms if len(term) == len(terms[-1]))
        fault = NotEstimableError(
            f"{len(rows):,} rows lie in cells of {', '.join(f'`{name}`' for name in names)} that "
            "the fitted data left empty, so the model has no estimate for them. Merge levels, or "
            "leave the term out."
        )
        fault.terms = names
        return fault


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(scratch)
        except zipfile.BadZipFile:
            raise StorageError(f"{path} is not a saved model, or is cut short.") from None
        try:
            return storage.read(Model, Path(scratch))
        except StorageError as fault:
            raise StorageError(str(fault).replace(scratch, str(path))) from None
