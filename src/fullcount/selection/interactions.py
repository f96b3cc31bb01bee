"""Stage 4: each interaction added on its own to the main effects, tested and checked."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.arrays import Flags
from fullcount.errors import ParameterError
from fullcount.models.cells import merged, occupied, outcome_table, pure_cells, shape_of
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import Summit, climb
from fullcount.models.rows import Rows
from fullcount.models.term_tests import ChiSquare, likelihood_ratio, score_tests
from fullcount.models.terms import Term, name_of
from fullcount.params.search import Checks, Interactions
from fullcount.selection.candidates import CensusCells, interactions_in, permitted, terms_among
from fullcount.selection.checks import NOT_ESTIMABLE, SEPARATION, TOO_LARGE, inspect, rescued
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.sample import code_survey
from fullcount.selection.trouble import Describer, Trouble, stop
from fullcount.tables.prepared import Survey
from fullcount.threads import each, serial_blas

STABLE = "stable"
NOT_FITTED = "not fitted"
NO_FREEDOM = "adds nothing"
POOLED = "in the pool"
ORPHANED = "parent in the pool"


@dataclass(frozen=True)
class ScreenedInteractions:
    """Every permitted interaction's test and status, and the terms that go on to stage 5.

    A triple is tested against the main effects with its three pairs; `hierarchy_*` tests it
    together with them. Only numerical trouble, never a p-value, keeps a term out of `candidates`,
    so the folds learn nothing from this stage about which terms predict.
    """

    table: pd.DataFrame
    forced: tuple[Term, ...]
    candidates: tuple[Term, ...]
    pool: tuple[Trouble, ...]


@dataclass(frozen=True)
class _Outcome:
    status: str
    cause: str = ""
    test: ChiSquare | None = None
    hierarchy: ChiSquare | None = None


def cell_fault(rows: Rows, term: Term, scored: Flags | None = None) -> str | None:
    """Screen a categorical term's cells: one outcome only, or empty though it will be scored."""
    table = outcome_table(rows, term)
    if len(pure_cells(table)):
        return SEPARATION
    return NOT_ESTIMABLE if scored is not None and (scored & ~occupied(table)).any() else None


def screen_interactions(
    survey: Survey,
    effects: ChosenEffects,
    cells: CensusCells,
    settings: Interactions,
    checks: Checks,
) -> ScreenedInteractions:
    with serial_blas():
        sample = code_survey(survey, effects.coding)
        rows = merged(sample.rows.only(effects.coding.names))
        folds = [sample.part(effects.folds == fold) for fold in range(effects.folds.max() + 1)]
        describer = Describer(survey, sample.rows, folds)
        base = climb(Design(rows, Layout(rows.variables, [(n,) for n in rows.variables])))
        screen = _Screen(rows, base, cells, settings, checks)
        terms = permitted(effects, settings)
        for order in (2, 3):
            tier = [term for term in terms if len(term) == order]
            screen.outcomes |= zip(tier, each(screen.assess, tier), strict=True)

        def describe(term: Term) -> Trouble:
            cause = screen.outcomes[term].cause
            if cause == TOO_LARGE:
                return Trouble(name_of(term), cause)
            return describer.trouble(term, cause, cells.of(rows, term))

        troubled = [term for term in terms if screen.outcomes[term].status == POOLED]
        pool = dict(zip(troubled, map(describe, troubled), strict=True))
        forced = interactions_in(terms_among(settings.forced, effects.coding.names))
        _check_forced(forced, pool, describer, cells)
    usable = [t for t in terms if screen.outcomes[t].status not in (POOLED, ORPHANED)]
    return ScreenedInteractions(
        _table(screen.outcomes),
        tuple(forced),
        tuple(term for term in usable if term not in forced),
        tuple(pool.values()),
    )


class _Screen:
    def __init__(
        self, rows: Rows, base: Summit, cells: CensusCells, settings: Interactions, checks: Checks
    ) -> None:
        self.rows, self.base, self.cells = rows, base, cells
        self.settings, self.checks = settings, checks
        self.outcomes: dict[Term, _Outcome] = {}

    def assess(self, term: Term) -> _Outcome:
        rows, hierarchy = self.rows, interactions_in([term])
        if any(self.outcomes[pair].status == POOLED for pair in hierarchy[:-1]):
            return _Outcome(ORPHANED)
        try:
            layout = Layout(rows.variables, [*self.base.fit.terms, *hierarchy])
        except ParameterError:
            return _Outcome(POOLED, TOO_LARGE)
        if all(shape_of(rows, term)) and (
            cause := cell_fault(rows, term, self.cells.of(rows, term))
        ):
            return _Outcome(POOLED, cause)
        smaller = self.base
        if len(term) == 3:
            smaller = self._fit(Layout(rows.variables, set(layout.terms) - {term}), smaller)
            if fault := inspect(smaller.fit, self.checks):
                return _Outcome(POOLED, fault.cause)
            score = score_tests(smaller, [term])[term][0]
            if score.p_value > self.settings.triple_screen:
                return _Outcome(NOT_FITTED, test=score)
        larger = self._fit(layout, smaller).fit
        if fault := inspect(larger, self.checks):
            return _Outcome(POOLED, fault.cause)
        test = likelihood_ratio(smaller.fit, larger)
        status = STABLE if test.df else NO_FREEDOM
        return _Outcome(status, test=test, hierarchy=likelihood_ratio(self.base.fit, larger))

    def _fit(self, layout: Layout, start: Summit) -> Summit:
        summit = start.toward(layout)
        fit = rescued(self.rows, summit.fit)
        return summit if fit is summit.fit else Summit.of(self.rows, fit)


def _check_forced(
    forced: list[Term], pool: dict[Term, Trouble], describer: Describer, cells: CensusCells
) -> None:
    """Stop now if a forced interaction would leave a fold without a model."""
    for term in forced:
        trouble = pool.get(term)
        if trouble is None:
            found = describer.trouble(term, SEPARATION, cells.of(describer.rows, term), True)
            trouble = found if found.cells else None
        if trouble is not None:
            raise stop(trouble, "forced interaction", "take it out of `interactions.forced`")


def _table(outcomes: dict[Term, _Outcome]) -> pd.DataFrame:
    lines = []
    for term, outcome in outcomes.items():
        figures = [
            figure
            for test in (outcome.test, outcome.hierarchy)
            for figure in ((test.statistic, test.df, test.log_p) if test else [np.nan] * 3)
        ]
        lines.append((name_of(term), len(term), outcome.status, outcome.cause, *figures))
    tests = [
        f"{of}{figure}" for of in ("", "hierarchy_") for figure in ("statistic", "df", "log_p")
    ]
    table = pd.DataFrame(lines, columns=["term", "order", "status", "cause", *tests])
    table = table.astype(dict.fromkeys(tests, float) | {"df": "Int64", "hierarchy_df": "Int64"})
    return table.sort_values(["log_p", "term"], ignore_index=True)
