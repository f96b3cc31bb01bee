"""The production run: every part of a release from one file, and the release itself."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from prefect import get_run_logger
from pydantic import BaseModel

from fullcount.errors import DamagedError, ParameterError
from fullcount.flows.accuracy import accuracy
from fullcount.flows.estimate import estimate
from fullcount.flows.frame import Run, flow
from fullcount.flows.impute import impute
from fullcount.flows.select import select
from fullcount.params.accuracy import Accuracy, Evidence
from fullcount.params.estimation import Estimate
from fullcount.params.imputation import Imputation
from fullcount.params.production import Production, read_production
from fullcount.params.selection import Selection
from fullcount.reports.production import release_blocks
from fullcount.workspace.branches import Branch, find_branch, threshold_of
from fullcount.workspace.folder import DEFAULT_WORKSPACE, Workspace
from fullcount.workspace.releases import (
    COMMAND,
    MANIFEST,
    Manifest,
    Part,
    Release,
    last_release,
    request_digest,
)
from fullcount.workspace.store import changed_input

_CENSUSES = {
    "undercoverage": "census",
    "communal": "communal_census",
    "households": "household_census",
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Produced:
    """The latest release, and whether this run made it."""

    release: Branch
    new: bool
    warnings: list[str]


@flow
def production(
    file: Path = Path("production.yaml"),
    workspace: Path = DEFAULT_WORKSPACE,
    models: Literal["as in the file", "frozen", "reselected"] = "as in the file",
    overrides: list[str] = [],  # noqa: B006  (a form shows a list as rows; it is never changed)
) -> Produced:
    """Run the exercises, the estimate, the imputation and its accuracy, and release the results.

    Args:
        file: The production file. It is read when the run starts.
        models: `frozen` keeps the last release's coverage models and imputation method.
        overrides: Changes for this run alone, each as `dotted.key=value`.
    """
    chosen = [] if models == "as in the file" else [f"models={models}"]
    parameters = read_production(file, [*overrides, *chosen])
    tags = [f"models:{parameters.models}"]
    with (
        Run(COMMAND, parameters, workspace, parameters.name, tags=tags) as run,
        _alone(run.workspace, parameters.name),
    ):
        last, warnings = _last(run.workspace, parameters)
        parts = _Parts(run.workspace, parameters, last, warnings=warnings)
        if parameters.estimates:
            parts.population()
        if isinstance(parameters.imputation, Imputation):
            parts.imputation(parameters.imputation)
        if last is not None and last.holds(parts.made):
            _say(f"Nothing has changed, so {last.branch.label} stands.")
            return Produced(last.branch, False, parts.warnings)
        return Produced(_release(run, parts), True, parts.warnings)


def _last(workspace: Workspace, parameters: Production) -> tuple[Release | None, list[str]]:
    """The last release. If its records are damaged, only a run that freezes nothing can go on."""
    try:
        return last_release(workspace, parameters.name), []
    except DamagedError:
        damage = f"The last release in {workspace.root / 'branches' / parameters.name} is damaged"
    if parameters.models == "frozen":
        raise DamagedError(
            f"{damage}, so its models are unknown. Restore its {MANIFEST} and branch.json, or set "
            "`models: reselected`."
        )
    return None, [f"{damage}, so this one is not compared with it."]


@dataclass
class _Parts:
    """Makes each part of a release, unless the last release's will do."""

    workspace: Workspace
    parameters: Production
    last: Release | None
    made: dict[str, Part] = field(default_factory=dict)
    branches: dict[str, Branch] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def population(self) -> None:
        settings = self.parameters.estimate.model_dump()
        for role, exercise in self.parameters.exercises:
            if isinstance(exercise, Selection):
                self._exercise(role, exercise)
                # A frozen model weights the census that its exercise names today.
                if key := _CENSUSES.get(role):
                    settings["data"][key] = settings["data"][key] or exercise.data.census
            elif settings[role]:
                branch = find_branch(self.workspace, settings[role], "select")
                self._keep(role, branch, Part.of(branch, "named"))
        settings |= {role: part.branch for role, part in self.made.items()}
        self._make("estimate", estimate, Estimate.model_validate(settings))

    def imputation(self, settings: Imputation) -> None:
        same = [request_digest(settings)]
        if (frozen := self._frozen("imputation")) and settings.methods.use is None:
            methods = settings.methods.model_copy(update={"use": frozen.summary["method"]})
            settings = settings.model_copy(update={"methods": methods})
        self._make("imputation", impute, settings, same)
        evidence = Evidence(
            imputation=self.made["imputation"].branch,
            disclosure_threshold=settings.disclosure_threshold,
        )
        assessed = Accuracy(data=evidence, standards=settings.accuracy, seed=settings.seed)
        self._make("accuracy", accuracy, assessed)

    def _exercise(self, role: str, settings: Selection) -> None:
        if (frozen := self._frozen(role)) is None:
            self._make(role, select, settings)
            return
        if (branch := frozen.find(self.workspace)) is None or not frozen.is_in(branch.folder):
            raise ParameterError(
                f"The frozen model {frozen.branch} is missing or altered in {self.workspace.root}. "
                "Restore it, or set `models: reselected`."
            )
        self._keep(role, branch, replace(frozen, source="frozen"))
        census = frozen.parameters["data"]["census"]
        ignored = [f"`{Path(n).name}`" for n in frozen.changed_inputs() if n != census]
        then = settings.data.model_copy(update={"census": census and Path(census)})
        if frozen.request != request_digest(settings.model_copy(update={"data": then})):
            ignored.append("its parameters")
        if ignored:
            self.warnings.append(
                f"The {role} model is frozen, so the changes to {' and '.join(ignored)} are not "
                "in the results. Set `models: reselected` to take them in."
            )
            get_run_logger().warning(self.warnings[-1])

    def _frozen(self, role: str) -> Part | None:
        if self.parameters.models == "frozen" and self.last is not None:
            return self.last.manifest.parts.get(role)
        return None

    def _make(
        self, role: str, make: Callable[..., Branch], settings: BaseModel, same: Sequence[str] = ()
    ) -> None:
        """`same` are other requests whose result would do."""
        request = request_digest(settings)
        part = self.last.manifest.parts.get(role) if self.last else None
        if part and part.request in (request, *same) and part.is_current(self.workspace):
            branch = find_branch(self.workspace, part.branch)
            self._keep(role, branch, replace(part, source="unchanged"))
            return
        _say(f"{role:<32} started")
        if self.parameters.runner != "threads" and hasattr(settings, "runner"):
            settings = settings.model_copy(update={"runner": self.parameters.runner})
        branch = make(settings, self.workspace.root, f"{self.parameters.name}-{role}")
        self._keep(role, branch, Part.of(branch, "run", request))

    def _keep(self, role: str, branch: Branch, part: Part) -> None:
        self.branches[role], self.made[role] = branch, part
        _say(f"{role:<32} {part.source}: {part.branch}")


def _release(run: Run, parts: _Parts) -> Branch:
    made, last = parts.made, parts.last
    for part in made.values():
        if part.source in ("run", "unchanged") and (changed := part.changed_inputs()):
            raise changed_input(changed[0])  # or two parts could rest on different deliveries
    found = made["estimate"].summary if "estimate" in made else {}
    moves = last.moves(run.workspace, parts.branches) if last else {}
    before, total = last.branch.summary["total"] if last else None, found.get("total")
    moved = {
        "total": None if before is None or total is None else total - before,
        "parts": {role: move.record() for role, move in moves.items()},
    }
    manifest = Manifest(run.branch, last.branch.label if last else None, made, moved)
    summary = {
        "total": total,
        "standard_error": found.get("standard_error"),
        "method": made["imputation"].summary["method"] if "imputation" in made else None,
        "parts": {role: part.branch for role, part in made.items()},
        "previous": manifest.previous,
        "moved": moved,
    }
    run.threshold = max(threshold_of(run.workspace, one) for one in parts.branches.values())
    with run.workspace.scratch() as scratch:
        manifest.write(run.workspace, scratch / MANIFEST)
        files = {role: branch.folder for role, branch in parts.branches.items()}
        for role in (role for role, part in made.items() if part.command == "select"):
            made[role].copy(files[role], scratch / role)
            files[role] = scratch / role
        blocks = release_blocks(manifest, moves, parts.warnings)
        return run.publish(
            "Release", blocks, summary, files={"manifest": scratch / MANIFEST} | files
        )


@contextmanager
def _alone(workspace: Workspace, name: str) -> Iterator[None]:
    """Each release is compared with the one before, so runs of one name take turns."""
    lock = FileLock(workspace.folder("locks") / name, mode=0o660)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        _say(f"Another run is making a release of `{name}`. This one waits for it.")
        held = lock.acquire(poll_interval=1)
    with held:
        yield


def _say(message: str) -> None:
    _log.info("%s", message)
    get_run_logger().info("%s", message)
