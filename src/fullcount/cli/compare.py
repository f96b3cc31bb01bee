"""`fullcount compare`."""

import webbrowser
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from fullcount.cli.frame import DEFAULTS, Answer, Options
from fullcount.workspace.branches import Branch, find_branch
from fullcount.workspace.folder import Workspace

DOMAINS_SHOWN = 6


def compare(
    *names: Annotated[str, Parameter(help="Two branches or more, as `name` or `name@version`.")],
    browse: Annotated[bool, Parameter(name="--open", help="Open the page in a browser.")] = False,
    options: Options = DEFAULTS,
) -> Answer:
    """Compare each branch with the first: parameters, terms, errors, weights, fit and totals."""
    workspace = Workspace.open(options.workspace)
    answer = compared(workspace, [find_branch(workspace, name) for name in names])
    if browse:
        webbrowser.open(answer.data["report"].as_uri())
    return answer


def compared(workspace: Workspace, branches: Sequence[Branch]) -> Answer:
    """Write the page, and return what the command prints."""
    from fullcount.cli.terminal import printed
    from fullcount.reports.comparison import comparison_blocks, write_comparison
    from fullcount.workspace.comparison import compare_branches

    comparison = compare_branches(workspace, branches)
    page = write_comparison(workspace, comparison)
    lines = printed(comparison_blocks(comparison, DOMAINS_SHOWN), comparison.threshold)
    return Answer({**comparison.answer(), "report": page}, [*lines, f"Comparison  {page}"])
