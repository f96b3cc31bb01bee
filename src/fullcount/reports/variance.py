"""Stage 7: where the errors come from."""

import numpy as np
import pandas as pd

from fullcount.estimation.variance import NATION, PARTS, Errors
from fullcount.reports.blocks import (
    Bars,
    Block,
    Detail,
    Figure,
    Figures,
    Plot,
    Section,
    Table,
    Text,
)

FEW_REPLICATES = 50

_MEANING = (
    "A variance has three main parts: the survey's sampling error, from refitting the model to "
    "resampled clusters; the chance in whom the census happened to miss; and the area effects' "
    "shrinkage towards zero. The survey lies within the census, so the first two partly cancel, "
    "and that overlap is taken off. The absorbed part is the sampling error that area effects "
    "hide from the resampling, where areas have few clusters. "
    "Limits use t quantiles on each total's own degrees of freedom, "
    "and lean upwards, because a model errs in proportion to the number that it finds missing. "
    "The uncertainty in the choice of model is not included."
)


def variance_detail(errors: Errors) -> Detail:
    """The figures alone."""
    return Detail("Standard errors", [_figures(errors), Table(_summary(errors))])


def variance_section(errors: Errors, title: str) -> Section:
    """The parts of the variance in each table, and what was done about lone clusters."""
    summary = _summary(errors)
    bars = [Bars(100 * summary[part], summary["table"], name=part) for part in PARTS]
    formats = {"relative error": ".2%", "degrees of freedom": ",.0f"} | dict.fromkeys(PARTS, ".0%")
    note = "The error and the degrees of freedom are medians, and the parts are mean shares."
    blocks: list[Block] = [
        _figures(errors),
        Text(_MEANING),
        Table(summary, "Errors and their parts", formats=formats, note=note),
        Plot("Parts of the variance", bars, x="% of the variance", wide=True),
    ]
    if errors.replicates < FEW_REPLICATES:
        text = "So few replicates give rough errors. Raise `variance.replicates` to publish."
        blocks.insert(1, Text(text, "warning"))
    if len(errors.merges):
        text = (
            f"Strata with one cluster: {len(errors.merges):,}. They were pooled within their "
            "hard-to-count level, and one left alone joined the smallest stratum there, or else "
            "in the nearest level. Pooling makes the errors a little too large, if anything."
        )
        blocks += [Text(text, "note"), Detail("Pooled strata", [Table(errors.merges, limit=200)])]
    return Section(title, blocks)


def _figures(errors: Errors) -> Figures:
    figures = [
        Figure("Replicates", errors.replicates, f"{errors.failed} more did not converge"),
        Figure("Sampled units", errors.clusters, f"in {errors.strata:,} strata"),
        Figure("Design effect", round(errors.design_effects[0], 2), "of clustering"),
    ]
    if (spread := errors.area_sds[0]) is not None:
        figures.append(
            Figure("Area effects", round(spread, 3), "standard deviation, net of clustering")
        )
    return Figures(figures)


def _summary(errors: Errors) -> pd.DataFrame:
    lines = []
    for name, parts in errors.parts.items():
        variance = parts["variance"]
        estimate = errors.totals.total if name == NATION else errors.totals.tables[name]["estimate"]
        lines.append(
            {
                "table": name.replace(",", " by ") or "nation",
                "cells": len(parts),
                "relative error": np.median(np.sqrt(variance) / estimate),
                **parts[list(PARTS)].div(variance.where(variance > 0), axis=0).mean(),
                "degrees of freedom": parts["degrees_of_freedom"].median(),
            }
        )
    return pd.DataFrame(lines)
