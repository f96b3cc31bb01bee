"""The revision pool in a report: the checked proposals, and the unattended trials."""

import pandas as pd

from fullcount.reports.blocks import Section, Table, Text
from fullcount.selection.proposals import Proposal


def proposals_section(proposals: dict[str, Proposal]) -> list[Section]:
    lines = [(term, p.gain, p.advice or f"none: {p.fault}") for term, p in proposals.items()]
    table = pd.DataFrame(lines, columns=["term", "gain", "merge"]).astype({"gain": float})
    text = (
        "Each merge lets its term pass the numerical checks. The gain is the fall in prediction "
        "error that the merge and the term promise together, beside the main effects alone. "
        "`fullcount pool resolve` opens the branch."
    )
    shown = Table(table.sort_values("gain", ascending=False), formats={"gain": "+.5f"}, limit=10)
    return [Section("The revision pool", [Text(text), shown])] if lines else []


def trials_section(trials: pd.DataFrame) -> Section:
    text = (
        f"The run tried {len(trials)} of the pool's proposals, and kept {trials['kept'].sum()}. "
        "The difference is the change in prediction error. The folds that judged the merges also "
        "give this branch's error, which is therefore a little optimistic."
    )
    formats = {"difference": "+.5f", "standard_error": ".5f"}
    return Section("Unattended revision", [Text(text), Table(trials, formats=formats, limit=50)])
