"""Branches: what a run was given and what it made. Versions are only ever added."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from fullcount.errors import InputError, ParameterError, StorageError
from fullcount.workspace.folder import Workspace, read_record, settle, sync

REPORT = "report.html"

_RECORD = "branch.json"
_NAME = re.compile(r"\w([\w.=+-]{0,78}[\w=+-])?")


@dataclass(frozen=True)
class Branch:
    """One version of a branch. `folder` holds its record, its report and its tables.

    `parent` is a `name@version`. `stages` gives each stage's `key`, `result` (its id), `reused`
    and `seconds`; `inputs` each input file's digest; `tables` and `files` names in `folder`; and
    `pool` the ids of its entries in the revision pool.
    """

    folder: Path
    name: str
    command: str
    time: str
    version: int = 0
    parent: str | None = None
    flow_run: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    pool: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        """The name of this very version."""
        return f"{self.name}@{self.version}"

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.folder / REPORT

    def answer(self) -> dict[str, Any]:
        """Return what `--json` prints: the summary, with the paths of the outputs."""
        return {
            "branch": self.name,
            "version": self.version,
            **self.summary,
            **{name: str(self.folder / file) for name, file in self.files.items()},
            "tables": {name: str(self.folder / file) for name, file in self.tables.items()},
            "report": str(self.report),
            "flow_run": self.flow_run,
        }

    def result_id(self, stage: str) -> str:
        """Return the id of a stage's stored result."""
        if stage not in self.stages:
            raise ParameterError(
                f"Branch `{self.name}` has no `{stage}`. Run `fullcount {self.command}` for it "
                "as far as that stage, or name another branch."
            )
        return str(self.stages[stage]["result"])


def check_name(workspace: Workspace, name: str) -> None:
    """Refuse a name that cannot be a folder's on every system."""
    if not _NAME.fullmatch(name):
        raise ParameterError(
            f"{name!r} cannot name a branch. Use up to 80 letters, digits and `_ - . = +`, "
            "starting with a letter or digit."
        )
    for other in _names(workspace):
        if other != name and other.casefold() == name.casefold():
            raise ParameterError(
                f"Branch `{name}` differs from `{other}` only in letter case. Use another name."
            )


def add_branch(workspace: Workspace, draft: Branch) -> Branch:
    """Publish a draft, whose folder is a scratch folder, as its name's next version."""
    record = {part.name: getattr(draft, part.name) for part in fields(draft)}
    del record["folder"], record["version"]
    workspace.write_record(draft.folder / _RECORD, record)
    # A stage's result is checked before use and made again, but a branch is never repaired.
    sync(*draft.folder.rglob("*"), draft.folder)
    home = workspace.folder("branches", draft.name)
    version = max(_versions(home), default=0) + 1
    while not settle(draft.folder, home / str(version)):
        version += 1
    sync(home, home.parent)
    return _read(home / str(version))


def find_branch(workspace: Workspace, label: str, command: str | None = None) -> Branch:
    """Return the latest version of `name`, or `name@version`, which `command` must have made."""
    name, _, version = label.partition("@")
    names = _names(workspace)
    if name not in names:
        known = f"Its branches are: {', '.join(names)}." if names else "Run one first."
        raise ParameterError(f"{workspace.root} has no branch `{name}`. {known}")
    home = workspace.root / "branches" / name
    versions = [str(number) for number in _versions(home)]
    if version and version not in versions:
        raise ParameterError(
            f"Branch `{name}` has no version {version}. Its latest is {name}@{versions[-1]}."
        )
    branch = _read(home / (version or versions[-1]))
    if command not in (None, branch.command):
        raise ParameterError(
            f"Branch `{name}` was made by `fullcount {branch.command}`. "
            f"Name one that `fullcount {command}` made."
        )
    return branch


def threshold_of(workspace: Workspace, branch: Branch) -> int:
    """The disclosure threshold of a branch: its own, or a higher one of those that it rests on."""
    from fullcount.params.data import DISCLOSURE_THRESHOLD

    key, data = "disclosure_threshold", branch.parameters.get("data", {})
    found = [branch.parameters.get(key, data.get(key, DISCLOSURE_THRESHOLD))]
    for label in {name.split("/")[0] for name in branch.inputs if not Path(name).is_absolute()}:
        with suppress(InputError):  # it may have been deleted
            if (source := find_branch(workspace, label)).time < branch.time:
                found.append(threshold_of(workspace, source))
    return int(max(found))


def list_branches(workspace: Workspace, every_version: bool = False) -> list[Branch]:
    """Return the branches, oldest first. A damaged record is reported and passed over."""
    found = []
    for name in _names(workspace):
        home = workspace.root / "branches" / name
        for version in _versions(home)[0 if every_version else -1 :]:
            try:
                found.append(_read(home / str(version)))
            except StorageError as fault:
                logging.getLogger(__name__).warning("%s", fault)
    return sorted(found, key=lambda branch: branch.time)


def _names(workspace: Workspace) -> list[str]:
    return sorted(home.name for home in workspace.root.glob("branches/*") if _versions(home))


def _versions(home: Path) -> list[int]:
    return sorted(int(path.name) for path in home.glob("*") if path.name.isdecimal())


def _read(folder: Path) -> Branch:
    record = read_record(folder / _RECORD, "Branch")
    known = {part.name: record[part.name] for part in fields(Branch) if part.name in record}
    return replace(Branch(folder, **known), name=folder.parent.name, version=int(folder.name))
