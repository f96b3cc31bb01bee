"""The comparison of imputation methods in a report. KL is shown as 100 times bits."""

import pandas as pd

from fullcount.imputation.comparison import Comparison
from fullcount.imputation.records import WHOLE
from fullcount.reports.blocks import (
    Bars,
    Block,
    Detail,
    Mark,
    Plot,
    Points,
    Rule,
    Section,
    Table,
    Text,
)

UNIT = "KL, 100 times bits"
DETAILED_DOMAINS = 4

_TITLES = {
    "loglinear": "log-linear",
    "hot_deck": "hot deck",
    "all_in": "all-in network",
}
_PREPARATION = {
    "loglinear": "grouped predictors, and a formula for each subgroup",
    "hot_deck": "grouped predictors, few enough to cross",
    "all_in": "none: raw columns",
}
_IN_BITS = ["kl", "kl_sd", "kl_expected", "kl_mode", "noise_floor", "mean_absolute_contribution"]
_PERCENT = dict.fromkeys(
    ["accuracy", "accuracy_sd", "accuracy_unweighted", "mode_accuracy", "infinite_draws"], ".2%"
)


def title(method: str) -> str:
    return _TITLES.get(method, method)


def _shown(frame: pd.DataFrame) -> pd.DataFrame:
    scaled = {name: 100 * frame[name] for name in [*_IN_BITS, "contribution"] if name in frame}
    return frame.assign(method=frame.method.map(title), **scaled)


def comparison_section(comparison: Comparison) -> Section:
    methods, folds = _shown(comparison.methods), _shown(comparison.folds)
    rule = (
        "The methods share their folds. They are ranked by the Kullback-Leibler divergence (KL) of "
        "their expected shares in each published table, before alignment. `excess` is the largest "
        "distance from the best, in noise floors; up to 1 is a tie, which log loss settles. "
        "KL is shown as 100 times bits."
    )
    spread: list[Mark] = [
        Points(folds.kl, folds.method, name="folds"),
        Points(methods.kl, methods.method, name="mean"),
        Rule(x=methods.noise_floor.iloc[0], name="noise floor"),
    ]
    accuracy = [
        Bars(100 * methods[column], methods.method, name=name)
        for name, column in {"a draw": "accuracy", "the mode": "mode_accuracy"}.items()
    ]
    main = ["method", "accuracy", "log_loss", "kl", "kl_expected", "noise_floor", "excess", "tied"]
    more = [
        "accuracy_unweighted",
        "mode_accuracy",
        "kl_mode",
        "infinite_draws",
        "zero_probabilities",
    ]
    note = (
        "The mode is right more often than a draw, and distorts the distribution. `infinite_draws` "
        "left out an observed class, and are not in the mean KL. A probability of 0 for an "
        "observed class counts as one in a million in the log loss."
    )
    return Section(
        "The choice of method",
        [
            Text(f"Chosen: {title(comparison.method)}. {comparison.reason}"),
            *(
                Text(f"{title(m)} is out. {why}", "warning")
                for m, why in comparison.failures.items()
            ),
            Text(rule),
            Table(methods[main], formats=_PERCENT),
            Plot("Accuracy of records", accuracy, x="% of test records, weighted"),
            Plot("Accuracy of the distribution", spread, x=UNIT),
            _by_fold(folds, "accuracy", "Accuracy by fold, in %", 100),
            _by_fold(folds, "kl", f"{UNIT}, by fold"),
            Detail(
                "Further measures", [Table(methods[["method", *more]], formats=_PERCENT, note=note)]
            ),
            *_by_domain(comparison),
            _effort(comparison),
        ],
    )


def _by_fold(folds: pd.DataFrame, measure: str, heading: str, scale: float = 1) -> Table:
    wide = scale * folds.pivot_table(measure, "fold", "method", sort=False).rename(index=str)
    wide.loc["mean"], wide.loc["standard deviation"] = wide.mean(), wide.std(ddof=0)
    return Table(wide, heading, formats=dict.fromkeys(wide, ".3f"))


def _by_domain(comparison: Comparison) -> list[Block]:
    domains, parts = _shown(comparison.domains), _shown(comparison.contributions)
    blocks: list[Block] = []
    for name, table in _shown(comparison.tables).groupby("table", sort=False):
        own, classes = domains[domains.table == name], parts[parts.table == name]
        largest = classes.groupby("domain").records.sum().nlargest(DETAILED_DOMAINS).index
        details = [_contributions(classes[classes.domain == domain], domain) for domain in largest]
        if name == WHOLE:
            blocks.append(Detail("KL by class", details))
            continue
        bars: list[Mark] = [
            Bars(table.kl, table.method, name="draws"),
            Bars(table.kl_expected, table.method, name="expected shares"),
            Rule(x=table.noise_floor.iloc[0], name="noise floor"),
        ]
        measures = ["accuracy", "log_loss", "kl", "noise_floor", "mean_absolute_contribution"]
        scores = Table(
            own.sort_values("domain", kind="stable")[["domain", "method", "records", *measures]],
            counts=["records"],
            reveals=measures,
            within=[["method"]],
            formats=_PERCENT,
            limit=200,
            note="Means over the folds. A small domain has a high noise floor.",
        )
        plot = Plot("The domains' mean KL, weighted by size", bars, x=UNIT)
        inner: list[Block] = [plot, Detail("Each domain", [scores])]
        heading = f"By {name.replace(',', ' and ')}"
        blocks.append(Section(heading, [*inner, Detail("The largest, by class", details)]))
    return blocks


def _contributions(parts: pd.DataFrame, domain: str) -> Table:
    wide = parts.pivot_table("contribution", "class", "method", sort=False)
    methods, total, size = list(wide), wide.sum(), wide.abs().mean()
    wide.loc["KL: the sum"], wide.loc["mean absolute contribution"] = total, size
    records = parts.groupby("class").records.first()
    # The domain's size is left to the table of domains, which may have to hide it.
    wide.insert(0, "test records", records.reindex(wide.index))
    return Table(
        wide,
        f"Each class's contribution to {UNIT}: {domain}",
        counts=["test records"],
        reveals=methods,
        formats=dict.fromkeys(methods, ".3f"),
        limit=110,
    )


def _effort(comparison: Comparison) -> Section:
    methods = comparison.methods
    needs = [_PREPARATION.get(name, "grouped predictors") for name in methods.method]
    effort = _shown(methods)[["method", "seconds", "variables", "levels"]].assign(preparation=needs)
    note = "Seconds for one fold with its grid search, while other fits share the machine."
    blocks: list[Block] = [Table(effort, formats={"seconds": ".1f"}, note=note)]
    if len(comparison.tuning):
        keys = ["method", "width", "dropout", "learning_rate"]
        tuning = _shown(comparison.tuning).astype({"held_out_loss": float})
        tuning["folds won"] = ~tuning.duplicated(["method", "fold"])
        rules = {"epochs": "mean", "held_out_loss": "mean", "folds won": "sum"}
        grid = tuning.groupby(keys, as_index=False).agg(rules)
        blocks.append(Detail("The grid search", [Table(grid, limit=250)]))
    return Section("Time and preparation", blocks)
