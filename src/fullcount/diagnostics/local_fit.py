"""Stage 8's search for areas that the model does not fit.

Each area gets a likelihood-ratio test of its own offsets for the levels of each categorical
variable, and one of its overall level against the other areas'. All allow for clustering.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chdtri, expit, stdtr

from fullcount.arrays import Floats, Integers
from fullcount.estimation.composite import Composite
from fullcount.estimation.residuals import Residuals, cell_numbers, fitted_rows
from fullcount.models.area_kernels import area_modes
from fullcount.models.blocks import Block
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import fit_logistic
from fullcount.models.mixed import fit_mixed
from fullcount.models.model import ESTIMABLE, Model
from fullcount.models.rows import Rows, sums_by
from fullcount.models.terms import Term
from fullcount.params.estimation import LocalFit
from fullcount.params.search import Checks
from fullcount.selection.checks import inspect
from fullcount.sorting import stable_order
from fullcount.tables.prepared import Survey
from fullcount.threads import each, serial_blas

OVERALL = "(overall level)"
LEAST_CLUSTERS = 3
LEAST_ROWS = 20
CLOSER_LOOKS = 5  # areas, for each variable, whose leverage is allowed for
FLAT = 1e4  # a variance that leaves an offset free, yet finite in a cell with one outcome
TESTS = ["area", "variable", "respondents", "statistic", "df", "p_value"]


@dataclass(frozen=True)
class Misfit:
    """A flagged area, the variables that it fails on, and why it can have no local model, if so."""

    area: str
    variables: tuple[str, ...]
    p_value: float
    obstacle: str = ""


@dataclass(frozen=True)
class Misfits:
    """The flagged areas, worst first, and each area's worst test. `limit` is the p-value to beat.

    `without` has the same terms, or failing that the main effects, refitted without the areas that
    can have a local model. `influence` is the largest share by which it moves another area's total.
    `more` says that the search stopped at `most_areas`.
    """

    flagged: tuple[Misfit, ...]
    tests: pd.DataFrame
    limit: float
    without: Composite | None = None
    influence: float = 0.0
    more: bool = False

    @property
    def modelled(self) -> list[Misfit]:
        return [misfit for misfit in self.flagged if not misfit.obstacle]


def find_misfits(
    composite: Composite, survey: Survey, settings: LocalFit, checks: Checks, overcoverage: bool
) -> Misfits:
    """Flag the worst area, refit without it so that it casts no blame on others, and repeat.

    The search uses the main effects alone, since an interaction with region, say, may have been
    selected only to chase a failed area. What it finds, the chosen model must confirm.
    """
    if composite.area is None or survey.frame[composite.area].nunique() < 2:
        return Misfits((), pd.DataFrame(columns=TESTS), settings.level)
    flagged: list[Misfit] = []
    left_out: list[str] = []
    lines, without = [], None
    with serial_blas():
        whole = chosen = Residuals.of(composite, survey)
        main_effects = [term for term in composite.main.model_terms if len(term) == 1]
        while True:
            simple = None
            if len(main_effects) < len(composite.main.model_terms):
                simple = _refit(composite, main_effects, survey, left_out, checks)
            tests = area_tests(Residuals.of(simple, survey) if simple else chosen)
            limit = settings.level / max(len(tests), 1)
            tests = tests[~tests["area"].isin([misfit.area for misfit in flagged])]
            failed = tests[tests["p_value"] < limit]
            if simple and len(failed):
                again = failed[TESTS[:2]].merge(area_tests(chosen), "left")["p_value"].to_numpy()
                failed = failed[again < settings.level / len(failed)]
            if not len(failed) or len(flagged) == settings.most_areas:
                break
            own = failed[failed["area"] == failed["area"].iloc[0]]
            area, names = own["area"].iloc[0], tuple(n for n in own["variable"] if n != OVERALL)
            flagged.append(Misfit(area, names, own["p_value"].iloc[0], _obstacle(whole, area)))
            lines.append(own[:1])
            if not flagged[-1].obstacle:
                left_out.append(area)
                without = _refit(composite, composite.main.model_terms, survey, left_out, checks)
                without = without or _refit(composite, main_effects, survey, left_out, checks)
                chosen = Residuals.of(without, survey) if without else chosen
    if without and not _speaks_for(without.main, whole.rows):
        without = None
    table = pd.concat([*lines, tests.drop_duplicates("area")], ignore_index=True)
    failed_on = {name for misfit in flagged for name in misfit.variables}
    influence = _influence(whole, chosen, failed_on, overcoverage) if without else 0.0
    return Misfits(tuple(flagged), table, limit, without, influence, len(failed) > 0)


def area_tests(residuals: Residuals) -> pd.DataFrame:
    """Every area's tests, the smallest p-value first."""
    rows = residuals.rows
    assert rows.area is not None and rows.areas is not None
    count = len(rows.area.levels)
    noise = sums_by(rows.areas, residuals.variance * rows.weights, count)
    # Weights under which each area's likelihood has the right curvature, clustering aside.
    honest = sums_by(rows.areas, residuals.variance, count) / np.maximum(noise, 1e-300)
    weights = rows.weights * honest[rows.areas]
    names = [name for name, variable in rows.variables.items() if len(variable.levels) > 1]
    results = each(lambda name: _contrasts(residuals, name, weights), names)
    areas = {"area": rows.area.levels, "respondents": np.diff(rows.area_starts)}
    tests = pd.concat(
        pd.DataFrame({"variable": name, **areas, **dict(zip(TESTS[3:], result, strict=True))})
        for name, result in zip(
            [*names, OVERALL], [*results, _level(residuals, weights)], strict=True
        )
    )
    return tests[tests["df"] > 0].sort_values(["p_value", "statistic"], ascending=[True, False])[
        TESTS
    ]


def _contrasts(residuals: Residuals, name: str, weights: Floats) -> tuple[Floats, Floats, Floats]:
    rows = residuals.rows
    assert rows.areas is not None
    codes, shape = rows.columns[name], (len(rows.area_starts) - 1, len(rows.variables[name].levels))
    effects = residuals.design_effects([codes], codes, shape[1])
    pooled = np.average(effects, weights=sums_by(codes, residuals.variance, shape[1]))
    weights = weights / np.maximum(effects, pooled)[codes]
    shifts = _offsets(rows.area_starts, residuals.eta, rows.outcome, weights)[0]
    eta = residuals.eta + shifts[rows.areas]
    cells = rows.areas.astype(np.int64) * shape[1] + codes
    order = stable_order(cells)
    starts = np.append(0, np.bincount(cells, minlength=shape[0] * shape[1]).cumsum())
    gains, information = _gains(starts, *(x.take(order) for x in (eta, rows.outcome, weights)))
    statistic = gains.reshape(shape).sum(axis=1)
    df = np.count_nonzero(information.reshape(shape), axis=1) - 1
    if not len(tested := np.flatnonzero(df > 0)):
        return statistic, df, np.ones(len(df))
    # Where every area departs a little, only one that stands out from the rest is local.
    excess = statistic[tested] / chdtri(df[tested], 0.5)
    statistic /= max(1.0, np.median(excess) * (1 - 2 / np.sqrt(len(tested))))
    for area in tested[np.argsort(-excess)[:CLOSER_LOOKS]]:
        statistic[area] *= _masking(residuals, name, area, eta)
    return statistic, df, chdtrc(np.maximum(df, 1), statistic)


def _masking(residuals: Residuals, name: str, area: int, eta: Floats) -> float:
    """By how much the area's own pull on the coefficients has shrunk its score statistic."""
    starts = residuals.rows.area_starts
    inside = np.arange(starts[area], starts[area + 1])
    rows, p = residuals.rows.take(inside), expit(eta[inside])
    levels, codes = np.unique(rows.columns[name], return_inverse=True)
    block = Block.indicators(codes.astype(np.uint16), len(levels))
    cross = Design(rows, residuals.model.layout).cross([block], rows.weights * p * (1 - p))
    root = np.sqrt(cross[:, 0])
    cross = (cross - np.outer(cross[:, 0], cross.sum(axis=0)) / cross[:, 0].sum()) / root[:, None]
    leverages, directions = np.linalg.eigh(cross @ residuals.model.covariance @ cross.T)
    squares = (sums_by(codes, rows.weights * (rows.outcome - p)) / root @ directions) ** 2 + 1e-300
    return float(np.average(1 / np.maximum(1 - leverages, 0.1), weights=squares))


def _level(residuals: Residuals, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each area's signed root deviance, against the spread that the other areas show."""
    rows = residuals.rows
    assert rows.areas is not None
    eta, count = residuals.design.predictor(residuals.model.beta), len(rows.area_starts) - 1
    weights = weights / residuals.clustering
    gains, information = _gains(rows.area_starts, eta, rows.outcome, weights)
    sampled = information > 0
    excess, others = gains - sampled, np.count_nonzero(sampled) - 1
    if others < 3:
        return gains, np.zeros(count), np.ones(count)
    spread = np.maximum(excess.sum() - excess, 0) / (information.sum() - information)
    statistic = gains / (1 + spread * information)
    return statistic, sampled.astype(np.float64), 2 * stdtr(others - 1, -np.sqrt(statistic))


def _offsets(
    starts: Integers, eta: Floats, y: Floats, weights: Floats, variance: float = FLAT
) -> tuple[Floats, Floats]:
    """For rows in order of their cell, the shift in the predictor that fits each cell best, and
    there the cell's log likelihood and information."""
    shifts, sums = np.zeros(len(starts) - 1), np.empty((len(starts) - 1, 3))
    area_modes(starts, eta, y, weights, variance, shifts, sums, *np.empty((2, len(y))))
    return shifts, sums.T[:2]


def _gains(starts: Integers, eta: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The deviance that each cell's own offset removes, with Williams's correction for thin
    cells, and the cell's information."""
    before, information = _offsets(starts, eta, y, weights, variance=0.0)[1]
    gains = 2 * (_offsets(starts, eta, y, weights)[1][0] - before)
    return np.maximum(gains, 0) * information / (information + 1 / 6), information


def _obstacle(residuals: Residuals, area: str) -> str:
    rows = residuals.rows
    assert rows.area is not None
    inside = rows.areas == rows.area.levels.index(area)
    if residuals.units and len(np.unique(residuals.units[0][inside])) < LEAST_CLUSTERS:
        return f"it has fewer than {LEAST_CLUSTERS} clusters"
    return "" if np.ptp(rows.outcome[inside]) else "all its respondents have the same outcome"


def _refit(
    composite: Composite, terms: Sequence[Term], survey: Survey, left_out: list[str], checks: Checks
) -> Composite | None:
    """These terms without those areas, unless the fit is unsound."""
    model, kept = composite.main, ~survey.frame[composite.area].isin(left_out).to_numpy()
    weights = kept * (1.0 if composite.weights is None else composite.weights)
    if not weights.any():
        return None
    rows = fitted_rows(model, survey, weights, composite.area).rows
    design = Design(rows, Layout(model.variables, terms))
    fit = fit_logistic(design)
    if model.area is not None and inspect(fit, checks) is None:
        fit = fit_mixed(design, fit)
    if inspect(fit, checks):
        return None
    return Composite(Model.from_fit(model.outcome, fit, model.area), composite.area, weights)


def _speaks_for(model: Model, rows: Rows) -> bool:
    """It does not if, say, an area that was left out is the only one of its region."""
    return bool(np.abs(Design(rows, model.layout).predictor(model.probe)).max() <= ESTIMABLE)


def _influence(whole: Residuals, rest: Residuals, names: set[str], overcoverage: bool) -> float:
    """The largest move in another area's total, overall or at a level of a variable that failed.

    Area effects can hold an area's total still while its parts move. The respondents stand in for
    their areas' census records.
    """
    rows, before = rest.rows, np.empty(len(whole.survey.frame))
    assert rows.areas is not None
    before[whole.source] = whole.eta
    weights = [expit(eta) ** (1 if overcoverage else -1) for eta in (before[rest.source], rest.eta)]
    largest = 0.0
    for keys in [[], *([rows.columns[name]] for name in names)]:
        cells = cell_numbers([rows.areas, *keys], len(rows))
        old, new = (sums_by(cells, rows.outcome * weight) for weight in weights)
        largest = np.abs(new / np.maximum(old, 1) - 1).max(initial=largest, where=old >= LEAST_ROWS)
    return float(largest)
