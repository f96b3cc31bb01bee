"""Stage 6: the tests and diagnostics of one model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.arrays import Floats
from fullcount.diagnostics.domains import DomainFit, domain_fit
from fullcount.diagnostics.goodness import Goodness, run_tests
from fullcount.diagnostics.influence import Influence, area_quantiles, summarise_patterns
from fullcount.diagnostics.pooling import Patterns
from fullcount.diagnostics.refits import Refit, code_for
from fullcount.models.model import Model
from fullcount.params.diagnostics import Diagnostics
from fullcount.selection.main_effects import ChosenEffects
from fullcount.tables.prepared import Survey
from fullcount.threads import serial_blas

WEIGHT_BINS = 40


@dataclass(frozen=True)
class Assessment:
    """How one model fits. It holds nothing about a single record or pattern.

    `folds` has the fixed model's error in each fold. `domains` and `out_of_fold` go in step, and
    `skipped` are the domains whose columns the survey lacks. `weights` summarises the
    respondents' coverage weights, and `weight_bins` is their histogram.
    """

    terms: tuple[str, ...]
    parameters: int
    goodness: Goodness
    prediction_error: float
    conditional_error: float
    folds: pd.DataFrame
    influence: Influence
    areas: pd.DataFrame
    domains: tuple[DomainFit, ...]
    out_of_fold: tuple[DomainFit, ...]
    skipped: tuple[tuple[str, ...], ...]
    weights: dict[str, float]
    weight_bins: pd.DataFrame


@dataclass(frozen=True)
class Assessments:
    """Each different model's assessment, under the names that it goes by. The selected is first."""

    models: dict[str, Assessment]

    @property
    def selected(self) -> Assessment:
        return next(iter(self.models.values()))

    def tests(self) -> pd.DataFrame:
        """Every model's tests, in one table."""
        tables = {name: one.goodness.tests for name, one in self.models.items()}
        return pd.concat(tables, names=["model"]).reset_index()


def collect_assessments(models: dict[str, Assessment]) -> Assessments:
    return Assessments(models)


def distinct_models(models: dict[str, Model]) -> list[list[str]]:
    """The names, in order, with those of identical models together."""
    same: dict[object, list[str]] = {}
    for name, model in models.items():
        terms = frozenset(frozenset(term) for term in model.model_terms)
        same.setdefault((terms, model.area is None), []).append(name)
    return list(same.values())


def assess_model(
    survey: Survey,
    effects: ChosenEffects,
    model: Model,
    refits: list[Refit],
    domains: list[list[str]],
    settings: Diagnostics,
    overcoverage: bool = False,
) -> Assessment:
    """`refits` are the model's, one for each fold. A weight is 1/p or, for overcoverage, p."""
    fitting, area = effects.coding.weights, survey.design.area
    with serial_blas():
        pooled = Patterns(model, code_for(survey, effects, [model]).rows, fitting is not None)
        goodness, influence = run_tests(pooled), summarise_patterns(pooled)
        inside, outside = model.predict(survey.frame), np.empty(len(survey.frame))
    for fold, refit in enumerate(refits):
        outside[effects.folds == fold] = refit.probability
    asked = [*([[area]] if area else []), *domains, *settings.domains]
    wanted = {frozenset(domain): tuple(dict.fromkeys(domain)) for domain in asked}.values()
    usable = [domain for domain in wanted if set(domain) <= set(survey.frame.columns)]

    def fits(probability: Floats) -> tuple[DomainFit, ...]:
        rate = settings.false_discovery_rate
        return tuple(domain_fit(survey, one, probability, fitting, rate) for one in usable)

    size = sum(refit.size for refit in refits)
    folds = [
        (n + 1, one.loss / one.size, one.conditional_loss / one.size, ", ".join(one.dropped))
        for n, one in enumerate(refits)
    ]
    return Assessment(
        tuple(model.terms),
        model.rank,
        goodness,
        sum(refit.loss for refit in refits) / size,
        sum(refit.conditional_loss for refit in refits) / size,
        pd.DataFrame(folds, columns=["fold", "prediction_error", "conditional_error", "dropped"]),
        influence,
        area_quantiles(model),
        fits(inside),
        fits(outside),
        tuple(domain for domain in wanted if domain not in usable),
        *weight_spread(inside if overcoverage else 1 / inside.clip(1e-100)),
    )


def weight_spread(weights: Floats) -> tuple[dict[str, float], pd.DataFrame]:
    """Summaries of the weights, and their histogram on a log scale."""
    median, high, top = np.quantile(weights, [0.5, 0.99, 1])
    figures = {
        "mean": weights.mean(),
        "sd": weights.std(),
        "median": median,
        "99%": high,
        "max": top,
    }
    counts, edges = np.histogram(np.log(weights.clip(1e-100)).round(9), WEIGHT_BINS)
    bins = pd.DataFrame({"weight": np.exp((edges[1:] + edges[:-1]) / 2), "respondents": counts})
    return {name: float(value) for name, value in figures.items()}, bins
