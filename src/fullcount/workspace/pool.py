"""The revision pool: terms that gave numerical trouble. Records are only ever added."""

import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fullcount.errors import ParameterError, StorageError
from fullcount.workspace.branches import list_branches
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
    workspace.write_record(workspace.folder("pool") / f"{id}.json", {**entry, "time": now()})
    return id


def list_entries(workspace: Workspace) -> list[Entry]:
    """Return every entry, oldest first."""
    latest = {branch.name: branch for branch in list_branches(workspace)}
    reasons = {record["entry"]: record["reason"] for _, record in _records(workspace, "dismissals")}
    entries = []
    for file, record in _records(workspace, "pool"):
        id, branch = file.stem, latest.get(record["branch"])
        status: Literal["open", "dismissed", "superseded"] = "open"
        if id in reasons:
            status = "dismissed"
        elif branch and branch.time > record["time"] and id not in branch.pool:
            status = "superseded"
        entries.append(Entry(id, **record, status=status, reason=reasons.get(id)))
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


def _records(workspace: Workspace, folder: str) -> list[tuple[Path, dict[str, Any]]]:
    def readable() -> Iterator[tuple[Path, dict[str, Any]]]:
        for file in workspace.root.glob(f"{folder}/*.json"):
            try:
                yield file, read_record(file)
            except StorageError as fault:
                logging.getLogger(__name__).warning("%s", fault)

    return sorted(readable(), key=lambda pair: pair[1]["time"])
