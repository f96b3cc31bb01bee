"""Releases. A release is a version of a production branch, so it appears whole or not at all.

Its folder holds a copy of each part's results, and a manifest of how they were made.
"""

import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, TypeAdapter, ValidationError

from fullcount.digests import digest, path_digest
from fullcount.errors import ParameterError, StorageError
from fullcount.paths import files
from fullcount.workspace.branches import Branch, find_branch
from fullcount.workspace.comparison import Comparison, compare_branches
from fullcount.workspace.content import code_version
from fullcount.workspace.folder import Workspace, plain, read_record
from fullcount.workspace.stored import Stored

COMMAND = "production"
MANIFEST = "manifest.json"

# An exercise's own totals allow for one kind of error, and if it is frozen they are of an old
# census. Left in a release, they could be taken for its figures.
_INTERIM = ("tables/", "weights")

Source = Literal["run", "unchanged", "frozen", "named"]


@dataclass(frozen=True)
class Part:
    """How one branch of a release was made.

    `request` is the digest of what production asked for. `inputs` and `outputs` give each file's
    digest, the outputs by their place in the part's folder.
    """

    branch: str
    command: str
    flow_run: str | None
    source: Source
    request: str
    seed: int | None
    summary: dict[str, Any]
    parameters: dict[str, Any]
    inputs: dict[str, str]
    versions: dict[str, str]
    outputs: dict[str, str]

    @classmethod
    def of(cls, branch: Branch, source: Source, request: str = "") -> Self:
        """Describe a branch as it is now."""
        outputs = {
            file.relative_to(branch.folder).as_posix(): file for file in files(branch.folder)
        }
        if branch.command == "select":
            outputs = {
                name: file for name, file in outputs.items() if not name.startswith(_INTERIM)
            }
        return cls(
            branch.label,
            branch.command,
            branch.flow_run,
            source,
            request,
            branch.parameters.get("seed"),
            branch.summary,
            branch.parameters,
            {name: held for name, held in branch.inputs.items() if Path(name).is_absolute()},
            branch.versions,
            {name: path_digest(file) for name, file in outputs.items()},
        )

    def find(self, workspace: Workspace) -> Branch | None:
        """Return the very branch, if this workspace has it."""
        with suppress(ParameterError, StorageError):
            if (branch := find_branch(workspace, self.branch)).flow_run == self.flow_run:
                return branch
        return None

    def changed_inputs(self) -> list[str]:
        """Return the input files that are not as they were."""
        return [name for name, held in self.inputs.items() if _digest(Path(name)) != held]

    def is_in(self, folder: Path) -> bool:
        """Whether `folder` holds the outputs, as they were written."""
        return all(_digest(folder / name) == held for name, held in self.outputs.items())

    def copy(self, source: Path, target: Path) -> None:
        """Copy the outputs from the branch's folder."""
        for name in self.outputs:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)

    def is_current(self, workspace: Workspace) -> bool:
        """Whether the same request would give this branch again, and nothing of it is lost."""
        branch = self.find(workspace)
        return (
            branch is not None
            and self.versions["code"] == code_version()
            and not self.changed_inputs()
            and self.is_in(branch.folder)
            and all(
                Stored(workspace, branch.result_id(s), object).is_whole() for s in branch.stages
            )
        )


@dataclass(frozen=True)
class Manifest:
    """All that a release was made from. `parts` are by role, such as `estimate`."""

    name: str
    previous: str | None
    parts: dict[str, Part]
    moved: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> Self:
        """Read a release's manifest."""
        try:
            return TypeAdapter(cls).validate_python(read_record(file, cls.__name__))
        except ValidationError:
            raise ParameterError(f"{file} is not a release's {MANIFEST}.") from None

    def write(self, workspace: Workspace, file: Path) -> None:
        """Write it, with the format version."""
        workspace.write_record(file, asdict(self))


@dataclass(frozen=True)
class Move:
    """A part against the last release's. `note` says why, if there is no `comparison`."""

    comparison: Comparison | None = None
    note: str = ""
    versions: dict[str, list[str | None]] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        """Return what the manifest says."""
        if self.comparison is None:
            return {"note": self.note}
        (contrast,) = self.comparison.contrasts
        differing = {"parameters": self.comparison.parameters, "versions": self.versions}
        return contrast.answer() | differing


@dataclass(frozen=True)
class Release:
    """A published release."""

    branch: Branch
    manifest: Manifest

    def holds(self, parts: dict[str, Part]) -> bool:
        """Whether it is of just these branches, and undamaged."""
        own = self.manifest.parts
        return (
            own.keys() == parts.keys()
            and all(own[role].flow_run == part.flow_run for role, part in parts.items())
            and all(part.is_in(self.branch.folder / role) for role, part in own.items())
        )

    def moves(self, workspace: Workspace, branches: dict[str, Branch]) -> dict[str, Move]:
        """Compare a new release's branches with this one's, where they are not the same."""
        own = self.manifest.parts
        moves = {
            role: Move(note="It is no longer released.") for role in own.keys() - branches.keys()
        }
        for role, branch in branches.items():
            if role not in own:
                moves[role] = Move(note="It is new.")
            elif own[role].flow_run != branch.flow_run:
                moves[role] = _move(workspace, own[role], branch)
        return dict(sorted(moves.items()))


def _move(workspace: Workspace, part: Part, branch: Branch) -> Move:
    if (before := part.find(workspace)) and part.is_in(before.folder):
        pairs = {name: [part.versions.get(name), now] for name, now in branch.versions.items()}
        versions = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
        with suppress(StorageError):
            return Move(compare_branches(workspace, [before, branch]), versions=versions)
    return Move(note=f"It cannot be compared, since {part.branch} is deleted or altered.")


def last_release(workspace: Workspace, name: str) -> Release | None:
    """Return the latest release of that name. One that cannot be read is never passed over."""
    if not any(workspace.root.glob(f"branches/{name}/[0-9]*")):
        return None
    branch = find_branch(workspace, name)
    if branch.command != COMMAND:
        raise ParameterError(
            f"`name`: {branch.label} was made by `fullcount {branch.command}`, and is not a "
            "release. Give the releases another name."
        )
    return Release(branch, Manifest.read(branch.folder / MANIFEST))


def request_digest(parameters: BaseModel, *more: Any) -> str:
    """Return the digest of parameters. Where the work runs changes no result."""
    return digest([plain(parameters.model_dump(exclude={"runner"})), *more])


def _digest(path: Path) -> str | None:
    with suppress(OSError):
        return path_digest(path)
    return None
