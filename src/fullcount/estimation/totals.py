"""Population totals by domain: the sums of the census records' weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fullcount.estimation.composite import Composite
from fullcount.estimation.domains import Domain
from fullcount.estimation.partitions import Added, add_partitions
from fullcount.estimation.weights import Spread
from fullcount.models.model import Model
from fullcount.params.data import DISCLOSURE_THRESHOLD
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
    partitions: Sequence[Path] | None = None,
) -> Totals:
    """Weight each record by 1 / p, or by g under an `overcoverage` model, and add up by domain.

    `weights` asks for the file of weights. `partitions` are those already scored, if any are.
    """
    whole = add_partitions(
        partitions,
        folder if wants_weights(census, weights) else None,
        composites=[model if isinstance(model, Composite) else Composite.of(model)],
        censuses=[census],
        overcoverage=[overcoverage],
        thresholds=[threshold],
        domains=domains,
    )
    named = named_domains(domains)
    tables = {name: Domain(whole.tally, own).table() for name, own in {"": [], **named}.items()}
    return totals_of(tables, named, whole)


def wants_weights(census: Census, weights: bool | None) -> bool:
    """By default a census of up to 5 million gets a file of weights."""
    return census.rows <= WEIGHTS_UP_TO if weights is None else weights


def totals_of(tables: dict[str, pd.DataFrame], named: dict[str, list[str]], whole: Added) -> Totals:
    """Gather the tables. The nation's has the empty name."""
    nation = tables[""].iloc[0].dropna().to_dict()
    unsampled = [area for s in whole.tally.sides for area in _unsampled(s.composite, s.census)]
    return Totals(
        nation["estimate"],
        int(nation["census"]),
        {name: tables[name] for name in named},
        named,
        whole.spread,
        tuple(dict.fromkeys(unsampled)),
        **{name: nation.get(name) for name in ("standard_error", "lower", "upper")},
        weights=whole.file,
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
