"""The fullest stable model: every two-way term that the joint fit can bear."""

from fullcount.errors import ParameterError
from fullcount.models.cells import merged, occupied, outcome_table, shape_of
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit, fit_logistic
from fullcount.models.rows import Rows
from fullcount.models.terms import Term
from fullcount.params.search import Checks
from fullcount.selection.checks import inspect
from fullcount.selection.interactions import cell_fault


def fullest_terms(
    training: Rows, held_out: Rows | None, forced: list[Term], pairs: list[Term], checks: Checks
) -> list[Term]:
    """Add the pairs in order, skipping any that makes the fit fail a check.

    A run of pairs that passes together would pass one by one, so only a run that fails is halved.
    """
    rows = merged(training.only(training.variables))

    def has_sound_cells(term: Term) -> bool:
        if held_out is None or not all(shape_of(rows, term)):
            return True
        return cell_fault(rows, term, occupied(outcome_table(held_out, term))) is None

    def extend(fit: Fit, run: list[Term]) -> Fit:
        try:
            layout = Layout(rows.variables, [*fit.terms, *run])
        except ParameterError:  # too many columns
            pass
        else:
            larger = fit_logistic(Design(rows, layout), fit)
            if inspect(larger, checks, held_out) is None:
                return larger
        half = len(run) // 2
        return extend(extend(fit, run[:half]), run[half:]) if half else fit

    base = [*((name,) for name in rows.variables), *forced]
    start = fit_logistic(Design(rows, Layout(rows.variables, base)))
    return [t for t in extend(start, list(filter(has_sound_cells, pairs))).terms if len(t) > 1]
