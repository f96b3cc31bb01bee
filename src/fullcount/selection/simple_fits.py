"""Stage 2: fits of one, two and three variables, for a first look at the data."""

from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd
from scipy.special import xlogy

from fullcount.models.cells import merged, outcome_table, shape_of
from fullcount.models.design import Design
from fullcount.models.layout import MAX_CELLS, MAX_COLUMNS, Layout
from fullcount.models.logistic import Fit, climb
from fullcount.models.rows import Rows
from fullcount.models.search import unsound
from fullcount.models.term_tests import ChiSquare
from fullcount.models.terms import Term, name_of, parents
from fullcount.params.search import MainEffects
from fullcount.selection.sample import code_survey, first_coding, key_variables
from fullcount.tables.prepared import Survey
from fullcount.threads import each, serial_blas

MOST_TRIPLES = 120


@dataclass(frozen=True)
class SimpleFits:
    """One line for each variable, each pair and each triple of key variables.

    `log_likelihood` and `rank` are of the variables' main effects, and `statistic`, `df` and
    `p_value` test those against no effect. `crossed_*` tests their full crossing against them.
    """

    table: pd.DataFrame


def fit_simple_models(survey: Survey, forced: list[str], candidates: list[str]) -> SimpleFits:
    settings = MainEffects(forced=forced, candidates=candidates)
    with serial_blas():
        rows = code_survey(survey, first_coding(survey, settings)).rows
        keys = rows.term(key_variables(survey, settings))
        triples = [term for term in combinations(keys, 3) if all(shape_of(rows, term))]
        empty, alone = _saturated(rows, ()), dict[Term, Fit]()
        singles, pairs = (list(combinations(rows.variables, order)) for order in (1, 2))
        lines = []
        for sets in (singles, pairs + triples[:MOST_TRIPLES]):
            lines += each(lambda term: _line(rows, term, empty, alone), sets)
    columns = ["variables", "order", "log_likelihood", "rank", "statistic", "df", "p_value"]
    crossed = ["crossed_statistic", "crossed_df", "crossed_p_value", "separated"]
    return SimpleFits(pd.DataFrame(filter(None, lines), columns=columns + crossed))


def _line(
    rows: Rows, term: Term, empty: tuple[float, int], alone: dict[Term, Fit]
) -> tuple[object, ...] | None:
    """A variable's own fit is kept in `alone`, and its pairs start from there."""
    shape = shape_of(rows, term)
    if prod(filter(None, shape)) > (MAX_CELLS if all(shape) else MAX_COLUMNS / 2):
        return None
    rows = merged(rows.only(term)) if all(shape) else rows
    layout = Layout(rows.variables, combinations(term, 1))
    summit = climb(Design(rows, layout), None if all(shape) else _joined(rows, layout, alone))
    additive = summit.fit
    full = fitted = additive.log_likelihood, additive.rank
    if len(term) == 1:
        alone[term] = additive
    if all(shape):
        full = _saturated(rows, term)
    elif len(term) > 1:
        layout = Layout(rows.variables, [*parents(term), term])
        crossed = climb(Design(rows, layout)) if additive.separation else summit.toward(layout)
        full = crossed.fit.log_likelihood, crossed.fit.rank
    tests = [
        ChiSquare(max(2 * (b[0] - a[0]), 0), b[1] - a[1])
        for a, b in [(empty, fitted), (fitted, full)]
    ]
    figures = [figure for test in tests for figure in (test.statistic, test.df, test.p_value)]
    return name_of(term), len(term), *fitted, *figures, additive.separation is not None


def _joined(rows: Rows, layout: Layout, alone: dict[Term, Fit]) -> Fit | None:
    """A start that adds up the variables' own effects, if each has a sound fit."""
    fits = [alone[term] for term in layout.terms if term in alone and not unsound(alone[term])]
    if len(fits) < 2:
        return None
    beta = np.sum([fit.start_for(layout) for fit in fits], axis=0)
    beta[0] -= rows.log_odds
    return replace(fits[0], layout=layout, beta=beta)


def _saturated(rows: Rows, term: Term) -> tuple[float, int]:
    """The log likelihood and rank of a categorical term's cell rates."""
    table = outcome_table(rows, term).reshape(2, -1)
    table = table[:, table.any(axis=0)]
    return float(np.sum(xlogy(table, table / table.sum(axis=0)))), table.shape[1]
