"""Maximum likelihood for logistic regression."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fullcount.arrays import Floats
from fullcount.models import kernels
from fullcount.models.design import Design
from fullcount.models.factor import Factor, factorise
from fullcount.models.layout import Layout
from fullcount.models.optimiser import Point, Solve, maximise
from fullcount.models.separation import Separation, find_separation
from fullcount.models.terms import Term


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model on the internal scale. `beta` is zero in aliased columns.

    In a mixed model `information` has the area effects eliminated, and `area_information` is each
    area's sum of wp(1 - p), which is zero for an area without rows.
    """

    layout: Layout
    beta: Floats
    log_likelihood: float
    information: Floats
    factor: Factor
    converged: bool
    iterations: int
    separation: Separation | None = None
    sigma: float = 0.0
    effects: Floats = field(default_factory=lambda: np.zeros(0))
    area_information: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms, the intercept aside."""
        return self.layout.terms[1:]

    @property
    def rank(self) -> int:
        return self.factor.rank

    @property
    def standard_errors(self) -> Floats:
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", self.factor.root, self.factor.root)))

    @cached_property
    def null_space(self) -> Floats:
        return self.factor.null_space(self.information)

    @cached_property
    def probe(self) -> Floats:
        """A general null vector. A row can be predicted only if its product with this is zero."""
        mixture = np.random.default_rng(0).uniform(1, 2, len(self.factor.aliased))
        return self.null_space @ mixture

    def start_for(self, layout: Layout) -> Floats:
        """These coefficients in another layout's columns, with zeros for its new terms."""
        start = np.zeros(layout.size)
        for term in self.layout.spans.keys() & layout.spans.keys():
            start[layout.spans[term]] = self.beta[self.layout.spans[term]]
        return start


class LogisticLikelihood:
    """The log likelihood of a design's rows. `factor` fixes which columns are estimated."""

    factor: Factor

    def __init__(self, design: Design, weights: Floats | None = None) -> None:
        self.design = design
        self.weights = design.rows.weights if weights is None else weights

    def at(self, parameters: Floats) -> Point:
        design, y = self.design, self.design.rows.outcome
        coded = design.cells, design.values, design.offsets, design.to_cells(parameters)
        residual, variance, lanes = np.empty(len(y)), np.empty(len(y)), design.lanes()

        def sweep(index: int) -> float:
            piece = design.pieces[index]
            arrays = y[piece], self.weights[piece], residual[piece], variance[piece]
            return kernels.logistic_pass(*coded, piece.start, *arrays, lanes[index])

        log_likelihood = sum(design.each(sweep, range(len(design.pieces))))
        return Point(parameters, log_likelihood, design.to_columns(lanes), residual, variance)

    def curvature(self, point: Point) -> Solve:
        return self.factor.renewed(self.design.gram(point.variance)).solve


def fit_logistic(design: Design, start: Fit | None = None) -> Fit:
    """Fit from the overall rate, or from a related fit. Trouble is recorded, not raised."""
    rows, layout, likelihood = design.rows, design.layout, LogisticLikelihood(design)
    if start is None:
        rate = np.clip(np.average(rows.outcome, weights=rows.weights), 1e-6, 1 - 1e-6)
        beta = np.zeros(layout.size)
        beta[0] = np.log(rate / (1 - rate))
        point, information = likelihood.at(beta), design.gram(rows.weights) * (rate * (1 - rate))
    else:
        point = likelihood.at(start.start_for(layout))
        information = design.gram(point.variance)
    factor = likelihood.factor = factorise(information, layout.tiers())
    if point.parameters[factor.aliased].any():
        point = likelihood.at(factor.solve(information @ point.parameters))
    best = maximise(likelihood, point, factor.solve, rows.tolerance)
    information = design.gram(best.point.variance)
    return Fit(
        layout,
        best.point.parameters,
        best.point.log_likelihood,
        information,
        factor.renewed(information),
        best.converged,
        best.iterations,
        find_separation(design, best, factor.kept),
    )
