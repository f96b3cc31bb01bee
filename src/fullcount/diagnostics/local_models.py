"""Stage 8's remedy: a coarser model for each flagged area, averaged with the main one."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from fullcount.arrays import Floats
from fullcount.diagnostics.local_fit import LEAST_ROWS, Misfit, Misfits
from fullcount.errors import DataError
from fullcount.estimation.composite import Composite, LocalModel
from fullcount.estimation.residuals import Residuals, cell_numbers, fitted_rows, local_weights
from fullcount.estimation.scoring import design_on, log_odds
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit, fit_logistic
from fullcount.models.model import Model
from fullcount.models.rows import Rows, sums_by
from fullcount.models.variables import Variable
from fullcount.params.estimation import LocalFit
from fullcount.params.search import Checks, CrossValidation, Interactions, MainEffects
from fullcount.selection.candidates import find_census_cells
from fullcount.selection.checks import inspect
from fullcount.selection.choice import choose_model, confirm_choice
from fullcount.selection.cross_validation import run_fold
from fullcount.selection.interactions import screen_interactions
from fullcount.selection.main_effects import select_main_effects
from fullcount.selection.sample import Labels
from fullcount.tables.prepared import Census, Survey
from fullcount.threads import each, serial_blas

MOST_LEVELS = 5
LEAST_OF_EACH = 10  # respondents with each outcome, in a level and for each coefficient
RATES = ["area", "variable", "level", "respondents", "observed", "before", "after"]


@dataclass(frozen=True)
class LocalRemedy:
    """The composite, and how its main model came about. `rates` has, for each level of each
    local model, the observed rate and the fitted ones `before` and `after`."""

    composite: Composite
    main: str
    rates: pd.DataFrame


def select_without(
    survey: Survey,
    census: Census | None,
    left_out: list[str],
    main_effects: MainEffects,
    interactions: Interactions,
    grid: CrossValidation,
    checks: Checks,
    seed: int,
) -> Composite:
    """Stages 3 to 5 on the survey outside some areas."""
    area, kept = survey.design.area, np.ones(len(survey.frame), dtype=bool)
    if left_out:
        kept = ~survey.frame[area].isin(left_out).to_numpy()
    rest = replace(survey, frame=survey.frame[kept].reset_index(drop=True))
    effects = select_main_effects(rest, main_effects, checks, grid.folds, seed)
    cells = find_census_cells(census, effects, interactions)
    earlier = rest, effects, screen_interactions(rest, effects, cells, interactions, checks)
    folds = each(lambda n: run_fold(*earlier, grid, checks, seed, n), range(1, grid.folds + 1))
    choice = choose_model(*earlier, folds, grid, checks)
    weights = np.zeros(len(kept))
    weights[kept] = 1.0 if effects.coding.weights is None else effects.coding.weights
    model = confirm_choice(choice, census, *earlier, folds, grid, checks).model
    return Composite(model, area, weights)


def remedy_misfits(
    composite: Composite,
    misfits: Misfits,
    survey: Survey,
    census: Census | None,
    settings: LocalFit,
    main_effects: MainEffects,
    interactions: Interactions,
    grid: CrossValidation,
    checks: Checks,
    seed: int,
) -> LocalRemedy:
    """Fit the local models, after selecting again without their areas if those are influential."""
    if not misfits.modelled:
        return LocalRemedy(composite, "kept", pd.DataFrame(columns=RATES))
    main, history = composite, "kept"
    if misfits.without is not None and misfits.influence > settings.influence:
        left_out = [misfit.area for misfit in misfits.modelled]
        try:
            search = main_effects, interactions, grid, checks, seed
            main, history = select_without(survey, census, left_out, *search), "selected again"
        except DataError:  # the smaller survey cannot be cross-validated, but the terms still fit
            main, history = misfits.without, "refitted"
    labels, local, rates = Labels(survey, composite.main.variables), [], []
    with serial_blas():
        residuals = Residuals.of(composite, survey)
        for misfit in misfits.modelled:
            weights = local_weights(survey, misfit.area)
            model = _local_model(residuals, misfit, weights, checks)
            sample = fitted_rows(model, survey, weights, None)
            rows, frame = sample.rows, survey.frame.take(sample.source)
            before, others, own = (_predict(m, frame) for m in (composite.main, main.main, model))
            share = settings.share or _share(rows, misfit, own, others, residuals.clustering)
            local.append(LocalModel(misfit.area, model, share))
            fitted = [rows.outcome, before, share * own + (1 - share) * others]
            rates += _rates(misfit.area, rows, fitted, labels)
    composite = replace(main, local=tuple(local))
    return LocalRemedy(composite, history, pd.DataFrame(rates, columns=RATES))


def _local_model(residuals: Residuals, misfit: Misfit, weights: Floats, checks: Checks) -> Model:
    """The variables that failed, then others by Schwarz's criterion while the rows can bear them.

    The criterion is strict because noise in a low probability biases its inverse upwards.
    """
    survey, main = residuals.survey, residuals.model
    here = fitted_rows(main, survey, weights, None).rows
    variables, columns = {}, {}
    for name, variable in main.variables.items():
        if len(variable.levels) > 1:
            coarse = _coarsen(residuals, here, name, name in misfit.variables)
            if len(coarse.levels) > 1:
                firsts = [variable.labels_of(code)[0] for code in range(len(variable.levels))]
                variables[name] = coarse
                columns[name] = coarse.codes_of(firsts).astype(np.uint16)[here.columns[name]]
    rows = Rows(variables, columns, here.outcome, here.weights)
    inflation, rarer = residuals.clustering, min(here.outcome.sum(), (1 - here.outcome).sum())

    def attempt(fit: Fit, name: str) -> Fit | None:
        larger = fit_logistic(Design(rows, Layout(variables, [*fit.terms, (name,)])), fit)
        return None if len(larger.factor.aliased) or inspect(larger, checks) else larger

    def merit(fit: Fit) -> float:
        return float(fit.log_likelihood / inflation - fit.rank * np.log(len(here)) / 2)

    fit = fit_logistic(Design(rows, Layout(variables, [])))
    for name in (name for name in misfit.variables if name in variables):
        fit = attempt(fit, name) or fit
    while True:
        tried = (attempt(fit, name) for name in variables if (name,) not in fit.terms)
        best = max([fit, *(f for f in tried if f and f.rank * LEAST_OF_EACH <= rarer)], key=merit)
        if best is fit:
            return Model.from_fit(main.outcome, fit)
        fit = best


def _coarsen(residuals: Residuals, here: Rows, name: str, failed: bool) -> Variable:
    """Merge thin levels with neighbours in order, or in the order of their national rates.

    A variable that `failed` keeps all the levels that it can, and merges them by local rates.
    """
    nation, variable = residuals.rows, here.variables[name]
    size = len(variable.levels)
    counts, ones, rows, counted = (
        sums_by(part.columns[name], amounts, size)
        for part in (nation, here)
        for amounts in (np.ones(len(part)), part.outcome)
    )
    rates = (ones + nation.outcome.mean()) / (counts + 1)
    if failed:
        rates = (counted + LEAST_ROWS * rates) / (rows + LEAST_ROWS)
    ordered = residuals.survey.frame[variable.column].cat.ordered
    groups = [[int(code)] for code in (range(size) if ordered else np.argsort(rates))]
    while len(groups) > 1:
        sizes, kept = (np.array([x[group].sum() for group in groups]) for x in (rows, counted))
        support = np.minimum(kept, sizes - kept) / (1 if failed else LEAST_OF_EACH)
        support = np.minimum(support, sizes / LEAST_ROWS)
        if support.min() >= 1 and (failed or len(groups) <= MOST_LEVELS):
            break
        thin = int(support.argmin())
        means = [np.average(rates[group], weights=rows[group] + 1) for group in groups]
        beside = [place for place in (thin - 1, thin + 1) if 0 <= place < len(groups)]
        partner = beside[int(np.abs(np.take(means, beside) - means[thin]).argmin())]
        groups[min(thin, partner)] += groups.pop(max(thin, partner))
    members = [[x for code in sorted(g) for x in variable.labels_of(code)] for g in groups]
    merged = {label: " + ".join(group) for group in members for label in group}
    return Variable(name, variable.column, tuple(dict.fromkeys(merged.values())), merged)


def _predict(model: Model, frame: pd.DataFrame) -> Floats:
    """As `Model.predict`, but a respondent in a cell that no census record shares is let by."""
    return np.asarray(expit(log_odds(model, design_on(model, frame), frame)[0]))


def _share(rows: Rows, misfit: Misfit, own: Floats, main: Floats, inflation: float) -> float:
    """V_main / (V_main + V_local), by the levels that failed. V_main is the squared misfit."""
    keys = [rows.columns[name] for name in misfit.variables[:1] if name in rows.columns]
    cells, weights = cell_numbers(keys, len(rows)), rows.weights
    sizes = sums_by(cells, weights)
    noise = inflation * np.sum(sums_by(cells, weights**2 * own * (1 - own)) / sizes)
    distance = np.sum(sums_by(cells, weights * (own - main)) ** 2 / sizes)
    return float(1 - noise / distance) if distance > noise else 0.0


def _rates(area: str, rows: Rows, rates: list[Floats], labels: Labels) -> list[tuple[object, ...]]:
    cells = [("", "all", np.ones(len(rows), dtype=bool))]
    for name, variable in rows.variables.items():
        for code in range(len(variable.levels)):
            cells.append((name, labels.level(variable, code), rows.columns[name] == code))
    return [
        (area, name, level, inside.sum(), *np.average(rates, 1, rows.weights * inside))
        for name, level, inside in cells
    ]
