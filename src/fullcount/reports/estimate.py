"""The report of `fullcount estimate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from fullcount.estimation.composite import Composite
from fullcount.estimation.population import COMMUNAL, RATES, Published
from fullcount.estimation.variance import Errors
from fullcount.reports.blocks import Block, Figure, Figures, Section, Table, Text
from fullcount.reports.totals import ASSUMPTIONS, headline, local_note, totals_blocks
from fullcount.reports.variance import variance_section

_UNITS = {
    "undercoverage": "people in households",
    "communal": "communal residents",
    "households": "households",
}
_BASES = (
    "missed, of the estimate",
    "wrongly counted, of the census",
    "estimate less census, of the estimate",
    "both errors, of the estimate",
)


@dataclass(frozen=True)
class Source:
    """A branch that an estimate rests on. `id` is the identifier beside its weights.

    `local_areas` are the areas with local models, as a report may name them.
    """

    role: str
    label: str
    composite: Composite
    id: str | None
    local_areas: Sequence[str]


def estimate_blocks(
    population: Published,
    households: Published | None,
    errors: Mapping[str, Errors],
    sources: Sequence[Source],
    dependence: float,
    threshold: int,
) -> list[Block]:
    """The population, the households, any adjustments, the models, and the errors."""
    roles = {source.role: source for source in sources}
    areas = dict.fromkeys(area for source in sources for area in source.local_areas)
    notes = [ASSUMPTIONS, *local_note(list(areas))]
    if "overcoverage" not in roles:
        notes.append(Text("With no `overcoverage` branch, every record counts as correct.", "note"))
    if communal := errors.get("communal"):
        text = (
            f"The population includes {communal.totals.total:,.0f} communal residents. Under a "
            f"column that their census lacks, they are shown as `{COMMUNAL}`."
        )
        notes.append(Text(text))
    if roles["undercoverage"].id is None:
        text = (
            "The weights have no identifier: they follow the order of the census records that "
            "pass the filter. Set `data.id` to keep one."
        )
        notes.append(Text(text, "note"))
    blocks = [Section("Population", _answer(population, "Population", notes, threshold))]
    if households is not None:
        blocks.append(Section("Households", _answer(households, "Households", [], threshold)))
    if adjustments := _adjustments(errors["undercoverage"].factors, dependence):
        blocks.append(Section("Adjustments", adjustments))
    variances = [variance_section(own, _UNITS[role].capitalize()) for role, own in errors.items()]
    return [*blocks, Section("Models", [_models(sources)]), Section("Standard errors", variances)]


def _answer(
    published: Published, label: str, notes: Sequence[Block], threshold: int
) -> list[Block]:
    nation, strata = published.nation, " and ".join(published.post_strata)
    figures = [
        Figure(name.replace("_", " ").capitalize(), f"{nation[name]:.2%}", base)
        for name, base in zip(RATES, _BASES, strict=True)
    ]
    if (classical := nation["classical"]) is not None:
        note = f"post-stratified by {strata}" if strata else "with no post-strata"
        figures.append(Figure("Classical estimate", round(classical), note))
    totals = published.totals
    return [headline(totals, label), Figures(figures), *notes, *totals_blocks(totals, threshold)]


def _adjustments(factors: pd.DataFrame | None, dependence: float) -> list[Block]:
    blocks: list[Block] = []
    if dependence != 1:
        text = (
            "For dependence between census and survey, the odds of being missed were multiplied by "
            f"{dependence:.4f}."
        )
        blocks.append(Text(text))
    if factors is not None:
        formats = {"before": ",.0f", "factor": ".4f"}
        changed = factors[factors["factor"] != 1]
        blocks.append(
            Table(
                changed,
                "Benchmarks",
                counts=["before"],
                reveals=["factor"],
                adds_up=False,
                formats=formats,
                limit=200,
            )
        )
    if blocks:
        text = "The errors take these settings as exact. The classical estimate is not adjusted."
        blocks.append(Text(text, "note"))
    return blocks


def _models(sources: Sequence[Source]) -> Table:
    lines = [
        {
            "role": source.role,
            "branch": source.label,
            "kind": "mixed" if source.composite.main.area else "logistic",
            "terms": " + ".join(source.composite.main.terms),
            "local models": ", ".join(source.local_areas),
        }
        for source in sources
    ]
    return Table(pd.DataFrame(lines))
