"""Census records through their models to weights: w = g / p."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.arrays import Flags, Floats, Integers
from fullcount.errors import DataError
from fullcount.estimation.composite import Composite
from fullcount.models.design import BLOCK_CELLS, Design
from fullcount.models.loss import conditional_predictor
from fullcount.models.model import ESTIMABLE, Model, NotEstimableError
from fullcount.models.rows import Rows
from fullcount.models.variables import Variable
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.tables.disclosure import MAX_NAMED, RARE, may_name
from fullcount.tables.prepared import Census

LARGEST_LOG_ODDS = 60.0


@dataclass(frozen=True, eq=False)
class Coverage:
    """A composite, and the census as its own recipe codes it. It gives g, or else p."""

    composite: Composite
    census: Census
    overcoverage: bool = False
    threshold: int = DISCLOSURE_THRESHOLD


@dataclass(frozen=True, eq=False)
class Part:
    """One model's share in some records' p or g.

    `side` numbers its coverage, and `number` its place among that composite's models. `odds` are
    against the outcome. `areas` are the model's own codes, -1 for an area that it lacks.
    """

    side: int
    number: int
    share: float
    design: Design
    odds: Floats
    areas: Integers | None


@dataclass(frozen=True, eq=False)
class Scored:
    """The records at `rows` of a batch, which the same models score.

    `frames` has their columns for each coverage. `chances` has each coverage's probabilities.
    """

    rows: Integers | slice
    frames: list[pd.DataFrame]
    parts: list[Part]
    chances: list[Floats]
    correct: Floats
    weights: Floats
    unsampled: Flags


def score(
    sides: Sequence[Coverage], frames: Sequence[pd.DataFrame], dependence: float = 1.0
) -> list[Scored]:
    """Weight one batch. `dependence` multiplies the odds of being missed."""
    places = [_local_places(side.composite, f) for side, f in zip(sides, frames, strict=True)]
    if not any(place.any() for place in places):
        return [_score(sides, list(frames), slice(None), [0] * len(sides), dependence)]
    keys = np.ravel_multi_index(places, [len(side.composite.models) for side in sides])
    pieces = []
    for key in np.flatnonzero(np.bincount(keys)):
        rows = np.flatnonzero(keys == key)
        numbers = [int(place[rows[0]]) for place in places]
        pieces.append(_score(sides, [f.take(rows) for f in frames], rows, numbers, dependence))
    return pieces


def _local_places(composite: Composite, frame: pd.DataFrame) -> Integers:
    """The number of each record's local model, or 0."""
    if composite.area is None or not composite.local:
        return np.zeros(len(frame), dtype=np.int32)
    areas = tuple(local.area for local in composite.local)
    return Variable(composite.area, composite.area, areas).lookup(frame) + 1


def _score(
    sides: Sequence[Coverage],
    frames: list[pd.DataFrame],
    rows: Integers | slice,
    numbers: list[int],
    dependence: float,
) -> Scored:
    size = len(frames[0])
    parts, chances, unsampled = [], [], np.zeros(size, dtype=bool)
    correct, inflation = np.ones(size), np.ones(size)
    for index, (side, frame, number) in enumerate(zip(sides, frames, numbers, strict=True)):
        share = side.composite.local[number - 1].share if number else 0.0
        chance = np.zeros(size)
        for place, portion in {number: share, 0: 1 - share}.items():
            model = side.composite.models[place]
            design = design_on(model, frame)
            _refuse_new_cells(model, design, frame, side)
            eta, areas = log_odds(model, design, frame)
            if areas is not None and not number:
                unsampled |= ~np.append(model.area_information > 0, False)[areas]
            if not eta.min() > -LARGEST_LOG_ODDS:
                raise DataError(
                    "The model gives some census records no chance at all. Check that each "
                    "continuous variable has the same units in the census as in the survey."
                )
            parts.append(Part(index, place, portion, design, np.exp(-eta), areas))
            chance += portion / (1 + parts[-1].odds)
        chances.append(chance)
        if side.overcoverage:
            correct = chance
        else:
            inflation = 1 / chance if dependence == 1 else 1 + dependence * (1 / chance - 1)
    return Scored(rows, frames, parts, chances, correct, correct * inflation, unsampled)


def design_on(model: Model, frame: pd.DataFrame) -> Design:
    """Blocks that do not depend on the batch's size, so that no weight does."""
    columns = {name: variable.encode(frame) for name, variable in model.variables.items()}
    blank = np.broadcast_to(0.0, len(frame))
    return Design(Rows(model.variables, columns, blank, blank), model.layout, BLOCK_CELLS)


def log_odds(model: Model, design: Design, frame: pd.DataFrame) -> tuple[Floats, Integers | None]:
    """The logit of each row's probability, and its area as the model codes it."""
    eta = design.predictor(model.beta)
    if model.area is None:
        return eta, None
    areas, sampled = model.area.lookup(frame), model.area_information > 0
    return conditional_predictor(eta, areas, model.sigma, model.effects, sampled), areas


def _refuse_new_cells(model: Model, design: Design, frame: pd.DataFrame, side: Coverage) -> None:
    """Pass on the model's own refusal, with the cells named where their levels may be."""
    if not model.probe.any():
        return
    records = frame[np.abs(design.predictor(model.probe)) > ESTIMABLE]
    if not len(records):
        return

    def shown(column: str, level: str) -> str:
        rows = side.census.counts[column][side.census.levels[column].index(level)]
        return f"{column} = {level if may_name(rows, False, side.threshold) else RARE}"

    try:
        model.design(records)
    except NotEstimableError as fault:
        term = dict(zip(model.terms, model.model_terms, strict=True))[fault.terms[0]]
        columns = [model.variables[name].column for name in term if model.variables[name].levels]
        if columns:
            fault.details = cells = records[columns].drop_duplicates().sort_values(columns)
            first = cells.values[:MAX_NAMED]
            named = [", ".join(map(shown, columns, cell, strict=True)) for cell in first]
            fault.args = (f"The census has new cells ({'; '.join(named)}). {fault}",)
        raise
