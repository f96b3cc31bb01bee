"""The survey as coded rows, with its folds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fullcount.arrays import Flags, Floats, Integers
from fullcount.errors import DataError
from fullcount.models import variables
from fullcount.models.design import Design
from fullcount.models.factor import factorise
from fullcount.models.layout import Layout
from fullcount.models.rows import Rows, effective_weights
from fullcount.params.search import MainEffects
from fullcount.seeds import stream
from fullcount.sorting import ranks, stable_order
from fullcount.tables.disclosure import RARE, may_name
from fullcount.tables.prepared import Survey
from fullcount.threads import each

Merges = dict[str, list[list[str]]]

UNCARRIED = 0.02


@dataclass(frozen=True, eq=False)
class Coding:
    """How the survey becomes rows: its variables, the levels they share, the fit's weights."""

    names: tuple[str, ...]
    merges: Merges
    weights: Floats | None


@dataclass(frozen=True, eq=False)
class Sample:
    """Coded rows, and the place in the survey's frame from which each came."""

    rows: Rows
    source: Integers

    def part(self, chosen: Flags) -> Rows:
        """The rows chosen by a flag for each row of the survey's frame."""
        return self.rows.take(np.flatnonzero(chosen[self.source]))


def key_variables(survey: Survey, settings: MainEffects) -> list[str]:
    """The variables that are in every model."""
    return list(dict.fromkeys(filter(None, [*settings.forced, survey.design.hard_to_count])))


def first_coding(survey: Survey, settings: MainEffects) -> Coding:
    """Every variable, with the user's merges alone."""
    forced = key_variables(survey, settings)
    names = tuple(dict.fromkeys([*forced, *settings.candidates]))
    return Coding(names, survey.merges, _fitting_weights(survey, forced))


def code_survey(survey: Survey, coding: Coding) -> Sample:
    rows = _rows(survey, coding)
    if survey.design.area is None:
        return Sample(rows, np.arange(len(rows)))
    return Sample(*rows.by_area(*variables.categorical(survey.frame, survey.design.area)))


def numbered_by_content(frame: pd.DataFrame) -> Integers:
    """Number the rows as sampled units, so that the file's order changes nothing."""
    content = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return ranks(stable_order(content))


def deal_folds(survey: Survey, count: int, seed: int) -> Integers:
    """Each row's fold: clusters are shuffled within hard-to-count levels and dealt in turn."""
    frame, design = survey.frame, survey.design
    units: Integers
    if unit := design.cluster or design.household:
        units = np.unique(frame[unit].to_numpy(), return_inverse=True)[1]
    else:
        units = numbered_by_content(frame[sorted(frame)])
    size = int(units.max()) + 1
    if size < count:
        raise DataError(
            f"The survey has {size} sampled units (`{unit or 'rows'}`), too few for {count} folds. "
            "Check `design.cluster`, or lower `cross_validation.folds`."
        )
    order = stable_order(stream(seed, "folds").random(size))
    if design.hard_to_count is not None:
        levels = pd.factorize(frame[design.hard_to_count], sort=True)[0]
        band = np.zeros(size, dtype=np.int64)
        np.maximum.at(band, units, levels)
        order = order.take(stable_order(band.take(order)))
    folds = np.empty(size, dtype=np.int8)
    folds[order] = np.arange(size) % count
    return np.asarray(folds[units])


class Labels:
    """Levels as a message or a report may show them: rare, undeclared ones go unnamed."""

    def __init__(self, survey: Survey, names: Iterable[str]) -> None:
        self._withheld = {
            name: {
                label
                for label, rows in survey.frame[name].value_counts().items()
                if not may_name(rows, name in survey.declared, survey.threshold)
            }
            for name in names
            if not variables.is_number(survey.frame[name])
        }

    def group(self, name: str, labels: Sequence[str]) -> str:
        withheld = self._withheld.get(name, ())
        return " + ".join(dict.fromkeys(RARE if label in withheld else label for label in labels))

    def level(self, variable: variables.Variable, code: int) -> str:
        return self.group(variable.name, variable.labels_of(code))

    def merges(self, merges: Mapping[str, list[list[str]]]) -> str:
        return "; ".join(
            f"{name}: {self.group(name, group)}" for name in merges for group in merges[name]
        )


def _rows(survey: Survey, coding: Coding) -> Rows:
    frame = survey.frame
    stretch = _stretches(frame, survey.recipe.continuous)

    def code(name: str) -> tuple[variables.Variable, Integers | Floats]:
        if variables.is_number(frame[name]):
            variable, values = variables.continuous(frame, name, name)
            factor = stretch.get(name, 1.0)
            return replace(variable, scale=variable.scale / factor), values * factor
        variable, codes = variables.categorical(frame, name, coding.merges.get(name, []))
        return variables.with_commonest_reference(variable, codes), codes

    coded = each(code, coding.names)
    return Rows(
        {variable.name: variable for variable, _ in coded},
        {variable.name: values for variable, values in coded},
        frame[survey.outcome].to_numpy(np.float64),
        np.ones(len(frame)) if coding.weights is None else coding.weights,
    )


def _stretches(frame: pd.DataFrame, continuous: Sequence[str]) -> dict[str, float]:
    """How much finer than its standard deviation the unit of a polynomial's variable is.

    A year and its square are all but collinear, though an age and its square, which give the
    same model, are not. So each is measured in the spread that the other leaves it, and the
    limits on coefficients and their errors do not depend on the origin.
    """
    values = frame[list(continuous)].iloc[:: 1 + len(frame) // 500].to_numpy()
    stretch: dict[str, float] = {}
    for name, x in zip(continuous, values.T, strict=True):
        if len(np.unique(x)) < 8:  # a few points lie on a cubic by chance
            continue
        powers = np.linalg.qr(np.vander((x - x.mean()) / x.std(), 4, increasing=True))[0]
        centred = values - values.mean(axis=0)
        parts, totals = (powers.T @ centred) ** 2, (centred**2).sum(axis=0)
        for other, part, total in zip(continuous, parts.T, totals, strict=True):
            if (curved := part[2:].sum()) > 1e-9 * total and total - part.sum() < 1e-3 * curved:
                factor = 2.0 ** round(np.log2(total / curved) / 2)
                stretch |= {one: max(factor, stretch.get(one, 1.0)) for one in (name, other)}
    return stretch


def _fitting_weights(survey: Survey, forced: list[str]) -> Floats | None:
    """The design weights, by default less the part that the key variables carry.

    Dividing weights by a function of the model's own variables leaves the fit consistent and
    makes it more precise (Pfeffermann and Sverchkov). What is left may be too little to matter.
    """
    design = survey.design
    if design.weight is None or design.weighted is False:
        return None
    weights = survey.frame[design.weight].to_numpy()
    if design.weighted:
        return effective_weights(weights)
    rows = _rows(survey, Coding(tuple(forced), survey.merges, None))
    keys = Design(rows, Layout(rows.variables, [(name,) for name in forced]))
    used = (weights > 0).astype(np.float64)
    logs = np.log(weights / weights.max(), where=weights > 0, out=np.zeros(len(weights)))
    logs -= keys.predictor(factorise(keys.gram(used)).solve(keys.totals(logs)))
    left = used * np.exp(logs)
    return effective_weights(left) if left.std() > UNCARRIED * left.mean() else None
