"""Hosmer and Lemeshow's purposeful selection of main effects."""

from dataclasses import dataclass

import numpy as np

from fullcount.models.cells import merged
from fullcount.models.design import Design
from fullcount.models.logistic import Fit
from fullcount.models.mixed import fit_mixed
from fullcount.models.rows import Rows
from fullcount.models.search import Search
from fullcount.models.term_tests import ChiSquare, likelihood_ratio
from fullcount.params.search import MainEffects

SMALLEST_SHIFT = 0.05  # a slope near zero moves by a large share for no reason


@dataclass(frozen=True)
class Decision:
    """Whether a variable is in, why, and the test that said so."""

    chosen: bool
    reason: str
    test: ChiSquare
    shift: float = np.nan


class Purposeful:
    """Selects among the candidates on one set of rows, remembering its fits."""

    def __init__(self, by_area: Rows, forced: list[str], candidates: list[str]) -> None:
        rows = merged(by_area.only(by_area.variables))
        self.search, self.forced, self.by_area = Search(rows), forced, by_area
        self._mixed_fits: dict[Fit, Fit] = {}
        self.alone = {name: _univariate(rows, name) for name in [*forced, *candidates]}
        self.candidates = sorted(candidates, key=lambda name: (self.alone[name].log_p, name))

    def fit(self, names: set[str], near: Fit | None = None) -> Fit:
        usable = near is not None and near.separation is None
        return self.search.fit([(name,) for name in names], near if usable else None)

    def screened(self, settings: MainEffects) -> set[str]:
        passed = (name for name in self.candidates if self.alone[name].p_value < settings.screen)
        return {*self.forced, *passed}

    def select(self, settings: MainEffects, stay: float) -> dict[str, Decision]:
        names = first = self.screened(settings)
        fit, decisions = self.fit(names), dict[str, Decision]()
        while undecided := [n for n in self.candidates if n in names and n not in decisions]:
            tests = {name: self._drop(names, name, fit) for name in undecided}
            weakest = max(reversed(undecided), key=lambda name: tests[name].log_p)
            if tests[weakest].p_value <= stay and tests[weakest].df:
                decisions |= {name: Decision(True, "significant", tests[name]) for name in tests}
                break
            reduced = self.fit(names - {weakest})
            shift = _largest_shift(fit, reduced) if tests[weakest].df else 0.0
            confounds = shift > settings.confounding
            reason = "confounder" if confounds else "not significant"
            decisions[weakest] = Decision(confounds, reason, tests[weakest], shift)
            if not confounds:
                names, fit = names - {weakest}, reduced
        for name in (name for name in self.candidates if name not in first):
            larger = self.fit(names | {name}, fit)
            test = likelihood_ratio(fit, larger)
            enters = test.p_value < stay
            decisions[name] = Decision(enters, "retried" if enters else "screened out", test)
            if enters:
                names, fit = names | {name}, larger
        for name in reversed(self.candidates):
            if name in names and fit.separation is None and _describes_areas(self.by_area, name):
                reduced = self.fit(names - {name}, fit)
                test = likelihood_ratio(self._mixed(reduced), self._mixed(fit))
                stays = test.p_value <= stay
                reason = "significant" if stays else "explained by the area effects"
                decisions[name] = Decision(stays, reason, test)
                if not stays:
                    names, fit = names - {name}, reduced
        return decisions | {
            name: Decision(True, "forced", self._drop(names, name, fit)) for name in self.forced
        }

    def _mixed(self, fit: Fit) -> Fit:
        if fit not in self._mixed_fits:
            self._mixed_fits[fit] = fit_mixed(Design(self.by_area, fit.layout), fit)
        return self._mixed_fits[fit]

    def _drop(self, names: set[str], name: str, fit: Fit) -> ChiSquare:
        return likelihood_ratio(self.fit(names - {name}, fit), fit)


def _describes_areas(rows: Rows, name: str) -> bool:
    """Whether a variable, such as a region, is constant within each area.

    Its evidence is then the areas, not the rows, so only the mixed model can test it.
    """
    if rows.areas is None:
        return False
    values = rows.columns[name]
    return not np.any((values[1:] != values[:-1]) & (rows.areas[1:] == rows.areas[:-1]))


def _univariate(rows: Rows, name: str) -> ChiSquare:
    search = Search(merged(rows.only([name])))
    return likelihood_ratio(search.fit([]), search.fit([(name,)]))


def _largest_shift(full: Fit, reduced: Fit) -> float:
    """The largest relative move of a remaining slope, among those that move noticeably."""
    before, after = full.start_for(reduced.layout)[1:], reduced.beta[1:]
    moved = (np.abs(after - before) > SMALLEST_SHIFT) & (before != 0) & (after != 0)
    return float(np.abs(after[moved] / before[moved] - 1).max(initial=0.0))
