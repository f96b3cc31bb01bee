"""The report on a survey augmented with proxy reports, and stage 2's distances."""

from collections.abc import Sequence

import pandas as pd

from fullcount.proxy.augmentation import WHOLE, Augmented
from fullcount.proxy.coverage import Coverage
from fullcount.proxy.screening import Screening
from fullcount.reports.blocks import (
    Bars,
    Block,
    Detail,
    Figure,
    Figures,
    Plot,
    Points,
    Section,
    Table,
    Text,
)
from fullcount.reports.cells import hidden_rows

MOST_PLOTS = 6
_SHARES = ("share", "standard_error", "lower", "upper")
_GRADING = {
    "model": "Grades are cross-validated predictions that a report agrees with the subject's own "
    "answers.",
    "score": "Grades are the configured scores, which no data support.",
    "none": "Reports were not graded.",
}
_R = (
    "R is how far a variable lowers the affinity between people whom the census counted and "
    "missed. Noise gives a positive R too, so read its excess over the permutation baseline. "
    "Empty cells raise both, and nothing is smoothed. Cross-validated loss decides the model."
)


def augmentation_blocks(result: Augmented) -> list[Block]:
    """The whole report of `fullcount augment`."""
    sections = [
        Section("Estimates", _estimates(result)),
        Section("Assumptions", _assumptions(result)),
        Section("Sensitivity", _sensitivity(result)),
    ]
    if result.coverage:
        sections.append(Section("Matching the census", _coverage(result.coverage)))
    sizes = [
        Figure(f"Effective size, {name}", round(size))
        for name, size in result.effective_sizes.items()
    ]
    failing = result.assumptions[result.assumptions.status != "holds"]
    warnings = [
        Text(f"{row.assumption.capitalize()}: {row.status}. {row.evidence}", "warning")
        for row in failing.itertuples()
    ]
    return [Figures(sizes), *warnings, *sections]


def screening_section(screening: Screening) -> Section:
    """Stage 2: survey against census, and R for each candidate."""
    blocks: list[Block] = []
    if (distances := screening.distances) is not None:
        distances = distances.sort_values("hellinger", ascending=False, ignore_index=True)
        if suspects := [f"`{name}`" for name in distances.variable[distances.suspect]]:
            text = (
                f"The weighted survey and the census differ on {', '.join(suspects)} by far more "
                "than sampling explains. Check that both files code it alike, and that the design "
                "weights are given."
            )
            blocks.append(Text(text, "warning"))
        note = (
            "From 0 to 1.41. Noise is what sampling alone gives; unshared levels are in one file."
        )
        blocks.append(Table(distances, "Hellinger distance from the census", limit=100, note=note))
    if len(gains := screening.added_value):
        gains = gains.sort_values("excess", ascending=False, ignore_index=True)
        bars = [Bars(gains[name], gains.variable, name=name) for name in ("r", "baseline")]
        blocks += [
            Text(_R),
            Table(gains, "What each candidate adds to the forced variables", limit=100),
            Plot("R against its baseline", bars, x="R"),
        ]
    return Section(
        "Distances between distributions", blocks or [Text("There is nothing to compare.")]
    )


def _common(rows: pd.DataFrame, by: Sequence[str], result: Augmented) -> pd.DataFrame:
    """Leave out the levels and domains that are too rare to name, and mark the rows to hide.

    An answer's shares add up to one, so a level that is left out takes another with it.
    """
    keys = rows.columns.drop(["estimator", "records", "flag", *_SHARES], errors="ignore").tolist()
    sums = [[key for key in keys if key != "level"], *([["answer", "level"]] if by else [])]
    wide = rows.pivot_table("records", keys, "estimator", "sum", observed=True, sort=False)
    hidden = hidden_rows(Table(wide, counts=list(map(str, wide)), within=sums), result.threshold)
    rows = rows.merge(wide.index.to_frame(index=False).assign(hidden=hidden))
    whole = result.estimates[WHOLE]
    named = whole[(whole.estimator == "augmented") & (whole.records >= result.threshold)]
    rows = rows.merge(named[["answer", "level"]])
    if by:
        used = rows.records.where(rows.estimator == "augmented", 0)
        rows = rows[
            used.groupby([rows[n] for n in (*by, "answer")]).transform("sum") >= result.threshold
        ]
    return rows


def _table(rows: pd.DataFrame, title: str = "", note: str = "") -> Table:
    """Estimators stand side by side. A row is hidden by the fewest records that it rests on."""
    keys = rows.columns.drop(["estimator", "records", "flag", *_SHARES], errors="ignore").tolist()
    groups = rows.groupby(keys, observed=True, sort=False)
    wide = groups.size().index.to_frame(index=False)
    fewest = rows.records.where(rows.records > 0).groupby(groups.ngroup()).min()
    wide["records"] = fewest.fillna(0).astype(int)
    figures = {}
    for name, part in rows.groupby("estimator", observed=True):
        figures[str(name)] = part.share.to_numpy()
        if "standard_error" in part:
            figures[f"\N{PLUS-MINUS SIGN} {name}"] = part.standard_error.to_numpy()
    flags = groups.flag.agg(lambda flags: ", ".join(dict.fromkeys(filter(None, flags))))
    return Table(
        wide.drop(columns="hidden").assign(**figures, flag=flags.to_numpy()),
        title,
        counts=["records", *(["accepted"] if "accepted" in wide else [])],
        reveals=list(figures),
        adds_up=False,
        hidden=wide.hidden,
        formats=dict.fromkeys(figures, ".1%") | dict.fromkeys(("threshold", "proxy_weight"), "g"),
        limit=60,
        note=note,
    )


def _estimates(result: Augmented) -> list[Block]:
    whole = _common(result.estimates[WHOLE], [], result)
    note = (
        "Direct uses respondents alone; augmented adds the accepted reports; corrected also undoes "
        "the reports' errors, as measured on subjects who answered too. Standard errors are from a "
        "bootstrap of reporters with their subjects."
    )
    blocks: list[Block] = [_table(whole, "Shares", note)]
    if thin := whole.answer[whole.flag == "too few checked reports"].unique().tolist():
        text = (
            f"No correction is given for {', '.join(f'`{name}`' for name in thin)}: a level has "
            "fewer checked reports than `minimum_records`. Merge rare levels in "
            "`variables.<name>.collapse`, or have more subjects answer for themselves."
        )
        blocks.append(Text(text, "warning"))
    for answer, rows in list(whole[~whole.hidden].groupby("answer", sort=False))[:MOST_PLOTS]:
        marks = [
            Points(
                100 * p.share,
                p.level,
                100 * p.lower,
                100 * p.upper,
                name=str(name),
            )
            for name, p in rows.groupby("estimator", observed=True)
        ]
        blocks.append(Plot(str(answer), marks, x="per cent, with 95% interval"))
    if result.benchmarks is not None:
        blocks.append(Table(result.benchmarks, "Hellinger distance from the benchmarks"))
    for name, rows in result.estimates.items():
        if name != WHOLE:
            by = rows.columns[: rows.columns.get_loc("answer")].tolist()
            shown = _common(rows, by, result).head(600)
            blocks.append(Detail(f"By {', '.join(by)}", [_table(shown)] if len(shown) else []))
    if result.incomplete_replicates:
        text = (
            f"{result.incomplete_replicates} replicates left a stratum empty, so errors are rough."
        )
        blocks.append(Text(text, "warning"))
    if result.merged_strata:
        text = (
            f"{result.merged_strata} design strata with one cluster were pooled for the bootstrap."
        )
        blocks.append(Text(text, "note"))
    return blocks


def _assumptions(result: Augmented) -> list[Block]:
    strata = result.strata[result.strata.population >= result.threshold]
    strata = strata.sort_values("status", ascending=False, kind="stable", ignore_index=True)
    counts = ["direct", "proxy", "checked"]
    blocks: list[Block] = [
        Table(result.assumptions),
        Table(
            result.account,
            "What became of each row",
            counts=["count"],
            note=_GRADING[result.grading],
        ),
        Table(strata, "Strata", counts=counts, reveals=["agreement"], formats={"agreement": ".0%"}),
    ]
    if result.contrasts is not None:
        note = (
            "Kraft's test tells a proxy's answer from a respondent's with this sum of errors. The "
            "size is the number of answers that bounds the sum at 5%."
        )
        blocks.append(Table(result.contrasts, "How far proxies differ from respondents", note=note))
    limit = (
        "Reaching every stratum is not being representative. Associates resemble their reporters, "
        "isolated people are never named, and grading selects too. The correction assumes that "
        "reporters err alike about reachable and unreachable people."
    )
    return [*blocks, Text(limit, "note")]


def _sensitivity(result: Augmented) -> list[Block]:
    tables = {"By the lowest grade accepted": result.thresholds}
    blocks: list[Block] = []
    if result.mixes is not None:
        tables["By the proxies' share of the weight"] = result.mixes
        text = (
            "The population counts do not say how many people are reachable, so the mix of direct "
            "and proxy rows is arbitrary. Add that column to them if you can."
        )
        blocks.append(Text(text, "warning"))
    shown = {title: _common(rows, [], result) for title, rows in tables.items()}
    return [*blocks, *(_table(rows, title) for title, rows in shown.items() if len(rows))]


def _coverage(coverage: Coverage) -> list[Block]:
    rates = ["match_rate", "standard_error"]
    blocks: list[Block] = [
        Table(
            coverage.match_rates,
            "Match rates by source",
            counts=["matched"],
            total="records",
            reveals=rates,
            adds_up=False,
            formats=dict.fromkeys(rates, ".1%"),
        ),
        Text(
            "Poor names and birth dates in reports cause missed links, which inflate the "
            "population. An informant who also supplied the census record deflates it. No report "
            "was accepted or graded by whether it matched.",
            "note",
        ),
    ]
    if coverage.elsewhere:
        text = "Some subjects live outside their reporter's area, so their clusters span areas."
        blocks.append(Text(text, "warning"))
    if coverage.added_value is not None:
        blocks += [
            Text(_R),
            Table(coverage.added_value, "What the reported items add to the strata"),
        ]
    if coverage.fits is not None:
        note = "The gap is the largest distance from a Laplace coefficient, in standard errors."
        title = "Matching by source, with a random intercept for the area"
        blocks.append(Table(coverage.fits, title, formats={"log_likelihood": ",.3f"}, note=note))
    return blocks
