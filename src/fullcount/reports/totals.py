"""The totals: the answer, what it rests on, each domain's table, and the weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fullcount.estimation.totals import Totals
from fullcount.estimation.weights import Spread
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

MAX_LABELLED = 40
MAX_POINTS = 2_000
ROWS_IN_VIEW = 6

ASSUMPTIONS = Text(
    "These totals assume that, given the model's variables, the census and the survey miss people "
    "independently, and that the linkage is perfect. If those whom one misses tend to be missed by "
    "the other, the totals are too low. Missed links make them too high. No diagnostic here can "
    "see either fault, and no interval allows for them.",
    "note",
)


def totals_section(totals: Totals, local_areas: Sequence[str] = ()) -> Section:
    """The answer first, then the evidence."""
    notes = [ASSUMPTIONS, *local_note(local_areas)]
    return Section("Totals", [headline(totals), *notes, *totals_blocks(totals)])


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


def totals_blocks(totals: Totals) -> list[Block]:
    """The warnings and the first domain in view, with the other domains and the weights folded."""
    blocks: list[Block] = []
    if totals.unsampled_areas:
        blocks.append(
            Text(
                f"The survey did not reach {len(totals.unsampled_areas):,} of the areas. They stay "
                "in the totals, with the probability averaged over the area effect. The tables "
                "count their records in `unsampled`.",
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
    domains = {name: domain for name, domain in totals.domains.items() if domain}
    for number, (name, domain) in enumerate(domains.items()):
        title, (plot, table) = f"By {' and '.join(domain)}", _domain(totals.tables[name], domain)
        if number:
            blocks.append(Detail(title, [plot, table]))
        elif len(table.frame) <= ROWS_IN_VIEW:
            blocks.append(Section(title, [plot, table]))
        else:
            short = replace(table, limit=ROWS_IN_VIEW)
            blocks.append(Section(title, [plot, short, Detail("More rows", [table])]))
    return [*blocks, Detail("The weights", _weights(totals.spread))]


def _domain(table: pd.DataFrame, domain: list[str]) -> tuple[Plot, Table]:
    shown = table.dropna(axis=1, how="all")
    amounts = [name for name in shown if name not in (*domain, "census")]
    counted = [name for name in amounts if shown[name].dtype.kind in "if" and "rate" not in name]
    formats = {name: ",.0f" if name in counted else ".2%" for name in amounts}
    counts = table["census"]
    ratio, lower, upper = (100 * (table[n] / counts - 1) for n in ("estimate", "lower", "upper"))
    limits = {"lower": lower, "upper": upper} if lower.notna().any() else {}
    title, axis = "What the estimate adds to the count", "% of the census count"
    if len(table) <= MAX_LABELLED:
        labels = table[domain].agg(", ".join, axis=1)
        plot = Plot(title, [Points(ratio, labels, counts=counts, **limits), Rule(x=0)], x=axis)
    else:
        few = len(table) <= MAX_POINTS
        sizes = np.log10(counts)
        mark = Points(sizes, ratio, counts=counts) if few else Density(sizes, ratio)
        plot = Plot(title, [mark, Rule(y=0)], x="census count (log10)", y=axis)
    listed = Table(
        shown, counts=["census"], reveals=amounts, levels=domain, formats=formats, limit=40
    )
    return plot, listed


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
