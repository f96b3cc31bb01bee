"""`fullcount select`."""

from typing import Annotated

from cyclopts import Parameter

from fullcount.cli import frame
from fullcount.flows import server
from fullcount.workspace.branches import Branch, find_branch
from fullcount.workspace.folder import Workspace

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
    from fullcount.params.alternatives import read_selection
    from fullcount.params.selection import parse_stages
    from fullcount.workspace.store import digest_ahead

    parse_stages(stages)
    base = None
    if parent is not None:
        base = find_branch(Workspace.open(options.workspace), parent, "select").parameters
    parameters, alternatives = read_selection(file, overrides, base)
    digest_ahead(parameters, options.workspace, branch or parameters.exercise)
    from fullcount.flows.alternatives import select_alternatives

    given = options.workspace, branch, parent, stages
    made, *children = select_alternatives(parameters, alternatives, *given)
    if not children:
        return frame.Answer(made.answer(), closing_lines(made))
    from fullcount.cli.compare import compared

    comparison = compared(Workspace.open(options.workspace), [made, *children])
    more = {"alternatives": [child.answer() for child in children], "comparison": comparison.data}
    return frame.Answer(made.answer() | more, [*closing_lines(made), "", *comparison.lines])


def closing_lines(branch: Branch) -> list[str]:
    """The model, the total and the report's path."""
    found, lines = branch.summary, [("Branch", branch.label)]
    lines += [("Merged", merge) for merge in found.get("merged_levels", ())]
    for trial in found.get("trials", ()):
        fate = f"kept, with {trial['merge']}" if trial["kept"] else f"not kept: {trial['why']}"
        lines.append(("Tried", f"{trial['term']}, {fate}"))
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
