"""Population totals by domain: the sums of the census records' weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fullcount.estimation.composite import Composite
from fullcount.estimation.domains import Domain
from fullcount.estimation.scoring import Coverage
from fullcount.estimation.tally import Tally
from fullcount.estimation.weights import Spread, keep_weights
from fullcount.models.model import Model
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.tables.prepared import Census

WEIGHTS = "weights.parquet"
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
    domains: dict[str, list[str]]
    spread: Spread
    unsampled_areas: tuple[str, ...]
    standard_error: float | None = None
    lower: float | None = None
    upper: float | None = None
    weights: Path | None = None

    def summary(self) -> dict[str, float | None]:
        """The national figures, by their names."""
        names = ("census", "total", "standard_error", "lower", "upper")
        return {name: getattr(self, name) for name in names}


def estimate_totals(
    model: Model | Composite,
    census: Census,
    domains: Sequence[Sequence[str]],
    overcoverage: bool,
    weights: bool | None = None,
    threshold: int = DISCLOSURE_THRESHOLD,
    folder: Path | None = None,
) -> Totals:
    """Weight each record by 1 / p, or by g under an `overcoverage` model, and add up by domain.

    `weights` asks for the file of weights. By default a census of up to 5 million gets one.
    """
    composite = model if isinstance(model, Composite) else Composite.of(model)
    named = named_domains(domains)
    sides = [Coverage(composite, census, overcoverage, threshold)]
    tally = Tally(sides, list(named.values()))
    wanted = census.rows <= WEIGHTS_UP_TO if weights is None else weights
    file = folder / WEIGHTS if folder and wanted else None
    id = census.id if file else None
    spread = keep_weights(tally.read([id] if id else []), id, file)
    tables = {name: Domain(tally, columns).table() for name, columns in {"": [], **named}.items()}
    return replace(totals_of(tables, named, sides, spread), weights=file)


def totals_of(
    tables: dict[str, pd.DataFrame],
    named: dict[str, list[str]],
    sides: Sequence[Coverage],
    spread: Spread,
) -> Totals:
    """Gather the tables. The nation's has the empty name."""
    nation = tables[""].iloc[0].dropna().to_dict()
    unsampled = [area for side in sides for area in _unsampled(side.composite, side.census)]
    return Totals(
        nation["estimate"],
        int(nation["census"]),
        {name: tables[name] for name in named},
        named,
        spread,
        tuple(dict.fromkeys(unsampled)),
        *map(nation.get, ("standard_error", "lower", "upper")),
    )


def named_domains(domains: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """Each domain by its table's name."""
    distinct = [list(dict.fromkeys(domain)) for domain in domains]
    return {",".join(domain): domain for domain in distinct}


def _unsampled(composite: Composite, census: Census) -> tuple[str, ...]:
    """The census's areas that have no effect or local model of their own."""
    area = composite.main.area
    if area is None:
        return ()
    labels, local = census.levels[area.column], {local.area for local in composite.local}
    sampled = np.append(composite.main.area_information > 0, False)[area.codes_of(labels)]
    lacking = ~sampled & (census.counts[area.column] > 0)
    return tuple(labels[code] for code in np.flatnonzero(lacking) if labels[code] not in local)
