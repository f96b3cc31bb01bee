"""Time every feature through Python, the command line and a deployment, at three sizes.

Small is 2,000 rows. National is as below, and `tenfold` has ten times the rows.

    select, same-model, lasso, 755,000 respondents, 331 areas, 50 replicates and a census of
      estimate, check, report  6 million, so that the tenfold census has 60 million
    impute-*                   a register of a million, a survey of 31,200, one method
    accuracy                   6 million records in 8 classes and 331 areas, 5% labelled
    augment                    75,500 respondents, and as many reports
    read-*                     stage 1 on 755,000 rows of 9 columns; Excel stops at its limit
    shape-*                    stages 1 to 6 on 755,000 rows
    public-*                   stages 1 to 6 on a real data set, whatever the size

`select` leaves out the LASSO, and `lasso` adds it to that run. `same-model` is `select` with
its terms held fixed, which shows how each stage grows with the rows alone. `estimate` and `report`
start from two selected branches. Every other run has an empty workspace. The line below a run gives
the wall time of its steps, among them the checkpoints and the writing of the report.

By default one job of each command goes through every interface, and the rest through the command
line; tenfold is through the command line alone, without the shapes. --full crosses everything.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import sweep_inputs as inputs
from measure import FULLCOUNT, Measured, run, serving, tell, tell_steps, warm_up

SIZES = ("small", "national", "tenfold")
INTERFACES = ("command", "python", "deployment")
EVERY_INTERFACE = ("select", "estimate", "impute-loglinear", "accuracy", "augment")
SURVEY = 755_000
EXCEL_ROWS = 2**20 - 1
PYTHON = """
import logging, sys, fullcount as fc
progress = logging.getLogger("fullcount.progress")
progress.setLevel("INFO"), progress.addHandler(logging.StreamHandler())
progress.propagate = False
fc.run(sys.argv[1], sys.argv[2], stages=sys.argv[3])
"""


@dataclass(frozen=True)
class Job:
    """`command` is given `file`, in the set `inputs`, which has `national` rows at that size."""

    command: str
    inputs: str
    file: str
    national: int = SURVEY
    stages: str = "1-8"

    def rows(self, size):
        if self.inputs in inputs.PUBLIC:
            return self.national
        rows = {"small": 2_000, "national": self.national, "tenfold": 10 * self.national}[size]
        return min(rows, EXCEL_ROWS) if self.inputs == "excel" else rows


JOBS = {
    "select": Job("select", "country", "no-lasso"),
    "same-model": Job("select", "country", "same-model"),
    "lasso": Job("select", "country", "person-undercoverage"),
    "estimate": Job("estimate", "country", "estimate"),
    "check": Job("check", "country", "person-undercoverage"),
    "report": Job("report", "country", "person-undercoverage"),
    **{f"impute-{name}": Job("impute", "register", name, 1_000_000) for name in inputs.METHODS},
    "accuracy": Job("accuracy", "classified", "accuracy", 6_000_000),
    "augment": Job("augment", "proxies", "augment", 75_500),
    **{f"read-{name}": Job("select", name, "select", stages="1") for name in inputs.FORMATS},
    **{f"shape-{name}": Job("select", name, "select", stages="1-6") for name in inputs.SHAPES},
    **{
        f"public-{name}": Job("select", name, "select", about[1], "1-6")
        for name, about in inputs.PUBLIC.items()
    },
}


def planned(given):
    """Each run's size, feature and interface."""
    for size, name, interface in product(given.sizes, JOBS, given.interfaces or INTERFACES):
        job, asked = JOBS[name], given.full or given.features
        if not any(fnmatch(name, pattern) for pattern in given.features or ["*"]):
            continue
        if job.inputs in inputs.PUBLIC and size != given.sizes[0]:
            continue
        if job.command in ("check", "report") and interface != "command":  # they have no other
            continue
        if size == "tenfold" and job.inputs in inputs.SHAPES and not asked:
            continue
        usual = interface == "command" or (name in EVERY_INTERFACE and size != "tenfold")
        if usual or given.full or given.interfaces:
            yield size, name, interface


class Sweep:
    def __init__(self, kept, scratch, limit):
        self.kept, self.scratch, self.limit = kept, scratch, limit
        self.home = {"PREFECT_HOME": scratch / "prefect"}
        self.faults = {}

    def folder(self, job, size):
        """The folder of a job's inputs, made if need be, and the fault if that failed."""
        folder = self.kept / f"{job.inputs}-{job.rows(size)}"
        if not (folder / "made").exists() and folder not in self.faults:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            done = run([sys.executable, inputs.__file__, job.inputs, job.rows(size), folder])
            tell(f"making {folder.name}", done)
            if done.fault:
                self.faults[folder] = "NOT RUN: its inputs could not be made"
            else:
                (folder / "made").touch()
        return folder, self.faults.get(folder)

    def measure(self, size, name, interface):
        job, workspace = JOBS[name], self.scratch / "workspace"
        folder, fault = self.folder(job, size)
        selected = self.scratch / f"selected-{size}"
        if name == "lasso" and not fault and not selected.exists():
            fault = self.measure(size, "select", "command").fault
        if fault:
            return Measured(0, 0, [], fault)
        shutil.rmtree(workspace, ignore_errors=True)
        if name in ("lasso", "estimate", "report"):
            shutil.copytree(selected if name == "lasso" else folder / "branches", workspace)
        try:
            done = self._through(interface, job, folder, workspace)
        except (OSError, httpx.HTTPError) as fault:
            return Measured(0, 0, [], str(fault) or type(fault).__name__)
        if name == "select" and not done.fault and not selected.exists():
            workspace.rename(selected)
        return done

    def _through(self, interface, job, folder, workspace):
        stages = {"stages": job.stages} if job.command == "select" else {}
        if interface == "deployment":
            with serving(folder, workspace, **self.home) as server:
                return server.run(f"{job.command}/{job.file}", self.limit, **stages)
        file = job.file if job.command == "report" else f"{job.file}.yaml"
        words = [sys.executable, "-c", PYTHON, file, workspace, job.stages]
        if interface == "command":
            words = [*FULLCOUNT, job.command, file, "--workspace", workspace]
            words += ["--stages", job.stages] if stages else []
        return run(words, folder, self.limit, **self.home)


def tell_growth(job, before, after):
    if before and not before.fault and not after.fault:
        print(
            f"    for {job.rows('tenfold') / job.national:.1f} times the rows: "
            f"{after.seconds / before.seconds:.1f} times the time, "
            f"{after.gigabytes / before.gigabytes:.1f} times the memory",
            flush=True,
        )
        old, new = before.steps(), after.steps()
        tell_steps({s: new[s] / old[s] for s in new if old.get(s) and new[s] > 1}, "times")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--features", nargs="+", help=f"names or patterns: {', '.join(JOBS)}")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES)
    parser.add_argument("--full", action="store_true", help="every interface and every size")
    parser.add_argument("--limit", type=float, default=600, help="the most seconds for one run")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs for next time")
    parser.add_argument("--only-inputs", action="store_true", help="make them, and time nothing")
    parser.add_argument("--no-warm-up", action="store_true", help="the kernels are compiled")
    given = parser.parse_args()
    if not (runs := list(planned(given))):
        parser.error("no feature has these names and interfaces")
    with TemporaryDirectory() as scratch:
        sweep = Sweep((given.inputs or Path(scratch)).absolute(), Path(scratch), given.limit)
        for size, name, _ in runs:
            sweep.folder(JOBS[name], size)
        if given.only_inputs:
            return
        if not given.no_warm_up:
            warm_up(scratch, **sweep.home)
        results = {}
        for size, name, interface in runs:
            done = results[size, name, interface] = sweep.measure(size, name, interface)
            tell(f"{name:<20} {JOBS[name].rows(size):>10,} rows, {interface}", done)
            tell_steps(done.steps())
            if size == "tenfold":
                tell_growth(JOBS[name], results.get(("national", name, interface)), done)
    if failed := sum(bool(done.fault) for done in results.values()):
        sys.exit(f"{failed} of {len(results)} runs did not finish.")


if __name__ == "__main__":
    main()
