"""A frozen model back on its survey: its rows, its residuals, and how they cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from fullcount.arrays import Floats, Integers
from fullcount.estimation.composite import Composite
from fullcount.models import variables
from fullcount.models.design import Design
from fullcount.models.model import Model
from fullcount.models.patterns import patterns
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
    return patterns(keys if len(keys) else [np.zeros(size, dtype=np.uint8)])[0]


def has_levels(survey: Survey, column: str) -> bool:
    """Whether the survey has this column, as a categorical one."""
    return column in survey.frame and isinstance(survey.frame[column].dtype, pd.CategoricalDtype)


def group_totals(table: pd.DataFrame, columns: list[str], amount: str) -> Floats:
    """For each row, the sum of `amount` over the rows that agree with it in `columns`."""
    groups = table.groupby(columns or np.zeros(len(table)))
    return np.asarray(groups[amount].transform("sum"), dtype=np.float64)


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

    `residual` is w(y - p) and `variance` wp(1 - p). `units` numbers the clusters, then the
    households, as far as the design has them.
    """

    survey: Survey
    model: Model
    design: Design
    source: Integers
    eta: Floats
    residual: Floats
    variance: Floats
    units: list[Integers]

    @classmethod
    def of(cls, composite: Composite, survey: Survey) -> Residuals:
        model = composite.main
        sample = fitted_rows(model, survey, composite.weights, composite.area)
        rows, names = sample.rows, filter(None, [survey.design.cluster, survey.design.household])
        design = Design(rows, model.layout)
        eta = design.predictor(model.beta) + (model.effects[rows.areas] if model.sigma else 0.0)
        p = expit(eta)
        units = [survey.frame[name].to_numpy()[sample.source] for name in names]
        parts = rows.weights * (rows.outcome - p), rows.weights * p * (1 - p)
        return cls(survey, model, design, sample.source, eta, *parts, units)

    @property
    def rows(self) -> Rows:
        return self.design.rows

    @property
    def _areas(self) -> list[Integers]:
        return [] if self.rows.areas is None else [self.rows.areas]

    def codes(self, column: str) -> Integers:
        return np.asarray(self.survey.frame[column].array.codes[self.source])

    @cached_property
    def clustering(self) -> float:
        """The design effect of a sum over whole areas."""
        return self.design_effect([])

    def design_effect(self, keys: Sequence[Integers]) -> float:
        """How much clustering inflates the variance of a sum over one cell of the keys."""
        return float(self.design_effects(keys, np.zeros(len(self.rows), dtype=np.int64), 1)[0])

    def design_effects(self, keys: Sequence[Integers], classes: Integers, count: int) -> Floats:
        """The design effect in each of `count` classes, which are unions of the keys' cells.

        Clusters hold households, so theirs is no less than the households', which is surer.
        """
        groups = cell_numbers([*self._areas, *keys], len(self.rows))
        effects = [self._inflation(groups, units, classes, count) for units in self.units]
        return np.asarray(np.max([np.ones(count), *effects], axis=0))

    def _inflation(
        self, groups: Integers, units: Integers, classes: Integers, count: int
    ) -> Floats:
        """Compare units within their group, so that no area effect passes for clustering, unless
        the groups have too few units for that. Weights would only add noise."""
        cells, first = patterns([*self._areas, groups, units])
        group, kind, weights = groups[first], classes[first], self.rows.weights
        sums, size = (sums_by(cells, part / weights) for part in (self.residual, self.variance))
        share = size / np.maximum(sums_by(group, size)[group], 1e-300)
        contrasts = sums - share * sums_by(group, sums)[group]
        within, expected, plain, independent = (
            sums_by(kind, part, count) for part in (contrasts**2, size * (1 - share), sums**2, size)
        )
        enough = expected > LEAST_CONTRAST * independent
        expected = np.maximum(np.where(enough, expected, independent), 1e-300)
        return np.asarray(np.where(enough, within, plain) / expected)
