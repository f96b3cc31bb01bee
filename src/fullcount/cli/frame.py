"""What a command is made of: the shared options, and the answer that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import DEFAULT_WORKSPACE, Workspace

if TYPE_CHECKING:
    from pydantic import BaseModel


ParameterFile = Annotated[Path, Parameter(name="params", help="The parameter file (YAML).")]
Overrides = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        help="Override a parameter, as `dotted.key=value`. The value is YAML. Repeatable.",
        show_default=False,
    ),
]
BranchName = Annotated[
    str | None,
    Parameter(name="--branch", help="The branch's name. Using it again adds a version."),
]
ParentName = Annotated[
    str | None, Parameter(name="--from", help="Start from this branch's parameters.")
]


@Parameter(name="*")
@dataclass(frozen=True)
class Options:
    """The options of every command."""

    workspace: Annotated[Path, Parameter(help="The folder of results.")] = DEFAULT_WORKSPACE
    json: Annotated[bool, Parameter(help="Print one JSON object, and nothing else.")] = False


DEFAULTS = Options()


@dataclass(frozen=True)
class Answer:
    """`data` is printed with --json, and otherwise `lines`: plain text or rich's renderables."""

    data: Mapping[str, Any]
    lines: Sequence[Any]


def read_parameters[Model: BaseModel](
    model: type[Model],
    file: Path | None,
    overrides: Sequence[str],
    options: Options,
    parent: str | None = None,
    command: str | None = None,
) -> Model:
    """Lay the file and the overrides over the parameters of `parent`, a branch of `command`."""
    from fullcount.params.loading import load_parameters

    base = None
    if parent is not None:
        base = find_branch(Workspace.open(options.workspace), parent, command).parameters
    return load_parameters(model, file, overrides, base)
