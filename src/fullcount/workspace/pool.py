"""The revision pool: terms that gave numerical trouble. Records are only ever added."""

import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from fullcount.digests import digest
from fullcount.errors import InputError, ParameterError, StorageError
from fullcount.workspace.branches import Branch, find_branch, list_branches
from fullcount.workspace.folder import Workspace, now, plain, read_record
from fullcount.workspace.parts import stored_part

PROPOSALS = "stage-4-proposals"
TRIAL = ".trial"

Status = Literal["open", "resolved", "dismissed", "superseded"]


@dataclass(frozen=True)
class Entry:
    """A term set aside. It names no rare level.

    `raised_in` is the latest version of its branch that has it. `advice` describes the merge that
    cures it, and `proposal` is that merge as parameters, unless it names a rare level. `gain` is
    the fall in prediction error that it promises. An entry is superseded once a later version of
    its branch no longer raises it.
    """

    id: str
    branch: str
    stage: str
    term: str
    cause: str
    cells: list[str]
    cell_count: int
    advice: str
    proposal: dict[str, Any] | None
    gain: float | None
    time: str
    status: Status
    raised_in: str | None
    reason: str | None
    resolved_in: str | None


def add_entry(
    workspace: Workspace,
    branch: str,
    stage: str,
    term: str,
    cause: str,
    cells: Sequence[str] = (),
    proposal: Mapping[str, Any] | None = None,
) -> str:
    """Add an entry and return its id. The same trouble again has the same id and dismissal."""
    entry = plain(
        {
            "branch": branch,
            "stage": stage,
            "term": term,
            "cause": cause,
            "cells": list(cells),
            "proposal": proposal,
        }
    )
    id = digest(entry)[:10]
    file = workspace.folder("pool") / f"{id}-{uuid.uuid4().hex[:8]}.json"
    if not _stands(workspace, id, branch):
        workspace.write_record(file, {"id": id, **entry, "time": now()})
    return id


def list_entries(workspace: Workspace) -> list[Entry]:
    """Return every entry, the most promising first."""
    versions = list_branches(workspace, every_version=True)
    latest = {branch.name: branch for branch in versions}
    raised = {id: branch for branch in versions for id in branch.pool}
    reasons = {record["entry"]: record["reason"] for record in _records(workspace, "dismissals")}
    resolved = {record["entry"]: record["branch"] for record in _records(workspace, "resolutions")}
    labelled = {branch.label: branch for branch in raised.values()}
    proposals = cache(lambda label: proposals_in(workspace, labelled[label]))
    entries = []
    for id, record in {record["id"]: record for record in _records(workspace, "pool")}.items():
        # A trial's entries give way to those of the branch for which it was run.
        homes = {record["branch"], record["branch"].removesuffix(TRIAL)} & latest.keys()
        status: Status = "open"
        if id in resolved:
            status = "resolved"
        elif id in reasons:
            status = "dismissed"
        elif any(latest[n].time > record["time"] and id not in latest[n].pool for n in homes):
            status = "superseded"
        label = raised[id].label if id in raised else None
        found = proposals(label).get(record["term"], {}) if label else {}
        named = {} if found.get("withheld") else found.get("merges")
        facts: dict[str, Any] = {
            "cell_count": found.get("cell_count", len(record["cells"])),
            "advice": found.get("advice", ""),
            "proposal": as_parameters(named) if named else None,
            "gain": found.get("gain"),
        }
        facts |= {"raised_in": label, "reason": reasons.get(id), "resolved_in": resolved.get(id)}
        entries.append(Entry(**record | facts, status=status))
    return sorted(entries, key=lambda entry: (entry.gain is None, -(entry.gain or 0)))


def proposals_in(workspace: Workspace, branch: Branch) -> dict[str, dict[str, Any]]:
    """Return a branch's checked proposals by term. Their `merges` may name rare levels."""
    return stored_part(workspace, branch, PROPOSALS) or {}


def as_parameters(merges: Mapping[str, Any]) -> dict[str, Any]:
    """Write each variable's merged levels as a parameter file has them."""
    return {"variables": {name: {"merge": groups} for name, groups in merges.items()}}


def find_entry(workspace: Workspace, id: str) -> Entry:
    """Return the entry with this id, of which the first four characters may do."""
    found = [e for e in list_entries(workspace) if len(id) >= 4 and e.id.startswith(id)]
    if len(found) != 1:
        count = "several entries" if found else "no entry"
        raise ParameterError(f"The pool has {count} `{id}`. `fullcount pool --all` lists the ids.")
    return found[0]


def dismiss_entry(workspace: Workspace, id: str, reason: str) -> Entry:
    """Record that an entry needs no action, and why."""
    id = find_entry(workspace, id).id
    if not reason.strip():
        raise ParameterError("A dismissal needs a reason. Give one with --reason.")
    return _decide(workspace, "dismissals", id, reason=reason)


def resolve_entry(workspace: Workspace, id: str, branch: Branch) -> Entry:
    """Record the branch in which an entry's trouble is cured."""
    return _decide(workspace, "resolutions", id, branch=branch.label)


def _decide(workspace: Workspace, folder: str, id: str, **facts: str) -> Entry:
    file = workspace.folder(folder) / f"{id}-{uuid.uuid4().hex[:8]}.json"
    workspace.write_record(file, {"entry": id, **facts, "time": now()})
    return find_entry(workspace, id)


def _stands(workspace: Workspace, id: str, branch: str) -> bool:
    """Whether the entry is on record already, and the branch's latest version has it."""
    try:
        listed = id in find_branch(workspace, branch).pool
    except InputError:
        return False
    return listed and bool(_records(workspace, "pool", id))


def _records(workspace: Workspace, folder: str, id: str = "*") -> list[dict[str, Any]]:
    records = []
    for file in workspace.root.glob(f"{folder}/{id}-*.json"):
        try:
            records.append(read_record(file, folder))
        except StorageError as fault:
            logging.getLogger(__name__).warning("%s", fault)
    return sorted(records, key=lambda record: record["time"])
