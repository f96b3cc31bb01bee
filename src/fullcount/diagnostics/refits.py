"""Cross-validation of fixed models, on the folds of stage 5."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from fullcount.arrays import Floats
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit, fit_logistic
from fullcount.models.loss import bernoulli_loss, conditional_predictor, marginal_loss
from fullcount.models.mixed import fit_mixed
from fullcount.models.model import Model
from fullcount.models.rows import Rows
from fullcount.models.terms import Term, name_of
from fullcount.params.search import Checks
from fullcount.selection.candidates import without
from fullcount.selection.checks import inspect
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.sample import Sample, code_survey
from fullcount.tables.prepared import Survey
from fullcount.threads import serial_blas


@dataclass(frozen=True)
class Refit:
    """A model fitted without one fold, and its losses on that fold, whose weight is `size`.

    `probability` follows the fold's rows in the survey's order. `dropped` are the terms that
    failed a numerical check without the fold, and were left out there.
    """

    size: float
    loss: float
    conditional_loss: float
    probability: Floats
    dropped: tuple[str, ...]


def code_for(survey: Survey, effects: ChosenEffects, models: list[Model]) -> Sample:
    names = tuple(dict.fromkeys(name for model in models for name in model.variables))
    return code_survey(survey, replace(effects.coding, names=names))


def refit_fold(
    survey: Survey, effects: ChosenEffects, models: list[Model], checks: Checks, number: int
) -> list[Refit]:
    """Refit each model's terms on all folds but `number` (from 1), and score that one."""
    refits, fit = [], None
    with serial_blas():
        sample, chosen = code_for(survey, effects, models), effects.folds == number - 1
        training, held_out = sample.part(~chosen), sample.part(chosen)
        order = np.argsort(sample.source[chosen[sample.source]])
        for model in models:
            terms = [training.term(term) for term in model.model_terms]
            design, fit = _stable_fit(training, held_out, terms, checks, fit)
            final = fit if model.area is None else fit_mixed(design, fit)
            eta = Design(held_out, fit.layout).predictor(final.beta)
            loss = marginal_loss(held_out, eta, final.sigma)
            if final.sigma and held_out.areas is not None:
                sampled = final.area_information > 0
                eta = conditional_predictor(
                    eta, held_out.areas, final.sigma, final.effects, sampled
                )
            dropped = tuple(name_of(term) for term in terms if term not in fit.terms)
            size, conditional = float(held_out.weights.sum()), bernoulli_loss(held_out, eta)
            refits.append(Refit(size, loss, conditional, expit(eta[order]), dropped))
    return refits


def _stable_fit(
    training: Rows, held_out: Rows, terms: list[Term], checks: Checks, start: Fit | None
) -> tuple[Design, Fit]:
    while True:
        design = Design(training, Layout(training.variables, terms))
        fit = fit_logistic(design, start)
        fault = inspect(fit, checks, held_out)
        if fault is None or not terms:
            return design, fit
        terms = without(terms, (fault.terms or fit.terms)[-1:])
