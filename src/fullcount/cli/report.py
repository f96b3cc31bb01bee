"""`fullcount report`."""

import webbrowser
from typing import Annotated

from cyclopts import Parameter

from fullcount.cli.frame import DEFAULTS, Answer, Options
from fullcount.errors import StorageError
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace


def report(
    branch: Annotated[str, Parameter(help="A branch's name, or `name@version`.")],
    /,
    *,
    browse: Annotated[bool, Parameter(name="--open", help="Open it in a browser.")] = False,
    options: Options = DEFAULTS,
) -> Answer:
    """Give the path of a branch's report, or open it."""
    found = find_branch(Workspace.open(options.workspace), branch)
    if not found.report.is_file() or not found.report.read_bytes().rstrip().endswith(b"</html>"):
        raise StorageError(
            f"{found.report} is missing or damaged. Run `fullcount {found.command}` for the "
            "branch again; its finished stages are reused."
        )
    if browse:
        webbrowser.open(found.report.as_uri())
    return Answer(found.answer(), [str(found.report)])
