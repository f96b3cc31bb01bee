"""Stages 3 to 5 in a report: how the model was chosen, and the model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fullcount.models.model import Model
from fullcount.reports.blocks import (
    Bars,
    Block,
    Detail,
    Figure,
    Figures,
    Plot,
    Points,
    Rule,
    Section,
    Table,
    Text,
)
from fullcount.selection.choice import Choice
from fullcount.selection.cross_validation import Fold
from fullcount.selection.interactions import ScreenedInteractions
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.sample import Labels
from fullcount.selection.trouble import Trouble

ERRORS = dict.fromkeys(["prediction_error", "conditional_error", "excess", "excess_error"], ".5f")
HEADINGS = {
    "prediction_error": "prediction error",
    "conditional_error": "conditional error",
    "excess_error": "its standard error",
    "weight_variance": "weight variance",
    "weight_max": "largest weight",
    "mean_rank": "mean rank",
}


def formula(model: Model) -> str:
    area = [f"(1 | {model.area.name})"] if model.area else []
    return f"{model.outcome} ~ {' + '.join([*model.terms, *area]) or 1}"


def model_section(choice: Choice, labels: Labels) -> Section:
    best, model = choice.best, choice.model
    baseline = (
        "" if choice.baseline_error is None else f"{choice.baseline_error:.5f} with no search"
    )
    figures = [
        Figure("Model", best.kind, f"area SD {model.sigma:.3f}" if model.area else ""),
        Figure("Prediction error", f"{best.prediction_error:.5f}", baseline),
        Figure("Interactions", sum(len(term) > 1 for term in model.model_terms), best.setting),
        Figure("Parameters", model.rank),
    ]
    table = model.coefficients[["estimate", "standard_error", "p_value"]]
    table = table.set_axis(pd.Index(model.layout.column_names(labels.level), name="coefficient"))
    references = ", ".join(
        f"{name} = {labels.level(variable, variable.reference)}"
        for name, variable in model.variables.items()
        if variable.levels
    )
    note = (
        f"Log odds, in the variables' own units. Reference levels: {references or 'none'}. "
        "These errors take no account of clustering or of the selection."
    )
    return Section(
        "The model",
        [
            Figures(figures),
            Text(f"`{formula(model)}`"),
            Detail("Coefficients", [Table(table, limit=400, note=note)]),
        ],
    )


def main_effects_section(effects: ChosenEffects) -> Section:
    table = effects.table
    weighting = (
        "Fits are unweighted." if effects.coding.weights is None else "Fits use the design weights."
    )
    text = (
        f"{len(effects.coding.names)} main effects are in, {len(effects.forced)} of them forced. "
        f"Each is tested by likelihood ratio against the model without it. {weighting}"
    )
    chosen = table[table["chosen"] & (table["df"] > 0)].sort_values("statistic", ascending=False)
    shown = table.rename(columns=lambda column: column.removeprefix("chosen_").replace("_", " "))
    note = "A column such as `at 0.01` says whether it would be chosen at that stay level."
    blocks: list[Block] = [Text(text), Table(shown, limit=200, note=note)]
    if len(chosen):
        bars = Bars(chosen["statistic"][:30], chosen["variable"][:30])
        blocks.insert(1, Plot("What each main effect adds", [bars], x="likelihood ratio"))
    if effects.merged:
        note = "These levels share their coefficients, and stay apart in the tables of totals."
        blocks.append(_troubles(effects.merged, "Rare levels that were merged", "merged", note))
    return Section("Stage 3: main effects", [*blocks, *_pool(effects.pool)])


def interactions_section(screened: ScreenedInteractions) -> Section:
    table = screened.table
    if table.empty:
        return Section("Stage 4: interactions", [Text("No interaction is permitted.")])
    counts = table.groupby("status", sort=False).size()
    tested = table[table["df"].fillna(0) > 0]
    top = tested.head(15)
    strength = Bars(-top["log_p"] / np.log(10), top["term"])
    shown = tested[["term", "status", "statistic", "df"]].assign(p_value=np.exp(tested["log_p"]))
    text = (
        f"{len(table):,} interactions were each added to the main effects, with their parents. "
        "Only numerical trouble keeps a term from stage 5. A triple that is not fitted missed its "
        "score test here, and stays a candidate."
    )
    return Section(
        "Stage 4: interactions",
        [
            Text(text),
            Figures([Figure(str(status).capitalize(), n) for status, n in counts.items()]),
            *([Plot("The strongest on their own", [strength], x="-log10 p")] if len(top) else []),
            Detail("Every test", [Table(shown, limit=300)]),
            *_pool(screened.pool),
        ],
    )


def fold_detail(fold: Fold) -> Detail:
    losses = fold.losses.assign(prediction_error=fold.losses["loss"] / fold.size)
    columns = ["setting", "model", "pruned", "prediction_error", "rank", "rejected"]
    return Detail(f"Fold {fold.number}", [Table(losses[columns], formats=ERRORS, limit=200)])


def choice_section(choice: Choice) -> Section:
    comparison = choice.comparison
    leading = comparison.dropna(subset="excess").drop_duplicates(["setting", "model"])
    points = []
    for kind, part in leading.groupby("model"):
        limits = (
            part["excess"] - 2 * part["excess_error"],
            part["excess"] + 2 * part["excess_error"],
        )
        points.append(Points(part["excess"], part["setting"], *limits, name=str(kind)))
    columns = ["setting", "model", "pruned", *ERRORS, "weight_variance", "weight_max", "mean_rank"]
    table = comparison[columns + (["rejected"] if comparison["rejected"].any() else [])].rename(
        columns=HEADINGS
    )
    formats = {HEADINGS.get(name, name): form for name, form in ERRORS.items()}
    text = (
        "Each fold repeated the search on the other folds. Prediction error is the held-out "
        "-2 log likelihood per record, with the area effect integrated out; conditional error "
        "uses the fitted area effects instead. The weights are 1/p on the held-out rows."
    )
    finalists = pd.DataFrame(
        [(f.setting, f.kind, f.prediction_error, f.model.rank) for f in choice.finalists],
        columns=["setting", "model", "prediction_error", "parameters"],
    )
    stability = choice.stability.head(20)
    plots = [
        Plot(
            "Prediction error above the best",
            [*points, Rule(x=0)],
            x="excess, with two standard errors",
        )
    ]
    if len(stability):
        bars = Bars(stability["folds"], stability["term"])
        plots.append(Plot("Folds that kept each interaction", [bars], x="folds"))
    steps = choice.fold_steps
    removals = steps[steps["action"] != "enter"].groupby(
        ["term", "action", "cause"], as_index=False
    )
    return Section(
        "Stage 5: cross-validation",
        [
            Text(text),
            *plots,
            Table(table, "Settings, best first", formats=formats, limit=8),
            Table(finalists, "The best settings, rerun on all the data", formats=ERRORS),
            *(Text(f"Failed on all the data: {cause}.", "warning") for cause in choice.failed),
            Detail("The chosen search, step by step", [Table(choice.best.steps, limit=200)]),
            Detail("Every setting", [Table(table, formats=formats, limit=300)]),
            Detail(
                "Removals in the folds",
                [Table(removals.agg(folds=("fold", "nunique")), limit=300)],
            ),
        ],
    )


def _pool(troubles: Sequence[Trouble]) -> list[Block]:
    if not troubles:
        return []
    note = "`fullcount pool` lists them with their ids."
    table = _troubles(troubles, "", "proposed merge", note)
    return [Detail(f"Sent to the revision pool ({len(troubles):,})", [table])]


def _troubles(troubles: Sequence[Trouble], title: str, advice: str, note: str) -> Table:
    lines = [(t.term, t.cause, t.cell_count, "".join(t.cells[:1]), t.advice) for t in troubles]
    table = pd.DataFrame(lines, columns=["term", "cause", "cells", "first cell", advice])
    return Table(table, title, limit=200, note=note)
