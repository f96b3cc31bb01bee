"""Stage 7's refits: every model of a composite, under each replicate's multipliers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fullcount import threads
from fullcount.arrays import Floats, Integers
from fullcount.estimation.composite import Composite
from fullcount.estimation.replicates import Bootstrap, design_bootstrap
from fullcount.estimation.residuals import fitted_rows, local_weights
from fullcount.models.design import Design
from fullcount.models.factor import Factor
from fullcount.models.logistic import LogisticLikelihood
from fullcount.models.mixed import LaplaceLikelihood
from fullcount.models.model import Model
from fullcount.models.optimiser import maximise
from fullcount.tables.codes import as_text
from fullcount.tables.disclosure import RARE, may_name
from fullcount.tables.loading import LoadedSurvey
from fullcount.tables.prepared import Survey

BATCH = 50


@dataclass(frozen=True)
class Refits:
    """How far each model's coefficients and area effects moved, with a row for each replicate.

    A refit that did not converge has NaN.
    """

    coefficients: list[Floats]
    effects: list[Floats]


def batches_of(replicates: int) -> list[tuple[int, int]]:
    """Each batch's first replicate, and the one after its last."""
    return [(low, min(low + BATCH, replicates)) for low in range(0, replicates, BATCH)]


def survey_bootstrap(survey: Survey, seed: int, damping: float) -> Bootstrap:
    """The bootstrap of a prepared survey. Without clusters, households or rows are the units."""
    design, frame = survey.design, survey.frame
    unit = design.cluster or design.household
    content = frame if unit else frame[sorted(frame)]
    strata, band = design.strata or (), design.hard_to_count
    return design_bootstrap(content, unit, strata, band, seed, damping, _level_names([survey]))


def _level_names(surveys: list[Survey]) -> Callable[[str, str], str]:
    """Name a stratum's level only if one of the surveys may."""
    strata = surveys[0].design.strata or ()
    named = {
        (column, level)
        for survey in surveys
        for column in strata
        for level, rows in survey.frame[column].value_counts().items()
        if may_name(rows, column in survey.declared, survey.threshold)
    }
    return lambda column, level: level if (column, level) in named else RARE


def shared_bootstraps(
    surveys: list[Survey], loaded: list[LoadedSurvey], seed: int, damping: float
) -> list[Bootstrap]:
    """Bootstraps that give a cluster the same multiplier in each survey that has it.

    Surveys whose clusters or strata are not the same columns are taken as independent.
    """
    design = surveys[0].design
    strata = design.strata or []
    band = design.hard_to_count if design.hard_to_count in strata else None
    if len(surveys) == 1 or not all(
        (survey.design.cluster, survey.design.strata) == (design.cluster, design.strata)
        and design.cluster in raw.frame
        and design.cluster not in survey.recipe.variables
        for survey, raw in zip(surveys, loaded, strict=True)
    ):
        return [survey_bootstrap(one, seed + n, damping) for n, one in enumerate(surveys)]
    own = [survey_bootstrap(survey, seed, damping) for survey in surveys]
    lists = []
    for survey, raw, bootstrap in zip(surveys, loaded, own, strict=True):
        first = np.unique(bootstrap.cluster, return_index=True)[1]
        labels = as_text(raw.frame[design.cluster].take(first)).to_pylist()
        lists.append(survey.frame[strata].take(first).assign(**{str(design.cluster): labels}))
    if all(np.array_equal(lists[0].to_numpy(), other.to_numpy()) for other in lists):
        return [replace(own[0], cluster=bootstrap.cluster) for bootstrap in own]
    joint = design_bootstrap(
        pd.concat(lists), design.cluster, strata, band, seed, damping, _level_names(surveys)
    )
    numbers = np.split(joint.cluster, np.cumsum([len(clusters) for clusters in lists])[:-1])
    return [replace(joint, cluster=n[one.cluster]) for n, one in zip(numbers, own, strict=True)]


def refit(
    composite: Composite, survey: Survey, bootstrap: Bootstrap, first: int, stop: int
) -> Refits:
    """Refit replicates `first` to `stop` - 1, with the terms and the area variance held fixed."""
    weights = [composite.weights, *(local_weights(survey, one.area) for one in composite.local)]
    with threads.serial_blas():
        fitters = [
            _Refitter(model, survey, own, bootstrap.cluster)
            for model, own in zip(composite.models, weights, strict=True)
        ]

        def replicate(number: int) -> list[tuple[Floats, Floats]]:
            multipliers = bootstrap.cluster_multipliers(number)
            return [fitter.moves(multipliers) for fitter in fitters]

        moves = list(zip(*threads.each(replicate, range(first, stop)), strict=True))
    return Refits(*([np.array([move[k] for move in model]) for model in moves] for k in (0, 1)))


class _Refitter:
    """Starts at the full fit, whose covariance is the preconditioner."""

    def __init__(
        self, model: Model, survey: Survey, weights: Floats | None, clusters: Integers
    ) -> None:
        area = model.area.column if model.area and model.sigma else None
        sample = fitted_rows(model, survey, weights, area)
        self.model, self.clusters = model, clusters[sample.source]
        self.design = Design(sample.rows, model.layout)
        kept = np.flatnonzero(model.covariance.diagonal())
        self.factor = Factor(len(model.beta), kept, np.eye(len(kept)))
        self.start, self.inverse = model.beta, model.covariance
        if model.sigma:
            self.start = np.append(model.beta, 2 * np.log(model.sigma))
            self.inverse = np.pad(model.covariance, (0, 1))

    def moves(self, multipliers: Floats) -> tuple[Floats, Floats]:
        model, rows = self.model, self.design.rows
        weights = rows.weights * multipliers[self.clusters]
        likelihood: LaplaceLikelihood | LogisticLikelihood
        if model.sigma:
            likelihood = LaplaceLikelihood(self.design, self.factor, model.effects, weights, True)
        else:
            likelihood = LogisticLikelihood(self.design, weights)
            likelihood.factor = self.factor
        best = maximise(likelihood, likelihood.at(self.start), self.inverse.dot, rows.tolerance)
        moved = best.point.parameters[: len(model.beta)] - model.beta
        effects = likelihood.effects if isinstance(likelihood, LaplaceLikelihood) else model.effects
        return moved if best.converged else moved * np.nan, effects - model.effects
