"""The tables that are published: communal residents added, and the measures of coverage error."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fullcount.errors import ParameterError
from fullcount.estimation.classical import COLUMNS, Classical
from fullcount.estimation.intervals import SPREADS, with_intervals
from fullcount.estimation.totals import Totals
from fullcount.estimation.variance import NATION, Errors
from fullcount.params.estimation import Dependence
from fullcount.tables.loading import LoadedSurvey

COMMUNAL = "(communal)"
RATES = ("omission_rate", "erroneous_inclusion_rate", "net_error_rate", "gross_error_rate")

_INTERVAL = ["standard_error", "lower", "upper"]


@dataclass(frozen=True)
class Published:
    """Totals whose tables, the nation's among them, also have the classical estimate, `omissions`,
    `erroneous_inclusions` and the `RATES`. `post_strata` are the classical national total's."""

    totals: Totals
    post_strata: list[str]

    @property
    def nation(self) -> dict[str, float | None]:
        """The national figures beside the total and its interval."""
        line = self.totals.tables[NATION].iloc[0]
        names = [*COLUMNS, "omissions", "erroneous_inclusions", *RATES]
        return {name: None if pd.isna(line[name]) else float(line[name]) for name in names}


def publish_totals(errors: Errors, classical: Classical, communal: Errors | None) -> Published:
    """The domains must include the nation. `communal` has each domain's columns that it can.

    Under the other columns its residents have the level `COMMUNAL`. Their survey is too thin for
    post-strata, so the classical estimate takes their model estimate.
    """
    tables = {}
    for name, columns in errors.totals.domains.items():
        table = _sums(errors, name, *(classical.tables[name][column] for column in COLUMNS))
        if communal is not None:
            known = {column for domain in communal.totals.domains.values() for column in domain}
            key = ",".join(column for column in columns if column in known)
            own = communal.totals.tables[key]
            added = _sums(communal, key, own["estimate"], own["standard_error"])
            table = _add(
                table, added.assign(**dict.fromkeys(set(columns) - known, COMMUNAL)), columns
            )
        tables[name] = _finish(table, columns)
    nation = tables[NATION].iloc[0]
    totals = replace(
        errors.totals,
        total=float(nation["estimate"]),
        census=int(nation["census"]),
        tables=tables,
        weights=None,
        **{name: float(nation[name]) for name in _INTERVAL},  # type: ignore[arg-type]
    )
    return Published(totals, classical.post_strata)


def dependence_factor(settings: Dependence, loaded: LoadedSurvey) -> float:
    """What the odds of being missed, as respondents show them, are multiplied by.

    Respondents are a share r of the counted, and the others' odds are theirs times the odds ratio.
    """
    if settings.odds_ratio == 1:
        return 1.0
    rate = settings.response_rate
    if rate is None:
        step = loaded.account[loaded.account["step"] == "not in the survey"]
        if not step["removed"].sum():
            raise ParameterError(
                "`dependence.odds_ratio` needs the survey's response rate, and the linked file had "
                "no census-only rows to show it. Set `dependence.response_rate`."
            )
        matched = step["rows_out"].sum() * loaded.frame[loaded.outcome].mean()
        rate = matched / (matched + step["removed"].sum())
    return float(rate + settings.odds_ratio * (1 - rate))


def _sums(errors: Errors, name: str, classical: pd.Series, error: pd.Series) -> pd.DataFrame:
    """A table with nothing but what adds up over independent estimates."""
    table, parts = errors.totals.tables[name], errors.parts[name]
    sums = table.drop(columns=_INTERVAL).join(parts[[*SPREADS, "correct"]])
    unsampled = table.get("unsampled", 0)
    return sums.assign(classical=classical, classical_variance=error**2, unsampled=unsampled)


def _add(first: pd.DataFrame, second: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    both = pd.concat([first, second], ignore_index=True)
    groups = both.groupby(columns or np.zeros(len(both)), sort=False)
    return groups.sum(skipna=False).reset_index(drop=not columns)


def _finish(sums: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    estimate, census = sums["estimate"], sums["census"]
    omitted, erroneous = estimate - sums["correct"], census - sums["correct"]
    rates = (
        omitted / estimate,
        erroneous / census,
        1 - census / estimate,
        (omitted + erroneous) / estimate,
    )
    table = with_intervals(sums[[*columns, "census", "estimate"]], sums).assign(
        classical=sums["classical"],
        classical_standard_error=np.sqrt(sums["classical_variance"]),
        omissions=omitted,
        erroneous_inclusions=erroneous,
        **dict(zip(RATES, rates, strict=True)),
    )
    return table.assign(unsampled=sums["unsampled"]) if sums["unsampled"].any() else table
