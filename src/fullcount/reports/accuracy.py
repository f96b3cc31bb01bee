"""The report on accuracy under classification errors."""

from collections.abc import Sequence

import pandas as pd

from fullcount.accuracy.assessment import Assessment, Findings
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.reports.accuracy_plots import curve_plots, region_plot
from fullcount.reports.blocks import (
    Block,
    Detail,
    Figure,
    Figures,
    Heat,
    Plot,
    Points,
    Rule,
    Section,
    Table,
    Text,
)
from fullcount.reports.cells import hidden_rows

MOST_PLOTS = 4
MOST_TABLES = 12
_KEYS = ["classifier", "period", "earlier", "class"]
_SIGNED, _PLAIN = "+.2%", ".2%"
_FORMATS = {
    **dict.fromkeys(("bias", "bias_lower", "bias_upper", "bias_other", "thumb_bias"), _SIGNED),
    **dict.fromkeys(("classified", "true", "true_lower", "true_upper", "rmse"), _PLAIN),
    **dict.fromkeys(("estimate", "raw", "lower", "upper"), _PLAIN),
    **dict.fromkeys(("error", "thumb_error"), ".3%"),
    "counted": ",.0f",
    "test_records": ",.0f",
}
_ERRORS = ["true", "bias", "standard_error", "verdict", "advice"]
_SHORT = {"standard_error": "error", "thumb_standard_error": "thumb_error"}
_REMEDIES = (
    "There are four remedies. Improve the classifier until it lies in the acceptable region. Sum "
    "its probabilities in place of its labels, if they are calibrated. Correct the totals by "
    "calibration or by the inverse, which costs variance. Or correct the records by multiple "
    "imputation. Only an estimator that is unbiased here has an interval. A `constrained` "
    "estimate was moved into 0 to 1 from its `raw` value, a `refused` one is not identifiable, "
    "and a `stale` one needs a test sample from this domain and period."
)


def accuracy_blocks(assessment: Assessment, threshold: int = DISCLOSURE_THRESHOLD) -> list[Block]:
    """The whole report of `fullcount accuracy`."""
    return [*_summary(assessment), *_sections(assessment, threshold)]


def imputation_accuracy_section(
    assessment: Assessment, threshold: int = DISCLOSURE_THRESHOLD
) -> Section:
    """The same, as one section of an imputation's report."""
    scope = Text(
        "These figures treat the imputer as a classifier, with an out-of-fold error matrix for "
        "each domain. Shares are among imputed records. The standard error is only that of "
        "independent draws, and is not the published one. The corrections are diagnostics: none "
        "has been applied.",
        "note",
    )
    blocks = [scope, *accuracy_blocks(assessment, threshold)]
    return Section("Accuracy under classification errors", blocks)


def _summary(assessment: Assessment) -> list[Block]:
    rows = pd.concat(found.shares[["verdict", "certain"]] for found in assessment.findings.values())
    passed, failed = (rows[rows.verdict == verdict] for verdict in ("pass", "fail"))
    standards = assessment.standards
    limits = f"bias {standards.bias_limit:.2%}, error {standards.error_limit:.2%}"
    figures = [
        Figure("Shares within the limits", len(passed), limits),
        Figure("Outside them", len(failed), f"{failed.certain.sum():,} beyond doubt"),
        Figure("Unassessed", len(rows) - len(passed) - len(failed), "no matrix to rely on"),
    ]
    return [Figures(figures), *map(Text, assessment.recommendation.splitlines())]


def _sections(assessment: Assessment, threshold: int) -> list[Block]:
    whole, *others = assessment.findings.values()
    shares = _shown(whole.shares, [], threshold)
    sections: list[Block] = []
    if len(shares):
        sections += [
            Section("The whole population", _whole(assessment, shares, threshold)),
            Section("How good must the classifier be?", _needs(assessment, shares)),
            Section("Remedies", [Text(_REMEDIES), *_estimators(whole, shares)]),
        ]
    if whole.changes is not None:
        sections.append(Section("Change between periods", _changes(whole, shares)))
    if whole.reversals is not None:
        sections.append(Section("Classifiers compared", _comparison(whole, shares)))
    domains = [_domains(found, _shown(found.shares, found.by, threshold)) for found in others]
    return [*sections, *([Section("Domains", domains)] if domains else [])]


def _shown(shares: pd.DataFrame, by: Sequence[str], threshold: int) -> pd.DataFrame:
    """The assessed rows whose labels are common enough to print, with those to hide marked."""
    shares = shares.assign(counted=(shares.classified * shares.population).round(6))
    apart = [key for key in ("classifier", "period") if key in shares]
    sums = [[*by, *apart], *([[*apart, "class"]] if by else [])]
    hidden = hidden_rows(Table(shares, counts=["counted"], within=sums), threshold)
    common = (shares.population >= threshold) & (shares.test_records >= threshold)
    return shares.assign(hidden=hidden)[common & shares.bias.notna()]


def _table(
    rows: pd.DataFrame, by: Sequence[str], columns: list[str], title: str, note: str = ""
) -> Table:
    """Figures are hidden where the class's classified count is too small to disclose."""
    if "true" in columns and rows.constrained.any():
        columns = [*columns, "constrained"]
        note += " A constrained true figure rests on a share that was moved into 0 to 1."
    frame = rows.filter([*by, *_KEYS, "counted", *columns]).reset_index(drop=True)
    figures = [_SHORT.get(name, name) for name in columns if frame[name].dtype.kind == "f"]
    frame = frame.rename(columns=_SHORT)
    return Table(
        frame,
        title,
        counts=["counted"],
        reveals=figures,
        adds_up=False,
        hidden=rows.hidden,
        formats=_FORMATS,
        limit=60,
        note=note.strip(),
    )


def _beside(rows: pd.DataFrame, shares: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Keep the rows whose share is shown, with the smallest classified count behind each."""
    keys = [key for key in (*by, *_KEYS) if key in shares]
    shares = shares[[*keys, "counted", "hidden"]]
    rows = rows.merge(shares, on=keys)
    if "earlier" in rows:
        before = shares.rename(columns={"period": "earlier", "counted": "was", "hidden": "hid"})
        rows = rows.merge(before, on=[key for key in before if key not in ("was", "hid")])
        rows["hidden"] |= rows.hid
        rows["counted"] = rows.counted.where((rows.counted <= rows.was) | (rows.was == 0), rows.was)
    return rows


def _label(rows: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    return [", ".join(map(str, values)) for values in rows.filter(keys).to_numpy()]


def _bias_plot(rows: pd.DataFrame, by: Sequence[str], title: str) -> Plot:
    rows = rows[~rows.hidden].head(40)
    ends = 100 * rows.bias_lower, 100 * rows.bias_upper
    points = Points(100 * rows.bias, _label(rows, [*by, *_KEYS]), *ends)
    return Plot(title, [Rule(x=0), points], x="percentage points, with 95% bootstrap interval")


def _whole(assessment: Assessment, shares: pd.DataFrame, threshold: int) -> list[Block]:
    bases = " and the ".join(map(str, shares.basis.unique()))
    note = (
        f"True shares are the {bases} estimator's. The standard error is that of classification "
        "alone; the doubt about the error matrix is in the bias interval."
    )
    blocks: list[Block] = [
        _table(shares, [], _ERRORS, "Bias and error of each share", note=note),
        _bias_plot(shares, [], "Bias"),
    ]
    classes = shares["class"].unique()
    cells = assessment.matrices.filter([*_KEYS, "true", "predicted", "probability", "test_records"])
    apart = [key for key in ("classifier", "period") if key in cells]
    cells = cells.assign(test_records=(cells.probability * cells.test_records).round(6))
    rates = Table(cells, counts=["test_records"], within=[[*apart, "true"]])
    cells = cells.assign(hidden=hidden_rows(rates, threshold))
    cells = cells[cells.true.isin(classes) & cells.predicted.isin(classes)]
    if apart:
        cells = cells.merge(shares[apart].drop_duplicates())
    if "period" in cells:
        cells = cells[cells.period == cells.period.iloc[-1]]
    for _, one in list(cells.groupby(apart or (lambda _: 0), observed=True))[:MOST_PLOTS]:
        table = one.assign(probability=one.probability.mask(one.hidden))
        heat = Heat(table.pivot(index="true", columns="predicted")["probability"], "probability")
        name = " ".join(["Error matrix", *_label(one.head(1), apart)])
        blocks.append(Plot(name.strip(), [heat], "predicted class", "true class"))
    more = {
        "Intervals": ["classified", "bias_lower", "bias_upper", "rmse", "condition_number"],
        "As counts and ratios": ["count_bias", "count_error", "relative_bias", "cv"],
    }
    tables = [_table(shares, [], columns, title) for title, columns in more.items()]
    rates = Table(
        cells.drop(columns="hidden").reset_index(drop=True),
        "Error matrix",
        counts=["test_records"],
        reveals=["probability"],
        adds_up=False,
        hidden=cells.hidden,
        formats=_FORMATS,
        limit=100,
    )
    return [*blocks, Detail("More figures", [*tables, rates])]


def _needs(assessment: Assessment, shares: pd.DataFrame) -> list[Block]:
    if "period" in shares:
        shares = shares[shares.period == shares.period.iloc[-1]]
    classes = [
        rows
        for _, rows in shares[~shares.hidden].groupby("class", observed=True)
        if 0 < rows.true.mean() < 1
    ]
    # With two classes, the second's plots mirror the first's.
    classes = classes[: 1 if len(shares["class"].cat.categories) == 2 else MOST_PLOTS]
    columns = ["sensitivity", "specificity", "specificity_from", "specificity_to"]
    note = (
        "Each class against the rest. At its present sensitivity, a classifier meets both limits "
        "if its specificity is in the range shown; with no range, its sensitivity must rise."
    )
    standards = assessment.standards
    return [
        _table(shares, [], columns, "The specificity that the limits need", note=note),
        *(region_plot(rows, standards) for rows in classes),
        *(
            Detail("Curves of equal error and bias", curve_plots(rows, standards))
            for rows in classes[:1]
        ),
    ]


def _estimators(found: Findings, shares: pd.DataFrame) -> list[Block]:
    """A table for each classifier and period, the latest first. All but the first are folded."""
    rows = _beside(found.estimators, shares, [])
    moved = ["raw"] if (rows.flag == "constrained").any() else []
    columns = ["estimator", "estimate", "flag", *moved, "bias", "standard_error", "lower", "upper"]
    apart = [key for key in ("classifier", "period") if key in rows]
    if "period" in rows:
        rows = rows.sort_values("period", ascending=False, kind="stable")
    blocks: list[Block] = []
    for _, one in list(rows.groupby(apart or (lambda _: 0), observed=True, sort=False))[
        :MOST_TABLES
    ]:
        title = " ".join(["Estimators", *_label(one.head(1), apart)]).strip()
        table = _table(one.drop(columns=apart), [], columns, "" if blocks else title)
        blocks.append(Detail(title, [table]) if blocks else table)
    return blocks


def _changes(found: Findings, shares: pd.DataFrame) -> list[Block]:
    assert found.changes is not None
    rows = _beside(found.changes[found.changes.measure != "growth"], shares, found.by)
    columns = ["classified", "true", "true_lower", "true_upper"]
    errors = ["bias", "standard_error", "thumb_bias", "thumb_standard_error", "thumb_holds"]
    blocks: list[Block] = [
        Text(
            "The figures use the full formulas. The rules of thumb stand beside them, and hold "
            "only where the share and the population barely change. Errors are taken as "
            "independent between periods, which fails if the same people are classified twice."
        )
    ]
    titles = {"difference": "Difference of shares", "growth_less_one": "Growth of counts"}
    for measure, title in titles.items():
        part = rows[rows.measure == measure]
        blocks.append(_table(part, found.by, columns, f"{title}: counted and corrected"))
        blocks.append(_table(part, found.by, errors, f"{title}: errors"))
    if doubtful := int(rows.doubtful.sum()):
        text = f"{doubtful:,} growth rates have so noisy a base that their formulas are rough."
        blocks.append(Text(text, "warning"))
    return blocks


def _comparison(found: Findings, shares: pd.DataFrame) -> list[Block]:
    assert found.reversals is not None
    scores = ["accuracy", "f1", "bias"]
    blocks: list[Block] = [] if found.by else [_table(shares, [], [*scores, "rmse"], "Scores")]
    if len(rows := _beside(found.reversals, shares, found.by)):
        warning = (
            f"In {len(rows):,} comparisons the classifier with the better accuracy or F1 has the "
            "larger bias. Choose by the error of the figure that you publish."
        )
        columns = [*scores, "classifier_other", *(f"{name}_other" for name in scores)]
        blocks += [
            Text(warning, "warning"),
            _table(rows, found.by, columns, "More accurate, more biased"),
        ]
    return blocks


def _domains(found: Findings, shares: pd.DataFrame) -> Detail:
    verdicts = found.shares.verdict.value_counts()
    counts = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items() if number)
    blocks: list[Block] = [Text(f"Shares: {counts}.")]
    if len(shares):
        worst = shares.sort_values(["certain", "rmse"], ascending=False)
        worst = worst.sort_values("verdict", ascending=False, kind="stable")
        columns = [*_ERRORS, "certain"]
        blocks += [
            _table(worst, found.by, columns, "Sure failures first, then by error"),
            _bias_plot(worst.head(20), found.by, "Bias"),
            *(_changes(found, shares)[1:] if found.changes is not None else ()),
            *(_comparison(found, shares) if found.reversals is not None else ()),
        ]
    return Detail(f"By {', '.join(found.by)}", blocks)
