"""`fullcount branches`."""

from datetime import datetime
from typing import Annotated, Any

from cyclopts import Parameter
from rich.text import Text
from rich.tree import Tree

from fullcount.cli.frame import DEFAULTS, Answer, Options
from fullcount.workspace.branches import Branch, list_branches
from fullcount.workspace.folder import Workspace

# The entries of a summary that the tree shows, where a branch has them.
_HEADLINES = {
    "model": "{}",
    "method": "{}",
    "prediction_error": "error {:.5f}",
    "total": "total {:,.0f}",
    "pool": "pool {}",
}


def branches(
    *,
    every: Annotated[bool, Parameter(name="--all", help="Show earlier versions too.")] = False,
    options: Options = DEFAULTS,
) -> Answer:
    """Draw the tree of branches in a workspace."""
    workspace = Workspace.open(options.workspace)
    found = list_branches(workspace, every)
    root = Tree(Text(str(workspace.root)), guide_style="dim")
    nodes = {branch.label if every else branch.name: Tree(_line(branch)) for branch in found}
    parents: dict[str, str] = {}
    for branch, name in zip(found, nodes, strict=True):
        parent = (branch.parent or "") if every else (branch.parent or "").partition("@")[0]
        ancestor = parent
        while ancestor in parents and ancestor != name:
            ancestor = parents[ancestor]
        if parent in nodes and ancestor != name:  # reused names can be each other's parents
            parents[name] = parent
        nodes.get(parents.get(name, ""), root).children.append(nodes[name])
    return Answer(
        {"branches": [_record(branch) for branch in found]},
        [root if found else f"{workspace.root} has no branches yet."],
    )


def _line(branch: Branch) -> Text:
    when = datetime.fromisoformat(branch.time).astimezone()
    figures = ", ".join(
        form.format(value)
        for name, form in _HEADLINES.items()
        if (value := branch.summary.get(name)) and isinstance(value, int | float | str)
    )
    about = f"@{branch.version}  {branch.command}  {when:%Y-%m-%d %H:%M}"
    return Text.assemble((branch.name, "bold"), (about, "dim"), f"\n{figures}" if figures else "")


def _record(branch: Branch) -> dict[str, Any]:
    about = {"command": branch.command, "parent": branch.parent, "time": branch.time}
    return {"name": branch.name, **about, **branch.answer(), "stages": branch.stages}
