"""What every flow is made of: the `flow` decorator, and the `Run` of one branch."""

import functools
import inspect
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self, cast
from uuid import UUID

import pandas as pd
from prefect import Flow
from prefect.client.schemas.objects import RunInput, TaskRunResult
from prefect.context import FlowRunContext
from prefect.futures import PrefectFuture
from prefect.task_engine import run_task_sync
from prefect.task_runners import TaskRunner
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from fullcount.flows import server
from fullcount.flows.runners import one_left_over, open_runner
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.reports.blocks import Block, Section, Text
from fullcount.reports.html import render_html
from fullcount.tasks.artifacts import leave_artifact, sending_artifacts
from fullcount.tasks.stage import Job, Report, announce, blocks_of, progress, stage
from fullcount.workspace.branches import (
    REPORT,
    Branch,
    add_branch,
    check_name,
    find_branch,
    threshold_of,
)
from fullcount.workspace.content import code_version, library_versions
from fullcount.workspace.exports import write_tables
from fullcount.workspace.folder import Workspace, now
from fullcount.workspace.pool import add_entry
from fullcount.workspace.store import Outcome, changed_input, digest_ahead, map_leaves
from fullcount.workspace.stored import Stored
from fullcount.workspace.withheld import guarded

_FORM_HELP = {
    "parameters": "What a parameter file holds. A relative path starts from the served folder.",
    "workspace": "The folder of results. Stages that it already holds are reused.",
    "branch": "The name to keep this run under. Using a name again adds a version.",
    "parent": "The branch to show this one under. Its parameters are not copied into the form.",
    "stages": "The stages to run, such as 1-5.",
}


class ServedFlow[**Arguments, Result](Flow[Arguments, Result]):
    """A Prefect flow that finds or starts its server when it is called from Python."""

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:  # type: ignore[override]
        with server.connected():
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect's own way imports a web framework."""
        return dict(to_jsonable_python(parameters, fallback=lambda x: f"<{type(x).__name__}>"))


def flow[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> ServedFlow[Arguments, Result]:
    """Make a flow whose failures quote no record. Their text goes to its `workspace` argument."""
    name = function.__name__.replace("_", "-")

    @functools.wraps(function)
    def body(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        given = inspect.signature(function).bind(*args, **kwargs)
        given.apply_defaults()
        return guarded(lambda: function(*args, **kwargs), name, given.arguments.get("workspace"))

    # Prefect's form takes an argument's help from the docstring.
    summary, _, own = (inspect.getdoc(function) or name).partition("\n\nArgs:")
    taken = inspect.signature(function).parameters
    shared = "".join(f"\n    {key}: {text}" for key, text in _FORM_HELP.items() if key in taken)
    body.__doc__ = f"{summary}\n\nArgs:{shared}{own}"
    # Left unset, these three follow the user's Prefect profile.
    fixed: dict[str, Any] = {"persist_result": False, "log_prints": False, "retries": 0}
    return ServedFlow(body, name=name, description=summary, **fixed)


@dataclass(frozen=True)
class Pending[Result]:
    """A submitted stage. Pass it to another stage as it is, or wait for its `result()`."""

    result: Callable[[], Stored[Result]]


class Run:
    """One run of a branch, inside a flow: `with Run(...) as run`, its stages, then `publish`.

    It takes `runner` from the parameters, and `disclosure_threshold` from them or their `data`.
    """

    def __init__(
        self,
        command: str,
        parameters: BaseModel,
        workspace: Path,
        branch: str,
        parent: str | None = None,
        tags: Sequence[str] = (),
    ) -> None:
        self.workspace = Workspace.create(workspace)
        check_name(self.workspace, branch)
        self.branch = branch
        self.threshold: int = next(
            (
                section.disclosure_threshold
                for section in (parameters, getattr(parameters, "data", None))
                if section is not None and hasattr(section, "disclosure_threshold")
            ),
            DISCLOSURE_THRESHOLD,
        )
        self._command, self._parameters = command, parameters
        self._parent = find_branch(self.workspace, parent).label if parent else None
        self._tags = {"fullcount", f"command:{command}", f"branch:{branch}", *tags}
        self._address: str = getattr(parameters, "runner", "threads")
        self._reports: dict[str, Report | None] = {}
        self._futures: dict[str, PrefectFuture[Any]] = {}
        self._outcomes: dict[str, Outcome[Any]] = {}
        self._inputs: dict[str, str] = {}
        self._pool: list[str] = []

    def __enter__(self) -> Self:
        context = FlowRunContext.get()
        assert context and context.flow_run, "A Run belongs inside a flow."
        self._flow_run = run = context.flow_run
        run.name, run.tags = self.branch, sorted(self._tags.union(run.tags))
        cast(Any, context.client).update_flow_run(run.id, name=run.name, tags=run.tags)
        digest_ahead(self._parameters, self.workspace.root, self.branch)
        with ExitStack() as exits:
            self._artifacts = exits.enter_context(sending_artifacts())
            self._runner: TaskRunner[Any] = exits.enter_context(
                open_runner(self._address, self._futures.values())
            )
            self._exits = exits.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        fault: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._exits.__exit__(kind, fault, trace)

    def stage[Result](
        self,
        name: str,
        function: Callable[..., Result],
        /,
        report: Callable[[Result], Block | Sequence[Block]] | None = None,
        **arguments: Any,
    ) -> Stored[Result]:
        """Run `function(**arguments)` here as a task, or reuse its stored result."""
        outcome = run_task_sync(stage, **self._task(name, function, report, arguments))
        return self._record(name, cast(Outcome[Result], outcome))

    def submit[Result](
        self,
        name: str,
        function: Callable[..., Result],
        /,
        report: Callable[[Result], Block | Sequence[Block]] | None = None,
        **arguments: Any,
    ) -> Pending[Result]:
        """Like `stage`, but on the runner. It waits only for pending stages among `arguments`."""
        task = self._task(name, function, report, arguments)
        self._futures[name] = self._runner.submit(stage, **task)
        return Pending(lambda: self._wait(name))

    def spread[Result](
        self,
        stages: Mapping[str, Mapping[str, Any]],
        function: Callable[..., Result],
        report: Callable[[Result], Block | Sequence[Block]] | None = None,
        crowd: bool = True,
    ) -> list[Stored[Result]]:
        """Run like stages, each named with its arguments, and wait for them all.

        With `crowd`, one that would be left to run alone runs beside the first instead.
        """
        names = list(stages)
        odd = names.pop() if crowd and one_left_over(self._address, len(names)) else None
        for name in names:
            self.submit(name, function, report, **stages[name])
        if odd is not None:
            try:
                self.stage(odd, function, report, **stages[odd])
            except Exception:
                for name in names:  # the first fault is reported, however many cores there are
                    self._wait(name)
                raise
        return [self._wait(name) for name in stages]

    def earlier[Result](self, branch: Branch, stage: str, kind: type[Result]) -> Stored[Result]:
        """Refer to a result of another branch as it was stored, whatever the code is now.

        From here on, the run hides at least what that branch did.
        """
        self.threshold = max(self.threshold, threshold_of(self.workspace, branch))
        self._inputs[f"{branch.label}/{stage}"] = id = branch.result_id(stage)
        return Stored(self.workspace, id, kind)

    def refer(
        self,
        stage: str,
        term: str,
        cause: str,
        cells: Sequence[str] = (),
        proposal: Mapping[str, Any] | None = None,
    ) -> str:
        """Put a term in the revision pool, where it stays even if the run fails. Return its id."""
        id = add_entry(self.workspace, self.branch, stage, term, cause, cells, proposal)
        if id not in self._pool:
            self._pool.append(id)
        return id

    def evidence(self) -> list[Block]:
        """Return the blocks of every stage that was given a `report`, in the stages' order."""
        return [
            block
            for name, report in self._reports.items()
            if report is not None
            for block in blocks_of(report, self._wait(name))
        ]

    def publish(
        self,
        title: str,
        blocks: Sequence[Block],
        summary: Mapping[str, Any],
        tables: Mapping[str, pd.DataFrame] | None = None,
        files: Mapping[str, Path] | None = None,
    ) -> Branch:
        """Add the branch's next version: its record, report, tables and copies of `files`."""
        for name in self._reports:
            self._wait(name)
        progress.info("%-32s started", "report", extra={"started": "report"})
        time, copies = now(), {name: name + file.suffix for name, file in (files or {}).items()}
        byline = f"Branch {self.branch} · fullcount {self._command} · {time[:10]} {time[11:16]} UTC"
        with self.workspace.scratch() as folder:
            page = render_html(title, blocks, byline, self.threshold, self.workspace)
            (folder / REPORT).write_text(page, encoding="utf-8")
            for name, file in (files or {}).items():
                copy = shutil.copytree if file.is_dir() else shutil.copyfile
                copy(file, folder / copies[name])
            if tables:
                (folder / "tables").mkdir()
            written = write_tables(tables or {}, folder / "tables", self.workspace)
            draft = Branch(
                folder,
                self.branch,
                self._command,
                time,
                parent=self._parent,
                flow_run=str(self._flow_run.id),
                parameters=self._parameters.model_dump(),
                summary=dict(summary),
                stages={name: _stage_record(self._outcomes[name]) for name in self._reports},
                inputs=self._inputs,
                versions={**library_versions(), "code": code_version()},
                tables={name: f"tables/{file}" for name, file in written.items()},
                files=copies,
                pool=self._pool,
            )
            self._artifacts.flush()
            branch = add_branch(self.workspace, draft)
        first = next(
            (n for n, block in enumerate(blocks) if isinstance(block, Section)), len(blocks)
        )
        where = Text(f"Kept as `{branch.label}`. The whole report is `{branch.report}`.")
        leave_artifact(self.branch, "report", [where, *blocks[: first + 1]], self.threshold, title)
        progress.info("%-32s written as %s", "report", branch.label, extra={"finished": "report"})
        return branch

    def _task(
        self, name: str, function: Callable[..., Any], report: Any, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        assert name not in self._reports, f"Two stages are named {name}."
        upstream: set[RunInput] = set()

        def settled(value: Any) -> Any:
            if isinstance(value, Pending):
                value = value.result()
            if isinstance(value, Stored) and value.task_run:
                upstream.add(TaskRunResult(id=UUID(value.task_run)))
            return value.absolute() if isinstance(value, Path) else value

        arguments = map_leaves(arguments, settled)
        self._reports[name] = report
        job = Job(self.workspace, self.branch, function, arguments, report, self.threshold)
        return {"parameters": {"name": name, "job": job}, "dependencies": {"job": upstream}}

    def _wait(self, name: str) -> Stored[Any]:
        if name not in self._outcomes:
            self._record(name, self._futures[name].result())
            if self._address != "threads":
                announce(name, self._outcomes[name])
        return self._outcomes[name].stored

    def _record[Result](self, name: str, outcome: Outcome[Result]) -> Stored[Result]:
        for path, digest in outcome.inputs.items():
            if self._inputs.setdefault(path, digest) != digest:
                raise changed_input(path)
        self._outcomes[name] = outcome
        return outcome.stored


def _stage_record(outcome: Outcome[Any]) -> dict[str, Any]:
    return {
        "key": outcome.key,
        "result": outcome.stored.id,
        "reused": outcome.reused,
        "seconds": round(outcome.seconds, 3),
    }
