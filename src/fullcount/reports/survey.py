"""Stages 1 and 2 in a report: the rows, the outcome by level, and the checkpoints."""

from collections.abc import Mapping

import pandas as pd

from fullcount.reports.blocks import Block, Detail, Heat, Plot, Points, Rule, Section, Table, Text
from fullcount.reports.cells import hidden_rows
from fullcount.selection.sample import Labels
from fullcount.selection.simple_fits import SimpleFits
from fullcount.tables.loading import LoadedSurvey
from fullcount.tables.outcomes import OutcomeTables
from fullcount.tables.prepared import Census, Survey
from fullcount.workspace.suppression import too_few

PLOTTED_LEVELS = 40
PLOTTED_VARIABLES = 8


def rows_section(loaded: LoadedSurvey, threshold: int) -> Section:
    text = f"{len(loaded.frame):,} rows are modelled. The outcome is `{loaded.outcome}`."
    account = _account(loaded.account, "The linked survey", threshold)
    return Section("Stage 1: rows", [Text(text), account])


def recipe_section(survey: Survey) -> Section:
    frame, lines = survey.frame, list[tuple[object, ...]]()
    for name in survey.recipe.predictors:
        if name in survey.moments:
            lines.append((name, "continuous, standardised", None, *survey.moments[name]))
        else:
            kind = "ordered" if frame[name].cat.ordered else "categorical"
            lines.append((name, kind, frame[name].nunique(), None, None))
    columns = ["variable", "kind", "levels", "mean", "standard deviation"]
    blocks: list[Block] = [Table(pd.DataFrame(lines, columns=columns), limit=200)]
    if survey.shared_cluster_labels:
        text = (
            f"{survey.shared_cluster_labels:,} cluster labels occur in more than one stratum. "
            "Each is taken as a separate cluster in each stratum."
        )
        blocks.append(Text(text, "note"))
    return Section("Stage 2: variables", [*blocks, *_recoded(survey.recoded)])


def census_section(census: Census, threshold: int) -> Section:
    account = [] if census.account is None else [_account(census.account, "The census", threshold)]
    text = Text(f"{census.rows:,} census records are coded by the survey's recipe.")
    return Section("Stage 2: the census", [text, *account, *_recoded(census.recoded)])


def outcomes_section(tables: OutcomeTables, labels: Labels, threshold: int) -> Section:
    national = tables.national[tables.national["rows"] > 0]
    shown = [labels.group(name, [level]) for name, level in national[["variable", "level"]].values]
    national = national.assign(level=shown)
    table = Table(
        national,
        counts=["successes"],
        total="rows",
        reveals=["rate", "weighted_rate"],
        within=[["variable"]],
        limit=300,
    )
    national = national.assign(hidden=hidden_rows(table, threshold))
    plots: list[Block] = []
    for name, part in national.groupby("variable", sort=False):
        overall = Rule(x=part["successes"].sum() / part["rows"].sum(), name="overall")
        own = part[~part["hidden"]]
        spread = 2 * (own["rate"] * (1 - own["rate"]) / own["rows"]) ** 0.5
        limits = (own["rate"] - spread).clip(lower=0), (own["rate"] + spread).clip(upper=1)
        points = Points(own["rate"], own["level"], *limits)
        if len(own) and len(part) <= PLOTTED_LEVELS:
            plots.append(Plot(str(name), [points, overall], x="share with outcome 1"))
    text = "The outcome's rate by level, with two binomial standard errors on each side."
    blocks: list[Block] = [Text(text), *plots[:PLOTTED_VARIABLES]]
    if rest := plots[PLOTTED_VARIABLES:]:
        blocks.append(Detail("The other variables", rest[: 3 * PLOTTED_VARIABLES]))
    blocks.append(Detail("The table", [table]))
    if tables.by_area is not None:
        blocks.append(Detail("By area", [_by_area(tables.by_area, labels)]))
    return Section("Stage 2: the outcome by level", blocks)


def simple_fits_section(fits: SimpleFits) -> Section:
    table = fits.table
    single = table[table["order"] == 1].sort_values("statistic", ascending=False)
    crossed = table[table["order"] > 1].sort_values(
        ["crossed_p_value", "crossed_statistic"], ascending=[True, False]
    )
    return Section(
        "Stage 2: simple fits",
        [
            Table(
                single[["variables", "statistic", "df", "p_value", "separated"]],
                "Each variable alone, by likelihood ratio",
            ),
            Table(
                crossed[["variables", "crossed_statistic", "crossed_df", "crossed_p_value"]],
                "Two and three variables: their full crossing against their main effects",
                limit=10,
            ),
        ],
    )


def checkpoints_section(passed: Mapping[str, tuple[str, int]]) -> Section:
    """`passed` gives each checkpoint's suite and its number of rules."""
    lines = [(name, *result) for name, result in passed.items()]
    table = pd.DataFrame(lines, columns=["checkpoint", "contract", "rules passed"])
    return Section("Checkpoints", [Table(table, limit=100)])


def _account(account: pd.DataFrame, title: str, threshold: int) -> Table:
    if too_few(account["removed"], threshold).any():
        account = account.drop(columns=["rows_in", "rows_out"])
    note = "Every row that came in is accounted for."
    return Table(account, title, counts=["removed", "changed"], adds_up=False, note=note)


def _recoded(recoded: pd.DataFrame | None) -> list[Block]:
    """The old values stay in the workspace: a stray one may be somebody's name."""
    if recoded is None or recoded.empty:
        return []
    summary = recoded.groupby("variable", as_index=False).agg(
        values=("value", "size"), rows=("rows", "sum")
    )
    return [Table(summary, "Recoded, collapsed or filled in", counts=["rows"], adds_up=False)]


def _rarer(table: pd.DataFrame) -> pd.Series:
    """The count of the rarer outcome, which a rate and its interval would give away."""
    rarer = pd.concat([table["successes"], table["rows"] - table["successes"]], axis=1).min(axis=1)
    return rarer.where(rarer > 0, table["rows"])


def _by_area(by_area: pd.DataFrame, labels: Labels) -> Plot:
    """The areas with most rows, by the variable whose rates differ most and that fits the page."""
    rates = by_area.groupby(["variable", "level"])[["successes", "rows"]].sum()
    rates = (rates["successes"] / rates["rows"]).groupby("variable").agg(["std", "size"])
    name = str((rates["std"].fillna(0) - (rates["size"] > 12)).idxmax())
    part = by_area[by_area["variable"] == name]
    largest = part.groupby("area")["rows"].sum().nlargest(PLOTTED_LEVELS).index
    part = part[part["area"].isin(largest)].assign(rarer=_rarer)
    part = part[[labels.group(name, [level]) == level for level in part["level"]]]
    values, counts = (
        part.pivot(index="area", columns="level", values=v) for v in ("rate", "rarer")
    )
    return Plot(
        f"The outcome's rate in the largest areas, by {name}",
        [Heat(values, "rate", counts=counts)],
        wide=True,
        note="The table for every area and variable is in the branch's evidence folder.",
    )
