"""Blocks as Markdown, for the artifacts in Prefect's UI. Plots are left to the report."""

import re
from collections.abc import Iterable, Iterator, Sequence

from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.reports.blocks import Block, Detail, Figures, Section, Table, Text
from fullcount.reports.cells import cells, show


def render_markdown(blocks: Sequence[Block], threshold: int = DISCLOSURE_THRESHOLD) -> str:
    """Return the blocks' text, figures and tables."""
    return "\n\n".join(_paragraphs(blocks, threshold, 2)) + "\n"


def _paragraphs(blocks: Sequence[Block], threshold: int, depth: int) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section() | Detail():
                if inner := list(_paragraphs(block.blocks, threshold, depth + 1)):
                    yield f"{'#' * min(depth, 6)} {_escape(block.title)}"
                    yield from inner
            case Text():
                parts = re.split("(`[^`\r\n]+`)", block.text)
                text = "".join(part if odd % 2 else _escape(part) for odd, part in enumerate(parts))
                yield text if block.tone == "plain" else f"> {text}"
            case Figures():
                yield "\n".join(
                    f"- {_escape(figure.label)}: **{_escape(show(figure.value))}**"
                    + (f" ({_escape(figure.note)})" if figure.note else "")
                    for figure in block.figures
                )
            case Table():
                table = cells(block, threshold)
                if block.title:
                    yield f"**{_escape(block.title)}**"
                rule = "|" + "".join("--:|" if right else ":--|" for right in table.numeric)
                yield "\n".join([_row(table.headings), rule, *map(_row, table.rows)])
                if table.note:
                    yield _escape(table.note)


def _row(texts: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape, texts))} |"


def _escape(text: str) -> str:
    """An underscore inside a word is harmless, and is left so that names stay searchable."""
    text = re.sub(r"[\\`*\[\]#|~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub(r"\s+", " ", text).replace("&", "&amp;").replace("<", "&lt;")
