"""Working the revision pool: by hand, one entry at a time, or unattended."""

import logging
import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fullcount.errors import DataError, ParameterError
from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection
from fullcount.reports.blocks import Section
from fullcount.reports.revision import trials_section
from fullcount.selection.proposals import proposal_of
from fullcount.selection.sample import Merges
from fullcount.workspace.branches import Branch, find_branch
from fullcount.workspace.folder import Workspace
from fullcount.workspace.merges import merge_override
from fullcount.workspace.opened import CELLS, OpenBranch
from fullcount.workspace.pairing import paired_difference, same_term
from fullcount.workspace.pool import (
    TRIAL,
    Entry,
    list_entries,
    proposals_in,
    resolve_entry,
)

Select = Callable[[Selection, Path, str, str | None, str], Branch]
"""The `select` flow."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Revised:
    """The parameters with the merges that were kept, and a record of each trial."""

    parameters: Selection
    trials: list[dict[str, Any]]

    def sections(self) -> list[Section]:
        """What the report says of the trials."""
        return [trials_section(pd.DataFrame(self.trials))] if self.trials else []


def revise(
    select: Select,
    parameters: Selection,
    workspace: Path,
    branch: str,
    parent: str | None = None,
    stages: Container[int] = (5,),
) -> Revised:
    """Try up to `revision.trials` proposals, each on top of those already kept.

    The trials are versions of the branch `<branch>.trial`. A term that someone has dismissed in
    `branch` is left alone. The parameters that come back ask for no further trials.
    """
    budget = parameters.revision.trials
    if not budget or 5 not in stages:
        return Revised(parameters, [])
    home, name = Workspace.create(workspace), branch + TRIAL
    parameters = _changed(parameters, [{"revision": {"trials": 0}}])
    best = select(parameters, workspace, name, parent, "1-5")
    passed = {e.term for e in list_entries(home) if (e.branch, e.status) == (branch, "dismissed")}
    trials: list[dict[str, Any]] = []
    while len(trials) < budget:
        proposals = proposals_in(home, best)
        gains = {t: p["gain"] for t, p in proposals.items() if p["gain"] and t not in passed}
        term = max(gains, key=gains.__getitem__, default=None)
        if term is None or gains[term] < 0:
            break
        passed.add(term)
        proposal = proposals[term]
        log.info("Trial %d of at most %d: %s", len(trials) + 1, budget, term)
        override = merge_override(home, parameters, proposal["merges"], proposal["withheld"])
        changed = _changed(parameters, [override])
        trial = {"term": term, "merge": proposal["advice"], "kept": False}
        try:
            tried = select(changed, workspace, name, best.label, "1-5")
        except DataError:
            trials.append(trial | {"why": "no model passed the checks"})
            continue
        trials.append(trial | _judge(home, best, tried, term))
        if trials[-1]["kept"]:
            best, parameters = tried, changed
    return Revised(parameters, trials)


def resolve(
    select: Select,
    workspace: Workspace,
    entry: Entry,
    branch: str | None = None,
    merge: Merges | None = None,
    overrides: Sequence[str] = (),
    stages: str = "1-8",
) -> tuple[Branch, Entry]:
    """Open a child branch with the entry's proposal, or else `merge`, and then the overrides.

    The entry is resolved if the child's stage 4 ran and no longer has the term in its pool.
    """
    if entry.raised_in is None:
        raise ParameterError(
            f"The run of `{entry.branch}` that raised {entry.id} did not finish. Run it again."
        )
    source = find_branch(workspace, entry.raised_in, "select")
    parameters = load_parameters(Selection, None, (), source.parameters)
    proposal = proposals_in(workspace, source).get(entry.term, {})
    if merge:
        proposal = vars(proposal_of(OpenBranch(workspace, source).workbench, merge, None))
    changes: list[Any] = [{"revision": {"trials": 0}}, *overrides]
    if merges := proposal.get("merges"):
        changes.insert(0, merge_override(workspace, parameters, merges, proposal["withheld"]))
    elif not overrides:
        raise ParameterError(
            f"No merge was found that cures `{entry.term}`. Give your own with --merge, change "
            "the parameters with --set, or dismiss the entry."
        )
    name = branch or re.sub(r"[^\w.=+-]+", "-", f"{entry.branch}.{entry.term}")[:80].rstrip(".")
    made = select(_changed(parameters, changes), workspace.root, name, source.label, stages)
    pooled = [e.term for e in list_entries(workspace) if e.id in made.pool]
    if CELLS in made.stages and not any(same_term(entry.term, term) for term in pooled):
        entry = resolve_entry(workspace, entry.id, made)
    return made, entry


def _changed(parameters: Selection, changes: Sequence[Any]) -> Selection:
    return load_parameters(Selection, None, changes, parameters.model_dump())


def _judge(workspace: Workspace, best: Branch, tried: Branch, term: str) -> dict[str, Any]:
    """A merge that lets no term in is not kept.

    Its levels were chosen for their like rates on all the data, which flatters it in the folds.
    """
    pair = paired_difference(workspace, best, tried)
    why = ""
    if pair.difference is None:
        why = "not comparable"
    elif not any(same_term(term, other) for other in tried.summary["terms"]):
        why = "the term did not enter"
    elif pair.difference >= 0:
        why = "the error did not fall"
    figures = {"difference": pair.difference, "standard_error": pair.standard_error}
    return {"kept": not why, "why": why, **figures, "branch": tried.label}
