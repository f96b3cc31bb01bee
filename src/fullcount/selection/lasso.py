"""The group LASSO on stage 4's candidates, as reassurance. It gives no model to score with."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fullcount.arrays import Floats
from fullcount.models.design import Design
from fullcount.models.layout import MAX_COLUMNS, Layout
from fullcount.models.logistic import Fit, LogisticLikelihood, fit_logistic
from fullcount.models.mixed import LaplaceLikelihood, fit_mixed
from fullcount.models.optimiser import Point
from fullcount.models.rows import Rows, sums_by
from fullcount.models.terms import INTERCEPT, Term, name_of, parents, with_parents
from fullcount.params.search import CrossValidation
from fullcount.seeds import stream
from fullcount.selection import cross_validation
from fullcount.selection.cross_validation import Fold, compare_settings, held_out_figures
from fullcount.selection.interactions import ScreenedInteractions
from fullcount.selection.lasso_solver import Groups, make_groups, solve
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.routes import Route, by_strength
from fullcount.selection.sample import code_survey
from fullcount.tables.prepared import Survey
from fullcount.threads import each, serial_blas

NAME = "group LASSO"
RATIO = 0.75  # between one penalty and the next
MAX_PENALTIES = 30
PATIENCE = 2  # penalties tried beyond the best
TOLERANCE = 1e-3  # of the log likelihood


class Penalised:
    """The penalised fit to the rows that have weight, starting from the fit of the free terms.

    A mixed model keeps that fit's variance, and its Laplace likelihood is penalised.
    """

    def __init__(self, design: Design, weights: Floats, free: Fit) -> None:
        self.design, self.weights, self.free = design, weights, free
        self.laplace = LaplaceLikelihood(design, free.factor, free.effects, weights, True)
        self.beta, self.converged = free.start_for(design.layout), True
        self.thetas: list[Floats] = []

    def at(self, beta: Floats) -> Point:
        if not self.free.sigma:
            return LogisticLikelihood(self.design, self.weights).at(beta)
        return self.laplace.at(np.append(beta, 2 * np.log(self.free.sigma)))

    def information(self, point: Point) -> Floats:
        if not self.free.sigma:
            return self.design.gram(point.variance)
        return self.laplace.information(point)[0]

    def move(
        self,
        groups: Groups,
        penalty: float,
        start: Floats | None = None,
        tolerance: float = TOLERANCE,
    ) -> Fit:
        """Fit at this penalty per record. Only the result's predictions are meaningful."""
        if start is None and len(self.thetas) > 1:
            last = self.thetas[-1]
            start = np.where(last != 0, last + RATIO * (last - self.thetas[-2]), 0)
        elif start is None:
            start = self.thetas[-1] if self.thetas else np.zeros(groups.starts[-1])
        total = self.weights.sum()
        theta, converged = solve(
            groups,
            lambda change: self.at(self.beta + change),
            start,
            penalty * total,
            total / self.design.rows.weights.sum(),
            tolerance * min(1.0, total / np.count_nonzero(self.weights)),
        )
        self.thetas.append(theta)
        self.converged &= converged
        whole, beta = self.design.layout, self.beta + groups.basis @ theta
        kept = [term for term, on in zip(groups.terms, groups.active(theta), strict=True) if on]
        layout = Layout(whole.variables, with_parents([*self.free.terms, *kept]))
        beta = beta[whole.columns(layout.terms)]
        return replace(self.free, layout=layout, beta=beta, effects=self.laplace.effects)


def fit_free(rows: Rows, terms: list[Term], mixed: bool, start: Fit | None = None) -> Fit:
    design = Design(rows, Layout(rows.variables, terms))
    fit = fit_logistic(design, start)
    return fit_mixed(design, fit) if mixed else fit


def prepare(rows: Rows, free: Fit, terms: list[Term]) -> tuple[Penalised, Groups, float]:
    """The problem on all the rows, its groups, and the least penalty that keeps them all out."""
    design = Design(rows, Layout(rows.variables, [*free.terms, *terms]))
    whole, total = Penalised(design, rows.weights, free), rows.weights.sum()
    point = whole.at(whole.beta)
    moments, information = design.gram(rows.weights / total), whole.information(point)
    groups = make_groups(design.layout, free.terms, moments, information)
    scores = groups.norms(groups.basis.T @ point.gradient[: design.layout.size])
    return whole, groups, float(np.max(scores[1:] / groups.strengths[1:], initial=0) / total)


def run_lasso(
    survey: Survey,
    effects: ChosenEffects,
    screened: ScreenedInteractions,
    grid: CrossValidation,
    seed: int,
) -> Route:
    """Lower the penalty in all the folds together until their prediction error has turned."""
    with serial_blas():
        sample, mixed = code_survey(survey, effects.coding), grid.model == "mixed"
        rows, dealt = sample.rows, effects.folds[sample.source]
        forced = [*((name,) for name in rows.variables), *screened.forced]
        free, terms = fit_free(rows, forced, mixed), _affordable(rows, forced, screened)
        whole, groups, largest = prepare(rows, free, terms)
        if not groups.terms:
            return Route(NAME, rejected="there is no candidate interaction")
        numbers = range(dealt.max() + 1)
        held_out = [sample.part(effects.folds == fold) for fold in numbers]

        def begin(fold: int) -> Penalised:
            own = fit_free(sample.part(effects.folds != fold), forced, mixed, free)
            return Penalised(whole.design, rows.weights * (dealt != fold), own)

        def advance(fold: int) -> tuple[float, ...]:
            fit = problems[fold].move(groups, penalties[-1])
            simulated = grid.marginal_loss == "simulation"
            draws = stream(seed, "marginal", fold + 1) if simulated else None
            return held_out_figures(held_out[fold], fit, draws)

        problems, penalties, figures = each(begin, numbers), [], []
        for step in range(MAX_PENALTIES):
            penalties.append(largest * RATIO**step)
            figures.append(each(advance, numbers))
            best = int(np.argmin(np.sum(figures, axis=1)[:, 0]))
            if step - best >= PATIENCE:
                break
        start = np.mean([problem.thetas[best] for problem in problems], axis=0)
        whole.move(groups, penalties[best], start)
    if not all(problem.converged for problem in (whole, *problems)):
        return Route(NAME, rejected="no convergence")
    sizes = sums_by(dealt, rows.weights)
    path = _path(np.array(figures), sizes, grid.model)
    path["penalty"] = np.array(penalties)[path["setting"]]
    path["interactions"] = [
        np.mean([groups.active(one.thetas[step]).sum() for one in problems])
        for step in path["setting"]
    ]
    active = groups.active(whole.thetas[-1])
    kept = [term for term, on in zip(groups.terms, active, strict=True) if on]
    left = len(screened.candidates) - len(terms)
    return Route(
        NAME,
        path[path["setting"] == best],
        tuple(name_of(term) for term in (*free.terms, *kept)),
        free.rank + int(np.diff(groups.starts)[1:] @ active),
        note=f"{left:,} candidates were left out, to keep to {MAX_COLUMNS:,} columns." * (left > 0),
        penalties=path.sort_values("setting")[["penalty", "prediction_error", "interactions"]],
    )


def _affordable(rows: Rows, forced: list[Term], screened: ScreenedInteractions) -> list[Term]:
    """The candidates, pairs first and strongest first, for as long as the columns allow."""
    spans = Layout(rows.variables, [*forced, *screened.candidates], candidates=True).spans
    widths = {term: span.stop - span.start for term, span in spans.items()} | {INTERCEPT: 1}
    terms, room = dict.fromkeys(forced), MAX_COLUMNS - sum(widths[t] for t in (INTERCEPT, *forced))
    for term in sorted(by_strength(screened), key=len):
        if widths[term] <= room and terms.keys() >= set(parents(term)):
            terms[term], room = None, room - widths[term]
    return list(terms)[len(forced) :]


def _path(figures: Floats, sizes: Floats, kind: str) -> pd.DataFrame:
    """Compare the penalties as stage 5 compares settings. `figures` is by penalty, then fold."""
    labels = {"setting": range(len(figures)), "model": kind, "pruned": False, "rejected": ""}
    tables = [
        pd.DataFrame(figures[:, fold], columns=cross_validation.FIGURES).assign(**labels)
        for fold in range(len(sizes))
    ]
    return compare_settings(
        [Fold(n + 1, sizes[n], table, pd.DataFrame()) for n, table in enumerate(tables)]
    )
