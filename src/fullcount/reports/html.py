"""Blocks as one HTML file, which runs no script and fetches nothing."""

import base64
import dataclasses
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from fullcount.digests import digest
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.reports.blocks import Block, Plot, Section
from fullcount.reports.cells import cells, show
from fullcount.workspace.content import code_version
from fullcount.workspace.folder import Workspace


def render_html(
    title: str,
    blocks: Sequence[Block],
    byline: str = "",
    threshold: int = DISCLOSURE_THRESHOLD,
    workspace: Workspace | None = None,
) -> str:
    """Return the page. Put the answer first. With a workspace, no plot is drawn twice."""

    def image(plot: Plot) -> str:
        drawing = base64.b64encode(_drawing(plot, threshold, workspace).encode())
        return f"data:image/svg+xml;base64,{drawing.decode()}"

    return _template().render(
        title=title,
        byline=byline,
        blocks=blocks,
        contents=[block for block in blocks if isinstance(block, Section)],
        image=image,
        show=show,
        cells=lambda table: cells(table, threshold),
        runs=lambda blocks: [
            (kind.__name__, list(run)) for kind, run in groupby(blocks, lambda block: type(block))
        ],
        threshold=threshold,
    )


@cache
def _template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("fullcount.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("page.html")


def _drawing(plot: Plot, threshold: int, workspace: Workspace | None) -> str:
    if workspace is not None:
        key = digest([code_version(), threshold, _content(plot)])
        file = workspace.folder("plots") / f"{key}.svg"
        with suppress(OSError, UnicodeError):
            if (kept := file.read_text(encoding="utf-8")).endswith("</svg>\n"):
                return kept

    from fullcount.reports.drawing import draw

    drawing = draw(plot, threshold)
    if workspace is not None:
        workspace.write(file, drawing)
    return drawing


def _content(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return [type(value).__name__, *map(_content, parts)]
    if isinstance(value, pd.DataFrame):
        return [_content(part) for part in (value.index, value.columns, value.to_numpy())]
    if isinstance(value, list | tuple):
        return [_content(item) for item in value]
    array = np.asarray(value)
    if array.ndim and array.dtype.kind in "biuf":
        return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
    return [str(getattr(value, "dtype", "")), repr(array.tolist())]
