"""Stage 8: the areas that the model does not fit, before and after their local models."""

import pandas as pd

from fullcount.arrays import Flags
from fullcount.diagnostics.local_fit import Misfits
from fullcount.diagnostics.local_models import LocalRemedy
from fullcount.estimation.composite import Composite, LocalModel
from fullcount.estimation.totals import Totals
from fullcount.reports.blocks import Block, Detail, Plot, Points, Section, Table, Text
from fullcount.reports.cells import hidden_rows
from fullcount.reports.totals import hidden_domains
from fullcount.tables.prepared import Survey

UNNAMED = "(a very small area)"

_HISTORY = {
    "kept": "The main model stays as it was.",
    "selected again": "So the main model was selected again without them",
    "refitted": "The rest of the survey cannot be cross-validated, so the main model was only "
    "refitted without them",
}


def local_areas(composite: Composite, survey: Survey, threshold: int) -> list[str]:
    """The areas with local models, of which those with too few respondents go unnamed."""
    if not composite.local:
        return []
    sizes = survey.frame[composite.area].value_counts()
    return [one.area if sizes[one.area] >= threshold else UNNAMED for one in composite.local]


def misfits_detail(misfits: Misfits) -> Detail:
    """Each area's worst test."""
    table = Table(
        misfits.tests,
        counts=["respondents"],
        reveals=["statistic", "p_value"],
        levels=["area"],
        formats={"p_value": ".1e"},
        note="The tests are against the main effects. An area is flagged at a p-value below "
        f"{misfits.limit:.1e}, if the chosen model does not fit it either.",
    )
    return Detail("Each area's worst test", [table])


def local_section(
    misfits: Misfits,
    remedy: LocalRemedy,
    before: Totals | None,
    after: Totals | None,
    threshold: int,
) -> Section:
    """What was flagged and what was done. Without a census there are no totals to compare."""
    title, composite = "Stage 8: local fit", remedy.composite
    if not len(misfits.tests):
        return Section(
            title, [Text("There are no areas to compare. They come from `design.area`.")]
        )
    blocks: list[Block] = []
    if not misfits.flagged and not misfits.more:
        blocks.append(
            Text(
                f"None of the {len(misfits.tests):,} sampled areas stands out, in its overall "
                "level or by any categorical variable of the model."
            )
        )
    if misfits.more:
        text = (
            "More areas misfit than `local_fit.most_areas` allows local models for. Look for a "
            "variable or a regional interaction that the main model lacks."
        )
        blocks.append(Text(text, "warning"))
    sizes = misfits.tests.set_index("area")["respondents"]
    for misfit in misfits.flagged:
        if misfit.obstacle:
            area = misfit.area if sizes[misfit.area] >= threshold else "A very small area"
            text = f"{area} misfits, but gets no local model: {misfit.obstacle}."
            blocks.append(Text(f"{text} Treat its totals with care.", "warning"))
    if composite.local:
        blocks.append(Text(_main_model(misfits, remedy)))
        if before and after:
            blocks.append(Text(f"The total goes from {before.total:,.0f} to {after.total:,.0f}."))
    hidden = hidden_domains(after, threshold) if after and composite.local else {}
    for local in composite.local:
        if sizes[local.area] < threshold:
            text = "A very small area has a local model. `evidence/local_fit.csv` names it."
            blocks.append(Text(text, "note"))
            continue
        evidence = _rates(local, remedy.rates, threshold)
        if before and after:
            evidence += _changes(str(composite.area), local.area, before, after, hidden)
        blocks.append(Section(local.area, evidence))
    return Section(title, [*blocks, misfits_detail(misfits)])


def _main_model(misfits: Misfits, remedy: LocalRemedy) -> str:
    if misfits.without is None:
        return f"The model cannot be fitted without the flagged areas. {_HISTORY['kept']}"
    text = (
        f"Leaving out the flagged areas moves another's total by up to {misfits.influence:.2%}. "
        f"{_HISTORY[remedy.main]}"
    )
    return (
        text if remedy.main == "kept" else f"{text}: `{' + '.join(remedy.composite.main.terms)}`."
    )


def _rates(local: LocalModel, rates: pd.DataFrame, threshold: int) -> list[Block]:
    own, fitted = rates[rates["area"] == local.area], ["observed", "before", "after"]
    own = own.drop(columns="area")
    own.insert(3, "zeros", (own["respondents"] * (1 - own["observed"])).round())
    table = Table(
        own,
        counts=["zeros"],
        total="respondents",
        reveals=fitted,
        levels=["level"],
        within=[["variable"]],
        formats=dict.fromkeys(fitted, ".1%"),
        note="Zeros are the respondents with outcome 0, as the weighted rate has them.",
    )
    own = own[~hidden_rows(table, threshold)]
    labels = (own["variable"] + " " + own["level"]).str.strip().str.slice(0, 40)
    marks = [Points(100 * own[name], labels, name=name) for name in fitted]
    terms = " + ".join(local.model.terms) or "one common rate"
    return [
        Text(f"The local model is `{terms}`, and has {local.share:.0%} of the composite's weight."),
        *([Plot("Rates in the survey", marks, x="%", wide=True)] if len(own) else []),
        table,
    ]


def _changes(
    column: str, area: str, before: Totals, after: Totals, hidden: dict[str, Flags]
) -> list[Block]:
    blocks: list[Block] = []
    for name, domain in after.domains.items():
        if column in domain:
            table = after.tables[name][[*domain, "census"]].assign(
                before=before.tables[name]["estimate"], after=after.tables[name]["estimate"]
            )
            amounts, own = dict.fromkeys(["before", "after"], ",.0f"), table[column] == area
            blocks.append(
                Table(
                    table[own],
                    f"Totals by {' and '.join(domain)}",
                    counts=["census"],
                    reveals=[*amounts],
                    levels=domain,
                    adds_up=False,
                    hidden=hidden[name][own],
                    formats=amounts,
                )
            )
    return blocks
