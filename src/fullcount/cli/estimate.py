"""`fullcount estimate`."""

from collections.abc import Mapping
from typing import Any

from fullcount.cli import frame
from fullcount.flows import server


def estimate(
    file: frame.ParameterFile,
    /,
    *,
    branch: frame.BranchName = None,
    parent: frame.ParentName = None,
    overrides: frame.Overrides = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Estimate the population from chosen branches."""
    server.start()
    from fullcount.params.estimation import Estimate

    parameters = frame.read_parameters(Estimate, file, overrides, options, parent, "estimate")
    from fullcount.flows.estimate import estimate
    from fullcount.workspace.exports import WORKBOOK

    made = estimate(parameters, options.workspace, branch or "estimate", parent)
    found = {**made.answer(), "workbook": str(made.folder / "tables" / WORKBOOK)}
    lines = [("Branch", made.label), ("Population", _total(found))]
    if found["classical"] is not None:
        lines.append(("Classical", f"{found['classical']:,.0f}"))
    lines += [
        (key.capitalize(), _total(found[key])) for key in ("communal", "households") if found[key]
    ]
    rates = (found[f"{name}_rate"] for name in ("omission", "erroneous_inclusion", "net_error"))
    lines.append(("Census errors", "{:.2%} omitted, {:.2%} erroneous, {:.2%} net".format(*rates)))
    lines += [(key.capitalize(), found[key]) for key in ("weights", "workbook", "report")]
    return frame.Answer(found, [f"{label:<14} {text}" for label, text in lines])


def _total(found: Mapping[str, Any]) -> str:
    return "{total:,.0f}, standard error {standard_error:,.0f} (census {census:,})".format(**found)
