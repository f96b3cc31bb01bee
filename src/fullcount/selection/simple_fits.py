"""Stage 2: fits of one, two and three variables, for a first look at the data."""

from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd
from scipy.special import xlogy

from fullcount.models.cells import merged, outcome_table, shape_of
from fullcount.models.design import Design
from fullcount.models.layout import MAX_CELLS, MAX_COLUMNS, Layout
from fullcount.models.logistic import fit_logistic
from fullcount.models.rows import Rows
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
        sets = [*combinations(rows.variables, 1), *combinations(rows.variables, 2)]
        empty = _saturated(rows, ())
        lines = each(lambda term: _line(rows, term, empty), sets + triples[:MOST_TRIPLES])
    columns = ["variables", "order", "log_likelihood", "rank", "statistic", "df", "p_value"]
    crossed = ["crossed_statistic", "crossed_df", "crossed_p_value", "separated"]
    return SimpleFits(pd.DataFrame(filter(None, lines), columns=columns + crossed))


def _line(rows: Rows, term: Term, empty: tuple[float, int]) -> tuple[object, ...] | None:
    shape = shape_of(rows, term)
    if prod(filter(None, shape)) > (MAX_CELLS if all(shape) else MAX_COLUMNS / 2):
        return None
    rows = merged(rows.only(term)) if all(shape) else rows
    additive = fit_logistic(Design(rows, Layout(rows.variables, combinations(term, 1))))
    if all(shape):
        full = _saturated(rows, term)
    else:
        design = Design(rows, Layout(rows.variables, [*parents(term), term]))
        crossed = fit_logistic(design, None if additive.separation else additive)
        full = crossed.log_likelihood, crossed.rank
    fitted = additive.log_likelihood, additive.rank
    tests = [
        ChiSquare(max(2 * (b[0] - a[0]), 0), b[1] - a[1])
        for a, b in [(empty, fitted), (fitted, full)]
    ]
    figures = [figure for test in tests for figure in (test.statistic, test.df, test.p_value)]
    return name_of(term), len(term), *fitted, *figures, additive.separation is not None


def _saturated(rows: Rows, term: Term) -> tuple[float, int]:
    """The log likelihood and rank of a categorical term's cell rates."""
    table = outcome_table(rows, term).reshape(2, -1)
    table = table[:, table.any(axis=0)]
    return float(np.sum(xlogy(table, table / table.sum(axis=0)))), table.shape[1]
