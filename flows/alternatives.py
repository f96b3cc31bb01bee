"""A selection and its alternatives, each as a child branch with a flow run of its own."""

import logging
from collections.abc import Mapping
from pathlib import Path

from prefect import tags

from fullcount.errors import DataError, InputError
from fullcount.flows import server
from fullcount.flows.select import select
from fullcount.models.rehearsal import rehearsing
from fullcount.params.selection import Selection
from fullcount.reports.comparison import write_comparison
from fullcount.workspace.branches import Branch, check_name
from fullcount.workspace.comparison import compare_branches
from fullcount.workspace.folder import DEFAULT_WORKSPACE, Workspace

log = logging.getLogger(__name__)


def select_alternatives(
    parameters: Selection,
    alternatives: Mapping[str, Selection],
    workspace: Path = DEFAULT_WORKSPACE,
    branch: str | None = None,
    parent: str | None = None,
    stages: str = "1-8",
) -> list[Branch]:
    """Run the branch, then each alternative as `<branch>.<name>`. A failure stops no other."""
    home, branch = Workspace.create(workspace), branch or parameters.exercise
    for name in alternatives:
        check_name(home, f"{branch}.{name}")
    with rehearsing(server.starting):
        made, faults = [select(parameters, workspace, branch, parent, stages)], []
    for number, (name, changed) in enumerate(alternatives.items(), start=1):
        log.info("Alternative %d of %d: %s", number, len(alternatives), name)
        try:
            with tags(f"alternative:{name}", f"parent:{branch}"):
                made.append(select(changed, workspace, f"{branch}.{name}", made[0].label, stages))
        except InputError as fault:
            faults.append(f"Alternative `{name}`: {fault}")
    if faults:
        kept = f"These branches are finished: {', '.join(one.label for one in made)}."
        if len(made) > 1:
            kept += f" They are compared in {write_comparison(home, compare_branches(home, made))}."
        raise DataError("\n".join([*faults, kept]))
    return made
