"""A second fitting procedure that shares no arithmetic with the first.

It runs SciPy's L-BFGS on a SciPy sparse matrix. It borrows the first procedure's information
matrix to precondition, but never its gradient or its answer, unless it has failed on its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fullcount.arrays import Floats, Integers
from fullcount.models.layout import Coding, Layout
from fullcount.models.logistic import Fit
from fullcount.models.rows import Rows
from fullcount.models.terms import Term

Objective = Callable[[Floats], tuple[float, Floats]]


@dataclass(frozen=True, eq=False)
class SecondFit:
    beta: Floats
    log_likelihood: float
    converged: bool


class SecondFitter:
    """Fits related models to one set of rows, each from its own last answer."""

    def __init__(self, rows: Rows) -> None:
        self.rows, ones = rows, _Ones()
        self._pieces = [_Piece(rows, piece, ones) for piece in rows.pieces]
        self._latest: dict[Term, Floats] = {(): np.array([rows.log_odds])}

    def fit(self, first: Fit) -> SecondFit:
        """Fit the first procedure's terms. On failure, try again from the first's estimates."""
        layout = first.layout
        objectives = self.rows.each(lambda piece: piece.objective(layout), self._pieces)
        start = np.zeros(layout.size)
        for term in layout.spans.keys() & self._latest.keys():
            start[layout.spans[term]] = self._latest[term]
        result = self._climb(objectives, first.factor.root, start)
        if not result.converged:
            result = self._climb(objectives, first.factor.root, first.beta)
        elif np.abs(result.beta).max() < 20:
            self._latest = {term: result.beta[span] for term, span in layout.spans.items()}
        return result

    def _climb(self, objectives: list[Objective], root: Floats, start: Floats) -> SecondFit:
        from scipy.optimize import minimize

        def whole(z: Floats) -> tuple[float, Floats]:
            """In these coordinates the gradient is the way from the maximum in standard errors."""
            beta = start + root @ z
            values, slopes = zip(*self.rows.each(lambda one: one(beta), objectives), strict=True)
            return sum(values), root.T @ np.sum(slopes, axis=0)

        # L-BFGS takes a first step of length 1, so that is made the distance to the maximum.
        origin = np.zeros(root.shape[1])
        first = whole(origin)
        unit = max(float(np.linalg.norm(first[1])), 1.0)

        def objective(x: Floats) -> tuple[float, Floats]:
            value, slope = whole(unit * x) if x.any() else first
            return value, unit * slope

        limit = unit * 1e-4 * np.sqrt(self.rows.tolerance / 1e-11)
        options = {"gtol": limit, "ftol": 0.0, "maxiter": 200}
        best = minimize(objective, origin, jac=True, method="L-BFGS-B", options=options)
        converged = bool(np.abs(best.jac).max() < 10 * limit)
        return SecondFit(start + root @ (unit * best.x), -best.fun, converged)


class _Ones:
    """One array that serves every matrix of indicators as its values, which are most of it."""

    def __init__(self) -> None:
        self._values = np.ones(0)

    def first(self, count: int) -> Floats:
        values = self._values
        if len(values) < count:
            values = self._values = np.ones(count + count // 4)
        return values[:count]


@dataclass(frozen=True, eq=False)
class _Part:
    """Some terms' columns of the model matrix, and their transpose."""

    terms: tuple[Term, ...]
    matrix: sparse.csc_array
    turned: sparse.csr_array


class _Piece:
    """Some of the rows, with the sparse columns of each term that has been fitted."""

    def __init__(self, rows: Rows, piece: slice, ones: _Ones) -> None:
        self.variables, self.ones = rows.variables, ones
        self.columns = {name: values[piece] for name, values in rows.columns.items()}
        self.sign, self.weights = 2 * rows.outcome[piece] - 1, rows.weights[piece]
        self._matrices: dict[tuple[Term, Coding], sparse.csc_array] = {}
        # The main effects are most of the matrix, and rarely change from one model to the next.
        self._main: _Part | None = None

    def objective(self, layout: Layout) -> Objective:
        """The function that gives these rows' -log likelihood and its gradient."""
        plain = [term for term in layout.terms if len(layout.codings[term]) == len(term)]
        main = tuple(term for term in plain if len(term) < 2)
        if self._main is None or self._main.terms != main:
            self._main, self._matrices = self._stack(layout, main), {}
        sloped = [term for term in layout.terms if term not in plain]
        others = [tuple(terms) for terms in (plain[len(main) :], sloped) if terms]
        parts = [self._main, *(self._stack(layout, terms) for terms in others)]
        places: list[Integers] = [layout.columns(part.terms) for part in parts]

        def at(beta: Floats) -> tuple[float, Floats]:
            margin, gradient = parts[0].matrix @ beta[places[0]], np.empty(len(beta))
            for part, place in zip(parts[1:], places[1:], strict=True):
                margin += part.matrix @ beta[place]
            odds = np.exp(-np.maximum(self.sign * margin, -600))
            residual = self.sign * self.weights * odds / (1 + odds)
            for part, place in zip(parts, places, strict=True):
                gradient[place] = part.turned @ residual
            return float(self.weights @ np.log1p(odds)), -gradient

        return at

    def _stack(self, layout: Layout, terms: tuple[Term, ...]) -> _Part:
        matrix = sparse.hstack([self._matrix(layout, term) for term in terms], "csc")
        turned = matrix.T
        if matrix.dtype == np.int8:
            matrix.data = turned.data = self.ones.first(matrix.nnz)
        return _Part(terms, matrix, turned)

    def _matrix(self, layout: Layout, term: Term) -> sparse.csc_array:
        key = term, layout.codings[term]
        if key not in self._matrices:
            span, present = layout.spans[term], np.ones(len(self.sign), dtype=bool)
            for name, _, left_out in layout.codings[term]:
                present &= self.columns[name] != left_out
            index = np.flatnonzero(present).astype(np.int32)
            column, values = np.zeros(len(index), np.int32), np.ones(len(index), np.int8)
            for name, levels, left_out in layout.codings[term]:
                codes = self.columns[name][index]
                dropped = int(left_out >= 0)
                column = column * (levels - dropped) + codes - dropped * (codes > left_out)
            for name in term:
                if not self.variables[name].levels:
                    values = values * self.columns[name][index]
            shape = len(self.sign), span.stop - span.start
            self._matrices[key] = sparse.csc_array(
                (values, (index, column.astype(np.int32))), shape
            )
        return self._matrices[key]
