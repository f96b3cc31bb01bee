"""Stage 5: the interaction search inside each fold, and the comparison of its settings."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.models.design import Design
from fullcount.models.logistic import Fit
from fullcount.models.loss import bernoulli_loss, conditional_predictor, marginal_loss
from fullcount.models.regression import path_table
from fullcount.models.rows import Rows
from fullcount.models.terms import name_of
from fullcount.params.search import Checks, CrossValidation
from fullcount.seeds import stream
from fullcount.selection.interactions import ScreenedInteractions
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.sample import code_survey
from fullcount.selection.selector import Selector, settings_of
from fullcount.tables.prepared import Survey
from fullcount.threads import each, serial_blas

OPTION = ["setting", "model", "pruned"]
FIGURES = [
    "loss",
    "conditional_loss",
    "weight_mean",
    "weight_square",
    "weight_max",
    "rank",
    "sigma",
]


@dataclass(frozen=True)
class Fold:
    """One fold's held-out losses for each setting and sub-branch, and every step of its searches.

    `size` is the held-out rows' weight. A rejected sub-branch has no loss, but a `rejected` cause.
    """

    number: int
    size: float
    losses: pd.DataFrame
    steps: pd.DataFrame


def run_fold(
    survey: Survey,
    effects: ChosenEffects,
    screened: ScreenedInteractions,
    grid: CrossValidation,
    checks: Checks,
    seed: int,
    number: int,
) -> Fold:
    """Select on all folds but `number` (from 1), under every setting, and score that one."""
    with serial_blas():
        sample, chosen = code_survey(survey, effects.coding), effects.folds == number - 1
        training, held_out = each(sample.part, [~chosen, chosen])
        del sample
        selector = Selector(training, held_out, screened, checks, grid.model != "logistic")

        def score(fit: Fit) -> tuple[float, ...]:
            draws = stream(seed, "marginal", number) if grid.marginal_loss == "simulation" else None
            return held_out_figures(held_out, fit, draws)

        settings, lines, steps = settings_of(grid), [], []
        results = [selector.select(setting) for setting in settings.values()]
        fits = list(dict.fromkeys(fit for one in results for fit in one.fits.values()))
        scores = dict(zip(fits, each(score, fits), strict=True))
        for (label, setting), selected in zip(settings.items(), results, strict=True):
            steps.append(path_table(selected.steps).assign(setting=label, fold=number))
            for kind in ("logistic", "mixed") if selector.mixed else ("logistic",):
                for pruned in (False, True) if selector.mixed and setting else (False,):
                    fit = selected.fits.get((kind, pruned))
                    terms = [name_of(term) for term in fit.terms if len(term) > 1] if fit else []
                    figures = scores[fit] if fit else [np.nan] * len(FIGURES)
                    cause = "" if fit else selected.rejected
                    lines.append((label, kind, pruned, *figures, " + ".join(terms), cause))
    losses = pd.DataFrame(lines, columns=[*OPTION, *FIGURES, "interactions", "rejected"])
    return Fold(number, float(held_out.weights.sum()), losses, pd.concat(steps, ignore_index=True))


def held_out_figures(
    rows: Rows, fit: Fit, draws: np.random.Generator | None = None
) -> tuple[float, ...]:
    """Marginal and conditional loss, the mean, mean square and maximum of 1/p, rank and sigma."""
    eta = Design(rows, fit.layout).predictor(fit.beta)
    loss = marginal_loss(rows, eta, fit.sigma, draws)
    if fit.sigma and rows.areas is not None:
        eta = conditional_predictor(
            eta, rows.areas, fit.sigma, fit.effects, fit.area_information > 0
        )
    weights = 1 + np.exp(np.minimum(-eta, 300))
    moments = [float(np.average(weights**power, weights=rows.weights)) for power in (1, 2)]
    return loss, bernoulli_loss(rows, eta), *moments, weights.max(), fit.rank, fit.sigma


def compare_settings(folds: list[Fold], kind: str = "best") -> pd.DataFrame:
    """One line for each setting and sub-branch, the lowest prediction error first.

    `prediction_error` is the held-out -2 log likelihood per record, marginal in a mixed model.
    `excess_error` is the standard error of its excess over the best, from paired folds. One that
    was rejected in any fold has no error, and one of another `kind` is not `eligible`.
    """
    sizes = np.array([fold.size for fold in folds])

    def by_fold(column: str) -> np.ndarray:
        return np.column_stack([fold.losses[column] for fold in folds])

    table = folds[0].losses[OPTION].copy()
    table["prediction_error"] = by_fold("loss").sum(axis=1) / sizes.sum()
    table["conditional_error"] = by_fold("conditional_loss").sum(axis=1) / sizes.sum()
    mean, square = (
        by_fold(name) @ sizes / sizes.sum() for name in ("weight_mean", "weight_square")
    )
    table["weight_variance"] = np.maximum(square - mean**2, 0)
    table["weight_max"] = by_fold("weight_max").max(axis=1)
    table["mean_rank"] = by_fold("rank").mean(axis=1)
    table["rejected"] = [next(filter(None, causes), "") for causes in by_fold("rejected")]
    wanted = (table["model"] == kind) | (kind == "best")
    table["eligible"] = table["prediction_error"].notna() & wanted
    # Among equal errors the stable sort keeps the simpler model first.
    keys = table.assign(out=~table["eligible"], error=table["prediction_error"].round(12))
    order = keys.sort_values(["out", "error"], kind="stable").index
    rates = by_fold("loss") / sizes
    table["excess"] = table["prediction_error"] - table["prediction_error"][order[0]]
    table["excess_error"] = (rates - rates[order[0]]).std(axis=1, ddof=1) / np.sqrt(len(folds))
    for fold, column in zip(folds, rates.T, strict=True):
        table[f"fold_{fold.number}"] = column
    return table.loc[order].reset_index(drop=True)
