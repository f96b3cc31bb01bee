"""The pool's proposals, each put through the real fit."""

from dataclasses import dataclass
from math import inf

from fullcount.params.search import Checks
from fullcount.selection.candidates import CensusCells
from fullcount.selection.checks import TOO_LARGE
from fullcount.selection.interactions import ScreenedInteractions
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.merging import joined
from fullcount.selection.sample import Merges
from fullcount.selection.trouble import Trouble
from fullcount.selection.workbench import Workbench
from fullcount.tables.disclosure import RARE
from fullcount.tables.prepared import Survey
from fullcount.threads import each, serial_blas

FURTHER_MERGES = 2


@dataclass(frozen=True)
class Proposal:
    """A merge under which a term passes every check, or the `fault` that none could cure.

    `advice` says what `merges` adds to the branch's merges, without naming a rare level.
    `withheld` marks `merges` that name one.
    """

    merges: Merges
    advice: str
    withheld: bool
    gain: float | None
    fault: str
    cell_count: int


def check_proposals(
    survey: Survey,
    effects: ChosenEffects,
    screened: ScreenedInteractions,
    cells: CensusCells,
    checks: Checks,
) -> dict[str, Proposal]:
    """Give each pooled term its proposal. Where a fit still fails, merge a little more.

    Each is fitted on the whole survey. It is fitted in every fold too, unless it promises no gain
    and its trouble lay in cells, which are checked in every fold anyway.
    """
    troubles = [*effects.pool, *screened.pool]
    if not troubles:
        return {}
    with serial_blas():
        bench = Workbench(survey, effects, cells, checks)
        found = each(lambda trouble: _checked(bench, trouble), troubles)
    return {trouble.term: proposal for trouble, proposal in zip(troubles, found, strict=True)}


def proposal_of(bench: Workbench, merges: Merges, gain: float | None, cells: int = 0) -> Proposal:
    """Describe a merge. It takes in the branch's merges of the same variables."""
    own = bench.effects.coding.merges
    whole = joined({name: own.get(name, []) for name in merges}, merges)
    new = {
        name: [group for group in groups if set(group) not in map(set, own.get(name, []))]
        for name, groups in whole.items()
    }
    labels = bench.labels
    return Proposal(whole, labels.merges(new), RARE in labels.merges(whole), gain, "", cells)


def _checked(bench: Workbench, trouble: Trouble) -> Proposal:
    merges, fault = trouble.proposal, trouble.cause
    if merges is None and not trouble.cells and fault != TOO_LARGE:
        merges = bench.thinner(trouble.term)
    for _ in range(1 + FURTHER_MERGES):
        if merges is None:
            break
        verdict = bench.check(trouble.term, merges, 0 if trouble.cells else -inf)
        if not (fault := verdict.fault):
            return proposal_of(bench, merges, verdict.gain, trouble.cell_count)
        merges = bench.thinner(trouble.term, merges)
    return Proposal({}, "", False, None, fault, trouble.cell_count)
