"""The numerical checks. No model that fails one is accepted."""

from dataclasses import dataclass, replace

import numpy as np

from fullcount.arrays import Flags
from fullcount.models.design import Design
from fullcount.models.logistic import Fit, fit_logistic
from fullcount.models.model import ESTIMABLE
from fullcount.models.rows import Rows
from fullcount.models.second_fitter import SecondFitter
from fullcount.models.terms import Term
from fullcount.params.search import Checks

SEPARATION = "separation"
NOT_ESTIMABLE = "not estimable"
NO_CONVERGENCE = "no convergence"
LARGE_ERROR = "large standard error"
LARGE_COEFFICIENT = "large coefficient"
FITTERS_DIFFER = "the two fitters differ"
TOO_LARGE = "too many columns"


@dataclass(frozen=True)
class Fault:
    """What is wrong with a fit, and the terms in which it shows."""

    cause: str
    terms: tuple[Term, ...]


def inspect(fit: Fit, checks: Checks, scored: Rows | None = None) -> Fault | None:
    """The first fault of a fit that will be used to predict the rows in `scored`."""
    if fit.separation is not None:
        return Fault(SEPARATION, fit.separation.terms)
    if not fit.converged:
        return Fault(NO_CONVERGENCE, fit.terms)
    if terms := _terms(fit, fit.standard_errors > checks.max_standard_error):
        return Fault(LARGE_ERROR, terms)
    if terms := _terms(fit, np.abs(fit.beta) > checks.max_coefficient):
        return Fault(LARGE_COEFFICIENT, terms)
    if scored is not None and len(fit.factor.aliased):
        outside = np.abs(Design(scored, fit.layout).predictor(fit.probe)) > ESTIMABLE
        if outside.any():
            return Fault(NOT_ESTIMABLE, _terms(fit, np.abs(fit.probe) > ESTIMABLE))
    return None


def rescued(rows: Rows, fit: Fit) -> Fit:
    """Restart a fit that did not converge from the second procedure's estimates."""
    if fit.converged or fit.separation is not None:
        return fit
    second = SecondFitter(rows).fit(fit)
    if not second.converged:
        return fit
    return fit_logistic(Design(rows, fit.layout), replace(fit, beta=second.beta))


def _terms(fit: Fit, columns: Flags) -> tuple[Term, ...]:
    return tuple(term for term in fit.terms if columns[fit.layout.spans[term]].any())
