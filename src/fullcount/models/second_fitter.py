"""A second fitting procedure that shares no arithmetic with the first.

It runs SciPy's L-BFGS on a SciPy sparse matrix. It borrows the first procedure's information
matrix to precondition, but never its gradient or its answer, unless it has failed on its own.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logit

from fullcount.arrays import Floats
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit
from fullcount.models.rows import Rows
from fullcount.models.terms import Term


@dataclass(frozen=True, eq=False)
class SecondFit:
    beta: Floats
    log_likelihood: float
    converged: bool


class SecondFitter:
    """Fits related models to one set of rows, each from its own last answer."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._matrices: dict[Term, sparse.csc_array] = {}
        # The main effects are most of the matrix, and rarely change from one model to the next.
        self._lower: tuple[tuple[Term, ...], sparse.csc_array] = (), None
        self._latest: dict[Term, Floats] = {
            (): np.array([logit(np.average(rows.outcome, weights=rows.weights))])
        }

    def fit(self, first: Fit) -> SecondFit:
        """Fit the first procedure's terms. On failure, try again from the first's estimates."""
        layout = first.layout
        lower = tuple(term for term in layout.terms if len(term) < 2)
        if self._lower[0] != lower:
            self._lower = lower, self._stack(layout, lower)
        matrix = self._lower[1], self._stack(layout, layout.terms[len(lower) :])
        start = np.zeros(layout.size)
        for term in layout.spans.keys() & self._latest.keys():
            start[layout.spans[term]] = self._latest[term]
        result = self._climb(matrix, first.factor.root, start)
        if not result.converged:
            result = self._climb(matrix, first.factor.root, first.beta)
        elif np.abs(result.beta).max() < 20:
            self._latest = {term: result.beta[span] for term, span in layout.spans.items()}
        return result

    def _climb(
        self, matrix: tuple[sparse.csc_array, ...], root: Floats, start: Floats
    ) -> SecondFit:
        from scipy.optimize import minimize

        rows, (lower, upper) = self.rows, matrix
        residual = np.empty(len(rows))

        def objective(z: Floats) -> tuple[float, Floats]:
            parts = zip(matrix, np.split(start + root @ z, [lower.shape[1]]), strict=True)
            main, rest = rows.each(lambda part: part[0] @ part[1], list(parts))

            def loss(piece: slice) -> float:
                sign, weights = 2 * rows.outcome[piece] - 1, rows.weights[piece]
                odds = np.exp(-np.maximum(sign * (main[piece] + rest[piece]), -600))
                residual[piece] = sign * weights * odds / (1 + odds)
                return float(weights @ np.log1p(odds))

            value = sum(rows.each(loss, rows.pieces))
            gradient = rows.each(lambda part: part.T @ residual, [lower, upper])
            return value, -root.T @ np.concatenate(gradient)

        # In these coordinates the gradient is the distance from the maximum in standard errors.
        limit = 1e-4 * np.sqrt(self.rows.tolerance / 1e-11)
        options = {"gtol": limit, "ftol": 0.0, "maxiter": 200}
        best = minimize(
            objective, np.zeros(root.shape[1]), jac=True, method="L-BFGS-B", options=options
        )
        return SecondFit(
            start + root @ best.x, -best.fun, bool(np.abs(best.jac).max() < 10 * limit)
        )

    def _stack(self, layout: Layout, terms: tuple[Term, ...]) -> sparse.csc_array:
        parts = self.rows.each(lambda term: self._matrix(layout, term), terms)
        return sparse.hstack([sparse.csc_array((len(self.rows), 0)), *parts], format="csc")

    def _matrix(self, layout: Layout, term: Term) -> sparse.csc_array:
        if term not in self._matrices:
            rows, span = self.rows, layout.spans[term]
            present = np.ones(len(rows), dtype=bool)
            for name, _, left_out in layout.codings[term]:
                present &= rows.columns[name] != left_out
            index = np.flatnonzero(present).astype(np.int32)
            column, values = np.zeros(len(index), dtype=np.int32), np.ones(len(index))
            for name, levels, left_out in layout.codings[term]:
                codes = rows.columns[name][index]
                dropped = int(left_out >= 0)
                column = column * (levels - dropped) + codes - dropped * (codes > left_out)
            for name in term:
                if not rows.variables[name].levels:
                    values *= rows.columns[name][index]
            shape = len(rows), span.stop - span.start
            self._matrices[term] = sparse.csc_array(
                (values, (index, column.astype(np.int32))), shape
            )
        return self._matrices[term]
