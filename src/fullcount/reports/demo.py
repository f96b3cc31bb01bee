"""The demo's report: estimates beside the simulated truth."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fullcount.reports.blocks import (
    Block,
    Figure,
    Figures,
    Plot,
    Points,
    Rule,
    Section,
    Table,
    Text,
)

PLOTTED_AREAS = 40


def demo_blocks(
    summary: Mapping[str, Any], areas: pd.DataFrame, education: pd.DataFrame
) -> list[Block]:
    truth, shown = summary["truth"], areas.head(PLOTTED_AREAS)
    figures = [
        Figure("Estimate", round(summary["total"]), f"{summary['total'] / truth - 1:+.2%}"),
        Figure("Census count", summary["census"], f"{summary['census'] / truth - 1:+.2%}"),
        Figure("Truth", truth, "simulated"),
    ]
    count, estimate, lower, upper = (
        100 * (shown[column] / shown["truth"] - 1)
        for column in ("census", "estimate", "lower", "upper")
    )
    names = shown.iloc[:, 0]
    marks = [
        Points(estimate, names, lower, upper, name="estimate, with its 95% interval"),
        Points(count, names, name="census count"),
    ]
    return [
        Figures(figures),
        Text(
            "Everything here is simulated. Branches `demo-persons` and `demo-register` hold more."
        ),
        Section(
            "Local authorities",
            [Plot("Error against the truth", [*marks, Rule(x=0)], x="%", wide=True), Table(areas)],
        ),
        Section("Education, imputed for a simulated register", [Table(education)]),
    ]
