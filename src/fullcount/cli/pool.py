"""`fullcount pool` and `fullcount pool dismiss`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter

from fullcount.cli.frame import DEFAULTS, Answer, Options
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace
from fullcount.workspace.pool import Entry, dismiss_entry, list_entries

MAX_CELLS_SHOWN = 5

pool = App(name="pool")


@pool.default
def listing(
    *,
    branch: Annotated[str | None, Parameter(help="Show this branch's entries only.")] = None,
    every: Annotated[
        bool, Parameter(name="--all", help="Show dismissed and superseded entries too.")
    ] = False,
    options: Options = DEFAULTS,
) -> Answer:
    """List the terms that gave numerical trouble."""
    workspace = Workspace.open(options.workspace)
    entries = [entry for entry in list_entries(workspace) if branch in (None, entry.branch)]
    if branch and not entries:
        find_branch(workspace, branch)  # a misspelt name must not look like an empty pool
    entries = [entry for entry in entries if every or entry.status == "open"]
    lines = [line for entry in entries for line in _lines(entry)]
    return Answer(
        {"entries": [asdict(entry) for entry in entries]}, lines or ["The pool has no open entry."]
    )


@pool.command
def dismiss(
    id: Annotated[str, Parameter(help="The entry's id.")],
    /,
    *,
    reason: Annotated[str, Parameter(help="Why it needs no action.")],
    options: Options = DEFAULTS,
) -> Answer:
    """Record that an entry needs no action, and why."""
    entry = dismiss_entry(Workspace.open(options.workspace), id, reason)
    return Answer(asdict(entry), list(_lines(entry)))


def _lines(entry: Entry) -> Iterator[str]:
    yield f"{entry.id}  {entry.term}  ({entry.branch}, {entry.stage})"
    more = len(entry.cells) - MAX_CELLS_SHOWN
    facts = {
        "cause": entry.cause,
        "cells": "; ".join(entry.cells[:MAX_CELLS_SHOWN]) + f"; and {more} more" * (more > 0),
        "proposal": entry.proposal and json.dumps(entry.proposal, ensure_ascii=False),
        "dismissed": entry.reason,
        "status": entry.status == "superseded" and "a later version no longer has this trouble",
    }
    yield from (f"    {name:<10}{fact}" for name, fact in facts.items() if fact)
