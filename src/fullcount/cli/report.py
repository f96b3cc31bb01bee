"""`fullcount report`."""

import logging
import webbrowser
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fullcount.cli.frame import DEFAULTS, Answer, Options
from fullcount.errors import StorageError
from fullcount.workspace.branches import Branch, find_branch
from fullcount.workspace.folder import Workspace

_ENDINGS = {".html": b"</html>", ".parquet": b"PAR1", ".zip": b"PK\x05\x06"}


def report(
    branch: Annotated[str, Parameter(help="A branch's name, or `name@version`.")],
    /,
    *,
    browse: Annotated[bool, Parameter(name="--open", help="Open it in a browser.")] = False,
    options: Options = DEFAULTS,
) -> Answer:
    """Give the path of a branch's report, or open it."""
    found = find_branch(Workspace.open(options.workspace), branch)
    if not _is_whole(found.report):
        raise StorageError(_damage(found, found.report))
    for name in [*found.tables.values(), *found.files.values()]:
        if not _is_whole(found.folder / name):
            logging.getLogger(__name__).warning("%s", _damage(found, found.folder / name))
    if browse:
        webbrowser.open(found.report.as_uri())
    return Answer(found.answer(), [str(found.report)])


def _is_whole(path: Path) -> bool:
    """Whether it is there and, if its kind has a known ending, not cut short."""
    if not path.is_file():
        return path.is_dir()
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - 32, 0))
        return _ENDINGS.get(path.suffix, b"") in stream.read()


def _damage(branch: Branch, path: Path) -> str:
    return (
        f"{path} is missing or damaged. Run `fullcount {branch.command}` for the branch again; "
        "its finished stages are reused."
    )
