"""The one task, which runs any stage."""

import logging
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from fullcount.errors import ParameterError
from fullcount.reports.blocks import Block
from fullcount.tasks.artifacts import leave_artifact
from fullcount.workspace.content import code_version
from fullcount.workspace.folder import Workspace
from fullcount.workspace.store import Outcome, run_stage
from fullcount.workspace.stored import Stored
from fullcount.workspace.withheld import guarded

Report = Callable[[Any], Block | Sequence[Block]]

progress = logging.getLogger("fullcount.progress")


@dataclass(frozen=True)
class Job:
    """A stage to run. Its arguments are parameters, paths and references, never records."""

    workspace: Workspace
    branch: str
    function: Callable[..., Any]
    arguments: dict[str, Any]
    report: Report | None
    threshold: int
    code: str = field(default_factory=code_version)


@task(
    name="stage",
    task_run_name="{name}",
    cache_policy=NO_CACHE,
    persist_result=False,
    log_prints=False,
    retries=0,
)
def stage(name: str, job: Job) -> Outcome[Any]:
    """Run or reuse a stage, say which, and leave its evidence as an artifact."""
    _check_worker(job)
    return guarded(lambda: _run(name, job), name, job.workspace.root)


def announce(name: str, outcome: Outcome[Any]) -> None:
    """Tell whoever shows progress that a stage has finished."""
    progress.info("%-32s %s", name, _verdict(outcome), extra={"finished": name})


def blocks_of(report: Report, result: Stored[Any]) -> list[Block]:
    """Return a stage's evidence, made once for its artifact and the report."""
    return list(_blocks(report, replace(result, task_run=None)))


@lru_cache(maxsize=64)
def _blocks(report: Report, result: Stored[Any]) -> Sequence[Block]:
    blocks = report(result.load())
    return blocks if isinstance(blocks, Sequence) else [blocks]


def _check_worker(job: Job) -> None:
    """A Dask worker must see the run's workspace, and have the code that its record names."""
    if not job.workspace.root.is_dir():
        raise ParameterError(
            f"`runner`: the worker on {platform.node()} cannot see {job.workspace.root}. "
            "Put the workspace and the inputs on storage that has the same path on every machine."
        )
    if job.code != code_version():
        raise ParameterError(
            f"`runner`: the worker on {platform.node()} has another version of fullcount or of its "
            "libraries. Install the same versions on every machine, and start the workers again."
        )


def _verdict(outcome: Outcome[Any]) -> str:
    return "reused" if outcome.reused else f"ran in {outcome.seconds:.1f} s"


def _run(name: str, job: Job) -> Outcome[Any]:
    def starting() -> None:
        progress.info("%-32s started", name, extra={"started": name})

    outcome = run_stage(job.workspace, job.function, job.arguments, starting)
    announce(name, outcome)
    verdict = f"{name}: {_verdict(outcome)} (result {outcome.stored.id})"
    get_run_logger().info(verdict)
    if job.report is not None:
        blocks = blocks_of(job.report, outcome.stored)
        leave_artifact(job.branch, name, blocks, job.threshold, verdict)
    return replace(outcome, stored=replace(outcome.stored, task_run=task_run.id))
