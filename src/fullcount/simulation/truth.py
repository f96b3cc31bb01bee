"""The true totals of a simulated country, and estimates set beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from fullcount.errors import ParameterError
from fullcount.simulation.variables import LEVELS, Records, labelled

Unit = Literal["persons", "households", "communal", "population"]


class Tally:
    """Running counts by local authority and some variables."""

    def __init__(self, authorities: int, variables: Sequence[str]) -> None:
        self.columns = ("local_authority", *variables)
        self.shape = (authorities, *(len(LEVELS[name]) for name in variables))
        self.counts = np.zeros(np.prod(self.shape), dtype=np.int64)

    def add(self, records: Records) -> None:
        """Count these records in."""
        cells = np.ravel_multi_index([records[name] for name in self.columns], self.shape)
        np.add.at(self.counts, cells, 1)

    def table(self, authorities: pd.DataFrame) -> pd.DataFrame:
        """Return the occupied cells, with each authority's region."""
        cells = np.flatnonzero(self.counts)
        codes = dict(zip(self.columns, np.unravel_index(cells, self.shape), strict=True))
        frame = labelled(codes, self.columns).to_pandas().astype(str)
        frame.insert(0, "region", authorities["region"].array.take(codes["local_authority"]))
        return frame.assign(truth=self.counts[cells])


@dataclass(frozen=True)
class Truth:
    """True counts in the finest cells kept. `authorities` has each one's `area_effect`."""

    persons: pd.DataFrame
    households: pd.DataFrame
    communal: pd.DataFrame
    authorities: pd.DataFrame

    def totals(self, domain: Sequence[str] = (), unit: Unit = "persons") -> pd.DataFrame:
        """Return the domain's columns and `truth`. The population is persons plus communal."""
        if unit == "population":
            cells = pd.concat([self.persons, self.communal], join="inner")
        else:
            cells = getattr(self, unit)
        known = list(cells.columns.drop("truth"))
        if unknown := [name for name in domain if name not in known]:
            raise ParameterError(
                f"The truth for {unit} is not kept by {', '.join(unknown)}. "
                f"Choose from {', '.join(known)}."
            )
        if not domain:
            return pd.DataFrame({"truth": [cells["truth"].sum()]})
        return cells.groupby(list(domain), as_index=False, sort=False)["truth"].sum()

    def beside(self, estimates: pd.DataFrame, unit: Unit = "persons") -> pd.DataFrame:
        """Add `truth`, `error` and `relative_error` to a domain table.

        The domain is the columns before `census`. A domain that the census missed altogether
        gets a row with a count and an estimate of 0, so that its error is not overlooked.
        """
        if not {"census", "estimate"} <= set(estimates.columns):
            raise ParameterError("A domain table needs the columns `census` and `estimate`.")
        domain = list(estimates.columns[: estimates.columns.get_loc("census")])
        truth = self.totals(domain, unit)
        if domain:
            table = estimates.astype(dict.fromkeys(domain, str)).merge(truth, "left", domain)
            seen = truth.set_index(domain).index.isin(table.set_index(domain).index)
            table = pd.concat([table, truth[~seen].assign(census=0, estimate=0.0)])
        else:
            table = estimates.merge(truth, "cross")
        table["truth"] = table["truth"].fillna(0).astype(np.int64)
        table["error"] = table["estimate"] - table["truth"]
        table["relative_error"] = table["error"] / table["truth"].where(table["truth"] > 0)
        return table.reset_index(drop=True)
