"""Stage 3: main effects that can be fitted in the whole survey and in every fold."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fullcount.arrays import Integers
from fullcount.errors import DataError
from fullcount.models.cells import outcome_table
from fullcount.models.design import Design
from fullcount.models.logistic import fit_logistic
from fullcount.params.search import Checks, MainEffects
from fullcount.selection.checks import SEPARATION, Fault, inspect, rescued
from fullcount.selection.merging import as_merges, faulty, merge_thinnest
from fullcount.selection.purposeful import Decision, Purposeful
from fullcount.selection.sample import Coding, code_survey, deal_folds, first_coding, key_variables
from fullcount.selection.trouble import Describer, Trouble, stop
from fullcount.tables.prepared import Survey
from fullcount.threads import each, serial_blas


@dataclass(frozen=True)
class ChosenEffects:
    """The main effects, how they are coded, and each survey row's fold (from 0).

    `table` has a line for each variable, `merged` one for each merge of rare levels, and `pool`
    the candidates that could not be fitted.
    """

    coding: Coding
    forced: tuple[str, ...]
    folds: Integers
    table: pd.DataFrame
    merged: tuple[Trouble, ...]
    pool: tuple[Trouble, ...]


def select_main_effects(
    survey: Survey, settings: MainEffects, checks: Checks, folds: int, seed: int
) -> ChosenEffects:
    """Select purposefully. Where a variable breaks a fit, deal with it and start again."""
    with serial_blas():
        dealt, coding = deal_folds(survey, folds, seed), first_coding(survey, settings)
        merges: list[Trouble] = []
        pool: list[Trouble] = []
        while True:
            attempt = _Attempt(survey, settings, checks, coding, dealt)
            troubles = attempt.rare_levels() or attempt.select()
            if not troubles:
                break
            for trouble, in_folds in troubles:
                if trouble.proposal and attempt.may_merge(trouble, in_folds):
                    merges.append(trouble)
                    coding = replace(coding, merges=coding.merges | trouble.proposal)
                elif trouble.term in attempt.forced:
                    raise stop(trouble, "forced variable", _other_fix(trouble))
                else:
                    pool.append(trouble)
                    kept = tuple(name for name in coding.names if name != trouble.term)
                    coding = replace(coding, names=kept)
        chosen = tuple(name for name in coding.names if attempt.decisions[name].chosen)
        return ChosenEffects(
            replace(coding, names=chosen),
            tuple(attempt.forced),
            dealt,
            attempt.table(),
            tuple(merges),
            tuple(pool),
        )


def _other_fix(trouble: Trouble) -> str:
    if trouble.proposal:
        return "set `main_effects.rare_levels: merge` to have such merges made and recorded"
    return "transform it, collapse it, or take it out of `main_effects.forced`"


class _Attempt:
    """One try under one coding. Its methods give troubles, each with whether only folds have it."""

    purposeful: Purposeful
    decisions: dict[str, Decision]

    def __init__(
        self, survey: Survey, settings: MainEffects, checks: Checks, coding: Coding, folds: Integers
    ) -> None:
        self.settings, self.checks = settings, checks
        self.forced = key_variables(survey, settings)
        self.sample, self.folds = code_survey(survey, coding), folds
        self.rows = self.sample.rows
        self.held_out = [self.sample.part(folds == fold) for fold in range(folds.max() + 1)]
        self.describer = Describer(survey, self.rows, self.held_out)
        if not self.describer.fold_tables(()).all():
            raise DataError(
                f"The outcome `{survey.outcome}` has one of its two values in a single fold at "
                "most, so no model can be cross-validated. Use a larger survey."
            )

    def may_merge(self, trouble: Trouble, in_folds: bool) -> bool:
        """A candidate that would be merged into a single level goes to the pool instead."""
        policy = self.settings.rare_levels
        groups = (trouble.proposal or {})[trouble.term]
        variable = self.rows.variables[trouble.term]
        vanishes = len(set(variable.codes_of(groups[0]))) == len(variable.levels)
        allowed = policy == "merge" or (policy == "merge-for-folds" and in_folds)
        return allowed and (trouble.term in self.forced or not vanishes)

    def rare_levels(self) -> list[tuple[Trouble, bool]]:
        troubles = []
        for name, variable in self.rows.variables.items():
            every = np.ones(len(variable.levels), dtype=bool)
            if variable.levels and faulty(self.describer.fold_tables((name,)), every).any():
                in_folds = bool(outcome_table(self.rows, (name,)).all())
                troubles.append(
                    (self.describer.trouble((name,), SEPARATION, None, in_folds), in_folds)
                )
        return troubles

    def select(self) -> list[tuple[Trouble, bool]]:
        candidates = [name for name in self.rows.variables if name not in self.forced]
        self.purposeful = purposeful = Purposeful(self.rows, self.forced, candidates)
        if self._in_survey(names := purposeful.screened(self.settings)):
            return [(self._blame(names, in_folds=False), False)]
        self.decisions = purposeful.select(self.settings, self.settings.stay)
        names = {name for name, decision in self.decisions.items() if decision.chosen}
        if self._in_survey(names):
            return [(self._blame(names, in_folds=False), False)]
        return [(self._blame(names, in_folds=True), True)] if self._in_folds(names) else []

    def _in_survey(self, names: set[str]) -> Fault | None:
        fit = rescued(self.purposeful.search.rows, self.purposeful.fit(names))
        return inspect(fit, self.checks)

    def _in_folds(self, names: set[str]) -> Fault | None:
        whole = self.purposeful.fit(names)

        def in_fold(fold: int) -> Fault | None:
            training = self.sample.part(self.folds != fold)
            fit = fit_logistic(Design(training, whole.layout), whole)
            return inspect(fit, self.checks, self.held_out[fold])

        return next(filter(None, each(in_fold, range(len(self.held_out)))), None)

    def _blame(self, names: set[str], in_folds: bool) -> Trouble:
        """Add the variables in turn, key ones first, and blame the one that breaks the fit.

        If that is a categorical key variable, propose merging the thinnest level involved.
        """
        order = [name for name in (*self.forced, *self.purposeful.candidates) if name in names]
        check = self._in_folds if in_folds else self._in_survey
        faults = ((name, check(set(order[: place + 1]))) for place, name in enumerate(order))
        culprit, fault = next((name, fault) for name, fault in faults if fault)
        cause = fault.cause + (" in a fold" if in_folds else "")
        tables = {
            name: self.describer.fold_tables((name,))
            for name in (culprit, *(name for (name,) in fault.terms))
            if len(self.rows.variables[name].levels) > 1
        }
        if culprit not in self.forced or culprit not in tables:
            return Trouble(culprit, cause)
        name = min(tables, key=lambda name: tables[name].min())
        groups = merge_thinnest(tables[name], self.describer.ordered(name))
        proposal = as_merges(self.rows, (name,), [groups])
        return Trouble(
            name, cause, proposal=proposal, advice=self.describer.labels.merges(proposal)
        )

    def table(self) -> pd.DataFrame:
        others = {
            f"chosen_at_{stay:g}": self.purposeful.select(self.settings, stay)
            for stay in self.settings.sensitivity
        }
        lines = [
            (
                name,
                (decision := self.decisions[name]).chosen,
                decision.reason,
                self.purposeful.alone[name].p_value,
                decision.test.statistic,
                decision.test.df,
                decision.test.p_value,
                decision.shift,
                *(decisions[name].chosen for decisions in others.values()),
            )
            for name in self.rows.variables
        ]
        tests = ["p_value_alone", "statistic", "df", "p_value", "largest_shift"]
        return pd.DataFrame(lines, columns=["variable", "chosen", "reason", *tests, *others])
