"""Plots as SVG. Matplotlib is not thread-safe, so one plot is drawn at a time."""

import dataclasses
import io
import itertools
import threading
import warnings
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fullcount.reports.blocks import Bars, Density, Heat, Line, Plot, Points, Region, Rule, Series
from fullcount.workspace.suppression import too_few

PALETTE = ("#1f6296", "#d9730d", "#2e8b6a", "#a3418f", "#6b7686", "#b89b12", "#c23b3b", "#56b4e9")
MAX_LABELS = 60
MAX_VECTOR_POINTS = 1500

_GREY = "#55606e"
_LETTER = 0.072  # the width of a letter, in inches
_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b9c1cb",
    "axes.labelcolor": _GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "grid.color": "#e8ecf0",
    "svg.fonttype": "none",
    "svg.hashsalt": "fullcount",
    "svg.image_inline": True,
    "text.parse_math": False,
    "text.usetex": False,
    "xtick.color": _GREY,
    "xtick.major.size": 0,
    "ytick.color": _GREY,
    "ytick.major.size": 0,
}
_SHADES = colors.LinearSegmentedColormap.from_list("shades", ["#cfe1f0", "#4f93c4", "#0d2f52"])
_lock = threading.Lock()


def draw(plot: Plot, threshold: int) -> str:
    """Return the plot as SVG text, without the items that rest on fewer than `threshold`."""
    with _lock, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser has the glyphs, and a plot with nothing left to show is simply empty.
        warnings.filterwarnings("ignore", "Glyph|Data has no positive|Attempting to set identical")
        figure = Figure()
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set(xscale="log" if plot.log_x else "linear", yscale="log" if plot.log_y else "linear")
        labels: dict[str, dict[str, int]] = {"x": {}, "y": {}}
        legend, key = _draw_marks(axes, plot, labels, threshold)
        _lay_out(figure, axes, plot, labels, legend, key)
        drawing = io.StringIO()
        figure.savefig(drawing, format="svg", dpi=144, metadata={"Date": None, "Creator": None})
        return drawing.getvalue()


def _draw_marks(
    axes: Axes, plot: Plot, labels: dict[str, dict[str, int]], threshold: int
) -> tuple[dict[str, Any], tuple[Any, str] | None]:
    """Draw the marks, and return the legend's entries and the colour key."""
    legend, key = {}, None
    palette = itertools.cycle(PALETTE)
    named: dict[str, str] = {}
    groups = [mark for mark in plot.marks if isinstance(mark, Bars | Points)]
    for mark in plot.marks:
        if isinstance(mark, Heat):
            key = _heat(axes, mark, labels, threshold), mark.name
            continue
        if isinstance(mark, Density):
            key = _density(axes, mark, plot, threshold), "count"
            continue
        if isinstance(mark, Rule):
            style: Any = {"color": _GREY, "linewidth": 0.9, "linestyle": "--"}
            upright = mark.x is not None
            artist = (axes.axvline if upright else axes.axhline)(mark.x or mark.y or 0, **style)
        else:
            # Marks of one name share a colour, as do those with no name.
            colour = named.get(mark.name) or named.setdefault(mark.name, next(palette))
            peers = [other for other in groups if type(other) is type(mark)]
            place = next((n for n, other in enumerate(peers) if other is mark), 0)
            values = _columns(mark, labels, threshold)
            artist = _series(axes, mark, values, labels, colour, place, max(len(peers), 1))
        if mark.name:
            legend[_label(mark.name)] = artist
    return legend, key


def _columns(mark: Series, labels: dict[str, dict[str, int]], threshold: int) -> dict[str, Any]:
    """Return a mark's values as floats: labels as positions, and NaN for what is hidden."""
    columns = {}
    few = too_few(0 if mark.counts is None else mark.counts, threshold)
    for field in dataclasses.fields(mark):
        given = getattr(mark, field.name)
        if field.name in ("x", "y", "lower", "upper") and given is not None:
            values = pd.Series(given)
            if field.name in labels and not _is_numeric(values):
                known = labels[field.name]
                hidden = np.broadcast_to(few, len(values))
                values = pd.Series(
                    np.nan if gone else known.setdefault(str(text), len(known))
                    for text, gone in zip(values, hidden, strict=True)
                )
            columns[field.name] = values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    for values in columns.values():
        values[np.isinf(values) | few] = np.nan
    return columns


def _is_numeric(values: pd.Series) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return False
    kinds = ("integer", "floating", "mixed-integer-float", "empty")
    return pd.api.types.infer_dtype(values) in kinds


def _series(
    axes: Axes,
    mark: Series,
    values: dict[str, Any],
    labels: dict[str, dict[str, int]],
    colour: str,
    place: int,
    peers: int,
) -> Any:
    x, y = values["x"], values.get("y")
    if isinstance(mark, Region):
        return axes.fill_between(x, values["lower"], values["upper"], fc=colour, alpha=0.18, lw=0)
    assert y is not None
    if isinstance(mark, Line):
        return axes.plot(x, y, "--" if mark.dashed else "-", color=colour, linewidth=1.6)[0]
    flat = bool(labels["y"])
    along, value = (y, x) if flat else (x, y)
    gaps = np.diff(np.unique(along[np.isfinite(along)]))
    categorical = flat or bool(labels["x"])
    width = 0.8 * (gaps.min() if len(gaps) and not categorical else 1) / peers
    if categorical or isinstance(mark, Bars):
        along = along + (place - (peers - 1) / 2) * width
    if isinstance(mark, Bars):
        # One polygon for all the bars is much quicker than a patch for each.
        there = np.isfinite(along + value)
        edges = (along[there, None] + width * np.array([-0.5, -0.5, 0.5, 0.5])).ravel()
        heights = (value[there, None] * np.array([0, 1, 1, 0])).ravel()
        bars = (axes.fill_betweenx if flat else axes.fill_between)(edges, heights, fc=colour, lw=0)
        (bars.sticky_edges.x if flat else bars.sticky_edges.y).append(0)
        return bars
    many = len(along) > MAX_VECTOR_POINTS
    if "lower" in values and "upper" in values:
        span = axes.hlines if flat else axes.vlines
        span(along, values["lower"], values["upper"], colors=colour, lw=1.1, rasterized=many)
    size = 4.5 if len(along) < 100 else 2.8
    x, y = (value, along) if flat else (along, value)
    return axes.plot(x, y, "o", color=colour, ms=size, mew=0, alpha=0.85, rasterized=many)[0]


def _heat(axes: Axes, mark: Heat, labels: dict[str, dict[str, int]], threshold: int) -> Any:
    values = mark.values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if mark.counts is not None:
        values[too_few(mark.counts, threshold)] = np.nan
    columns, rows = (np.isfinite(values).any(axis=axis) for axis in (0, 1))
    values = values[np.ix_(rows, columns)]
    labels["x"] = {str(name): place for place, name in enumerate(mark.values.columns[columns])}
    labels["y"] = {str(name): place for place, name in enumerate(mark.values.index[rows])}
    return axes.imshow(
        values if values.size else [[np.nan]],
        aspect="auto",
        interpolation="nearest",
        cmap=_SHADES if mark.centre is None else "RdBu_r",
        norm=None if mark.centre is None else colors.CenteredNorm(mark.centre),
    )


def _density(axes: Axes, mark: Density, plot: Plot, threshold: int) -> Any:
    """Cells with fewer than `threshold` points all have the palest shade."""
    points = np.array([mark.x, mark.y], dtype=float)
    logs = np.array([plot.log_x, plot.log_y])
    with np.errstate(divide="ignore", invalid="ignore"):
        points[logs] = np.log10(points[logs])
    finite = np.isfinite(points).all(axis=0)
    points, each = points[:, finite], None if mark.counts is None else np.array(mark.counts)[finite]
    sizes = (90, 60)
    edges = [np.histogram_bin_edges(row, size) for row, size in zip(points, sizes, strict=True)]
    x, y = (
        np.minimum((row - edge[0]) / (edge[-1] - edge[0]) * size, size - 1).astype(int)
        for row, edge, size in zip(points, edges, sizes, strict=True)
    )
    counts = np.bincount(y * sizes[0] + x, each, sizes[0] * sizes[1]).reshape(sizes[::-1])
    across, up = (10**edge if log else edge for edge, log in zip(edges, logs, strict=True))
    shade = colors.LogNorm(threshold, max(counts.max(), 10 * threshold), clip=True)
    cells = np.ma.masked_equal(counts, 0)
    return axes.pcolormesh(across, up, cells, cmap=_SHADES, norm=shade, rasterized=True)


def _label(text: str, length: int = 40) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= length else text[: length - 1] + "…"


def _number(value: float, _: object = None) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.6g}"


def _ticks(axis: Any, names: dict[str, int], room: int) -> list[str]:
    """Label an axis, with at most `room` of its names, and return the texts."""
    axis.set_minor_locator(ticker.NullLocator())
    if names:
        chosen = list(names.items())[:: -(-len(names) // room)]
        axis.set_ticks([place for _, place in chosen], texts := [_label(n) for n, _ in chosen])
        return texts
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "linear" or high < 10 * low:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif high < 100 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(ticker.FuncFormatter(_number))
    return [_number(value) for value in axis.get_majorticklocs()]


def _lay_out(
    figure: Figure,
    axes: Axes,
    plot: Plot,
    labels: dict[str, dict[str, int]],
    legend: dict[str, Any],
    key: tuple[Any, str] | None,
) -> None:
    """Set the margins from the lengths of the labels: a layout engine would draw twice."""
    width = 9.6 if plot.wide else 4.7
    if labels["x"]:
        axes.set_xlim(-0.5, len(labels["x"]) - 0.5)
    if labels["y"]:
        axes.set_ylim(len(labels["y"]) - 0.5, -0.5)
    axes.autoscale_view()
    across = _ticks(axes.xaxis, labels["x"], int(width * 4.5))
    down = _ticks(axes.yaxis, labels["y"], MAX_LABELS)
    if key is None:
        axes.grid(axis="x" if labels["y"] else "y")
    left = 0.15 + 0.22 * bool(plot.y) + _LETTER * max(map(len, down), default=0)
    right = 0.9 if key else 0.3
    bottom = 0.28 + 0.22 * bool(plot.x)
    longest = _LETTER * max(map(len, across), default=0)
    if labels["x"] and (longest + 0.05) * len(across) > width - left - right:
        axes.tick_params(axis="x", labelrotation=90)
        bottom += longest - 0.1
    width = max(width, left + right + 1.5)
    entry = 0.55 + _LETTER * max(map(len, legend), default=0)
    per_row = max(1, int(width / entry))
    top = 0.1 + 0.21 * -(-len(legend) // per_row)
    inner = max(0.9, 0.19 * len(down) + 0.1) if labels["y"] else 2.4
    height = bottom + inner + top
    figure.set_size_inches(width, height)
    axes.set_position((left / width, bottom / height, 1 - (left + right) / width, inner / height))
    axes.set_xlabel(_label(plot.x, 70))
    axes.set_ylabel(_label(plot.y, 50))
    if legend:
        figure.legend(
            list(legend.values()),
            list(legend),
            loc="upper center",
            ncols=per_row,
            frameon=False,
            borderaxespad=0,
            columnspacing=1.2,
            handlelength=1.4,
        )
    if key:
        where = (1 - (right - 0.1) / width, bottom / height, 0.1 / width, inner / height)
        bar = figure.colorbar(key[0], figure.add_axes(where), format=ticker.FuncFormatter(_number))
        bar.set_label(_label(key[1]))
        bar.minorticks_off()
        bar.ax.set_frame_on(False)
