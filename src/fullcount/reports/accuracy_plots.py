"""The figures of Scholtus and van Delden (2020), drawn for one class of the user's own data."""

import numpy as np
import pandas as pd

from fullcount.accuracy.regions import (
    bias_line,
    error_ellipse,
    required_specificity,
    unbiased_error,
)
from fullcount.arrays import Floats
from fullcount.params.accuracy import Standards
from fullcount.reports.blocks import Line, Mark, Plot, Points, Region

AXES = "sensitivity", "specificity"
_HALF_UP = np.linspace(0.5, 1, 251)


def region_plot(rows: pd.DataFrame, standards: Standards) -> Plot:
    """The acceptable region, with a point for each classifier in `rows`, which share a class."""
    share, size, bias = rows.true.mean(), rows.population.mean(), standards.bias_limit
    across = np.linspace(min(0.5, rows.sensitivity.min()), 1, 251)
    floor = min(0.5, rows.specificity.min())
    lowest, highest = required_specificity(_HALF_UP, share, size, bias, standards.error_limit)
    marks: list[Mark] = [
        Region(_HALF_UP, lowest, highest, name="acceptable"),
        Line(across, _inside(bias_line(across, share), floor), name="no bias"),
    ]
    for limit in (bias, -bias):
        line = _inside(bias_line(across, share, limit), floor)
        marks.append(Line(across, line, dashed=True, name="bias limit"))
    ellipse = _inside(error_ellipse(_HALF_UP, share, size, standards.error_limit))
    if np.isfinite(ellipse).any():
        marks.append(Line(_HALF_UP, ellipse, name="error limit"))
    marks += [
        Points([row.sensitivity], [row.specificity], name=str(getattr(row, "classifier", "yours")))
        for row in rows.itertuples()
    ]
    note = f"For a true share of {share:.1%} among {size:,.0f} records, both estimated."
    return Plot(f"Acceptable region: {rows['class'].iloc[0]}", marks, *AXES, note=note)


def curve_plots(rows: pd.DataFrame, standards: Standards) -> list[Plot]:
    """Ellipses by target and by size, lines of equal bias, and the error where there is none."""
    share, size, label = rows.true.mean(), rows.population.mean(), rows["class"].iloc[0]
    worst = 0.5 / np.sqrt(size)
    errors = [float(f"{worst * part:.2g}") for part in (0.9, 0.75, 0.6, 0.45, 0.3)]
    # An ellipse exists only for populations that the limit does not suit whatever the classifier.
    largest = 0.25 / standards.error_limit**2
    sizes = [float(f"{largest * part:.2g}") for part in (0.2, 0.4, 0.6, 0.8)]
    biases = [standards.bias_limit * times for times in (-2, -1, 0, 1, 2)]
    curves = {
        "Equal standard error": {
            f"{100 * error:.2g} points": _inside(error_ellipse(_HALF_UP, share, size, error))
            for error in errors
        },
        f"Standard error of {100 * standards.error_limit:g} points, by population": {
            f"{n:,.0f}": _inside(error_ellipse(_HALF_UP, share, n, standards.error_limit))
            for n in sizes
        },
        "Equal bias": {
            f"{100 * bias:+g} points": _inside(bias_line(_HALF_UP, share, bias)) for bias in biases
        },
    }
    notes = [
        f"Among {size:,.0f} records. A classifier above a curve does better.",
        f"From {largest:,.0f} records on, every classifier meets the limit.",
        "Bias does not fall as the population grows.",
    ]
    plots = [
        Plot(f"{title}: {label}", _lines(lines), *AXES, note=note)
        for (title, lines), note in zip(curves.items(), notes, strict=True)
    ]
    along = {
        f"{n:,.0f}": 100 * unbiased_error(_HALF_UP, share, n) for n in (size / 4, size, 4 * size)
    }
    title = f"Standard error where there is no bias: {label}"
    return [*plots, Plot(title, _lines(along), AXES[0], "points", note="By population size.")]


def _lines(curves: dict[str, Floats]) -> list[Mark]:
    return [Line(_HALF_UP, curve, name=name) for name, curve in curves.items()]


def _inside(specificity: Floats, floor: float = 0.5) -> Floats:
    return np.where((specificity >= floor) & (specificity <= 1 + 1e-12), specificity, np.nan)
