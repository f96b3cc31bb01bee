"""The stage that assesses a classifier or an imputer, domain by domain, from tidy tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fullcount.accuracy.judging import LABELS, Columns, Run
from fullcount.accuracy.tallies import Layout, Tally, lay_out, post_stratified
from fullcount.arrays import Flags
from fullcount.errors import ParameterError
from fullcount.params.accuracy import Standards
from fullcount.seeds import DEFAULT_SEED, stream
from fullcount.threads import each

WHOLE = "all"
"""The name of the table that has no domains."""
DRAWS_AT_ONCE = 1_000_000
MOST_DRAWS = 4_000_000_000


@dataclass(frozen=True)
class Findings:
    """The assessment of one table of domains. Each frame starts with the domain's columns.

    `shares` has a row for each class, `estimators` for each class and estimator, and `changes` for
    each class, pair of periods and measure. `reversals` lists the classifiers that beat another on
    accuracy or F1 and yet have the larger bias.
    """

    by: list[str]
    shares: pd.DataFrame
    estimators: pd.DataFrame
    changes: pd.DataFrame | None
    reversals: pd.DataFrame | None


@dataclass(frozen=True)
class Assessment:
    """Findings by table name, such as "region,sex", and what to do about them.

    `matrices` has the error matrix of the first table, a row for each true and predicted class.
    """

    findings: dict[str, Findings]
    matrices: pd.DataFrame
    standards: Standards
    recommendation: str

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every frame by name. A table of shares has the bare name of its domains."""
        return {"matrices": self.matrices} | {
            name if part == "shares" else f"{name} {part}": frame
            for name, found in self.findings.items()
            for part, frame in vars(found).items()
            if isinstance(frame, pd.DataFrame)
        }


def assess(
    confusion: pd.DataFrame,
    classified: pd.DataFrame,
    domains: Sequence[Sequence[str]] = (),
    standards: Standards | None = None,
    seed: int = DEFAULT_SEED,
) -> Assessment:
    """Assess the whole population and each table of domains. `Tally` describes the two frames."""
    standards = standards or Standards()
    columns = dict.fromkeys(name for by in domains for name in by)
    strata = [name for name in columns if name not in standards.same_errors_across]
    confusion = post_stratified(Tally(strata, confusion, classified))
    tallies = [Tally(list(by), confusion, classified) for by in ((), *domains)]
    return assess_tallies(tallies, standards, seed)


def assess_tallies(tallies: Sequence[Tally], standards: Standards, seed: int) -> Assessment:
    """Assess tables of domains that each come with their own frames."""
    layouts = [lay_out(tally, standards) for tally in tallies]
    findings = {
        ",".join(tally.by) or WHOLE: _findings(tally, layout, standards, seed)
        for tally, layout in zip(tallies, layouts, strict=True)
    }
    return Assessment(findings, _matrices(layouts[0]), standards, _recommend(findings))


def _matrices(layout: Layout) -> pd.DataFrame:
    test = layout.test[layout.source]
    rates, records = test.matrix, test.records
    runs = {
        name: {"probability": rates[..., place], "test_records": records}
        for place, name in enumerate(layout.classes)
    }
    return _frame(layout, records.sum(-1) > 0, [runs], "predicted").rename(
        columns={"class": "true"}
    )


def _findings(tally: Tally, layout: Layout, standards: Standards, seed: int) -> Findings:
    series, periods, classes = layout.counts.shape
    draws = periods * classes**2 * max(standards.replicates, standards.imputations)
    if series * draws > MOST_DRAWS or draws > 100 * DRAWS_AT_ONCE:
        raise ParameterError(
            f"{series:,} domains, {periods:,} periods and {classes} classes are too many for "
            f"{standards.replicates:,} replicates. Lower standards.replicates or merge classes."
        )
    step = max(1, DRAWS_AT_ONCE // draws)

    def judge(start: int) -> list[dict[str, Columns]]:
        random = stream(seed, "accuracy", *tally.by, start)
        run = Run(layout, slice(start, start + step), standards, random)
        return [{"": run.levels()}, run.estimators(), run.changes() if periods > 1 else {}]

    levels, estimates, changes = zip(*each(judge, range(0, series, step)), strict=True)
    occupied = layout.counts.sum(-1) > 0
    shares = _frame(layout, occupied, levels, None)
    return Findings(
        by=tally.by,
        shares=shares,
        estimators=_frame(layout, occupied, estimates, "estimator"),
        changes=_frame(layout, occupied[:, 1:] & occupied[:, :-1], changes, "measure")
        if periods > 1
        else None,
        reversals=_reversals(shares, tally.by) if "classifier" in shares else None,
    )


def _frame(
    layout: Layout, occupied: Flags, runs: Sequence[dict[str, Columns]], kind: str | None
) -> pd.DataFrame:
    """Put the runs' arrays in one long frame, with a row for each of `kind` within each class."""
    kinds = list(runs[0])
    shape = (*occupied.shape, len(layout.classes), len(kinds))
    series, period, label, which = np.nonzero(np.broadcast_to(occupied[..., None, None], shape))
    coded = pd.Categorical.from_codes
    columns: dict[str, Any] = {}
    if layout.periods:
        columns["period"] = coded(period + (kind == "measure"), layout.periods)
    if kind == "measure":
        columns["earlier"] = coded(period, layout.periods)
    columns["class"] = coded(label, layout.classes)
    if kind:
        columns[kind] = coded(which, kinds)
    for name in runs[0][kinds[0]]:
        parts = [np.concatenate([run[one][name] for run in runs]) for one in kinds]
        values = np.stack([np.broadcast_to(part, shape[:3]) for part in parts], -1)[
            occupied
        ].ravel()
        columns[name] = coded(values.astype(np.int8), LABELS[name]) if name in LABELS else values
    if clash := [name for name in layout.series if name in columns]:
        raise ParameterError(f"The domain `{clash[0]}` has the name of a result column. Rename it.")
    keys = {name: values.array.take(series) for name, values in layout.series.items()}
    return pd.DataFrame(keys | columns, copy=False)


def _reversals(shares: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    keys = [*by, *(["period"] if "period" in shares else []), "class"]
    scores = shares[[*keys, "classifier", "accuracy", "f1", "bias"]]
    pairs = scores.merge(scores, on=keys, suffixes=("", "_other"))
    better = (pairs.accuracy > pairs.accuracy_other) | (pairs.f1 > pairs.f1_other)
    return pairs[better & (pairs.bias.abs() > pairs.bias_other.abs() + 1e-12)].reset_index(
        drop=True
    )


def _recommend(findings: dict[str, Findings]) -> str:
    """A few plain sentences, for each classifier if there are several."""
    columns = ["classifier", "verdict", "advice", "basis", "certain", "inverse_refused"]
    columns += ["constrained"]
    shares = pd.concat([found.shares.filter(columns) for found in findings.values()])
    if "classifier" not in shares:
        return _advise(shares)
    groups = shares.groupby("classifier", observed=True)
    text = [f"{name}: {_advise(rows)}" for name, rows in groups]
    # Classifiers are ranked on the shares that all of them could be assessed on.
    errors = pd.concat(
        found.shares.pivot(
            index=found.shares.filter([*found.by, "period", "class"]).columns.tolist(),
            columns="classifier",
            values="rmse",
        ).reset_index(drop=True)
        for found in findings.values()
    ).dropna()
    if len(errors) and len(text) > 1:
        best = (errors**2).mean().idxmin()
        text.insert(0, f"Prefer the classifier {best}: its shares have the least squared error.")
    return "\n".join(text)


def _advise(shares: pd.DataFrame) -> str:
    advice = shares.advice.value_counts()
    bases = " or ".join(map(str, shares.basis[shares.advice == "correct"].unique()))
    unsure = int(((shares.verdict == "pass") & ~shares.certain).sum())
    sentences = {
        "publish as counted": "Publish {} as counted: bias and standard error are within the limits"
        + (f", though for {unsure:,} the bias interval crosses its limit." if unsure else "."),
        "correct": f"Correct {{}} by the {bases} estimator, whose error is smaller than the bias.",
        "label more records": "For {}, label more records: the test sample is too small to tell.",
        "improve the classifier": "For {}, improve the classifier: no correction would help.",
    }
    text = [
        sentence.format(f"{advice[name]:,} of {len(shares):,} shares")
        for name, sentence in sentences.items()
        if advice[name]
    ]
    if thin := int((shares.verdict == "too few test records").sum()):
        text.append(
            f"For {thin:,} shares a class has fewer test records than `minimum_records`, "
            "so they are unassessed."
        )
    if moved := int(shares.constrained.sum()):
        text.append(
            f"For {moved:,} shares the correction left 0 to 1 and was constrained: check that the "
            "test sample's error rates hold in this population."
        )
    if refused := int(shares.inverse_refused.sum()):
        text.append(
            f"For {refused:,} shares the inverse correction is refused as not identifiable: the "
            "labels do not tell the true classes apart beyond chance."
        )
    return " ".join(text)
