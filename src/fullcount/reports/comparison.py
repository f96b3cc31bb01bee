"""A comparison of branches, as blocks and as a page."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from fullcount.digests import digest
from fullcount.reports.blocks import Block, Section, Table, Text
from fullcount.reports.cells import show
from fullcount.reports.html import render_html
from fullcount.workspace.comparison import DOMAINS_KEPT, Comparison, Contrast
from fullcount.workspace.folder import Workspace

_FORMATS = {
    **dict.fromkeys(("prediction_error", "conditional_error", "log_loss", "kl"), ".5f"),
    **dict.fromkeys(("before", "after", "total", "standard_error"), ",.0f"),
    "log_likelihood": ",.1f",
    "accuracy": ".2%",
    "change": "+,.0f",
    "relative": "+.2%",
    "in_errors": "+.1f",
}


def write_comparison(workspace: Workspace, comparison: Comparison) -> Path:
    """Write the page into the workspace, and return its path."""
    labels = [branch.label for branch in comparison.branches]
    byline = f"{', '.join(labels[1:])} against {labels[0]}"
    page = render_html(
        "Branches compared", comparison_blocks(comparison), byline, comparison.threshold
    )
    file = workspace.folder("comparisons") / f"{digest(labels)[:12]}.html"
    workspace.write(file, page)
    return file


def comparison_blocks(comparison: Comparison, domains: int = DOMAINS_KEPT) -> list[Section]:
    """The verdicts first, then the evidence. It shows no count of records."""
    first = comparison.branches[0]
    measure = "Log loss" if first.command == "impute" else "Prediction error"
    figures = {
        name.replace("_", " "): [show(value, _FORMATS.get(name, "")) for value in values]
        for name, values in comparison.figures.items()
    }
    settings = {key: list(map(_setting, values)) for key, values in comparison.parameters.items()}
    differing = _across(comparison, "parameter", settings) if settings else Text("None differs.")
    return [
        *(
            Section(f"{contrast.branch} against {first.label}", _verdict(contrast, measure))
            for contrast in comparison.contrasts
        ),
        Section("Parameters that differ", [differing]),
        Section("Fit, weights and totals", [_across(comparison, "figure", figures)]),
        *(
            Section(f"Domains that move most in {contrast.branch}", [_moves(contrast, domains)])
            for contrast in comparison.contrasts
            if len(contrast.domains)
        ),
    ]


def _verdict(contrast: Contrast, measure: str) -> list[Block]:
    blocks: list[Block] = []
    if (pair := contrast.pair) is not None:
        if pair.difference is None or pair.standard_error is None:
            text = f"Not comparable: {pair.note}. Do not choose between them by {measure.lower()}."
            blocks.append(Text(text, "warning"))
        elif pair.difference == pair.standard_error == 0:
            blocks.append(Text(f"{measure} is the same in every fold."))
        else:
            clear = abs(pair.difference) > 2 * pair.standard_error
            blocks.append(
                Text(
                    f"{measure} is {'lower' if pair.difference < 0 else 'higher'} by "
                    f"{abs(pair.difference):.5f}, with a standard error of "
                    f"{pair.standard_error:.5f} from paired folds: "
                    f"{'beyond' if clear else 'within'} two standard errors."
                )
            )
            blocks += [Text(f"{pair.note.capitalize()}.", "note")] if pair.note else []
    for path in contrast.inputs_changed:
        blocks.append(Text(f"`{Path(path).name}` changed between the two runs.", "note"))
    for word, terms in (("gained", contrast.terms_gained), ("lost", contrast.terms_lost)):
        blocks.append(Text(f"Terms {word}: {', '.join(f'`{term}`' for term in terms) or 'none'}."))
    return blocks


def _setting(value: Any) -> str:
    if value is None:
        return show(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _across(comparison: Comparison, heading: str, rows: dict[str, list[str]]) -> Table:
    labels = [branch.label for branch in comparison.branches]
    columns = {label: [row[at] for row in rows.values()] for at, label in enumerate(labels)}
    return Table(pd.DataFrame({heading: list(rows), **columns}), limit=500)


def _moves(contrast: Contrast, rows: int) -> Table:
    table = contrast.domains.head(rows).dropna(axis=1, how="all")
    note = "Neither branch has standard errors, so these are ranked by their relative change."
    if "in_errors" in table:
        note = "The change is measured in the larger of the two standard errors. It is not a test."
    return Table(table, formats=_FORMATS, note=note)
