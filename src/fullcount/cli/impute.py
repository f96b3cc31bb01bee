"""`fullcount impute`."""

from rich.table import Column, Table

from fullcount.cli import frame
from fullcount.flows import server
from fullcount.workspace.branches import Branch


def impute(
    file: frame.ParameterFile,
    /,
    *,
    branch: frame.BranchName = None,
    parent: frame.ParentName = None,
    overrides: frame.Overrides = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Complete a register from a weighted survey, and say how good the result is."""
    server.start()
    from fullcount.params.imputation import Imputation

    parameters = frame.read_parameters(Imputation, file, overrides, options, parent, "impute")
    from fullcount.flows.impute import impute

    return answer(impute(parameters, options.workspace, branch or "imputation", parent))


def answer(made: Branch) -> frame.Answer:
    """What the command prints about a branch."""
    data = made.answer()
    headings = ("Accuracy", "Log loss", "KL (100 x bits)")
    table = Table("Method", *(Column(name, justify="right") for name in headings), "", box=None)
    for name, found in data["methods"].items():
        figures = f"{found['accuracy']:.1%}", f"{found['log_loss']:.4f}", f"{100 * found['kl']:.3f}"
        table.add_row(name, *figures, "chosen" if name == data["method"] else "")
    lines = [
        table,
        *(f"Warning: {warning}" for warning in data["warnings"]),
        f"Imputed   {data['imputed_records']:,} of {data['records']:,} records",
        f"Register  {data['imputed']}",
        f"Report    {made.report}",
    ]
    return frame.Answer(data, lines)
