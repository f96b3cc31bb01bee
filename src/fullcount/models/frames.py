"""From a data frame and a formula to coded rows."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from operator import call
from typing import Any

import numpy as np
import pandas as pd

from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError, ParameterError
from fullcount.models import variables
from fullcount.models.cells import merged
from fullcount.models.rows import Rows, effective_weights
from fullcount.models.terms import Formula, is_hierarchical
from fullcount.models.variables import MAX_LEVELS, Variable, column_of
from fullcount.threads import each


def code_frame(
    frame: pd.DataFrame,
    formula: Formula,
    weights: str | None = None,
    design_weights: str | None = None,
    area: str | None = None,
    candidates: Sequence[Formula] = (),
) -> Rows:
    """Code the variables of a formula and its candidates, merging rows where that pays."""
    if formula.outcome is None:
        raise ParameterError("The formula has no outcome. Write it as `y ~ a + b`.")
    if frame.empty:
        raise DataError("The data have no rows.")
    formulas = [formula, *candidates]
    names = list(dict.fromkeys(name for one in formulas for term in one.terms for name in term))
    if formula.outcome in names:
        raise ParameterError(f"`{formula.outcome}` is both the outcome and a predictor. Drop one.")
    marked = frozenset[str]().union(*(one.categorical for one in formulas))
    powers = {name: power for one in formulas for name, power in one.powers.items()}
    # Without a term's parents, moving the origin of a slope would change the model.
    centred = is_hierarchical(formula.terms)
    for name in names:
        values = column_of(frame, powers.get(name, (name,))[0])
        if variables.is_number(values) and any(name in f.bare & f.categorical for f in formulas):
            raise ParameterError(
                f"`{name}` is written both as a number and as `C({name})`. Write it one way, or "
                "give one use a copy of the column."
            )

    def code(name: str) -> tuple[Variable, Integers | Floats]:
        column, power = powers.get(name, (name, 1))
        if name in powers or (name not in marked and variables.is_number(frame[name])):
            return variables.continuous(frame, name, column, power, centred)
        variable, codes = variables.categorical(frame, name)
        if len(variable.levels) > MAX_LEVELS:
            raise DataError(
                f"`{name}` has {len(variable.levels):,} levels, and the limit is {MAX_LEVELS:,}. "
                "Collapse it, or make it the random intercept."
            )
        return variable, codes

    jobs: list[Callable[[], Any]] = [
        partial(outcome_of, frame, formula.outcome),
        partial(weights_of, frame, weights, design_weights),
        *(partial(code, name) for name in names),
    ]
    outcome, row_weights, *coded = each(call, jobs)
    rows = Rows(
        {variable.name: variable for variable, _ in coded},
        {variable.name: values for variable, values in coded},
        outcome,
        row_weights,
    )
    cells = prod(len(variable.levels) or len(rows) for variable in rows.variables.values())
    if area is not None:
        variable, codes = variables.categorical(frame, area)
        rows, cells = rows.by_area(variable, codes)[0], cells * len(variable.levels)
    return merged(rows) if cells < len(rows) and design_weights is None else rows


def outcome_of(frame: pd.DataFrame, name: str) -> Floats:
    outcome = variables.numbers(frame, name).copy()
    if faults := np.count_nonzero((outcome != 0) & (outcome != 1)):
        raise DataError(f"The outcome `{name}` is not 0 or 1 in {faults:,} rows. Recode it.")
    return outcome


def weights_of(frame: pd.DataFrame, counts: str | None, design: str | None) -> Floats:
    if counts is not None and design is not None:
        raise ParameterError("Give `weights` or `design_weights`, not both.")
    name = design if counts is None else counts
    if name is None:
        return np.ones(len(frame))
    weights = variables.numbers(frame, name).copy()
    if faults := np.count_nonzero(weights < 0):
        raise DataError(f"The weight `{name}` is negative in {faults:,} rows. Correct them.")
    if not weights.any():
        raise DataError(f"The weight `{name}` is zero in every row. Name another column.")
    return weights if design is None else effective_weights(weights)
