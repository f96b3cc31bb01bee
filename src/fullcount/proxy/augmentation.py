"""Augmenting a survey with its respondents' reports on people whom it did not reach.

The idea and its two assumptions are those of Yatracos. The procedure is this project's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.accuracy.matrices import ratio
from fullcount.arrays import Flags, Floats
from fullcount.errors import DataError
from fullcount.params.augmentation import Plan
from fullcount.proxy.assumptions import assumptions, strata_table
from fullcount.proxy.coverage import Coverage, coverage
from fullcount.proxy.distances import affinity, hellinger
from fullcount.proxy.grading import Grader
from fullcount.proxy.kraft import kraft_errors, kraft_sample_size
from fullcount.proxy.records import augmented_records
from fullcount.proxy.sample import ProxySurvey, assemble, column
from fullcount.proxy.shares import Shares, Weights
from fullcount.proxy.weighting import calibrator, effective_size, proportional_subsample
from fullcount.seeds import stream
from fullcount.tables.cells import Cells
from fullcount.threads import serial_blas

WHOLE = "all"
MIXES = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class Augmented:
    """The estimates by table of domains, and the evidence for them.

    `records` holds the respondents and the accepted reports, and is confidential. `account` says
    what became of every row. `thresholds` repeats the estimates at other grades, and `mixes` at
    other shares of proxy weight where the population counts do not fix that share. `contrasts`
    measures how far proxies' answers are from respondents'. `incomplete_replicates` missed a
    margin, and `threshold` is the disclosure threshold.
    """

    estimates: dict[str, pd.DataFrame]
    assumptions: pd.DataFrame
    strata: pd.DataFrame
    account: pd.DataFrame
    grading: str
    effective_sizes: dict[str, float]
    thresholds: pd.DataFrame
    mixes: pd.DataFrame | None
    benchmarks: pd.DataFrame | None
    contrasts: pd.DataFrame | None
    coverage: Coverage | None
    threshold: int
    merged_strata: int
    incomplete_replicates: int
    records: pd.DataFrame

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table but the records, by name."""
        parts = vars(self) | (vars(self.coverage) if self.coverage else {})
        return self.estimates | {
            f"{name} evidence" if name in self.estimates else name: part
            for name, part in parts.items()
            if isinstance(part, pd.DataFrame) and part is not self.records
        }


def augment(
    respondents: pd.DataFrame,
    reports: pd.DataFrame,
    population: pd.DataFrame | Sequence[pd.DataFrame],
    plan: Plan,
    benchmark: pd.DataFrame | None = None,
) -> Augmented:
    """Deduplicate, grade, check, weight, correct and bootstrap. Several margins mean raking."""
    margins = [population] if isinstance(population, pd.DataFrame) else list(population)
    return augment_survey(ProxySurvey(respondents, reports, margins, benchmark), plan)


def augment_survey(survey: ProxySurvey, plan: Plan) -> Augmented:
    """Do as `augment`, as a stage."""
    with serial_blas():
        return _Augmenter(survey, plan).result()


class _Augmenter:
    def __init__(self, survey: ProxySurvey, plan: Plan) -> None:
        self.survey, self.plan = survey, plan
        self.sample = sample = assemble(survey, plan)
        self.grader = grader = Grader(sample, plan)
        self.proxy, self.unique = sample.proxy, grader.best & ~grader.checked
        self.reached = calibrator(sample.people, survey.population, plan, attribute=False)
        self.margins = calibrator(sample.people, survey.population, plan, attribute=True)
        self.accepted = grader.grades >= plan.grading.threshold
        self.kept = ~self.proxy | (self.unique & self.accepted)
        self.strata = strata_table(
            sample, grader, self.kept & (sample.start > 0), self.margins, plan
        )
        self.subsample: Floats | None = None
        weights, met = self.weigh(sample.start, self.accepted)
        if not met:
            raise DataError(
                "Raking cannot meet all the population's margins with the strata that the sample "
                "occupies. Collapse the thinnest strata, or leave out a margin."
            )
        if plan.weighting.subsample:
            random = stream(plan.seed, "subsample")
            full = weights.estimators["augmented"]
            self.subsample = proportional_subsample(full, self.margins.cell, random)
        self.weights = self.weigh(sample.start, self.accepted)[0]
        self.shares = {
            ",".join(by) or WHOLE: [Shares(sample, answer, by, plan) for answer in plan.answers]
            for by in ([], *plan.domains)
        }

    def weigh(self, start: Floats, accepted: Flags) -> tuple[Weights, bool]:
        augmented, met = self.margins.weigh(start * (~self.proxy | (self.unique & accepted)))
        weights = {"direct": self.reached.weigh(start * ~self.proxy)[0], "augmented": augmented}
        if self.subsample is not None:
            multipliers = ratio(start, self.sample.start, 0)
            weights["subsample"] = self.margins.weigh(multipliers * self.subsample)[0]
        return Weights(weights, start * (self.grader.best & self.grader.checked & accepted)), met

    def whole(self, weights: Weights) -> pd.DataFrame:
        return pd.concat([one.table(weights) for one in self.shares[WHOLE]], ignore_index=True)

    def estimates(self) -> tuple[dict[str, pd.DataFrame], int]:
        """Each replicate grades, filters, weights and corrects afresh."""
        drawn: dict[Shares, list[Floats]] = {s: [] for group in self.shares.values() for s in group}
        incomplete = 0
        for number in range(self.plan.replicates):
            multipliers = self.sample.multipliers(number)
            accepted = self.grader.regrade(multipliers) >= self.plan.grading.threshold
            weights, met = self.weigh(self.sample.start * multipliers, accepted)
            incomplete += not met
            for shares, replicates in drawn.items():
                replicates.append(shares.raw(weights))
        tables = {
            name: pd.concat(
                [s.table(self.weights, np.array(drawn[s])) for s in group], ignore_index=True
            )
            for name, group in self.shares.items()
        }
        return tables, incomplete

    def thresholds(self) -> pd.DataFrame:
        grading, grader, tables = self.plan.grading, self.grader, []
        for threshold in sorted({grading.threshold, *grading.alternatives}):
            accepted = grader.grades >= threshold
            weights, met = self.weigh(self.sample.start, accepted)
            table = self.whole(weights).assign(threshold=threshold)
            if not met:
                table = table.assign(share=np.nan, flag="a stratum is empty")
            tables.append(table.assign(accepted=int((self.unique & accepted).sum())))
        return _varied(tables, ["threshold", "accepted"])

    def mixes(self) -> pd.DataFrame | None:
        if any(self.plan.columns.attribute in margin.columns for margin in self.margins.margins):
            return None
        tables = []
        for share in MIXES:
            margins = self.margins.with_mix(self.proxy.astype(int), share)
            mixed, met = margins.weigh(self.sample.start * self.kept)
            weights = Weights(self.weights.estimators | {"augmented": mixed}, self.weights.checked)
            table = self.whole(weights).assign(proxy_weight=share)
            tables.append(table if met else table.assign(share=np.nan, flag="not attainable"))
        return _varied(tables, ["proxy_weight"])

    def contrasts(self) -> pd.DataFrame | None:
        lines = []
        for shares in self.shares[WHOLE]:
            direct, proxy = shares.totals(self.weights.estimators["augmented"])[:, 0]
            if not proxy.any():
                return None
            distances = hellinger(direct, proxy), affinity(direct, proxy)
            kraft = kraft_errors(direct, proxy).total, float(kraft_sample_size(direct, proxy))
            lines.append((shares.answer, *distances, *kraft))
        return pd.DataFrame(
            lines, columns=["answer", "hellinger", "affinity", "kraft_error", "kraft_size"]
        )

    def result(self) -> Augmented:
        sample, grader, plan, weights = self.sample, self.grader, self.plan, self.weights
        estimates, incomplete = self.estimates()
        rejected = self.unique & ~self.accepted
        fates = {
            "not in the survey": sample.set_aside,
            "respondents": len(sample.respondents),
            "reports": len(sample.reports),
            "subject also answered": grader.checked.sum(),
            "a better report on the subject": (self.proxy & ~grader.checked & ~grader.best).sum(),
            "graded below the threshold": rejected.sum(),
            "accepted": (self.kept & self.proxy).sum(),
        }
        final = weights.estimators["augmented"]
        return Augmented(
            estimates=estimates,
            assumptions=assumptions(sample, grader, self.strata, plan),
            strata=self.strata,
            account=pd.DataFrame({"rows": list(fates), "count": list(fates.values())}),
            grading=grader.method,
            effective_sizes={name: effective_size(one) for name, one in weights.estimators.items()},
            thresholds=self.thresholds(),
            mixes=self.mixes(),
            benchmarks=_benchmarks(self.survey.benchmark, estimates[WHOLE], plan),
            contrasts=self.contrasts(),
            coverage=coverage(sample, self.kept, rejected, plan),
            threshold=plan.disclosure_threshold,
            merged_strata=len(sample.bootstrap.merges),
            incomplete_replicates=incomplete,
            records=augmented_records(
                sample, self.kept, grader.grades, final, self.subsample, plan
            ),
        )


def _varied(tables: list[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True)
    table = table[table.estimator.isin(["augmented", "corrected"])].reset_index(drop=True)
    return table[[*keys, *table.columns.drop(keys)]]


def _benchmarks(known: pd.DataFrame | None, whole: pd.DataFrame, plan: Plan) -> pd.DataFrame | None:
    """Each estimator's Hellinger distance from each known distribution."""
    if known is None:
        return None
    cells, where, count = Cells("The benchmarks"), "benchmarks", plan.columns.count
    labels = [cells.codes(column(known, name, where)) for name in ("variable", "level")]
    counts = pd.Series(cells.weights(column(known, count, where), count)).groupby(labels).sum()
    lines = []
    for answer in labels[0].categories:
        if answer not in plan.answers or answer in plan.weighting.strata:
            raise DataError(
                "The benchmarks: `variable` must name an answer that is not used in weighting. "
                "Add the variable to `answers`, or remove its rows."
            )
        if not counts[answer].index.isin(whole.level[whole.answer == answer]).any():
            raise DataError(
                f"The benchmarks share no level of `{answer}` with the sample. Code them alike."
            )
        for estimator, rows in whole[whole.answer == answer].groupby("estimator", observed=True):
            shares = rows.set_index("level").share
            distance = hellinger(shares, counts[answer]) if shares.notna().all() else np.nan
            lines.append((answer, estimator, distance))
    return pd.DataFrame(lines, columns=["answer", "estimator", "hellinger"])
