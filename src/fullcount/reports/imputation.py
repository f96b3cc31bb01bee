"""An imputation in a report: the records, the completed register and the published tables."""

import pandas as pd

from fullcount.arrays import Flags
from fullcount.imputation.comparison import Comparison
from fullcount.imputation.completion import Completion
from fullcount.imputation.records import WHOLE, Records, Scheme
from fullcount.imputation.variance import Estimates
from fullcount.reports.blocks import (
    Block,
    Detail,
    Figure,
    Figures,
    Heat,
    Plot,
    Points,
    Section,
    Table,
    Text,
)
from fullcount.reports.imputation_methods import title
from fullcount.workspace.suppression import hidden_together

PLOTTED_DOMAINS = 40


def headline(records: Records, comparison: Comparison, estimates: Estimates) -> list[Block]:
    chosen = comparison.methods.set_index("method").loc[comparison.method]
    share = 1 - records.observed / records.rows
    figures = [
        Figure("Register", records.rows, f"{share:.1%} imputed"),
        Figure("Method", title(comparison.method), f"of {len(comparison.methods)} compared"),
        Figure("Accuracy of a draw", f"{chosen.accuracy:.1%}", "out of fold, weighted"),
        Figure(
            "KL, 100 times bits", 100 * chosen.kl, f"noise floor {100 * chosen.noise_floor:.3g}"
        ),
    ]
    return [Figures(figures), *(Text(warning, "warning") for warning in estimates.warnings)]


def records_section(records: Records) -> Section:
    scheme, bootstrap = records.scheme, records.sample.bootstrap
    lines = [(what, number) for what, number in records.account.items() if number]
    roles = {
        "predictor": scheme.predictors,
        "raw predictor": scheme.raw_predictors,
        "subgroup": [scheme.subgroup or ""],
        "domain": scheme.crossed,
    }
    variables = [
        (name, len(levels), ", ".join(role for role, names in roles.items() if name in names))
        for name, levels in scheme.levels.items()
    ]
    blocks: list[Block] = [
        Text(f"The target is `{scheme.target}`, with {len(scheme.classes)} classes."),
        Table(
            pd.DataFrame(lines, columns=["what", "records"]),
            "Records",
            counts=["records"],
            adds_up=False,
            limit=200,
        ),
        Table(
            pd.DataFrame(variables, columns=["variable", "levels", "role"]), "Variables", limit=200
        ),
    ]
    if len(records.recoded):
        rows = records.recoded.groupby("variable", as_index=False)["rows"].sum()
        note = "An empty value counts here, since it takes a level of its own."
        blocks.append(Table(rows, "Recoded values", counts=["rows"], adds_up=False, note=note))
    if len(bootstrap.merges):
        pooled = bootstrap.merges["rule"].value_counts().reset_index(name="strata")
        blocks.append(Table(pooled, "Strata with one cluster, pooled for the variance"))
    return Section("Records", blocks)


def completion_section(completion: Completion) -> Section:
    text = {
        "balanced": "The draw was balanced: each record keeps its probabilities, and "
        f"in each of {len(completion.cells):,} cells the counts stay next to their expectation.",
        "independent": "Each record's class was drawn independently from its probabilities.",
        "mode": "Each record was given its likeliest class.",
    }[completion.draw]
    blocks: list[Block] = [Text(f"{text} Observed values are untouched.")]
    if len(completion.back_off):
        note = "Step 0 is the full model. Later steps serve the records that it cannot estimate."
        blocks.append(Table(completion.back_off, "Back-off", counts=["records"], note=note))
    return Section("The completed register", blocks)


def tables_section(estimates: Estimates, scheme: Scheme, threshold: int) -> Section:
    text = (
        f"Standard errors add the sampling error of the fit, from {estimates.replicates} refits on "
        f"bootstrap replicates ({estimates.failed} failed), the scatter of the true classes round "
        "their probabilities, the draw and the model's misfit. Intervals are 95%, on "
        f"{estimates.degrees_of_freedom} degrees of freedom."
    )
    blocks: list[Block] = [Text(text)]
    tables = {name: (estimates.tables[name], by) for name, by in scheme.tables.items()}
    counted = {name: (t[[*by, scheme.target]], t.estimate) for name, (t, by) in tables.items()}
    for name, hidden in hidden_together(counted, threshold, classes=True).items():
        by = scheme.tables[name]
        frame = scheme.discreet(estimates.tables[name])
        # A lower limit that was raised to the observed count would give that count away.
        frame["lower"] = frame.lower.where(frame.lower > frame.observed, 0)
        shown = ["estimate", "standard_error", "lower", "upper"]
        shown += ["seed_spread"] * ("seed_spread" in frame)
        table = Table(
            frame[[*by, scheme.target, *shown]],
            counts=["estimate"],
            reveals=shown[1:],
            adds_up=False,
            hidden=hidden,
            formats=dict.fromkeys(shown, ",.0f"),
            limit=250,
        )
        if name == WHOLE:
            kept = frame[~hidden]
            points = Points(kept.estimate, kept[scheme.target], kept.lower, kept.upper)
            blocks += [
                Plot("The whole register", [points], x="records"),
                Detail("The table", [table]),
            ]
        else:
            blocks.append(
                Section(
                    f"By {' and '.join(by)}",
                    [*_shares(frame, by, scheme, hidden), Detail("The table", [table])],
                )
            )
    note = (
        "`distance` is the root mean square gap between a table's imputed and expected counts. "
        "`share_of_error` is that gap's part of the squared error."
    )
    formats = {"distance": ",.1f", "share_of_error": ".2%"}
    blocks.append(
        Table(estimates.draws, "The rules of drawing", formats=formats, note=note, limit=200)
    )
    return Section("Tables", blocks)


def _shares(frame: pd.DataFrame, by: list[str], scheme: Scheme, hidden: Flags) -> list[Block]:
    size = len(scheme.classes)
    if len(frame) > PLOTTED_DOMAINS * size:
        return []
    domains = [", ".join(row) for row in frame[by].to_numpy()[::size]]
    counts = frame.estimate.to_numpy().reshape(-1, size)
    shares = pd.DataFrame(counts, domains, list(frame[scheme.target][:size]))
    shares = shares.div(shares.sum(axis=1), axis=0).mask(hidden.reshape(-1, size))
    heat = Heat(shares, "share of the domain")
    return [Plot(f"The distribution of {scheme.target}", [heat], wide=True)]
