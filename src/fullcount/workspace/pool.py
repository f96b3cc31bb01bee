"""The revision pool: terms that gave numerical trouble. Records are only ever added."""

import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fullcount.errors import InputError, ParameterError, StorageError
from fullcount.workspace.branches import find_branch, list_branches
from fullcount.workspace.content import digest
from fullcount.workspace.folder import Workspace, now, plain, read_record


@dataclass(frozen=True)
class Entry:
    """A term set aside. `proposal` is a nested parameter override that should cure it.

    An entry is superseded once a later version of its branch no longer raises it.
    """

    id: str
    branch: str
    stage: str
    term: str
    cause: str
    cells: list[str]
    proposal: dict[str, Any] | None
    time: str
    status: Literal["open", "dismissed", "superseded"]
    reason: str | None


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
    """Return every entry, oldest first."""
    latest = {branch.name: branch for branch in list_branches(workspace)}
    reasons = {record["entry"]: record["reason"] for record in _records(workspace, "dismissals")}
    entries = []
    for id, record in {record["id"]: record for record in _records(workspace, "pool")}.items():
        branch = latest.get(record["branch"])
        status: Literal["open", "dismissed", "superseded"] = "open"
        if id in reasons:
            status = "dismissed"
        elif branch and branch.time > record["time"] and id not in branch.pool:
            status = "superseded"
        entries.append(Entry(**record, status=status, reason=reasons.get(id)))
    return entries


def find_entry(workspace: Workspace, id: str) -> Entry:
    """Return the entry with this id."""
    for entry in list_entries(workspace):
        if entry.id == id:
            return entry
    raise ParameterError(f"The pool has no entry `{id}`. `fullcount pool --all` lists the ids.")


def dismiss_entry(workspace: Workspace, id: str, reason: str) -> Entry:
    """Record that an entry needs no action, and why."""
    find_entry(workspace, id)
    if not reason.strip():
        raise ParameterError("A dismissal needs a reason. Give one with --reason.")
    file = workspace.folder("dismissals") / f"{id}-{uuid.uuid4().hex[:8]}.json"
    workspace.write_record(file, {"entry": id, "reason": reason, "time": now()})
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
            records.append(read_record(file))
        except StorageError as fault:
            logging.getLogger(__name__).warning("%s", fault)
    return sorted(records, key=lambda record: record["time"])
