"""`fullcount pool`, and the commands for working it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter
from rich.box import SIMPLE_HEAD
from rich.table import Column, Table
from rich.text import Text

from fullcount.cli.frame import DEFAULTS, Answer, BranchName, Options, Overrides
from fullcount.errors import ParameterError
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace
from fullcount.workspace.pool import Entry, dismiss_entry, find_entry, list_entries, proposals_in

if TYPE_CHECKING:
    from fullcount.selection.workbench import Workbench

MAX_ENTRIES_IN_FULL = 3
MAX_CELLS_SHOWN = 10
MAX_CELLS_TABULATED = 200

Id = Annotated[str, Parameter(help="The entry's id, or its first four characters or more.")]
Subject = Annotated[str, Parameter(help="An entry's id or, with --branch, a term such as `a:b`.")]
Source = Annotated[str | None, Parameter(name="--branch", help="The branch to take the term in.")]
Merge = Annotated[
    tuple[str, ...],
    Parameter(help="Levels to merge, as `tenure: rent + boat`. Repeatable.", show_default=False),
]

pool = App(name="pool")


@pool.default
def listing(
    *,
    branch: Annotated[str | None, Parameter(help="Show this branch's entries only.")] = None,
    every: Annotated[bool, Parameter(name="--all", help="Show closed entries too.")] = False,
    options: Options = DEFAULTS,
) -> Answer:
    """List the terms that gave numerical trouble, the most promising first."""
    workspace = Workspace.open(options.workspace)
    entries = [entry for entry in list_entries(workspace) if branch in (None, entry.branch)]
    if branch and not entries:
        find_branch(workspace, branch)  # a misspelt name must not look like an empty pool
    entries = [entry for entry in entries if every or entry.status == "open"]
    lines = list(_overview(entries, every)) if entries else ["The pool has no open entry."]
    return Answer({"entries": [asdict(entry) for entry in entries]}, lines)


@pool.command
def show(id: Id, /, *, options: Options = DEFAULTS) -> Answer:
    """Show an entry's cause, cells and proposal."""
    entry = find_entry(Workspace.open(options.workspace), id)
    return Answer(asdict(entry), list(_details(entry)))


@pool.command
def cells(
    subject: Subject, /, *, branch: Source = None, merge: Merge = (), options: Options = DEFAULTS
) -> Answer:
    """Tabulate a term's cells. Small counts and rare levels are hidden."""
    from fullcount.cli.terminal import printed
    from fullcount.reports import blocks
    from fullcount.reports.cells import cells as as_text

    bench, term, _ = _bench(Workspace.open(options.workspace), subject, branch)
    frame = bench.tabulate(term, _merges(merge), withhold=True)
    frame = frame.sort_values("fault", key=lambda fault: fault == "", kind="stable")
    table = blocks.Table(
        frame,
        counts=["zeros", "ones"],
        total="rows",
        reveals=["rate"],
        within=[[name] for name in frame.index.names if frame.index.nlevels > 1],
        formats={"rate": ".1%"},
        limit=MAX_CELLS_TABULATED,
    )
    shown = as_text(table, bench.survey.threshold)
    rows = [dict(zip(shown.headings, row, strict=True)) for row in shown.rows]
    data = {"term": term, "cell_count": len(frame), "cells": rows}
    return Answer(data, list(printed([table], bench.survey.threshold)))


@pool.command(name="try")
def attempt(
    subject: Subject, /, *, branch: Source = None, merge: Merge = (), options: Options = DEFAULTS
) -> Answer:
    """Fit a term in the survey and in every fold, under the entry's proposal or your own merge."""
    bench, term, proposal = _bench(Workspace.open(options.workspace), subject, branch)
    merges = _merges(merge) or proposal
    verdict, advice = bench.check(term, merges), bench.labels.merges(merges)
    outcome = f"fails: {verdict.fault}" if verdict.fault else "passes, in the survey and every fold"
    lines = [f"{verdict.term} {outcome}", *_facts(merge=advice, gain=_gain(verdict.gain))]
    if verdict.fault and (further := bench.labels.merges(bench.propose(term, merges))) != advice:
        lines += _facts(proposal=further)
    return Answer(asdict(verdict) | {"merge": advice}, lines)


@pool.command
def resolve(
    id: Id,
    /,
    *,
    branch: BranchName = None,
    merge: Merge = (),
    overrides: Overrides = (),
    stages: Annotated[str, Parameter(help="The stages to run, such as 1-5.")] = "1-8",
    options: Options = DEFAULTS,
) -> Answer:
    """Open a child branch from stage 2, with the entry's proposal or your own merge."""
    workspace = Workspace.open(options.workspace)
    entry, merges = find_entry(workspace, id), _merges(merge)
    from fullcount.flows import server

    server.start()
    from fullcount.cli.compare import compared
    from fullcount.cli.select import closing_lines
    from fullcount.flows import revision
    from fullcount.flows.select import select

    made, after = revision.resolve(select, workspace, entry, branch, merges, overrides, stages)
    comparison = compared(workspace, [find_branch(workspace, str(made.parent)), made])
    cured = after.resolved_in == made.label
    fate = f"is resolved in {made.label}" if cured else f"is not cured in {made.label}"
    lines = [*closing_lines(made), "", *comparison.lines, f"{entry.id} ({entry.term}) {fate}."]
    return Answer(made.answer() | {"entry": asdict(after), "comparison": comparison.data}, lines)


@pool.command
def dismiss(
    id: Id,
    /,
    *,
    reason: Annotated[str, Parameter(help="Why it needs no action.")],
    options: Options = DEFAULTS,
) -> Answer:
    """Record that an entry needs no action, and why."""
    entry = dismiss_entry(Workspace.open(options.workspace), id, reason)
    return Answer(asdict(entry), list(_details(entry)))


def _overview(entries: list[Entry], every: bool) -> Iterator[Any]:
    """The entries of the branch that last raised one, and a line for each other branch."""
    by_branch: dict[str, list[Entry]] = {}
    for entry in entries:
        by_branch.setdefault(entry.branch, []).append(entry)
    shown = list(by_branch) if every else [max(entries, key=lambda entry: entry.time).branch]
    for name in shown:
        own = by_branch.pop(name)
        promising = sum((entry.gain or 0) > 0 for entry in own)
        yield Text(f"{name}: {len(own)} in the pool, {promising} with a gain", "bold")
        if len(own) > MAX_ENTRIES_IN_FULL:
            yield _table(own, every)
        else:
            yield from (line for entry in own for line in _details(entry))
        yield ""
    for name, own in by_branch.items():
        yield f"{len(own)} more: fullcount pool --branch {name}"
    yield Text("gain: the fall in prediction error that the term promises, once merged", "dim")
    yield Text("Next: fullcount pool show|cells|try|resolve|dismiss ID", "dim")


def _table(entries: list[Entry], every: bool) -> Table:
    columns = [Column("id", min_width=10), Column("term", overflow="fold"), Column("cause")]
    columns += [Column(name, justify="right", no_wrap=True) for name in ("cells", "gain")]
    columns += [Column("status")] * every
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, padding=0)
    for entry in entries:
        gain = _gain(entry.gain) or "no merge"
        row = [entry.id, entry.term, entry.cause, str(entry.cell_count or ""), gain]
        row += [entry.status] * every
        table.add_row(*map(Text, row), style="" if (entry.gain or 0) > 0 else "dim")
    return table


def _details(entry: Entry) -> Iterator[str]:
    yield f"{entry.id}  {entry.term}  ({entry.raised_in or entry.branch}, {entry.stage})"
    shown = entry.cells[:MAX_CELLS_SHOWN]
    more = entry.cell_count - len(shown)
    yield from _facts(
        cause=entry.cause,
        cells="\n".join([*shown, *[f"and {more} more"] * (more > 0)]),
        proposal=entry.advice.replace("; ", "\n") or "none",
        gain=_gain(entry.gain),
        resolved=entry.resolved_in,
        dismissed=entry.reason,
        status="a later version no longer has this trouble" * (entry.status == "superseded"),
    )


def _facts(**facts: str | None) -> Iterator[str]:
    for name, fact in facts.items():
        for place, line in enumerate((fact or "").splitlines()):
            yield f"    {'' if place else name:<10}{line}"


def _gain(gain: float | None) -> str:
    return "" if gain is None else f"{gain:+.5f}"


def _merges(texts: Sequence[str]) -> dict[str, list[list[str]]]:
    merges: dict[str, list[list[str]]] = {}
    for text in texts:
        name, _, levels = text.partition(":")
        if len(group := [level.strip() for level in levels.split(" + ")]) < 2:
            raise ParameterError('Write a merge as --merge "variable: level + level".')
        merges.setdefault(name.strip(), []).append(group)
    return merges


def _bench(
    workspace: Workspace, subject: str, branch: str | None
) -> tuple[Workbench, str, dict[str, list[list[str]]]]:
    """The workbench of the subject's branch, the term, and an entry's proposal."""
    from fullcount.workspace.opened import OpenBranch

    if branch is not None:
        return OpenBranch(workspace, find_branch(workspace, branch)).workbench, subject, {}
    entry = find_entry(workspace, subject)
    source = find_branch(workspace, entry.raised_in or entry.branch)
    proposal = proposals_in(workspace, source).get(entry.term, {}).get("merges", {})
    return OpenBranch(workspace, source).workbench, entry.term, proposal
