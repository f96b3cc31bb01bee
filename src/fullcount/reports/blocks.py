"""What a report is made of. Every string is plain text, never markup."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import pandas as pd

Values = Any
"""A list, array or series: of numbers, or of labels to make that axis categorical."""


@dataclass(frozen=True)
class Section:
    """A heading and what belongs under it. The outermost sections make the contents list."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Detail:
    """Blocks that stay folded away until the reader opens them."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Text:
    """A paragraph. What stands between backticks is set as code."""

    text: str
    tone: Literal["plain", "note", "warning"] = "plain"


@dataclass(frozen=True)
class Figure:
    """A headline figure, with a line under it such as its interval."""

    label: str
    value: str | float | None
    note: str = ""


@dataclass(frozen=True)
class Figures:
    """A row of headline figures."""

    figures: Sequence[Figure]


@dataclass(frozen=True, eq=False)
class Table:
    """The first `limit` rows of a table. A named or labelled index is shown too.

    `counts` are the columns that count records, and `total` a count of which the others are
    parts, so that a small remainder is caught too. `reveals` are the columns, such as rates, that
    would give a hidden count away. Where `adds_up`, a sum over the rows may be known, so no row
    is hidden alone; with `within`, the known sums are those by each of these sets of columns.
    `hidden` marks rows to hide for another table's sake. `levels` are the columns of labels from
    the records: one whose rows have too few records in all, by `total` or else the first of
    `counts`, goes unnamed. `formats` gives a column's format, such as ".1%".
    """

    frame: pd.DataFrame
    title: str = ""
    _: KW_ONLY
    counts: Sequence[str] = ()
    total: str | None = None
    reveals: Sequence[str] = ()
    levels: Sequence[str] = ()
    adds_up: bool = True
    within: Sequence[Sequence[str]] = ()
    hidden: Values = None
    formats: Mapping[str, str] = field(default_factory=dict)
    limit: int = 25
    note: str = ""


@dataclass(frozen=True)
class Series:
    """The base of marks with one item for each `x`. `name` goes in the legend.

    An item is left out, with its label, if the records behind it, in `counts`, are too few.
    """

    x: Values
    _: KW_ONLY
    name: str = ""
    counts: Values = None


@dataclass(frozen=True)
class Bars(Series):
    """Bars, which lie flat if `y` holds the labels. Several sets stand side by side."""

    y: Values


@dataclass(frozen=True)
class Points(Series):
    """Points, with intervals along `y`, or along `x` if `y` holds labels."""

    y: Values
    lower: Values = None
    upper: Values = None


@dataclass(frozen=True)
class Line(Series):
    """A line through the points, in the order given."""

    y: Values
    dashed: bool = False


@dataclass(frozen=True)
class Region(Series):
    """The area between two curves."""

    lower: Values
    upper: Values


@dataclass(frozen=True)
class Rule:
    """A reference line across the plot, at `x` or at `y`."""

    x: float | None = None
    y: float | None = None
    name: str = ""


@dataclass(frozen=True)
class Heat:
    """A heat map of a labelled table. Colours diverge from `centre` if that is given.

    A cell is left blank if the records behind it, in `counts`, are too few to disclose. A row or
    column that is all blank is left out, with its label.
    """

    values: pd.DataFrame
    name: str = ""
    centre: float | None = None
    counts: Values = None


@dataclass(frozen=True)
class Density:
    """Any number of points, shaded by how many fall in each small cell.

    With `counts`, each place stands for that many points.
    """

    x: Values
    y: Values
    counts: Values | None = None


Mark = Bars | Points | Line | Region | Rule | Heat | Density


@dataclass(frozen=True)
class Plot:
    """Marks on one pair of axes, which `x` and `y` name. Neighbouring plots share a row."""

    title: str
    marks: Sequence[Mark]
    x: str = ""
    y: str = ""
    _: KW_ONLY
    log_x: bool = False
    log_y: bool = False
    wide: bool = False
    note: str = ""


Block = Section | Detail | Text | Figures | Table | Plot
