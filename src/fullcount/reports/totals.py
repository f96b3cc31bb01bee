"""The totals: the answer, what it rests on, each domain's table, and the weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fullcount.arrays import Flags
from fullcount.estimation.totals import Totals
from fullcount.estimation.weights import Spread
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.reports.blocks import (
    Block,
    Density,
    Detail,
    Figure,
    Figures,
    Line,
    Plot,
    Points,
    Rule,
    Section,
    Table,
    Text,
)
from fullcount.workspace.suppression import hidden_together

MAX_LABELLED = 40
MAX_POINTS = 2_000
ROWS_IN_VIEW = 6

_MAIN = ("estimate", "standard_error", "lower", "upper", "classical", "classical_standard_error")

ASSUMPTIONS = Text(
    "These totals assume that, given the model's variables, the census and the survey miss people "
    "independently, and that the linkage is perfect. If those whom one misses tend to be missed by "
    "the other, the totals are too low. Missed links make them too high. No diagnostic here can "
    "see either fault, and no interval allows for them.",
    "note",
)


def totals_section(
    totals: Totals, local_areas: Sequence[str] = (), threshold: int = DISCLOSURE_THRESHOLD
) -> Section:
    """The answer first, then the evidence."""
    notes = [ASSUMPTIONS, *local_note(local_areas)]
    return Section("Totals", [headline(totals), *notes, *totals_blocks(totals, threshold)])


def local_note(areas: Sequence[str]) -> list[Text]:
    """Say where the totals do not come from the main model alone."""
    text = f"The main model does not fit {', '.join(areas)}, so local models correct it there."
    return [Text(text, "warning")] if areas else []


def headline(totals: Totals, label: str = "Estimate") -> Figures:
    """The estimate, with its interval if there is one, beside the census count."""
    interval = "no interval without stage 7"
    if totals.standard_error is not None:
        interval = f"95% interval {totals.lower:,.0f} to {totals.upper:,.0f}"
    figures = [
        Figure(label, round(totals.total), interval),
        Figure(
            "Census count", totals.census, f"{totals.census / totals.total:.1%} of the estimate"
        ),
        Figure("Difference", f"{totals.total - totals.census:+,.0f}", "estimate less count"),
    ]
    if totals.standard_error is not None:
        share = f"{totals.standard_error / totals.total:.2%} of the estimate"
        figures.append(Figure("Standard error", round(totals.standard_error), share))
    return Figures(figures)


def totals_blocks(totals: Totals, threshold: int) -> list[Block]:
    """The warnings and the first domain in view, with the other domains and the weights folded."""
    blocks: list[Block] = []
    if totals.unsampled_areas:
        blocks.append(
            Text(
                f"The survey did not reach {len(totals.unsampled_areas):,} of the areas. They stay "
                "in the totals, with the probability averaged over the area effect. The files in "
                "`tables` count their records in `unsampled`.",
                "warning",
            )
        )
    if totals.spread.large:
        blocks.append(
            Text(
                f"Some weights are above {totals.spread.limit:g}, and the largest is "
                f"{totals.spread.greatest:,.1f}. None was trimmed. Look for a thin cell or an "
                "extreme value of a continuous variable.",
                "warning",
            )
        )
    if totals.spread.least < 1 / totals.spread.limit:
        blocks.append(
            Text(
                f"Some weights are as small as {totals.spread.least:.3f}: the model takes those "
                "records to be erroneous. Check that it is not extrapolating beyond the survey.",
                "warning",
            )
        )
    for number, (name, hidden) in enumerate(hidden_domains(totals, threshold).items()):
        domain = totals.domains[name]
        title, frame = f"By {' and '.join(domain)}", totals.tables[name]
        plot, (table, *rest) = _plot(frame[~hidden], domain), _tables(frame, domain, hidden)
        errors = [Detail("The census's errors", rest)] if rest else []
        if number:
            blocks.append(Detail(title, [plot, table, *errors]))
        elif len(frame) <= ROWS_IN_VIEW:
            blocks.append(Section(title, [plot, table, *errors]))
        else:
            short = replace(table, limit=ROWS_IN_VIEW)
            blocks.append(Section(title, [plot, short, Detail("More rows", [table]), *errors]))
    return [*blocks, Detail("The weights", _weights(totals.spread))]


def hidden_domains(totals: Totals, threshold: int) -> dict[str, Flags]:
    """The rows that a report hides in each table but the nation's."""
    tables = {
        name: (totals.tables[name][domain], totals.tables[name]["census"])
        for name, domain in totals.domains.items()
        if domain
    }
    return hidden_together(tables, threshold)


def _tables(frame: pd.DataFrame, domain: list[str], hidden: Flags) -> list[Table]:
    """The totals and, apart so that each fits the page, an estimate's measures of error."""
    frame = frame.dropna(axis=1, how="all")
    main = [name for name in _MAIN if name in frame]
    errors = [name for name in frame if name not in (*domain, *main, "census", "unsampled")]
    tables: list[Table] = []
    for amounts in filter(None, [main, errors]):
        formats = {name.replace("_", " "): ".2%" if "rate" in name else ",.0f" for name in amounts}
        shown = frame[[*domain, "census", *amounts]].set_axis([*domain, "census", *formats], axis=1)
        if not tables and "unsampled" in frame:
            # As a count, it could be that of one small area.
            sampled = frame["unsampled"] < frame["census"]
            shown = shown if sampled[~hidden].all() else shown.assign(sampled=sampled)
        tables.append(
            Table(
                shown,
                counts=["census"],
                reveals=list(formats),
                levels=domain,
                adds_up=False,
                hidden=hidden,
                formats=formats,
                limit=40,
            )
        )
    return tables


def _plot(table: pd.DataFrame, domain: list[str]) -> Plot:
    counts = table["census"]
    ratio, lower, upper = (100 * (table[n] / counts - 1) for n in ("estimate", "lower", "upper"))
    limits = {"lower": lower, "upper": upper} if lower.notna().any() else {}
    title, axis = "What the estimate adds to the count", "% of the census count"
    if len(table) <= MAX_LABELLED:
        labels = [", ".join(row) for row in table[domain].to_numpy()]
        return Plot(title, [Points(ratio, labels, **limits), Rule(x=0)], x=axis)
    mark = (Points if len(table) <= MAX_POINTS else Density)(np.log10(counts), ratio)
    return Plot(title, [mark, Rule(y=0)], x="census count (log10)", y=axis)


def _weights(spread: Spread) -> list[Block]:
    figures = {
        "least": spread.least,
        **{f"{share:.1%}".replace(".0%", "%"): w for share, w in spread.quantiles.items()},
        "greatest": spread.greatest,
        "mean": spread.mean,
        "standard deviation": spread.standard_deviation,
    }
    records = spread.histogram["records"]
    above = Line(spread.histogram["weight"], records[::-1].cumsum()[::-1] / records.sum())
    return [
        Table(pd.DataFrame([figures]), "Quantiles", formats=dict.fromkeys(figures, ".3f")),
        Plot("Records with at least this weight", [above], "weight", "share", log_y=True),
    ]
