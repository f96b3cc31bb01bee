"""Stage 6 in a report: how well the best models fit."""

import numpy as np
import pandas as pd

from fullcount.diagnostics.assessment import Assessment, Assessments
from fullcount.diagnostics.domains import DomainFit
from fullcount.diagnostics.influence import RESIDUAL, Binned
from fullcount.reports.blocks import (
    Block,
    Density,
    Detail,
    Figure,
    Figures,
    Line,
    Mark,
    Plot,
    Points,
    Region,
    Rule,
    Section,
    Table,
    Text,
)
from fullcount.reports.cells import hidden_rows

TESTS = {
    "pearson": "Pearson",
    "deviance": "Deviance",
    "hosmer_lemeshow": "Hosmer-Lemeshow",
    "hosmer_lemeshow_large_sample": "Hosmer-Lemeshow, large sample",
    "osius_rojek": "Osius-Rojek (z)",
    "sum_of_squares": "Unweighted sum of squares (z)",
    "stukel": "Stukel, score",
    "stukel_likelihood_ratio": "Stukel, likelihood ratio",
    "smoothed_residual": "Smoothed residual",
}
DOMAIN_PLOTS = 4
_ERRORS = dict.fromkeys(["prediction_error", "conditional_error"], ".5f")


def diagnostics_section(assessed: Assessments, threshold: int) -> Section:
    best = assessed.selected
    figures = [
        Figure("Error with the terms fixed", f"{best.prediction_error:.5f}", "cross-validated"),
        Figure(
            "Domains flagged", _flagged(best), f"of {sum(len(d.table) for d in best.domains):,}"
        ),
        Figure("Covariate patterns", best.goodness.patterns),
        Figure("Largest weight", best.weights["max"], f"median {best.weights['median']:.3f}"),
    ]
    lines = [
        (name, one.parameters, one.prediction_error, one.weights["sd"], _flagged(one))
        for name, one in assessed.models.items()
    ]
    columns = ["model", "parameters", "prediction_error", "weight_sd", "domains_flagged"]
    note = (
        "Each model's terms are refitted in the folds. Terms that were selected on all the data "
        "look better here than they are, so choose by stage 5's errors."
    )
    others = list(assessed.models.items())[1:]
    return Section(
        "Stage 6: goodness of fit",
        [
            Figures(figures),
            Table(pd.DataFrame(lines, columns=columns), formats=_ERRORS, note=note),
            *_evidence(best, threshold),
            *(Detail(f"The same for {name}", _evidence(one, threshold)) for name, one in others),
        ],
    )


def _flagged(assessment: Assessment) -> int:
    pairs = zip(assessment.domains, assessment.out_of_fold, strict=True)
    return sum(int((one.table["flagged"] | two.table["flagged"]).sum()) for one, two in pairs)


def _evidence(assessment: Assessment, threshold: int) -> list[Block]:
    folds = assessment.folds
    dropped = "A dropped term failed a numerical check without that fold, and was left out there."
    if not folds["dropped"].any():
        folds, dropped = folds.drop(columns="dropped"), ""
    return [
        *_tests(assessment, threshold),
        *_domains(assessment, threshold),
        *_patterns(assessment),
        Detail("The fixed model in each fold", [Table(folds, formats=_ERRORS, note=dropped)]),
    ]


def _tests(assessment: Assessment, threshold: int) -> list[Block]:
    tests, groups = assessment.goodness.tests, assessment.goodness.groups
    shown = tests.assign(p_value=tests["p_value"].where(tests["valid"])).drop(columns="valid")
    note = (
        "The tests take people as independent, though households are missed together, and a large "
        "survey shows even slight misfit. None is a gate: the domains below matter more."
    )
    formats = {"statistic": ",.2f", "df": ",.0f", "p_value": ".4f"}
    counts = groups.round({"size": 0, "observed": 0})
    table = Table(counts, counts=["observed"], total="size", reveals=["z"], formats={"z": ".2f"})
    kept = ~hidden_rows(table, threshold)
    fitted, observed = (groups[name] / groups["size"] for name in ("expected", "observed"))
    plots = [
        Plot(
            "Observed against fitted, by decile of risk",
            [Line(fitted, fitted, dashed=True), Points(fitted[kept], observed[kept])],
            x="fitted rate",
            y="observed rate",
        )
    ]
    if len(areas := assessment.areas):
        normal = areas["normal"]
        band = Region(normal, areas["lower"], areas["upper"])
        plots.append(
            Plot(
                "Area effects against the normal distribution",
                [band, Line(normal, normal, dashed=True), Points(normal, areas["effect"])],
                x="normal quantile",
                y="standardised effect",
                note="The band holds each point with probability 0.95.",
            )
        )
    bins, weights = assessment.weight_bins, assessment.weights
    points = Points(bins["weight"], bins["respondents"], counts=bins["respondents"])
    summary = ", ".join(f"{name} {value:.3f}" for name, value in weights.items())
    plots.append(
        Plot(
            "The respondents' weights",
            [points],
            x="weight",
            y="respondents",
            log_x=True,
            log_y=True,
            note=f"{summary.capitalize()}.",
        )
    )
    return [
        Table(shown.rename(index=TESTS), "Tests", formats=formats, note=note),
        *plots,
        Detail("Hosmer and Lemeshow's table", [table]),
    ]


def _domains(assessment: Assessment, threshold: int) -> list[Block]:
    plots: list[Block] = []
    tables: list[Block] = []
    for inside, outside in zip(assessment.domains, assessment.out_of_fold, strict=True):
        name, table = " by ".join(inside.domain) or "the whole survey", _joined(inside, outside)
        flagged = int(table["flagged"].sum())
        # A domain too small to disclose is neither named nor drawn, but it is part of the sums.
        table = table.sort_values("respondents", key=lambda n: n < threshold, kind="stable")
        shown = table[table["respondents"] >= threshold]
        note = (
            f"{flagged:,} of {len(table):,} flagged, with a design effect of "
            f"{inside.design_effect:.2f}."
        )
        if small := len(table) - len(shown):
            note += f" {small:,} with fewer than {threshold} respondents are not shown."
        listed = Table(
            table,
            f"Flagged in {name}" if flagged else "",
            counts=["zeros"],
            total="respondents",
            reveals=["observed", "fitted", "out_of_fold", "z", "z_out_of_fold"],
            formats=dict.fromkeys(["observed", "fitted", "out_of_fold"], ".1%")
            | dict.fromkeys(["z", "z_out_of_fold"], ".1f"),
            within=[[], *([column] for column in inside.domain if len(inside.domain) > 1)],
            limit=min(flagged or 15, 50, len(shown)),
            note=f"{note} Zeros are the respondents with outcome 0.",
        )
        hidden = hidden_rows(listed, threshold)[: len(shown)]
        # Where the table lists every domain, a point that it lacks is known by elimination.
        drawn = shown[~hidden] if len(shown) == listed.limit else shown
        if len(drawn) and len(plots) < DOMAIN_PLOTS:
            as_z = len(drawn) == len(shown) and hidden.any()
            plots.append(_domain_plot(name, drawn, note, "z" if as_z else "observed"))
        tables.append(listed if flagged else Detail(f"The poorest fits in {name}", [listed]))
    skipped = [
        Text(f"The fit in `{' by '.join(domain)}` is skipped: the survey lacks a column.", "note")
        for domain in assessment.skipped
    ]
    return [*plots, *tables, *skipped]


def _joined(inside: DomainFit, outside: DomainFit) -> pd.DataFrame:
    """Both comparisons in one table, the flagged first and the poorest fit first."""
    one, two = inside.table, outside.table
    table = one.drop(columns=["z", "flagged"]).assign(
        out_of_fold=two["fitted"],
        z=one["z"],
        z_out_of_fold=two["z"],
        flagged=one["flagged"] | two["flagged"],
        p_value=np.fmin(one["p_value"], two["p_value"]),
    )
    table = table.sort_values(["flagged", "p_value"], ascending=[False, True], ignore_index=True)
    return table.drop(columns="p_value")


def _domain_plot(name: str, table: pd.DataFrame, note: str, column: str) -> Plot:
    """Observed against fitted or, where a rate would give a small count away, z against fitted."""
    marks: list[Mark] = [
        Points(part["fitted"], part[column], name="flagged" if flagged else "")
        for flagged in (False, True)
        if len(part := table[table["flagged"] == flagged]) or not flagged
    ]
    ends = [table["fitted"].min(), table["fitted"].max()]
    marks.append(Rule(y=0) if column == "z" else Line(ends, ends, dashed=True))
    axis = "observed less fitted, as z" if column == "z" else "observed rate"
    return Plot(f"Fit in {name}", marks, x="fitted rate", y=axis, note=note)


def _patterns(assessment: Assessment) -> list[Block]:
    influence = assessment.influence
    plots = [
        Plot(
            name.capitalize(),
            [_density(binned), *([Rule(y=0)] if name == RESIDUAL else [])],
            x="fitted probability",
            y=name,
            log_y=name != RESIDUAL,
        )
        for name, binned in influence.densities.items()
    ]
    text = (
        "Each covariate pattern's leverage, its residual, and what deleting it would change. Where "
        "most patterns are one person, they form two bands, one for each outcome, and only points "
        "that stand apart from their band deserve a look."
    )
    table = Table(influence.summary, formats={"share_beyond": ".2%"}, note="In absolute value.")
    return [Text(text), *plots, Detail("The patterns' measures in figures", [table])]


def _density(binned: Binned) -> Density:
    x, y = np.meshgrid(binned.x, binned.y, indexing="ij")
    filled = binned.counts > 0
    return Density(x[filled], y[filled], binned.counts[filled])
