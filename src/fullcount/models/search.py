"""Stepwise search under strict hierarchy: score tests to enter, Wald tests to leave."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from fullcount.models.design import Design
from fullcount.models.factor import Factor
from fullcount.models.layout import MAX_CELLS, MAX_COLUMNS, Layout
from fullcount.models.logistic import Fit, Summit, climb
from fullcount.models.rows import Rows
from fullcount.models.term_tests import ChiSquare, score_tests, wald
from fullcount.models.terms import Term, name_of, parents

Terms = frozenset[Term]
Objection = Callable[[Fit], str | None]

SHORTLIST_MARGIN = 1.1


@dataclass(frozen=True)
class Step:
    """`action` is enter, remove, ban (with its `cause`), or undo (of a step that a ban voids)."""

    term: Term
    action: str
    test: ChiSquare | None = None
    cause: str = ""


def unsound(fit: Fit) -> str | None:
    """Why a fit cannot be used at all, if it cannot."""
    if fit.separation is not None:
        return "separation"
    return None if fit.converged else "no convergence"


def removable(terms: Collection[Term], forced: Collection[Term]) -> list[Term]:
    needed = {parent for term in terms for parent in parents(term)}
    return [term for term in terms if term not in needed and term not in forced]


class Search:
    """Searches on one set of rows. Fits and tests are remembered, so settings share their work.

    With `shortlist`, a term's last exact variance ranks it against its new score, and only the
    leaders are tested exactly. A search still ends only when every term has failed an exact test.
    """

    def __init__(self, rows: Rows, shortlist: bool = False) -> None:
        self.rows, self.shortlist = rows, shortlist
        self._fits: dict[Terms, Fit] = {}
        self._scores: dict[Terms, dict[Term, ChiSquare]] = {}
        self._guesses: dict[Terms, dict[Term, float]] = {}
        self._walds: dict[tuple[Fit, Term], ChiSquare] = {}
        self._variances: dict[Term, Factor] = {}
        self._summits: dict[Fit, Summit] = {}
        self._candidates = Layout(rows.variables, (), candidates=True)
        self._margins: Design | None = None

    def fit(self, terms: Iterable[Term], start: Fit | None = None) -> Fit:
        key = frozenset(terms)
        if key not in self._fits:
            layout = Layout(self.rows.variables, key)
            near = start and self.summit(start)
            summit = near.toward(layout) if near else climb(Design(self.rows, layout))
            self._fits[key] = self._keep(summit).fit
        return self._fits[key]

    def weakest(self, fit: Fit, forced: Collection[Term], stay: float) -> Step | None:
        """The removal that the fit's Wald tests call for, if any."""
        tests = {}
        for term in removable(fit.terms, forced):
            if (fit, term) not in self._walds:
                self._walds[fit, term] = wald(fit, term)
            tests[term] = self._walds[fit, term]
        worst = min(tests, key=lambda term: (-tests[term].log_p, name_of(term)), default=None)
        if worst is None or (tests[worst].log_p <= math.log(stay) and tests[worst].df):
            return None
        return Step(worst, "remove", tests[worst])

    def run(
        self,
        base: Fit,
        candidates: Iterable[Term],
        enter: float,
        stay: float,
        objection: Objection = unsound,
    ) -> tuple[Fit, list[Step]]:
        """Search from `base`, whose terms are forced in.

        A term is banned if `objection` faults the model that it would make, or if it cycles.
        After a cycle the search goes back to where the first banned term entered, which is
        where a restart without the banned terms would part from it.
        """
        open_terms, path, visited = set(candidates), [], [base]
        fit, entries = base, []
        while step := self._strongest(fit, open_terms, enter):
            larger = self.fit({*fit.terms, step.term}, fit)
            if cause := objection(larger):
                open_terms.remove(step.term)
                path.append(Step(step.term, "ban", step.test, cause))
                continue
            fit = larger
            entries.append(step.term)
            path.append(step)
            while step := self.weakest(fit, base.terms, stay):
                fit = self.fit(set(fit.terms) - {step.term}, fit)
                path.append(step)
            if fit not in visited:
                visited.append(fit)
                continue
            cycling = set(entries[visited.index(fit) :])
            open_terms -= cycling
            path += [Step(term, "ban", cause="cycling") for term in sorted(cycling)]
            back = min(entries.index(term) for term in cycling)
            path += [Step(term, "undo") for term in sorted({*fit.terms} ^ {*visited[back].terms})]
            fit, visited, entries = visited[back], visited[: back + 1], entries[:back]
        return fit, path

    def _strongest(self, fit: Fit, open_terms: set[Term], enter: float) -> Step | None:
        present, room = frozenset(fit.terms), MAX_COLUMNS - fit.layout.size
        if not self._candidates.spans.keys() >= open_terms:
            self._candidates = Layout(self.rows.variables, open_terms, candidates=True)
        eligible = [
            term
            for term, span in self._candidates.spans.items()
            if term in open_terms and term not in present and present.issuperset(parents(term))
            if span.stop - span.start <= room and self._candidates.cells(term) <= MAX_CELLS
        ]
        if self.shortlist:
            guesses = self._guess(fit, eligible)
            leader = sorted(guesses, key=guesses.__getitem__)[:1]
            best = self._best(fit, [term for term in eligible if term not in guesses] + leader)
            bar = best.test.log_p if best and best.test else 0.0
            rivals = [term for term in eligible if guesses.get(term, bar) <= bar]
            if bar <= math.log(enter) and best:
                return self._best(fit, {*rivals, best.term})
        best = self._best(fit, eligible)
        return best if best and best.test and best.test.log_p <= math.log(enter) else None

    def _best(self, fit: Fit, terms: Collection[Term]) -> Step | None:
        known = self._scores.setdefault(frozenset(fit.terms), {})
        if untested := [term for term in terms if term not in known]:
            for term, (test, variance) in score_tests(self.summit(fit), untested).items():
                known[term], self._variances[term] = test, variance
        useful = [term for term in terms if known[term].df]
        best = min(useful, key=lambda term: (known[term].log_p, name_of(term)), default=None)
        return None if best is None else Step(best, "enter", known[best])

    def _guess(self, fit: Fit, eligible: list[Term]) -> dict[Term, float]:
        """A hopeful log p-value for each term that has been tested on some earlier model."""
        guesses = self._guesses.setdefault(frozenset(fit.terms), {})
        if fresh := [term for term in eligible if term in self._variances and term not in guesses]:
            if self._margins is None or not self._margins.layout.spans.keys() >= set(fresh):
                layout = Layout(self.rows.variables, self._variances, candidates=True)
                self._margins = Design(self.rows, layout, block_cells=8192)
            scores = self._margins.totals(self.summit(fit).point.residual)
            for term in fresh:
                variance = self._variances[term]
                statistic = variance.quadratic(scores[self._margins.layout.spans[term]])
                guesses[term] = ChiSquare(SHORTLIST_MARGIN * statistic, variance.rank).log_p
        return {term: guesses[term] for term in eligible if term in guesses}

    def summit(self, fit: Fit) -> Summit:
        known = fit in self._summits
        return self._keep(self._summits.pop(fit) if known else Summit.of(self.rows, fit))

    def _keep(self, summit: Summit) -> Summit:
        """Keep the latest two: a model, and the step from it that may yet be refused."""
        self._summits[summit.fit] = summit
        for fit in list(self._summits)[:-2]:
            del self._summits[fit]
            fit.factor.shed_root()
        return summit
