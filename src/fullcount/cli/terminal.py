"""A report's blocks in the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.box import SIMPLE_HEAD
from rich.table import Column, Table
from rich.text import Text

from fullcount.reports import blocks
from fullcount.reports.cells import cells


def printed(given: Sequence[blocks.Block], threshold: int) -> Iterator[Any]:
    """Yield headings, paragraphs and tables for rich to print. Small counts are hidden."""
    for block in given:
        if isinstance(block, blocks.Section):
            yield Text(block.title, "bold")
            yield from printed(block.blocks, threshold)
            yield ""
        elif isinstance(block, blocks.Text):
            yield Text(block.text.replace("`", ""), "yellow" if block.tone == "warning" else "")
        elif isinstance(block, blocks.Table):
            shown = cells(block, threshold)
            columns = [
                Column(Text(name.replace("_", "\n")), justify="right", no_wrap=True)
                if numeric
                else Column(Text(name), overflow="fold")
                for name, numeric in zip(shown.headings, shown.numeric, strict=True)
            ]
            table = Table(
                *columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
            )
            for row in shown.rows:
                table.add_row(*map(Text, row))
            yield table
            if shown.note:
                yield Text(shown.note, "dim")
