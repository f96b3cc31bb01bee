"""The published tables, with standard errors from refits on bootstrap replicates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from fullcount.arrays import Flags, Floats, Integers
from fullcount.errors import ConvergenceError, DataError
from fullcount.imputation.alignment import PRIOR, align, discount, unsampled_weight
from fullcount.imputation.comparison import OutOfFold
from fullcount.imputation.completion import Completion
from fullcount.imputation.methods import TABULAR, Classifiers, fit_method
from fullcount.imputation.model import ImputationModel
from fullcount.imputation.patterns import add_up, class_totals, distinct, locate
from fullcount.imputation.records import Records, Sample, Scheme
from fullcount.params.imputation import Alignment, ImputationVariance, Methods
from fullcount.threads import each, serial_blas

PARTS = 4
MOST_FAILED = 0.05
NEXT_TO_NONE = 0.01  # an expected count


@dataclass(frozen=True)
class Refits:
    """How far each refit moves the expected counts of every table's rows, laid end to end.

    `in_sample` is the move if the model is aligned by its own residuals instead of out-of-fold
    ones. Replicates hold that correction fixed, so its size counts as its error.
    """

    replicates: NDArray[np.float32]
    seeds: NDArray[np.float32]
    in_sample: Floats
    failed: int


@dataclass(frozen=True)
class Estimates:
    """The tables by name, and in `draws` how far each rule of drawing lands from expectation."""

    tables: dict[str, pd.DataFrame]
    draws: pd.DataFrame
    replicates: int
    failed: int
    degrees_of_freedom: int
    warnings: list[str]


def domains_of(scheme: Scheme, cells: Integers, by: list[str]) -> tuple[Integers, Integers]:
    """Return a table's domains, and the domain of each cell."""
    return distinct(cells[:, [scheme.crossed.index(name) for name in by]])


def by_class(scheme: Scheme, by: list[str], domains: Integers) -> pd.DataFrame:
    """The labels of a table with a row for each domain and class."""
    size = len(scheme.classes)
    codes = np.column_stack([domains.repeat(size, 0), np.tile(np.arange(size), len(domains))])
    return scheme.labels([*by, scheme.target], codes)


def refit(
    records: Records,
    model: ImputationModel,
    completion: Completion,
    predicted: OutOfFold,
    methods: Methods,
    alignment: Alignment,
    variance: ImputationVariance,
    seed: int,
    part: int,
    classifiers: Classifiers = None,
) -> Refits:
    """Refit on every `PARTS`-th replicate from `part`, and likewise from other seeds.

    Nothing is drawn or reseeded inside a replicate, where undoing the damping would inflate it.
    """
    scheme, method, patterns = records.scheme, model.fit.method, completion.patterns
    sample, outside = records.sample, unsampled_weight(records.sample, records.rows)
    discounts = discount(model.fit, scheme, sample, outside, predicted.fitted)
    cell = locate(completion.cells, patterns[:, scheme.columns(scheme.crossed)])
    tables = [domains_of(scheme, completion.cells, by) for by in scheme.tables.values()]

    def by_table(cells: Floats) -> Floats:
        return np.concatenate([add_up(place, cells, len(d)).ravel() for d, place in tables])

    def expected(fitted: ImputationModel) -> Floats:
        counts = fitted.probabilities(patterns) * completion.pattern_weight[:, None]
        return by_table(add_up(cell, counts, len(completion.cells)))

    def moved(job: tuple[int | None, int]) -> NDArray[np.float32] | None:
        number, start = job
        scale = 1.0 if number is None else sample.bootstrap.multipliers(number)
        weight = sample.design_weight * scale
        try:
            fit = fit_method(method, scheme, sample, weight, methods, start, classifiers, model.fit)
            margins = align(
                fit, scheme, sample, outside * scale, alignment, discounts, model.alignment
            )
        except ConvergenceError:
            return None
        again = ImputationModel(scheme, fit, margins)
        return ((expected(again) - centre) * ratio).astype(np.float32)

    def stacked(jobs: list[tuple[int | None, int]]) -> NDArray[np.float32]:
        with serial_blas():
            found = [result for result in each(moved, jobs) if result is not None]
        return np.array(found, np.float32).reshape(len(found), len(centre))

    centre, ratio = expected(model), by_table(completion.expected)
    ratio = np.divide(ratio, centre, np.ones(len(centre)), where=centre > 1)  # 1, unless sampled
    numbers = range(part, variance.replicates or (200 if method in TABULAR else 30), PARTS)
    replicates = stacked([(number, seed) for number in numbers])
    others = range(part, variance.seeds if model.fit.network else 0, PARTS)
    seeds = stacked([(None, seed + 1 + other) for other in others])
    plain = align(model.fit, scheme, sample, outside, alignment) if part == 0 else model.alignment
    in_sample = (expected(ImputationModel(scheme, model.fit, plain)) - centre) * ratio
    return Refits(replicates, seeds, in_sample, len(numbers) - len(replicates))


def estimate_tables(
    records: Records,
    model: ImputationModel,
    completion: Completion,
    predicted: OutOfFold,
    refits: list[Refits],
) -> Estimates:
    """Add up the tables. An estimate is the observed count plus the imputed count."""
    scheme, bootstrap, size = records.scheme, records.sample.bootstrap, len(records.scheme.classes)
    replicates = np.concatenate([part.replicates for part in refits])
    failed = sum(part.failed for part in refits)
    if failed > MOST_FAILED * (failed + len(replicates)):
        raise DataError(
            f"{failed} of {failed + len(replicates)} refits did not converge. Group the levels of "
            "the finest predictors, or name another method in `methods.use`."
        )
    seeds = np.concatenate([np.zeros((1, replicates.shape[1])), *(part.seeds for part in refits)])
    sampling = bootstrap.variance(replicates).astype(float)
    spread = seeds.std(0, ddof=1) if len(seeds) > 1 else None
    freedom = min(len(replicates) - 1, bootstrap.degrees_of_freedom)
    fraction = completion.expected % 1
    drawing = {
        "balanced": np.minimum(fraction * (1 - fraction), completion.scatter),
        "independent": completion.scatter,
        "mode": 0 * completion.scatter,
    }
    cell = locate(completion.cells, completion.patterns[:, scheme.columns(scheme.crossed)])
    allowed = scheme.allowed(completion.patterns) * completion.pattern_weight[:, None]
    sums = {"observed": completion.observed, "expected": completion.expected}
    sums |= {"scatter": completion.scatter, "drawing": drawing[completion.draw]}
    sums["eligible"] = add_up(cell, allowed, len(completion.cells))
    tables, draws, warnings, first = {}, [], [], 0
    for number, (name, by) in enumerate(scheme.tables.items()):
        domains, place = domains_of(scheme, completion.cells, by)
        rows = slice(first, first := first + len(domains) * size)
        total = {k: add_up(place, v, len(domains)) for k, v in (sums | completion.drawn).items()}
        home = locate(domains, records.sample.codes[:, scheme.columns(by)])
        aligned = np.full(len(domains), model.alignment is not None)
        misfit = np.zeros((len(domains), size))
        if model.alignment and by:
            aligned = locate(model.alignment.cells[number], domains) >= 0
            misfit[~aligned] = _misfit(records, predicted.aligned, home, aligned)
        misfit *= total["scatter"] ** 2
        # Replicates see no error in a class that the survey lacks. The prior's variance does.
        surveyed = class_totals(home, records.sample.target, None, misfit.shape)
        misfit[aligned] = (PRIOR * (total["expected"] / (surveyed + PRIOR)) ** 2)[aligned]
        misfit += refits[0].in_sample[rows].reshape(-1, size) ** 2
        plausible, doubt = _missed(records.sample, total["expected"], total["eligible"], surveyed)
        misfit += doubt
        parts = {
            "model_variance": sampling[rows].reshape(-1, size),
            "scatter_variance": total["scatter"],
            "draw_variance": total["drawing"],
            "misfit_variance": misfit,
        }
        observed, imputed, error = (
            total["observed"],
            total[completion.draw],
            sum(parts.values()) ** 0.5,
        )
        lower, upper = _limits(imputed, plausible, stdtrit(freedom, 0.975) * error)
        columns = {
            "observed": observed,
            "imputed": imputed,
            "estimate": observed + imputed,
            "standard_error": error,
            "lower": observed + lower,
            "upper": observed + upper,
            "expected": observed + total["expected"],
        }
        frame = by_class(scheme, by, domains)
        frame = frame.assign(**{key: value.ravel() for key, value in (columns | parts).items()})
        if spread is not None:
            frame["seed_spread"] = spread[rows]
        frame["survey_records"] = np.bincount(home, minlength=len(domains)).repeat(size)
        tables[name] = frame.assign(aligned=aligned.repeat(size))
        others = np.mean(error**2 - total["drawing"])
        for rule in completion.drawn:
            square = np.mean((total[rule] - total["expected"]) ** 2)
            draws.append((name, rule, np.sqrt(square), square / max(square + others, 1e-300)))
        warnings += _warnings(model, name, by, aligned)
    if completion.draw == "mode":
        warnings.append("The mode biases the tables against rare classes, and no error shows it.")
    if records.coverage_weighted:
        warnings.append("The errors take the coverage weights as known, and leave out their error.")
    names = ["table", "rule", "distance", "share_of_error"]
    comparison = pd.DataFrame(draws, columns=names)
    return Estimates(tables, comparison, len(replicates), failed, freedom, warnings)


def _limits(imputed: Floats, expected: Floats, reach: Floats) -> tuple[Floats, Floats]:
    """Wilson's limits for each class's part of a domain's imputed records.

    They come to `imputed` plus or minus `reach` for a common class. For a rare one they lean
    upwards, since a survey that finds too few of it also finds too small an error.
    """
    size = np.maximum(expected.sum(1, keepdims=True), 1e-100)
    share = np.clip(imputed / size, 0, 1)
    spread = reach**2 / np.maximum(expected * (size - expected), 1e-12)
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    lower, upper = (size * (share + spread / 2 + side) / (1 + spread) for side in (-half, half))
    return np.clip(lower, 0, imputed), np.maximum(upper, imputed)


def _missed(
    sample: Sample, expected: Floats, eligible: Floats, surveyed: Floats
) -> tuple[Floats, Floats]:
    """Allow for the classes that a domain could have, but to which the method gives no chance.

    Such a class might hold its overall share of the `eligible` records, or half a survey record's
    worth if that is less, at the other classes' cost. Return the counts with that allowance, and
    its variance.
    """
    weight = np.bincount(sample.target, sample.design_weight, expected.shape[1])
    overall = weight / weight.sum() + PRIOR / len(sample.target)
    share = 1 / (1 / overall + surveyed.sum(1, keepdims=True) / PRIOR)
    missed = np.where(expected < NEXT_TO_NONE, eligible * share, 0)
    variance = missed + missed**2 / PRIOR
    size = np.maximum(expected.sum(1, keepdims=True), 1e-100)
    variance += (expected / size) ** 2 * variance.sum(1, keepdims=True)
    return (expected + missed) * size / (size + missed.sum(1, keepdims=True)), variance


def _misfit(records: Records, predicted: Floats, home: Integers, aligned: Flags) -> Floats:
    """For each class, the variance of the logit by which the domains not aligned are off.

    It is a moment estimate from products of different records' out-of-fold residuals in a domain.
    """
    rows = ~aligned[home]
    weight, chances = unsampled_weight(records.sample, records.rows)[rows, None], predicted[rows]
    residuals = np.eye(chances.shape[1])[records.sample.target[rows]] - chances
    found, possible = (
        (add_up(home[rows], weight * x, len(aligned)) ** 2).sum(0) - ((weight * x) ** 2).sum(0)
        for x in (residuals, chances * (1 - chances))
    )
    usable = possible > 1e-9 * np.sum(weight**2)
    return np.asarray(np.clip(np.divide(found, possible, 0.0 * found, where=usable), 0, 4))


def _warnings(model: ImputationModel, table: str, by: list[str], aligned: Flags) -> list[str]:
    warnings = []
    if unseen := [name for name in by if name not in model.fit.seen(model.scheme)]:
        kept = "only through the alignment of this table" if aligned.any() else "not at all"
        warnings.append(
            f"Table {table} uses {', '.join(f'`{name}`' for name in unseen)}, which the imputer "
            f"did not see. The imputed values keep that association {kept}."
        )
    if model.alignment and not aligned.all():
        warnings.append(
            f"In table {table}, {int((~aligned).sum()):,} of {len(aligned):,} domains have too "
            "few survey records to be aligned. Their estimates rest on the model, and their "
            "errors include its average misfit in such domains."
        )
    return warnings
