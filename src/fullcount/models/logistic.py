"""Maximum likelihood for logistic regression."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fullcount.arrays import Floats
from fullcount.models import kernels
from fullcount.models.design import Design
from fullcount.models.factor import CLEAR, Factor, clear_factor, factorise
from fullcount.models.layout import Layout
from fullcount.models.optimiser import Point, Solve, maximise
from fullcount.models.rows import Rows
from fullcount.models.separation import Separation, find_separation
from fullcount.models.terms import Term

SAMPLED_ROWS = 2**15


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model on the internal scale. `beta` is zero in aliased columns.

    `factor` is that of the information, from which a mixed model has eliminated the area effects.
    `area_information` is each area's sum of wp(1 - p), which is zero for an area without rows.
    """

    layout: Layout
    beta: Floats
    log_likelihood: float
    factor: Factor
    null_space: Floats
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

    @cached_property
    def standard_errors(self) -> Floats:
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", self.factor.root, self.factor.root)))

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
        rows, swept = self.design.rows, self.design.swept
        table, sums = swept.to_cells(parameters), swept.tables(len(rows.pieces))
        residual, variance, parts = np.empty(len(rows)), np.empty(len(rows)), np.zeros(len(sums))
        given = *swept.coded, table, rows.outcome, self.weights, residual, variance
        rows.sweep(lambda cuts, at: kernels.logistic_pass(*given, cuts, sums[at], parts[at]))
        log_likelihood = sum(parts.tolist())
        return Point(parameters, log_likelihood, swept.to_columns(sums), residual, variance)

    def curvature(self, point: Point) -> Solve:
        return self.factor.renewed(self.design.gram(point.variance)).solve


class _Shrunk(LogisticLikelihood):
    """With a normal prior on the coefficients, under which a rare level's stays finite."""

    def __init__(self, design: Design, centre: Floats, precision: float) -> None:
        super().__init__(design)
        self.centre, self.precision = centre, precision

    def at(self, parameters: Floats) -> Point:
        point, pull = super().at(parameters), self.precision * (parameters - self.centre)
        value = point.log_likelihood - pull @ (parameters - self.centre) / 2
        return replace(point, log_likelihood=float(value), gradient=point.gradient - pull)

    def curvature(self, point: Point) -> Solve:
        prior = self.precision * np.eye(len(self.centre))
        return factorise(self.design.gram(point.variance) + prior).solve


@dataclass(frozen=True, eq=False)
class Summit:
    """A logistic fit with its design and each row's residual, from which neighbours start cheaply.

    It is as large as the rows, so few are kept.
    """

    design: Design
    fit: Fit
    point: Point
    information: Floats | None = None

    @classmethod
    def of(cls, rows: Rows, fit: Fit) -> Summit:
        design = Design(rows, fit.layout)
        return cls(design, fit, LogisticLikelihood(design).at(fit.beta))

    def border(self, added: Layout) -> tuple[Floats, Floats, Floats]:
        """For further columns T: their scores, T'WT and T'WX."""
        design = Design(self.design.rows, added, self.design.block_cells)
        variance = self.point.variance
        cross = np.empty((added.size, self.fit.layout.size))
        columns = np.concatenate([block.columns for block in design.blocks])
        cross[columns] = self.design.cross(design.blocks, variance)
        return design.totals(self.point.residual), design.gram(variance), cross

    def toward(self, layout: Layout) -> Summit:
        """Fit other terms to the same rows, reusing this fit's information where they nest."""
        rows, fit, old = self.design.rows, self.fit, self.fit.layout
        likelihood = LogisticLikelihood(Design(rows, layout))
        added = Layout(rows.variables, set(layout.terms) - set(old.terms), candidates=True)
        if fit.separation is None and layout.codings.items() <= old.codings.items():
            kept = old.columns(layout.terms)
            lines = self._information()[kept]
            factor = factorise(lines.take(kept, axis=1), layout.tiers())
            # Start where the larger model's quadratic approximation puts the smaller one.
            start = factor.solve(lines @ fit.beta)
            return _climb(likelihood, likelihood.at(start), factor)
        if fit.separation is not None or layout.codings != old.codings | added.codings:
            return climb(likelihood.design, fit)
        scores, own, cross = self.border(added)
        places = layout.columns([*old.terms, *added.terms])
        order = np.argsort(places)
        gradient = np.concatenate([self.point.gradient, scores])[order]
        point = replace(self.point, parameters=fit.start_for(layout), gradient=gradient)
        if 2 * added.size < old.size and (longer := fit.factor.bordered(cross, own, places)):
            return _climb(likelihood, point, longer)
        information = np.block([[self._information(), cross.T], [cross, own]])
        return _begin(likelihood, point, information[np.ix_(order, order)])

    def _information(self) -> Floats:
        known = self.information
        return self.design.gram(self.point.variance) if known is None else known


def fit_logistic(design: Design, start: Fit | None = None) -> Fit:
    """Fit afresh, or from a related fit. Trouble is recorded, not raised."""
    return climb(design, start).fit


def climb(design: Design, start: Fit | None = None) -> Summit:
    rows, layout, likelihood = design.rows, design.layout, LogisticLikelihood(design)
    if start is None and (point := _from_sample(likelihood)):
        information = design.gram(point.variance)
        factor = clear_factor(information, information.diagonal())
        if factor is None:  # the sample must have no say in which columns are aliased
            factor = factorise(design.gram(rows.weights), layout.tiers()).renewed(information)
        return _begin(likelihood, point, information, factor)
    point = likelihood.at(_flat(rows, layout) if start is None else start.start_for(layout))
    return _begin(likelihood, point, design.gram(point.variance))


def _flat(rows: Rows, layout: Layout) -> Floats:
    return np.append(rows.log_odds, np.zeros(layout.size - 1))


def _from_sample(likelihood: LogisticLikelihood) -> Point | None:
    """Start from the main effects in a sample of the rows. It saves the dearest steps, the first.

    It is refused if the rows' variances are so uneven that a clear rank might differ without them.
    """
    rows, layout = likelihood.design.rows, likelihood.design.layout
    if len(rows) < 8 * SAMPLED_ROWS:
        return None
    main = Layout(rows.variables, [term for term in layout.terms if len(term) == 1])
    if not 1 < main.size <= SAMPLED_ROWS // 100:
        return None
    chosen = np.sort(np.random.default_rng(0).integers(len(rows), size=SAMPLED_ROWS))
    sample = Design(rows.take(chosen), main, block_cells=100)
    rough = _Shrunk(sample, _flat(rows, main), float(rows.weights.mean()))
    point, noise = rough.at(rough.centre), main.size * rough.precision
    beta = np.zeros(layout.size)
    beta[: main.size] = maximise(rough, point, rough.curvature(point), noise / 2).point.parameters
    point = likelihood.at(beta)
    return point if np.all(point.variance >= rows.weights * (0.25 / CLEAR)) else None


def _begin(
    likelihood: LogisticLikelihood, point: Point, information: Floats, factor: Factor | None = None
) -> Summit:
    """Find the rank, and climb from the same predictor with no weight on an aliased column."""
    factor = factor or factorise(information, likelihood.design.layout.tiers())
    if point.parameters[factor.aliased].any():
        point = likelihood.at(factor.solve(information @ point.parameters))
    return _climb(likelihood, point, factor)


def _climb(likelihood: LogisticLikelihood, point: Point, factor: Factor) -> Summit:
    design, likelihood.factor = likelihood.design, factor
    best = maximise(likelihood, point, factor.solve, design.rows.tolerance)
    information = design.gram(best.point.variance)
    final = factor.renewed(information)
    fit = Fit(
        design.layout,
        best.point.parameters,
        best.point.log_likelihood,
        final,
        final.null_space(information),
        best.converged,
        best.iterations,
        find_separation(design, best, factor.kept),
    )
    return Summit(design, fit, best.point, information)
