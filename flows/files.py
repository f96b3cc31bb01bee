"""Run a parameter file from Python."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from fullcount import process
from fullcount.errors import ParameterError
from fullcount.flows import server
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import DEFAULT_WORKSPACE, Workspace

if TYPE_CHECKING:
    from fullcount.workspace.opened import OpenBranch


@process.borrowed()
def run(
    file: str | os.PathLike[str],
    workspace: str | os.PathLike[str] = DEFAULT_WORKSPACE,
    *,
    branch: str | None = None,
    parent: str | None = None,
    overrides: Sequence[str] = (),
    stages: str = "1-8",
) -> "OpenBranch":  # noqa: UP037  (unquoted, `inspect.signature` would look the name up)
    """Run the command that the file's keys belong to, and open the branch that it makes.

    `parent` and `overrides` are `--from` and `--set`. Only a selection has `stages`.
    """
    if "prefect" not in sys.modules:  # the server warms up during the imports
        server.start(guest=False)
    from fullcount.flows.alternatives import select_alternatives
    from fullcount.params.kinds import kind_of, read_any
    from fullcount.workspace.opened import OpenBranch

    kind, root = kind_of(Path(file)), Path(workspace)
    if kind in ("production", "simulate"):
        raise ParameterError(f"{file} makes no branch. Give it to `fullcount {kind}`.")
    base = find_branch(Workspace.open(root), parent, kind).parameters if parent else None
    overrides = [overrides] if isinstance(overrides, str) else overrides
    parameters, alternatives = read_any(kind, Path(file), overrides, base)
    if kind == "select":
        made = select_alternatives(parameters, alternatives, root, branch, parent, stages)[0]
    else:
        flow = getattr(import_module(f"fullcount.flows.{kind}"), kind)
        made = flow(parameters, root, parent=parent, **({"branch": branch} if branch else {}))
    return OpenBranch(Workspace.open(root), made)
