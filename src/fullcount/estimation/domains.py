"""From the sums in a crossing's cells to a domain's totals, with or without benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fullcount.arrays import Floats
from fullcount.errors import ParameterError
from fullcount.estimation.tally import Tally
from fullcount.params.estimation import Benchmark
from fullcount.tables.codes import spelling


class Domain:
    """One table's cells. Its methods take an array with a row for each cell of `crossing`."""

    def __init__(self, tally: Tally, columns: Sequence[str], crossed: Sequence[str] = ()) -> None:
        self.columns, self.crossing = list(columns), tally.crossing_of([*columns, *crossed])
        self.labels, self.adding = self.crossing.coarsen(columns)

    def plain(self, name: str) -> Floats:
        """One of the tally's sums, unadjusted."""
        return np.asarray(self.adding @ self.crossing.arrays[name])

    def totals(self, estimates: Floats) -> Floats:
        """The domain's estimates, for each column of the cells' estimates."""
        return np.asarray(self.adding @ estimates)

    def changes(self, changes: Any) -> Any:
        """What small changes in the cells' estimates, dense or sparse, do to the domain's."""
        return self.adding @ changes

    def variance(self, variances: Floats) -> Floats:
        """The variance that independent errors in the cells give."""
        return np.asarray(self.adding @ variances)

    def table(self) -> pd.DataFrame:
        """The totals, with no errors yet."""
        table = self.labels.assign(census=self.plain("census").astype(np.int64))
        table["estimate"] = self.totals(self.crossing.arrays["estimate"][:, None])[:, 0]
        table[["standard_error", "lower", "upper"]] = np.nan
        if self.crossing.arrays["unsampled"].any():
            table["unsampled"] = self.plain("unsampled").astype(np.int64)
        return table


@dataclass(frozen=True, eq=False)
class Targets:
    """The benchmark cells' totals must come to `fixed + following @ totals`."""

    cells: pd.DataFrame
    fixed: Floats
    following: sparse.csr_array
    before: Floats

    @classmethod
    def of(cls, tally: Tally, benchmark: Benchmark, added: pd.DataFrame | None) -> Targets:
        """`added` has estimates that join the cells afterwards, and count towards the targets."""
        domain = Domain(tally, benchmark.by)
        places = {tuple(cell): place for place, cell in enumerate(domain.labels.to_numpy())}
        others = np.zeros(len(places))
        if added is not None:
            for cell, estimate in zip(added[benchmark.by].values, added["estimate"], strict=True):
                if tuple(cell) in places:
                    others[places[tuple(cell)]] = estimate

        def place(cell: list[str]) -> int:
            if (found := places.get(tuple(spelling(cell)))) is None:
                raise ParameterError(
                    f"`benchmark` names the cell {', '.join(cell)}, which has no census record. "
                    f"Give its levels as the tables spell them, by {', '.join(benchmark.by)}."
                )
            return found

        fixed, source, ratio = np.zeros(len(places)), np.arange(len(places)), np.ones(len(places))
        for total in benchmark.totals:
            cell = place(total.cell)
            fixed[cell], ratio[cell] = total.total - others[cell], 0
        for known in benchmark.ratios:
            cell, to = place(known.cell), place(known.to)
            fixed[cell] = known.ratio * others[to] - others[cell]
            source[cell], ratio[cell] = to, known.ratio
        following = sparse.csr_array((ratio, (np.arange(len(places)), source)), (len(places),) * 2)
        targets = cls(domain.labels, fixed, following, domain.plain("estimate"))
        if targets.factors.min() <= 0:
            raise ParameterError(
                "A `benchmark` is below its cell's communal residents alone. Check its units."
            )
        return targets

    @property
    def factors(self) -> Floats:
        """What each cell's weights are multiplied by."""
        return self.factors_for(self.before[:, None])[:, 0]

    def factors_for(self, totals: Floats) -> Floats:
        return np.asarray((self.fixed[:, None] + self.following @ totals) / totals)


class BenchmarkedDomain(Domain):
    """Replicates are benchmarked one by one, and the other errors to first order."""

    def __init__(self, tally: Tally, columns: Sequence[str], targets: Targets) -> None:
        super().__init__(tally, columns, list(targets.cells))
        self.targets, self.grouping = targets, self.crossing.coarsen(list(targets.cells))[1]
        diagonal, estimates = sparse.diags_array, self.crossing.arrays["estimate"]
        self.factors = self.grouping.T @ targets.factors
        slopes = diagonal(1 / targets.before) @ (targets.following - diagonal(targets.factors))
        self.feedback = self.adding @ diagonal(estimates) @ self.grouping.T @ slopes
        self.scaling = self.adding @ diagonal(self.factors)

    def totals(self, estimates: Floats) -> Floats:
        factors = self.grouping.T @ self.targets.factors_for(self.grouping @ estimates)
        return super().totals(estimates * factors)

    def changes(self, changes: Any) -> Any:
        return self.scaling @ changes + self.feedback @ (self.grouping @ changes)

    def variance(self, variances: Floats) -> Floats:
        shared = self.scaling @ sparse.diags_array(variances) @ self.grouping.T
        total = self.adding @ (self.factors**2 * variances)
        total += 2 * (shared * self.feedback).sum(axis=1)
        total += (self.feedback * self.feedback) @ (self.grouping @ variances)
        return np.asarray(np.maximum(total, 0))
