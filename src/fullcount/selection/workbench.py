"""Single tasks on one term: tabulate its cells, propose a merge, check it, fit it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd

from fullcount.errors import ParameterError
from fullcount.models import variables
from fullcount.models.cells import merged, occupied, outcome_table, shape_of
from fullcount.models.design import Design
from fullcount.models.layout import MAX_CELLS, Layout
from fullcount.models.logistic import Fit, fit_logistic
from fullcount.models.model import Model
from fullcount.models.rows import Rows
from fullcount.models.terms import Term, name_of, with_parents
from fullcount.params.search import Checks, split_term
from fullcount.selection.candidates import CensusCells
from fullcount.selection.checks import SEPARATION, TOO_LARGE, inspect, rescued
from fullcount.selection.interactions import cell_fault
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.merging import as_merges, faulty, joined, merge_thinnest
from fullcount.selection.sample import Labels, Merges, Sample, code_survey
from fullcount.selection.trouble import Describer
from fullcount.tables.codes import spelling
from fullcount.tables.prepared import Survey
from fullcount.threads import serial_blas

Merge = Mapping[str, Sequence[Sequence[str]]] | None


@dataclass(frozen=True)
class Verdict:
    """How a term fares when it is added, with its parents, to the main effects.

    `fault` is empty if it passed. `gain` is the fall in -2 log likelihood, less twice the added
    parameters, per record: an estimate of the fall in prediction error. It counts what a merge
    costs the main effects.
    """

    term: str
    fault: str = ""
    gain: float | None = None
    parameters: int | None = None


class Workbench:
    """A branch's survey, main effects and folds.

    A term is written `a:b`. A `merge`, such as `{"tenure": [["rent", "boat"]]}`, adds to the
    branch's own merges. Results name every level and count, so they are confidential.
    """

    def __init__(
        self, survey: Survey, effects: ChosenEffects, census: CensusCells | None, checks: Checks
    ) -> None:
        self.survey, self.effects, self.checks = survey, effects, checks
        self.census = census or CensusCells({}, (), np.zeros(0, dtype=bool))
        self.names = tuple(dict.fromkeys([*effects.coding.names, *survey.recipe.predictors]))
        self._sample = code_survey(survey, replace(effects.coding, names=self.names))

    @cached_property
    def labels(self) -> Labels:
        """The levels as a report may name them."""
        return Labels(self.survey, self.names)

    def tabulate(self, term: str, merge: Merge = None, withhold: bool = False) -> pd.DataFrame:
        """A line for each cell: its rows by outcome, and its `fault`, if it has one.

        With `withhold`, rare levels go unnamed.
        """
        names = self._term(term)
        sample = self._coded(merge, names)
        if not 0 < np.prod(shape_of(sample.rows, names), dtype=float) <= MAX_CELLS:
            raise ParameterError(
                f"`{term}` has a continuous variable or over {MAX_CELLS:,} cells, so it cannot be "
                "tabulated. Check it or fit it instead."
            )
        rows = replace(sample.rows, weights=np.ones(len(sample.rows)))
        counts, weights = outcome_table(rows, names), outcome_table(sample.rows, names)
        census = self.census.of(rows, names)
        thin = faulty(self._describer(sample).fold_tables(names), occupied(weights))
        faults = {
            "empty in the survey, not in the census": census & ~occupied(weights),
            "one outcome only": occupied(weights) & ~weights.all(axis=0),
            "one outcome only in a fold": thin,
        }
        levels = [
            [self.labels.level(v, c) for c in range(len(v.levels))] if withhold else v.levels
            for v in map(rows.variables.__getitem__, names)
        ]
        codes = np.indices(census.shape).reshape(len(names), -1)
        index = pd.MultiIndex.from_arrays(
            [np.take(labels, at) for labels, at in zip(levels, codes, strict=True)], names=names
        )
        zeros, ones = counts.reshape(2, -1).astype(np.int64)
        fault = np.select(list(faults.values()), list(faults), "").ravel()
        table = pd.DataFrame({"rows": zeros + ones, "zeros": zeros, "ones": ones}, index)
        return table.assign(rate=table["ones"] / table["rows"], fault=fault)

    def propose(self, term: str, merge: Merge = None) -> Merges:
        """The smallest merge that leaves both outcomes in each cell of each fold, if any does."""
        names = self._term(term)
        sample = self._coded(merge, names)
        census = self.census.of(sample.rows, names)
        found = self._describer(sample).trouble(names, SEPARATION, census).proposal
        return joined(merge or {}, found or {})

    def thinner(self, term: str, merge: Merge = None) -> Merges | None:
        """One more merge, of the term's thinnest level, or None if no variable can spare one."""
        names = self._term(term)
        sample = self._coded(merge, names)
        describer, rows = self._describer(sample), sample.rows
        tables = {
            n: describer.fold_tables((n,)) for n in names if len(rows.variables[n].levels) > 2
        }
        if not tables:
            return None
        name = min(tables, key=lambda name: tables[name].min())
        groups = merge_thinnest(tables[name], describer.ordered(name))
        return joined(merge or {}, as_merges(rows, (name,), [groups]))

    def check(self, term: str, merge: Merge = None, worth: float = -np.inf) -> Verdict:
        """Fit the term on the whole survey and in each fold, and check each fit.

        The folds are not fitted if the gain is below `worth`.
        """
        names = self._term(term)
        sample = self._coded(merge, (*self.effects.coding.names, *names))
        rows, text = sample.rows, name_of(names)
        if 1 in shape_of(rows, names):
            return Verdict(text, "a variable is left with one level")
        try:
            layout = self._layout(rows, [names])
        except ParameterError:
            return Verdict(text, TOO_LARGE)
        categorical = all(shape_of(rows, names))
        if categorical and (cause := cell_fault(rows, names, self.census.of(rows, names))):
            return Verdict(text, cause)
        with serial_blas():
            fit = self._fit(rows, layout)
            if fault := inspect(fit, self.checks):
                return Verdict(text, fault.cause)
            added = fit.rank - self._base.rank
            gain = 2 * (fit.log_likelihood - self._base.log_likelihood - added) / rows.weights.sum()
            for fold in range(self.effects.folds.max() + 1) if gain >= worth else ():
                training, held_out = (
                    sample.part((self.effects.folds == fold) == x) for x in (0, 1)
                )
                fault = inspect(fit_logistic(Design(training, layout), fit), self.checks, held_out)
                if fault:
                    return Verdict(text, f"{fault.cause} in fold {fold + 1}", float(gain), added)
        return Verdict(text, "", float(gain), added)

    def fit(self, *terms: str, merge: Merge = None) -> Model:
        """The logistic model of the main effects and these terms, on the whole survey."""
        wanted = [self._term(term) for term in terms]
        used = [*self.effects.coding.names, *(name for term in wanted for name in term)]
        rows = self._coded(merge, used).rows
        with serial_blas():
            fit = self._fit(rows, self._layout(rows, wanted))
        if fault := inspect(fit, self.checks):
            raise ParameterError(
                f"The model cannot be fitted: {fault.cause} in "
                f"{', '.join(map(name_of, fault.terms))}. Merge levels, or leave the term out."
            )
        return Model.from_fit(self.survey.outcome, fit)

    @cached_property
    def _base(self) -> Fit:
        rows = self._sample.rows.only(self.effects.coding.names)
        return self._fit(rows, self._layout(rows, []))

    def _layout(self, rows: Rows, terms: list[Term]) -> Layout:
        return Layout(rows.variables, {*((name,) for name in rows.variables), *with_parents(terms)})

    def _fit(self, rows: Rows, layout: Layout) -> Fit:
        rows = merged(rows)
        return rescued(rows, fit_logistic(Design(rows, layout)))

    def _describer(self, sample: Sample) -> Describer:
        folds = self.effects.folds
        parts = [sample.part(folds == fold) for fold in range(folds.max() + 1)]
        return Describer(self.survey, sample.rows, parts)

    def _term(self, text: str) -> Term:
        names = split_term(text)
        for name in names:
            self._require(name)
        return self._sample.rows.term(names)

    def _require(self, name: str) -> None:
        if name not in self.names:
            near = get_close_matches(name, self.names, 1)
            fix = f"Did you mean `{near[0]}`?" if near else f"They are: {', '.join(self.names)}."
            raise ParameterError(f"`{name}` is not one of the branch's variables. {fix}")

    def _coded(self, merge: Merge, names: Iterable[str]) -> Sample:
        """The rows of these variables, with the merge added."""
        rows, frame = self._sample.rows.only(names), self.survey.frame
        for name, groups in (merge or {}).items():
            self._require(name)
            groups = [spelling(map(str, group)) for group in groups]
            known = () if variables.is_number(frame[name]) else frame[name].cat.categories
            if odd := [label for group in groups for label in group if label not in known]:
                raise ParameterError(f"`{name}` has no level `{odd[0]}`. Correct the merge.")
            if name in rows.variables:
                whole = joined(self.effects.coding.merges, {name: groups}).get(name, [])
                variable, codes = variables.categorical(frame, name, whole)
                variable = variables.with_commonest_reference(variable, codes)
                rows = rows.recoded(variable, codes[self._sample.source])
        return Sample(rows, self._sample.source)
