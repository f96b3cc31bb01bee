"""Population totals by domain: the sums of the census records' weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fullcount.estimation.composite import Composite
from fullcount.estimation.scoring import Coverage
from fullcount.estimation.tally import Tally
from fullcount.estimation.weights import Spread, keep_weights
from fullcount.models.model import Model
from fullcount.tables.prepared import Census

WEIGHTS_UP_TO = 5_000_000


@dataclass(frozen=True)
class Totals:
    """The estimate, the census count, and a table for each domain, by its columns' names.

    A table has the domain's columns, `census`, `estimate`, `standard_error`, `lower` and `upper`.
    If some records lie in areas that the survey did not reach, it counts them in `unsampled`.
    `weights` is the file with each record's weight, if one was written.
    """

    total: float
    census: int
    tables: dict[str, pd.DataFrame]
    spread: Spread
    unsampled_records: int
    unsampled_areas: tuple[str, ...]
    weights: Path | None = None
    standard_error: float | None = None
    lower: float | None = None
    upper: float | None = None
    domains: dict[str, list[str]] = field(default_factory=dict)


def estimate_totals(
    model: Model | Composite,
    census: Census,
    domains: Sequence[Sequence[str]],
    overcoverage: bool,
    weights: bool | None = None,
    folder: Path | None = None,
) -> Totals:
    """Weight each record by 1 / p, or by g under an `overcoverage` model, and add up by domain.

    `weights` asks for the file of weights. By default a census of up to 5 million gets one.
    """
    composite = model if isinstance(model, Composite) else Composite.of(model)
    named = named_domains(domains)
    tally = Tally([Coverage(composite, census, overcoverage)], list(named.values()))
    wanted = census.rows <= WEIGHTS_UP_TO if weights is None else weights
    file = folder / "weights.parquet" if folder and wanted else None
    id = census.id if file else None
    spread = keep_weights(tally.read([id] if id else []), id, file)
    nation = domain_table(tally, [])
    return Totals(
        float(nation["estimate"].iloc[0]),
        census.rows,
        {name: domain_table(tally, domain) for name, domain in named.items()},
        spread,
        int(nation["unsampled"].iloc[0]) if "unsampled" in nation else 0,
        unsampled_areas(composite, census),
        file,
        domains=named,
    )


def named_domains(domains: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """Each domain by its table's name."""
    distinct = [list(dict.fromkeys(domain)) for domain in domains]
    return {",".join(domain): domain for domain in distinct}


def domain_table(tally: Tally, domain: Sequence[str]) -> pd.DataFrame:
    """One domain's totals, with no errors yet."""
    crossing = tally.crossing_of(domain)
    table, adding = crossing.coarsen(domain)
    table["census"] = (adding @ crossing.arrays["census"]).astype(np.int64)
    table["estimate"] = adding @ crossing.arrays["estimate"]
    table[["standard_error", "lower", "upper"]] = np.nan
    if crossing.arrays["unsampled"].any():
        table["unsampled"] = (adding @ crossing.arrays["unsampled"]).astype(np.int64)
    return table


def unsampled_areas(composite: Composite, census: Census) -> tuple[str, ...]:
    """The census's areas that have no effect or local model of their own."""
    area = composite.main.area
    if area is None:
        return ()
    labels, local = census.levels[area.column], {local.area for local in composite.local}
    sampled = np.append(composite.main.area_information > 0, False)[area.codes_of(labels)]
    lacking = ~sampled & (census.counts[area.column] > 0)
    return tuple(labels[code] for code in np.flatnonzero(lacking) if labels[code] not in local)
