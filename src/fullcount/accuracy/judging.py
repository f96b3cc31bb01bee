"""The figures of an assessment for a run of series, as arrays over (series, period, class)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fullcount.accuracy import estimators, formulas
from fullcount.accuracy.estimators import Estimate, through
from fullcount.accuracy.matrices import Confusion, one_against_rest, ratio
from fullcount.accuracy.regions import required_specificity
from fullcount.accuracy.remedies import multiple_imputation
from fullcount.accuracy.tallies import SHIFT_LEVEL, Layout
from fullcount.arrays import Flags, Floats, Integers
from fullcount.params.accuracy import Standards

Columns = dict[str, Any]

LABELS = {
    "basis": ["calibration", "inverse"],
    "verdict": ["pass", "fail", "too few test records", "not identifiable"],
    "advice": ["publish as counted", "correct", "label more records", "improve the classifier"],
    "flag": ["", "constrained", "refused", "stale", "unassessed"],
}
"""The text of the columns that are held here as codes."""


@dataclass(frozen=True)
class Truth:
    """An estimate of the true shares, and bootstrap replicates of it and of the expected shares."""

    shares: Floats
    replicates: Floats
    expected: Floats
    assessed: Flags
    constrained: Flags

    def where(self, keep: Flags, other: Truth) -> Truth:
        return Truth(
            *(np.where(keep, *two) for two in zip(_parts(self), _parts(other), strict=True))
        )

    def periods(self, which: slice) -> Truth:
        return Truth(*(part[..., which, :] for part in _parts(self)))


def _parts(truth: Truth) -> tuple[Any, ...]:
    return tuple(vars(truth).values())


class Run:
    """Some series of a layout, with their estimates and bootstrap replicates."""

    def __init__(
        self, layout: Layout, rows: slice, standards: Standards, random: np.random.Generator
    ) -> None:
        self.layout, self.rows, self.standards, self.random = layout, rows, standards, random
        self.source, self.counts = layout.source[rows], layout.counts[rows]
        self.test = test = layout.test[self.source]
        self.size = self.counts.sum(-1, keepdims=True)
        self.shares = ratio(self.counts, self.size, 0)
        rates = _relabelled(test, self.shares) if standards.basis == "calibration" else test.matrix
        self.rates = np.where(np.isnan(rates), np.eye(len(layout.classes)), rates)
        self.calibration = estimators.calibration(self.counts, test)
        self.inverse = estimators.inverse(self.counts, test, refuse=False)
        self.fresh = layout.own[rows][..., None] & _same_mix(self.shares, self.size, test)
        self.fresh |= standards.basis == "calibration"
        self.calibrate = self.fresh & (standards.basis != "inverse")

        least, records = standards.minimum_records, test.records
        enough = np.minimum(records, records.sum(-1, keepdims=True) - records) >= least
        needed = test.present | (self.shares > 0)
        self.all_tested = (enough | ~needed).all(-1, keepdims=True) & enough
        solved = self.all_tested & np.isfinite(self.inverse.raw)
        calibrated, self.inverted = self._bootstrap(enough & (self.size > 0), solved)
        self.truth = calibrated.where(self.calibrate, self.inverted)
        self.figure = formulas.proportion(self.truth.shares * self.size, self.rates)

    def _bootstrap(self, enough: Flags, solved: Flags) -> tuple[Truth, Truth]:
        """A matrix that serves several periods is drawn once, so that its errors cancel there."""
        used, first, place = np.unique(self.source, return_index=True, return_inverse=True)
        tables, classes = self.layout.test[used], np.arange(len(self.layout.classes))
        draws = tables.resample(
            self.standards.replicates, self.random, first % self.source.shape[1]
        )
        draws[..., classes, classes] += ~tables.present
        draws = draws.take(place.reshape(self.source.shape), axis=1)
        per_row = ratio(1, np.einsum("...ab->...a", draws), 0)
        noise = self.random.standard_normal(per_row.shape)
        noise = (noise - noise.mean(-1, keepdims=True)) / np.sqrt(1 - 1 / len(classes))

        def truth(estimate: Estimate, replicates: Floats, assessed: Flags) -> Truth:
            replicates = replicates + noise * np.sqrt(estimate.scatter)
            if self.standards.basis == "calibration":
                expected = np.broadcast_to(self.shares, replicates.shape)
            else:
                expected = through(replicates * per_row, draws)
            moved = assessed & estimate.constrained
            return Truth(np.nan_to_num(estimate.estimate), replicates, expected, assessed, moved)

        per_label = ratio(self.shares, np.einsum("...ab->...b", draws), 0)
        calibrated = truth(
            self.calibration, np.einsum("...ab,...b->...a", draws, per_label), enough
        )
        if self.calibrate.all() and len(used) == self.source.size:
            return calibrated, calibrated
        # One Newton step from the sample's own solution: no replicate can be singular.
        misfit = through(self.inverse.raw * per_row, draws) - self.shares
        stepped = self.inverse.raw - through(misfit, estimators.invert(self.test.weights))
        return calibrated, truth(self.inverse, stepped, solved)

    def levels(self) -> Columns:
        """The error of each counted share, and the verdict on it."""
        truth, figure, standards = self.truth, self.figure, self.standards
        lower, upper = _interval(truth.expected - truth.replicates, figure.bias)
        error = np.where(
            self.calibrate, self.calibration.standard_error, self.inverse.standard_error
        )
        limit, precise = standards.bias_limit, figure.standard_error <= standards.error_limit
        passed = precise & (np.abs(figure.bias) <= limit)
        surely_biased = (lower > limit) | (upper < -limit)
        refused = self.all_tested & ~self.calibrate
        correctable = ((lower > 0) | (upper < 0)) & (error < figure.rmse)
        sensitivity = np.diagonal(self.rates, axis1=-2, axis2=-1)
        false = figure.expected - figure.true * sensitivity
        needed = required_specificity(
            sensitivity, figure.true, self.size, limit, standards.error_limit
        )
        (hit, missed), (wrong, _) = np.moveaxis(one_against_rest(self.test), (-2, -1), (0, 1))
        figures = {
            "true": figure.true,
            "true_error": error,
            "bias": figure.bias,
            "bias_lower": lower,
            "bias_upper": upper,
            "standard_error": figure.standard_error,
            "rmse": figure.rmse,
            "relative_bias": figure.relative_bias,
            "cv": figure.cv,
            "count_bias": figure.bias * self.size,
            "count_error": figure.standard_error * self.size,
            "sensitivity": sensitivity,
            "specificity": 1 - ratio(false, 1 - figure.true),
            "specificity_from": needed[0],
            "specificity_to": needed[1],
            "f1": ratio(2 * hit, 2 * hit + missed + wrong),
            "accuracy": ratio(hit.sum(-1), self.test.weights.sum((-2, -1)))[..., None],
        }
        return {
            "population": self.size,
            "test_records": self.test.records,
            "classified": self.shares,
            **{name: np.where(truth.assessed, values, np.nan) for name, values in figures.items()},
            "condition_number": estimators.condition_number(self.test)[..., None],
            "inverse_refused": self.all_tested & np.isnan(self.inverse.raw),
            "basis": ~self.calibrate,
            "constrained": truth.constrained,
            "verdict": np.where(truth.assessed, ~passed, 2 + refused),
            "certain": truth.assessed
            & (~precise | surely_biased | ((-limit <= lower) & (upper <= limit))),
            "advice": np.select(
                [~truth.assessed, passed, correctable, ~precise | surely_biased],
                [2 + refused, 0, 1, 3],
                2,
            ),
        }

    def estimators(self) -> dict[str, Columns]:
        """Every estimator's shares. Only those that are unbiased here get an interval."""
        counts, test, bias = self.counts, self.test, self.figure.bias
        imputed = multiple_imputation(
            counts, test, self.standards.imputations, int(self.random.integers(2**62))
        )
        if_fresh = np.where(self.fresh, 0, np.nan)
        found = {
            "baseline": (estimators.baseline(counts, test), if_fresh),
            "classify_and_count": (
                Estimate(self.shares, np.zeros_like(bias), self.figure.variance),
                bias,
            ),
            "subtracted_bias": (
                estimators.subtracted_bias(counts, test),
                bias - through(bias, self.rates),
            ),
            "inverse": (self.inverse, np.zeros_like(bias)),
            "calibration": (self.calibration, if_fresh),
            "multiple_imputation": (imputed, if_fresh),
        }
        if self.layout.expected_counts is not None:
            found["summed_probabilities"] = self._summed(self.layout.expected_counts[self.rows])
        unbiased = {"baseline", "inverse", "calibration", "multiple_imputation"}
        return {name: self._describe(*two, name in unbiased) for name, two in found.items()}

    def _summed(self, expected: Floats) -> tuple[Estimate, Floats]:
        """The test sample's own probabilities, where given, show how far from calibrated it is."""
        bias = scatter = np.full_like(self.shares, np.nan)
        if self.layout.expected_test is not None:
            chances, true = self.layout.expected_test[self.source], self.test.weights.sum(-1)
            total = np.where(self.fresh, true.sum(-1, keepdims=True), 0)
            bias = ratio(chances.sum(-2) - true, total)
            scatter = ratio(true - np.diagonal(chances, axis1=-2, axis2=-1), total * self.size)
        return Estimate(ratio(expected, self.size), np.zeros_like(bias), np.abs(scatter)), bias

    def _describe(self, found: Estimate, bias: Floats, unbiased: bool) -> Columns:
        doubted = unbiased & np.isnan(bias)
        assessed = self.truth.assessed & (self.all_tested | (found is not self.inverse))
        refused = np.isnan(found.raw)
        shown = assessed & ~refused
        lower, upper = (np.where(unbiased & ~doubted, end, np.nan) for end in found.interval)
        figures = {
            "estimate": found.estimate,
            "raw": found.raw,
            "bias": bias,
            "standard_error": found.standard_error,
            "lower": lower,
            "upper": upper,
        }
        reasons = [~assessed, refused, doubted, found.constrained]
        return {
            **{name: np.where(shown, values, np.nan) for name, values in figures.items()},
            "flag": np.select(reasons, [4, 2, 3, 1], 0),
        }

    def changes(self) -> dict[str, Columns]:
        """Each period against the one before.

        Where one matrix serves both, the inverse gives the true shares of both: calibration would
        carry the tested period's prevalence into the other and understate the change.
        """
        now, before = slice(1, None), slice(None, -1)
        shared = (self.source[:, now] == self.source[:, before])[..., None]
        shared &= self.standards.basis != "calibration"
        new, old = (
            self.inverted.periods(p).where(shared, self.truth.periods(p)) for p in (now, before)
        )
        size, earlier_size = self.size[:, now], self.size[:, before]
        true = (
            new.shares * size,
            old.shares * earlier_size,
            self.rates[:, now],
            self.rates[:, before],
        )

        def grow(later: Floats, earlier: Floats) -> Floats:
            return ratio(np.maximum(later, 0) * size, np.maximum(earlier, 1e-12) * earlier_size)

        def describe(figure: formulas.Change, compare: Any) -> Columns:
            replicates = compare(new.replicates, old.replicates)
            lower, upper = _interval(replicates, figure.true)
            biases = _interval(compare(new.expected, old.expected) - replicates, figure.bias)
            shown = new.assessed & old.assessed & np.isfinite(figure.bias)
            figures = {
                "classified": compare(self.shares[:, now], self.shares[:, before]),
                "true": figure.true,
                "true_lower": lower,
                "true_upper": upper,
                "bias": figure.bias,
                "bias_lower": biases[0],
                "bias_upper": biases[1],
                "standard_error": figure.standard_error,
                "thumb_bias": figure.thumb_bias,
                "thumb_standard_error": figure.thumb_standard_error,
            }
            return {
                **{name: np.where(shown, values, np.nan) for name, values in figures.items()},
                "thumb_holds": shown & figure.thumb_holds,
                "doubtful": shown & figure.doubtful,
                "constrained": shown & (new.constrained | old.constrained),
            }

        growth = describe(formulas.growth(*true, warn=False), grow)
        less_one = {n: growth[n] - 1 for n in ("classified", "true", "true_lower", "true_upper")}
        return {
            "difference": describe(formulas.difference(*true), np.subtract),
            "growth": growth,
            "growth_less_one": growth | less_one,
        }


def _relabelled(test: Confusion, shares: Floats) -> Floats:
    """The error matrix of the sample, post-stratified to the population's mix of labels.

    Where calibration is demanded that mix may differ, and the matrix would then not carry over.
    """
    labels = test.weights.sum(-2)
    untested = (shares * (labels == 0))[..., None] * np.eye(shares.shape[-1])
    cells = test.weights * ratio(shares, labels, 0)[..., None, :] + untested
    return ratio(cells, cells.sum(-1, keepdims=True))


def _same_mix(shares: Floats, size: Floats, test: Confusion) -> Flags:
    """Pearson's test that the sample and the population are labelled alike."""
    labels = test.weights.sum(-2)
    labels, tested = ratio(labels, labels.sum(-1, keepdims=True), 0), test.effective_size[..., None]
    tested = np.where(np.isfinite(tested), tested, 0)
    pooled = ratio(tested * labels + size * shares, tested + size, 0)
    statistic = ratio(tested * size, tested + size, 0) * ratio((labels - shares) ** 2, pooled, 0)
    freedom: Integers = np.maximum((pooled > 0).sum(-1, keepdims=True) - 1, 1)
    return np.asarray(chdtrc(freedom, statistic.sum(-1, keepdims=True)) > SHIFT_LEVEL)


def _interval(replicates: Floats, value: Floats) -> tuple[Floats, Floats]:
    """The percentile interval at 95%, stretched if need be to hold the value itself."""
    ordered = np.sort(np.moveaxis(replicates, 0, -1).copy(), axis=-1)
    tail = round(0.025 * (len(replicates) + 1)) - 1
    return np.minimum(ordered[..., tail], value), np.maximum(ordered[..., -1 - tail], value)
