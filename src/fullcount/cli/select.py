"""`fullcount select`."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from fullcount.cli import frame
from fullcount.flows import server

if TYPE_CHECKING:
    from fullcount.workspace.branches import Branch

Stages = Annotated[
    str,
    Parameter(help="The stages to run, such as 1-5. Earlier ones are reused, or run if needed."),
]


def select(
    file: frame.ParameterFile,
    /,
    *,
    branch: frame.BranchName = None,
    parent: frame.ParentName = None,
    stages: Stages = "1-8",
    overrides: frame.Overrides = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Select a coverage model and estimate a population."""
    server.start()
    from fullcount.params.selection import Selection, parse_stages

    parse_stages(stages)
    parameters = frame.read_parameters(Selection, file, overrides, options, parent, "select")
    from fullcount.flows.select import select

    made = select(parameters, options.workspace, branch, parent, stages)
    return frame.Answer(made.answer(), closing_lines(made))


def closing_lines(branch: "Branch") -> list[str]:
    """The model, the total and the report's path."""
    found, lines = branch.summary, [("Branch", branch.label)]
    lines += [("Merged", merge) for merge in found.get("merged_levels", ())]
    if found["pool"]:
        lines.append(("Revision pool", f"{found['pool']:,} (see `fullcount pool`)"))
    if found["model"]:
        baseline = found["baseline_error"]
        beside = "" if baseline is None else f" ({baseline:.5f} with no search)"
        lines.append(("Prediction error", f"{found['prediction_error']:.5f}{beside}"))
        lines.append((f"Model ({found['model']})", found["formula"]))
    if found["total"] is not None:
        error = found["standard_error"]
        spread = "" if error is None else f", standard error {error:,.0f}"
        lines.append(("Total", f"{found['total']:,.0f}{spread} (census {found['census']:,})"))
    return [f"{label:<17} {text}" for label, text in [*lines, ("Report", branch.report)]]
