"""The selection that stage 5 repeats in each fold and then on all the data."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fullcount.models.cells import merged, occupied, outcome_table, shape_of
from fullcount.models.design import Design
from fullcount.models.logistic import Fit
from fullcount.models.loss import bernoulli_loss
from fullcount.models.mixed import fit_mixed
from fullcount.models.rows import Rows
from fullcount.models.search import Search, Step
from fullcount.models.second_fitter import SecondFitter
from fullcount.models.terms import Term
from fullcount.params.search import Checks, CrossValidation, Setting
from fullcount.selection.candidates import interactions_in, terms_among, without
from fullcount.selection.checks import FITTERS_DIFFER, inspect
from fullcount.selection.interactions import ScreenedInteractions, cell_fault

BASELINE = "no search"


def settings_of(grid: CrossValidation) -> dict[str, Setting | None]:
    """The settings by label, strictest first. The first is the forced terms and no search."""
    given = [one if isinstance(one, Setting) else Setting(enter=one) for one in grid.grid]
    return {BASELINE: None} | {one.label: one for one in sorted(given, key=lambda s: s.enter)}


@dataclass
class Selected:
    """What one setting gave: a fit for each sub-branch, or why there is none, and every step.

    A sub-branch is a kind of model, and whether the mixed fit's tests have pruned its terms.
    """

    fits: dict[tuple[str, bool], Fit] = field(default_factory=dict)
    rejected: str = ""
    steps: list[Step] = field(default_factory=list)


class Selector:
    """Selects on training rows. `held_out` rows only screen cells and compare the two fitters."""

    def __init__(
        self,
        training: Rows,
        held_out: Rows | None,
        screened: ScreenedInteractions,
        checks: Checks,
        mixed: bool,
    ) -> None:
        self.training, self.held_out, self.screened = training, held_out, screened
        self.checks, self.mixed = checks, mixed and training.area is not None
        self.rows = merged(training.only(training.variables))
        self.search, self.second = Search(self.rows, shortlist=True), SecondFitter(self.rows)
        self.main = self.search.fit((name,) for name in self.rows.variables)
        self._cell_faults: dict[Term, str | None] = {}
        self._mixed_fits: dict[Fit, Fit] = {}
        self._gaps: dict[Fit, float] = {}

    def select(self, setting: Setting | None, excluded: Collection[Term] = ()) -> Selected:
        names, result = list(self.rows.variables), Selected()
        checks = (setting and setting.checks) or self.checks
        extra = interactions_in(terms_among(setting.forced, names)) if setting else []
        if not {*self.screened.forced, *self.screened.candidates}.issuperset(extra):
            return Selected(rejected="a forced term is excluded or in the pool")
        base = self.search.fit({*self.main.terms, *self.screened.forced, *extra}, self.main)
        if cause := self._objection(base, checks):
            return Selected(rejected=f"{cause} in the forced terms")
        if setting is None:
            self._branch(result, base, checks, pruned=False)
            return result
        terms = without(
            self.screened.candidates, [*terms_among(setting.excluded, names), *excluded]
        )
        fresh = [term for term in terms if term not in self._cell_faults]
        self._cell_faults |= zip(fresh, self.rows.each(self._cell_fault, fresh), strict=True)
        bans = [Step(t, "ban", cause=cause) for t in terms if (cause := self._cell_faults[t])]
        stay = setting.stay or setting.enter
        while True:
            open_terms = without(terms, [step.term for step in bans])
            fit, path = self.search.run(
                base, open_terms, setting.enter, stay, lambda fit: self._objection(fit, checks)
            )
            fault = inspect(fit, checks, self.held_out)
            if self.mixed and not fault:
                fault = inspect(self._twin(fit), checks)
            culprits = [term for term in fault.terms if term not in base.terms] if fault else []
            if not (fault and culprits):
                break
            bans.append(Step(culprits[-1], "ban", cause=fault.cause))
        result.steps = bans + path
        self._branch(result, fit, checks, pruned=False)
        if ("mixed", False) in result.fits:
            while step := self.search.weakest(self._mixed_fit(fit), base.terms, stay):
                fit = self.search.fit(set(fit.terms) - {step.term}, fit)
                result.steps.append(Step(step.term, "prune", step.test))
            self._branch(result, fit, checks, pruned=True)
        return result

    def _branch(self, result: Selected, fit: Fit, checks: Checks, pruned: bool) -> None:
        """Accept the logistic fit and its mixed twin, each if it passes."""
        cause = self._objection(fit, checks)
        twin = self._twin(fit) if self.mixed and not cause else None
        if cause or self._fitters_gap(fit) > checks.fitter_tolerance:
            result.rejected = cause or FITTERS_DIFFER
            return
        result.fits["logistic", pruned] = fit
        if twin:
            if fault := inspect(twin, checks):
                result.rejected = f"{fault.cause} in the mixed model"
            else:
                result.fits["mixed", pruned] = twin

    def _objection(self, fit: Fit, checks: Checks) -> str | None:
        fault = inspect(fit, checks, self.held_out)
        return fault.cause if fault else None

    def _cell_fault(self, term: Term) -> str | None:
        if self.held_out is None or not all(shape_of(self.rows, term)):
            return None
        return cell_fault(self.rows, term, occupied(outcome_table(self.held_out, term)))

    def _twin(self, fit: Fit) -> Fit:
        """The mixed fit, made beside the second fitter's check, which is wanted next."""
        self.rows.each(lambda refit: refit(fit), [self._fitters_gap, self._mixed_fit])
        return self._mixed_fit(fit)

    def _mixed_fit(self, fit: Fit) -> Fit:
        if fit not in self._mixed_fits:
            self._mixed_fits[fit] = fit_mixed(Design(self.training, fit.layout), fit)
        return self._mixed_fits[fit]

    def _fitters_gap(self, fit: Fit) -> float:
        """The relative difference between the two procedures' losses on the held-out rows."""
        if fit not in self._gaps:
            second, rows = self.second.fit(fit), self.held_out or self.rows
            design = Design(rows, fit.layout)
            one, two = (bernoulli_loss(rows, design.predictor(b)) for b in (fit.beta, second.beta))
            self._gaps[fit] = abs(two / one - 1) if second.converged else float("inf")
        return self._gaps[fit]
