"""Comparing the methods on the same folds, and choosing one."""

import time
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from fullcount.arrays import Floats, Integers
from fullcount.errors import ConvergenceError, DataError
from fullcount.imputation.alignment import align, unsampled_weight
from fullcount.imputation.methods import Classifiers, candidates, fit_method, variables
from fullcount.imputation.records import WHOLE, Records, Sample
from fullcount.imputation.scores import HeldOut, score
from fullcount.params.imputation import Alignment, Folds, Methods
from fullcount.seeds import stream
from fullcount.threads import each, serial_blas

TUNING = ["method", "fold", "width", "dropout", "learning_rate", "epochs", "held_out_loss"]


@dataclass(frozen=True)
class OutOfFold:
    """Test records' probabilities: as the method gives them, and as they would be drawn from."""

    fitted: Floats
    aligned: Floats


@dataclass(frozen=True)
class Fold:
    """Every method's results on one test fold, whose records are `rows` of the sample.

    The scores are those of each method before alignment. `failures` says why one has no results.
    """

    rows: Integers
    scores: pd.DataFrame
    contributions: pd.DataFrame
    tuning: pd.DataFrame
    seconds: dict[str, float]
    predicted: dict[str, OutOfFold]
    failures: dict[str, str]


@dataclass(frozen=True)
class Comparison:
    """The methods side by side. KL is in bits, and a standard deviation divides by the folds.

    `methods` has a row for each, `folds` for each and each fold, `tables` for each and each table,
    `domains` for each and each domain, and `contributions` for each class of those.
    """

    method: str
    reason: str
    methods: pd.DataFrame
    folds: pd.DataFrame
    tables: pd.DataFrame
    domains: pd.DataFrame
    contributions: pd.DataFrame
    tuning: pd.DataFrame
    failures: dict[str, str]


def deal(sample: Sample, folds: int, seed: int) -> Integers:
    """Give each record its fold. Clusters are dealt whole within strata, or records by class."""
    unit: Integers = np.arange(len(sample.target))
    kind = sample.target
    if sample.clustered:
        unit, kind = sample.bootstrap.cluster, sample.bootstrap.stratum
    if len(kind) < folds:
        raise DataError(
            f"The survey has {len(kind)} sampled units, too few for {folds} folds. "
            "Check `design.cluster`, or lower `cross_validation.folds`."
        )
    order = np.lexsort((stream(seed, "imputation folds").random(len(kind)), kind))
    return np.asarray(np.argsort(order) % folds)[unit]


def compare_on_fold(
    records: Records,
    methods: Methods,
    folds: Folds,
    alignment: Alignment,
    seed: int,
    fold: int,
    classifiers: Classifiers = None,
) -> Fold:
    """Tune and fit each method without fold number `fold`, from 0, and score it there."""
    scheme, sample = records.scheme, records.sample
    tested = deal(sample, folds.folds, seed) == fold
    weight = np.where(tested, 0, sample.design_weight)
    outside = np.where(tested, 0, unsampled_weight(sample, records.rows))
    parts = (sample.codes, sample.target, sample.design_weight, sample.keys)
    test = HeldOut(*(part[tested] for part in parts))
    scores, contributions, tuning, seconds, predicted, failures = {}, {}, {}, {}, {}, {}

    def attempt(method: str) -> None:
        started = time.perf_counter()
        try:
            fit = fit_method(method, scheme, sample, weight, methods, seed, classifiers)
            seconds[method] = time.perf_counter() - started
            margins = align(fit, scheme, sample, outside, alignment)
        except ConvergenceError as fault:
            failures[method] = str(fault)
            return
        found = fit.probabilities(scheme, test.codes)
        scores[method], contributions[method] = score(scheme, test, found, folds.draws, seed)
        predicted[method] = OutOfFold(found, margins.apply(found, test.codes) if margins else found)
        tuning[method] = [asdict(point) for point in fit.network.grid] if fit.network else []

    names = candidates(scheme, methods, classifiers)
    with serial_blas():
        each(attempt, names)
    fitted = [name for name in names if name not in failures]
    if not fitted:
        raise DataError(f"No method could be fitted. {failures[names[0]]}")

    def stacked(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
        labelled = [frames[name].assign(method=name, fold=fold + 1) for name in fitted]
        return pd.concat(labelled, ignore_index=True)

    grid = [point | {"method": name, "fold": fold + 1} for name in fitted for point in tuning[name]]
    return Fold(
        np.flatnonzero(tested),
        stacked(scores),
        stacked(contributions),
        pd.DataFrame(grid, columns=TUNING),
        seconds,
        predicted,
        failures,
    )


def out_of_fold(folds: list[Fold], method: str) -> OutOfFold:
    """Each sample record's probabilities, from the fit that left it out."""
    order = np.argsort(np.concatenate([fold.rows for fold in folds]))
    parts = [fold.predicted[method] for fold in folds]
    return OutOfFold(
        np.concatenate([part.fitted for part in parts])[order],
        np.concatenate([part.aligned for part in parts])[order],
    )


def choose(records: Records, folds: list[Fold], use: str | None = None) -> Comparison:
    """Choose by the KL of expected shares in the published tables, and among ties by log loss.

    A method ties if in no table its KL is more than the noise floor above the best. One that
    failed in any fold is out.
    """
    failures = {name: cause for fold in folds for name, cause in fold.failures.items()}
    scores, parts, tuning = (
        pd.concat([getattr(fold, name) for fold in folds], ignore_index=True)
        for name in ("scores", "contributions", "tuning")
    )
    scores, parts = (frame[~frame.method.isin(failures)] for frame in (scores, parts))
    if use in failures or scores.empty:
        name = use or next(iter(failures))
        raise DataError(f"The method `{name}` could not be fitted in every fold. {failures[name]}")

    weighted = scores[["kl", "kl_expected", "noise_floor"]].mul(scores.share / len(folds), axis=0)
    tables = weighted.groupby([scores.table, scores.method], sort=False).sum().reset_index()
    best = tables.groupby("table").kl_expected.transform("min")
    tables["excess"] = (tables.kl_expected - best) / tables.noise_floor.clip(lower=1e-12)

    overall = scores[scores.table == WHOLE].drop(columns=["table", "domain", "share"])
    methods = _over_folds(overall, ["method"]).set_index("method")
    for name in ("accuracy", "log_loss", "kl"):
        methods[f"{name}_sd"] = overall.groupby("method")[name].std(ddof=0)
    methods["excess"] = tables.groupby("method").excess.max()
    methods["tied"] = methods.excess <= max(1, methods.excess.min())
    methods["seconds"] = [np.mean([fold.seconds[name] for fold in folds]) for name in methods.index]
    seen = [variables(records.scheme, name) for name in methods.index]
    methods["variables"] = [len(names) for names in seen]
    methods["levels"] = [sum(len(records.scheme.levels[name]) for name in names) for names in seen]

    tied = methods.log_loss[methods.tied]
    if use:
        reason = "The parameters name it."
    elif len(tied) == 1:
        reason = "It reproduces the published tables best, by more than the noise."
    else:
        reason = f"It has the lowest log loss of the {len(tied)} methods that tie on the tables."
    return Comparison(
        method=use or str(tied.round(10).idxmin()),
        reason=reason,
        methods=methods.reset_index(),
        folds=overall.reset_index(drop=True),
        tables=tables,
        domains=_over_folds(scores[scores.table != WHOLE], ["table", "domain", "method"]),
        contributions=_over_folds(parts, ["table", "domain", "class", "method"]),
        tuning=tuning,
        failures=failures,
    )


def _over_folds(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Average the figures over the folds, and add up the counts."""
    counts = ("records", "zero_probabilities")
    rules = {c: "sum" if c in counts else "mean" for c in frame if c not in (*keys, "fold")}
    return frame.groupby(keys, sort=False).agg(rules).reset_index()
