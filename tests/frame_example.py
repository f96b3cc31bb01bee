"""A small command on the frame, with stages that fail or wait on request."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fullcount.cli.frame import (
    DEFAULTS,
    Answer,
    BranchName,
    Options,
    Overrides,
    ParameterFile,
    ParentName,
    read_parameters,
)
from fullcount.errors import DataError
from fullcount.flows import server
from fullcount.flows.frame import Run, flow
from fullcount.params.running import Runner
from fullcount.params.section import Section
from fullcount.reports import blocks
from fullcount.workspace.branches import Branch
from fullcount.workspace.folder import DEFAULT_WORKSPACE

COMMANDS = {"tally": ("frame_example:command", "Count a file's rows.")}


class Tally(Section):
    file: Path
    folds: int = 3
    fault: str | None = None
    runner: Runner = "threads"


@dataclass(frozen=True)
class Rows:
    frame: pd.DataFrame


def load(file: Path) -> Rows:
    print("a library's chatter")
    return Rows(pd.read_csv(file, dtype=str))


def count(frame: pd.DataFrame, number: int, folds: int, fault: str | None) -> int:
    while number == 1 and Path(os.environ.get("HOLD_WHILE", "/absent")).exists():
        time.sleep(0.02)
    if fault == "unexpected":
        int(frame["name"][0])
    if fault == "data":
        error = DataError("`name` is not a number in 1 row. Correct it.")
        error.details = frame.head(1)
        raise error from ValueError(frame["name"][0])
    return len(frame[number::folds])


def add(counts: list[int]) -> int:
    return sum(counts)


def evidence(rows):
    areas = rows.frame.groupby("area").size().rename("people").to_frame()
    return blocks.Section("Rows", [blocks.Table(areas, counts=["people"])])


@flow
def tally(
    parameters: Tally,
    workspace: Path = DEFAULT_WORKSPACE,
    branch: str = "tally",
    parent: str | None = None,
) -> Branch:
    with Run("tally", parameters, workspace, branch, parent) as run:
        rows = run.stage("stage-1-load", load, report=evidence, file=parameters.file)
        shared = {"folds": parameters.folds, "fault": parameters.fault}
        shared["frame"] = rows.field("frame")
        counts = run.spread(
            {f"fold-{number}": shared | {"number": number} for number in range(parameters.folds)},
            count,
        )
        total = run.stage("stage-2-add", add, counts=counts).load()
        if parameters.fault == "flow":
            raise KeyError(rows.load().frame["name"][0])
        run.refer("stage-2-add", "area", "too few", ["area = 02"], {"folds": 2})
        return run.publish(
            "Rows",
            [blocks.Figures([blocks.Figure("Rows", total)]), *run.evidence()],
            {"total": total, "standard_error": float("nan")},
            tables={"area,name": rows.load().frame},
            files={"copy": parameters.file},
        )


def command(
    file: ParameterFile,
    /,
    *,
    branch: BranchName = None,
    parent: ParentName = None,
    overrides: Overrides = (),
    options: Options = DEFAULTS,
) -> Answer:
    server.start()
    parameters = read_parameters(Tally, file, overrides, options, parent, "tally")
    made = tally(parameters, options.workspace, branch or "tally", parent)
    return Answer(made.answer(), [f"Total {made.summary['total']}", f"Report {made.report}"])


if __name__ == "__main__":
    from fullcount import cli

    cli.COMMANDS.update(COMMANDS)
    cli.main()
