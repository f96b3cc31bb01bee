"""The page of a release: its figures, what moved since the last, and what it was made from."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from fullcount.reports.blocks import Block, Detail, Figure, Figures, Section, Table, Text
from fullcount.reports.comparison import comparison_blocks
from fullcount.workspace.releases import Manifest, Move

DOMAINS_SHOWN = 10
SOURCES = {
    "run": "made for this release",
    "unchanged": "as in the last release",
    "frozen": "frozen",
    "named": "named in the parameters",
}


def release_blocks(
    manifest: Manifest, moves: Mapping[str, Move], warnings: Sequence[str]
) -> list[Block]:
    """Return the whole page."""
    return [
        Figures(_figures(manifest)),
        *(Text(warning, "warning") for warning in warnings),
        Section("What moved", _moved(manifest, moves)),
        Section("What it was made from", _made_from(manifest)),
    ]


def _figures(manifest: Manifest) -> list[Figure]:
    figures = []
    if estimate := manifest.parts.get("estimate"):
        error = f"standard error {estimate.summary['standard_error']:,.0f}"
        figures.append(Figure("Population", f"{estimate.summary['total']:,.0f}", error))
    if (change := manifest.moved["total"]) is not None:
        figures.append(Figure("Change", f"{round(change):+,}", f"since {manifest.previous}"))
    if imputation := manifest.parts.get("imputation"):
        method = f"by {imputation.summary['method']}"
        figures.append(Figure("Records imputed", imputation.summary["imputed_records"], method))
    return figures


def _moved(manifest: Manifest, moves: Mapping[str, Move]) -> list[Block]:
    if manifest.previous is None:
        return [Text("There is no earlier release to compare it with.")]
    same = [role for role in manifest.parts if role not in moves]
    blocks: list[Block] = [
        Text(f"The same as in {manifest.previous}: {', '.join(same) or 'none'}.")
    ]
    for role in sorted(moves, key=lambda role: role != "estimate"):
        move = moves[role]
        if move.comparison is None:
            blocks.append(Text(f"{role.capitalize()}: {move.note}", "note"))
            continue
        evidence: list[Block] = [*comparison_blocks(move.comparison, DOMAINS_SHOWN)]
        if move.versions:
            evidence.insert(
                0, Text(f"Made with other versions of: {', '.join(move.versions)}.", "note")
            )
        blocks += evidence if role == "estimate" else [Detail(role.capitalize(), evidence)]
    return blocks


def _made_from(manifest: Manifest) -> list[Block]:
    parts = [
        {
            "part": role,
            "branch": part.branch,
            "source": SOURCES[part.source],
            "seed": str(part.seed),
        }
        for role, part in manifest.parts.items()
    ]
    inputs = {
        (name, held) for part in manifest.parts.values() for name, held in part.inputs.items()
    }
    files = [{"file": Path(name).name, "digest": held[:16]} for name, held in sorted(inputs)]
    note = "Each part is in the folder of its name. The population's tables are in `estimate`."
    return [
        Table(pd.DataFrame(parts), note=note),
        Detail("Input files", [Table(pd.DataFrame(files), limit=len(files))]),
        Text("`manifest.json` has the whole digests, the parameters and the libraries' versions."),
    ]
