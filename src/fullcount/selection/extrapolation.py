"""Interactions whose slopes change the census's total in a way that the survey does not share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fullcount.arrays import Floats
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import fit_logistic
from fullcount.models.mixed import fit_mixed
from fullcount.models.model import Model
from fullcount.models.rows import Rows, sums_by
from fullcount.models.terms import Term
from fullcount.selection.sample import Sample
from fullcount.tables.prepared import Census, Survey

LEAST_MOVE = 0.01  # of the total
TIMES = 3.0
MOST_RECORDS = 1_000_000
LEAST_CHANCE = 1e-6


def extrapolated(
    model: Model, terms: Sequence[Term], sample: Sample, survey: Survey, census: Census
) -> Term | None:
    """The term, if any, that moves the sum of 1 / p far more in the census than in the survey.

    A sound term shifts weight among the records, and the survey is a sample of them. So the two
    moves differ by sampling error, unless the slope acts on values that the survey hardly holds.
    """
    models = [model, *(_without(model, term, sample.rows) for term in terms)]
    step, sums = -(-census.rows // MOST_RECORDS), np.zeros(len(models))
    for batch in census.batches(model.columns):
        sums += _inverses(models, batch.iloc[::step]).sum(axis=1)
    moves = sums[0] / sums[1:] - 1
    frame, design = survey.frame.take(sample.source), survey.design
    inverses = _inverses(models, frame)
    weights = frame[design.weight].to_numpy(np.float64) if design.weight else np.ones(len(frame))
    clusters = pd.factorize(frame[design.cluster] if design.cluster else frame.index)[0]
    for number in np.argsort(-np.abs(moves)):
        move, after, before = moves[number], inverses[0], inverses[number + 1]
        # The census is like all the rows in overcoverage, and like the counted ones otherwise.
        allowed = [LEAST_MOVE]
        for like in (weights, weights * sample.rows.outcome):
            own = like @ after / (like @ before) - 1
            error = np.linalg.norm(sums_by(clusters, like * (after - (1 + own) * before)))
            allowed.append(abs(own) + TIMES * error / (like @ before))
        if abs(move) > max(allowed):
            return terms[int(number)]
    return None


def _without(model: Model, term: Term, rows: Rows) -> Model:
    kept = [other for other in model.model_terms if not set(term) <= set(other)]
    design = Design(rows, Layout(model.variables, kept))
    fit = fit_logistic(design)
    return Model.from_fit(model.outcome, fit_mixed(design, fit) if model.area else fit, model.area)


def _inverses(models: list[Model], frame: pd.DataFrame) -> Floats:
    return np.array([1 / np.maximum(model.predict(frame), LEAST_CHANCE) for model in models])
