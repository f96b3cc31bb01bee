"""The other routes to a model, beside the selected one."""

from fullcount.reports.blocks import Block, Detail, Line, Plot, Points, Rule, Section, Table, Text
from fullcount.reports.selection import ERRORS
from fullcount.selection.routes import Comparison


def routes_section(comparison: Comparison) -> Section:
    table, terms, path = comparison.table, comparison.terms, comparison.penalties
    passed = table[table["rejected"] == ""]
    text = "Every route is cross-validated on the same folds. Only the selected model is scored."
    errors = "The excess is over the selected model, with its standard error from paired folds."
    sizes = (
        "Shared, gained and lost count terms against the selected model's. The weights are 1/p on "
        "the held-out rows."
    )
    columns = ["route", "parameters", "shared", "gained", "lost", "weight_variance", "weight_max"]
    blocks: list[Block] = [
        Text(text),
        Table(passed[["route", *ERRORS]], formats=ERRORS, note=errors),
        Table(passed[columns], note=sizes),
    ]
    for line in table.itertuples():
        if line.rejected:
            blocks.append(Text(f"The route `{line.route}` gave no model: {line.rejected}.", "note"))
        if line.note:
            blocks.append(Text(f"`{line.route}`: {line.note}", "note"))
    if len(others := passed[1:]):
        excess, margin = others["excess"], 2 * others["excess_error"]
        points = Points(excess, others["route"], excess - margin, excess + margin)
        title = "Prediction error above the selected model's"
        blocks.append(Plot(title, [points, Rule(x=0)], x="excess, with two standard errors"))
    if path is not None:
        selected = Rule(y=passed["prediction_error"].iloc[0], name="selected")
        curve = Line(path["penalty"], path["prediction_error"], name="group LASSO")
        title = "The LASSO's path"
        blocks.append(Plot(title, [curve, selected], "penalty", "prediction error", log_x=True))
    blocks.append(Detail("Each route's terms", [Table(terms, limit=300)]))
    return Section("Stage 6: other routes to a model", blocks)
