"""The command line. A command's module is imported only when that command is used."""

import atexit
import os
import sys

from fullcount import process

# name: (module:function, the line in `fullcount --help`)
COMMANDS = {
    "demo": ("fullcount.cli.demo:demo", "Simulate a country, run every stage, compare with truth."),
    "simulate": ("fullcount.cli.simulate:simulate", "Write a simulated country and its truth."),
    "init": ("fullcount.cli.init:init", "Write a commented parameter file from your own files."),
    "check": ("fullcount.cli.check:check", "Check a parameter file and its data, in seconds."),
    "select": ("fullcount.cli.select:select", "Select a coverage model and estimate a population."),
    "estimate": ("fullcount.cli.estimate:estimate", "Give the population from chosen branches."),
    "accuracy": ("fullcount.cli.accuracy:accuracy", "Measure the error of classified figures."),
    "augment": ("fullcount.cli.augment:augment", "Add proxy reports to a survey."),
    "impute": ("fullcount.cli.impute:impute", "Complete a register from a weighted survey."),
    "production": ("fullcount.cli.production:production", "Run every part, and make a release."),
    "serve": ("fullcount.cli.serve:serve", "Start Prefect's server, UI, worker and schedule."),
    "branches": ("fullcount.cli.branches:branches", "Draw the tree of branches in a workspace."),
    "compare": ("fullcount.cli.compare:compare", "Compare branches, here and as a page."),
    "pool": ("fullcount.cli.pool:pool", "List the revision pool, and work its entries."),
    "schema": ("fullcount.cli.schema:schema", "Print a parameter file's JSON Schema."),
    "report": ("fullcount.cli.report:report", "Give the path of a branch's report, or open it."),
}


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    from fullcount.cli.running import INTERRUPTED, run

    process.claim()
    if "--json" in sys.argv:
        # Compiled libraries and child processes write to the descriptor, past sys.stdout.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
    status = run(sys.argv[1:], COMMANDS)
    if server := sys.modules.get("fullcount.flows.server"):
        server.stop()
    if status == INTERRUPTED:
        sys.stdout.flush()
        os._exit(status)  # a normal exit would wait for the threads that are still computing
    atexit.register(_leave, status)
    sys.exit(status)


def _leave(status: int) -> None:
    """Run the other exit handlers, and end before the libraries' destructors.

    Arrow's destructor joins its threads. One that calls into a closing Python never returns.
    """
    atexit.unregister(_leave)
    atexit._run_exitfuncs()
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
    except OSError as fault:
        status = status or 1
        print(f"Error: the answer could not be written: {fault.strerror}.", file=sys.stderr)
    finally:
        os._exit(status)
