"""A frozen model back on its survey: its rows, its residuals, and how they cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from fullcount.arrays import Floats, Integers
from fullcount.estimation.composite import Composite
from fullcount.models import variables
from fullcount.models.cells import patterns
from fullcount.models.design import Design
from fullcount.models.model import Model
from fullcount.models.rows import Rows, effective_weights, sums_by
from fullcount.selection.sample import Sample
from fullcount.tables.prepared import Survey

LEAST_CONTRAST = 0.2


def fitted_rows(model: Model, survey: Survey, weights: Floats | None, area: str | None) -> Sample:
    """The rows with a weight, coded as the model codes them and, given an `area`, sorted by it."""
    weights = np.ones(len(survey.frame)) if weights is None else weights
    used = np.flatnonzero(weights)
    frame = survey.frame if len(used) == len(weights) else survey.frame.take(used)
    columns = {name: variable.encode(frame) for name, variable in model.variables.items()}
    rows = Rows(model.variables, columns, frame[survey.outcome].to_numpy(np.float64), weights[used])
    if area is None:
        return Sample(rows, used)
    areas = model.area or variables.categorical(frame, area)[0]
    kind = np.uint16 if len(areas.levels) < 2**16 else np.uint32
    rows, order = rows.by_area(areas, areas.lookup(frame).astype(kind))
    return Sample(rows, used[order])


def local_weights(survey: Survey, area: str) -> Floats:
    """The weights of a local fit, which are 0 outside its area.

    A coarse model does not carry the design, so they are the design weights unless those are off.
    """
    design = survey.design
    inside = (survey.frame[design.area] == area).to_numpy(np.float64)
    if design.weight is None or design.weighted is False:
        return np.asarray(inside)
    return effective_weights(inside * survey.frame[design.weight].to_numpy())


def cell_numbers(keys: Sequence[Integers], size: int) -> Integers:
    """Number the combinations of the keys that occur."""
    return patterns([np.zeros(size, dtype=np.uint8), *keys])[0]


def has_levels(survey: Survey, column: str) -> bool:
    """Whether the survey has this column, as a categorical one."""
    return column in survey.frame and isinstance(survey.frame[column].dtype, pd.CategoricalDtype)


def place_rows(survey: Survey, labels: pd.DataFrame) -> tuple[Integers, Integers]:
    """Number the survey's rows and a table's by their cell of the table's columns."""
    frame, size = survey.frame, len(survey.frame)
    keys = [
        np.append(frame[name].array.codes, frame[name].cat.categories.get_indexer(values)) + 1
        for name, values in labels.items()
    ]
    cells = cell_numbers(keys, size + len(labels))
    return cells[:size], cells[size:]


@dataclass(frozen=True, eq=False)
class Residuals:
    """The main model on the rows that it was fitted to, given the area effects.

    `residual` is w(y - p) and `variance` wp(1 - p). `units` numbers the clusters, or else the
    households, if there are any.
    """

    survey: Survey
    model: Model
    design: Design
    source: Integers
    eta: Floats
    residual: Floats
    variance: Floats
    units: Integers | None

    @classmethod
    def of(cls, composite: Composite, survey: Survey) -> "Residuals":
        model = composite.main
        sample = fitted_rows(model, survey, composite.weights, composite.area)
        rows, unit = sample.rows, survey.design.cluster or survey.design.household
        design = Design(rows, model.layout)
        eta = design.predictor(model.beta) + (model.effects[rows.areas] if model.sigma else 0.0)
        p = expit(eta)
        units = survey.frame[unit].to_numpy()[sample.source] if unit else None
        parts = rows.weights * (rows.outcome - p), rows.weights * p * (1 - p)
        return cls(survey, model, design, sample.source, eta, *parts, units)

    @property
    def rows(self) -> Rows:
        return self.design.rows

    def codes(self, column: str) -> Integers:
        return np.asarray(self.survey.frame[column].array.codes[self.source])

    def design_effect(self, keys: Sequence[Integers] = ()) -> float:
        """How much clustering inflates the variance of a sum over one cell of the keys."""
        return float(self.design_effects(keys, np.zeros(len(self.rows), dtype=np.int64), 1)[0])

    def design_effects(self, keys: Sequence[Integers], classes: Integers, count: int) -> Floats:
        """The design effect in each of `count` classes, which are unions of the keys' cells.

        Clusters are compared within their area, so that no area effect passes for clustering,
        unless the areas have too few clusters for that.
        """
        if self.units is None:
            return np.ones(count)
        areas = [] if self.rows.areas is None else [self.rows.areas]
        groups = cell_numbers([*areas, *keys], len(self.rows))
        cells, first = patterns([groups, self.units])
        group, kind = groups[first], classes[first]
        sums, size = sums_by(cells, self.residual), sums_by(cells, self.variance)
        noise = sums_by(cells, self.variance * self.rows.weights)
        share = size / np.maximum(sums_by(group, size)[group], 1e-300)
        contrasts = sums - share * sums_by(group, sums)[group]
        left = noise * (1 - 2 * share) + share**2 * sums_by(group, noise)[group]
        within, expected, plain, independent = (
            sums_by(kind, amounts, count) for amounts in (contrasts**2, left, sums**2, noise)
        )
        enough = expected > LEAST_CONTRAST * independent
        expected = np.maximum(np.where(enough, expected, independent), 1e-300)
        return np.asarray(np.maximum(np.where(enough, within, plain) / expected, 1))
