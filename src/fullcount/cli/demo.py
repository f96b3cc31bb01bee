"""`fullcount demo`."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from cyclopts import Parameter
from rich.table import Column, Table

from fullcount.cli import frame
from fullcount.flows import server

AREAS_SHOWN = 6


def demo(
    *,
    people: Annotated[int, Parameter(help="The true number of people.")] = 1_000_000,
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Simulate a country, run every stage, and compare with the truth."""
    server.start()
    import pandas as pd

    from fullcount.flows.demo import AREAS, demo

    data = demo(people, options.workspace).answer()
    areas, education = (pd.read_parquet(data["tables"][name]) for name in (AREAS, "education"))
    columns = ["census", "estimate", "standard_error", "truth"]
    nation = ("Whole country", data["census"], data["total"], data["standard_error"], data["truth"])
    people_lines = [nation, *areas[[AREAS, *columns]].head(AREAS_SHOWN).itertuples(index=False)]
    classes = education[["education", *columns[1:]]].itertuples(index=False)
    headings = ["Estimate", "Standard error", "Truth", "Error"]
    lines = [
        _table("Simulated people", ["Census count", *headings], people_lines),
        "",
        _table("Imputed education", headings, classes),
        "",
        f"Selection report   {data['selection_report']}",
        f"Imputation report  {data['imputation_report']}",
        f"Against the truth  {data['report']}",
    ]
    return frame.Answer(data, lines)


def _table(title: str, headings: list[str], lines: Iterable[Sequence[Any]]) -> Table:
    """Each line is a label and figures that end in the estimate, its error and the truth."""
    table = Table(title, *(Column(name, justify="right") for name in headings), box=None)
    for label, *figures in lines:
        error = f"{figures[-3] / figures[-1] - 1:+.2%}"
        table.add_row(str(label), *(f"{figure:,.0f}" for figure in figures), error)
    return table
