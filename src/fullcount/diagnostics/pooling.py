"""Rows pooled into covariate patterns, and least squares on a model's columns over them.

Q stands for the model matrix X followed, in a mixed model, by an indicator for each area.
"""

from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import expit

from fullcount.arrays import Floats
from fullcount.models.blocks import Block
from fullcount.models.design import Design
from fullcount.models.factor import factorise
from fullcount.models.loss import conditional_predictor
from fullcount.models.model import Model
from fullcount.models.patterns import patterns
from fullcount.models.rows import Rows, sums_by


class Patterns:
    """The distinct values of a model's variables and, if it has area effects, of the area.

    Each has its `members`, their weight `size`, `successes`, the fitted `p` and `eta`, its fixed
    part `fixed`, `residual` and `variance`. `spread` is the residual's variance over samples: the
    binomial one under counts, the sum of (wr)² under design weights. `skew` and `kurtosis` are
    the next two cumulants. In `rows`, area -1 is one that the model has not seen.
    """

    def __init__(self, model: Model, rows: Rows, design_weighted: bool = False) -> None:
        self.model, self.design_weighted = model, design_weighted
        rows = rows.only(model.variables, areas=model.sigma > 0)
        if not rows.weights.all():
            rows = rows.take(np.flatnonzero(rows.weights))
        area = np.zeros(len(rows), np.int64) if rows.areas is None else rows.areas.astype(int) + 1
        pattern, first = patterns([area, *rows.columns.values()])
        self.size = sums_by(pattern, rows.weights)
        self.successes = sums_by(pattern, rows.weights * rows.outcome)
        self.design = Design(replace(rows.take(first), weights=self.size), model.layout)
        self.areas = self.design.rows.areas
        self.fixed = self.eta = self.design.predictor(model.beta)
        if self.areas is not None:
            sampled = model.area_information > 0
            self.eta = conditional_predictor(
                self.fixed, self.areas, model.sigma, model.effects, sampled
            )
        p = self.p = expit(self.eta)
        v = np.maximum(p * expit(-self.eta), 1e-150)
        self.residual, self.variance = self.successes - self.size * p, self.size * v
        if design_weighted:  # as if each row's weighted residual took a random sign
            squares = (rows.weights * (rows.outcome - p[pattern])) ** 2
            self.spread, self.skew = sums_by(pattern, squares), np.zeros(len(p))
            self.kurtosis = -2 * sums_by(pattern, squares**2)
            self.members = np.bincount(pattern).astype(np.float64)
            self.squared_weights = [sums_by(pattern, part**2) for part in rows.by_outcome]
        else:
            self.spread, self.skew = self.variance, self.variance * (1 - 2 * p)
            self.kurtosis, self.members = self.variance * (1 - 6 * v), self.size

    def __len__(self) -> int:
        return len(self.size)

    @property
    def precision(self) -> float:
        """The area effects' prior precision, or 0 if there are none."""
        return self.model.sigma**-2 if self.model.sigma else 0.0

    @cached_property
    def products(self) -> Products:
        return Products(self, self.variance)

    @cached_property
    def information(self) -> Equations:
        """The fit's own information, in which the area effects are shrunk."""
        return Equations(self.products, self.precision)

    @cached_property
    def leverage(self) -> Floats:
        return np.asarray(self.variance * self.quadratic(*self.information.covariance))

    @cached_property
    def area_block(self) -> Block:
        assert self.areas is not None
        return Block.indicators(self.areas, len(self.model.effects))

    def predictor(self, parameters: Floats) -> Floats:
        """Q b."""
        beta, effects = np.split(parameters, [self.design.layout.size])
        return self.design.predictor(beta) + (0.0 if self.areas is None else effects[self.areas])

    def totals(self, amounts: Floats) -> Floats:
        """Q'a."""
        fixed = self.design.totals(amounts)
        if self.areas is None:
            return fixed
        return np.append(fixed, sums_by(self.areas, amounts, len(self.model.effects)))

    def cross(self, block: Block, weights: Floats) -> Floats:
        """The block's columns times W Q."""
        fixed = self.design.cross([block], weights)
        if self.areas is None:
            return fixed
        return np.hstack([fixed, block.cross(self.area_block, weights)])

    def lookup(self, block: Block, matrix: Floats) -> Floats:
        """For each pattern, its row of the block times `matrix` times its row of X."""
        parts = (_form(block, one, matrix[:, one.columns]) for one in self.design.blocks)
        return sum(parts, np.zeros(len(self)))

    def quadratic(self, fixed: Floats, mixed: Floats, areas: Floats) -> Floats:
        """q'Mq for each pattern, given M's X by X and area by X parts and its areas' diagonal."""
        result, twice = np.zeros(len(self)), np.full(len(fixed), 2.0)
        dense = [block for block in self.design.blocks if block.dense]
        twice[[block.columns[0] for block in dense]] = 1.0
        for block in dense:
            result += block.scaled(self.design.predictor(twice * fixed[block.columns[0]]))
        tabled = [block for block in self.design.blocks if not block.dense]
        for a, b in combinations_with_replacement(tabled, 2):
            result += _form(a, b, fixed[np.ix_(a.columns, b.columns)] * (1 if a is b else 2))
        if self.areas is not None:
            result += 2 * self.lookup(self.area_block, mixed) + areas[self.areas]
        return result


class Products:
    """Q'WQ in three parts, of which the areas' own is diagonal."""

    def __init__(self, pooled: Patterns, weights: Floats) -> None:
        design = pooled.design
        self.fixed, self.mixed = design.gram(weights), np.zeros((0, design.layout.size))
        if pooled.areas is not None:
            self.mixed = design.cross([pooled.area_block], weights)
        self.areas = self.mixed[:, 0]

    def after(self, matrix: Floats) -> Floats:
        """The matrix times Q'WQ."""
        fixed, areas = np.split(matrix, [len(self.fixed)], axis=1)
        return np.hstack(
            [fixed @ self.fixed + areas @ self.mixed, fixed @ self.mixed.T + areas * self.areas]
        )


class Equations:
    """Q'WQ with `precision` added for the areas, which are eliminated by a Schur complement."""

    def __init__(self, products: Products, precision: float) -> None:
        diagonal = products.areas + precision
        self.inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
        self.absorbed = products.mixed * self.inverse[:, None]
        rest = products.fixed - products.mixed.T @ self.absorbed
        self.root = factorise(rest, scale=products.fixed.diagonal()).root

    def solve(self, totals: Floats) -> Floats:
        """Solve for one right-hand side, or for each row of a matrix."""
        fixed, areas = np.split(totals, [len(self.root)], axis=-1)
        beta = (fixed - areas @ self.absorbed) @ self.root @ self.root.T
        return np.concatenate([beta, areas * self.inverse - beta @ self.absorbed.T], axis=-1)

    @cached_property
    def covariance(self) -> tuple[Floats, Floats, Floats]:
        """The inverse, in the parts that `Patterns.quadratic` takes."""
        carried = self.absorbed @ self.root
        areas = self.inverse + np.sum(carried**2, axis=1)
        return self.root @ self.root.T, -carried @ self.root.T, areas


def _form(a: Block, b: Block, matrix: Floats) -> Floats:
    """Each row of one block, times the matrix, times that row of another: a table look-up."""
    table = b.matrix @ (a.matrix @ matrix).T
    places = np.multiply(b.cells, a.size, dtype=np.intp)
    places += a.cells
    return a.scaled(b.scaled(table.ravel().take(places)))
