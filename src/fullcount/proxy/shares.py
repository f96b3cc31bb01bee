"""One answer's shares by domain: from direct rows, with proxies added, and corrected."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fullcount.accuracy.estimators import inverse, invert, through
from fullcount.accuracy.matrices import Confusion, ratio
from fullcount.accuracy.tallies import group_numbers
from fullcount.arrays import Flags, Floats
from fullcount.errors import ParameterError
from fullcount.params.augmentation import Plan
from fullcount.proxy.sample import Sample

MOST_CELLS = 500_000
"""Domains times an answer's levels squared, in one table."""


@dataclass(frozen=True)
class Weights:
    """A weight for every row, by estimator. `checked` weighs the pairs of the error matrix."""

    estimators: dict[str, Floats]
    checked: Floats


class Shares:
    """Each method's last three axes are estimator, domain and level."""

    def __init__(self, sample: Sample, answer: str, by: list[str], plan: Plan) -> None:
        people, self.sample, self.answer, self.plan = sample.people, sample, answer, plan
        codes = {name: people[name].array.codes.astype(np.int64) for name in (answer, *by)}
        self.domain, first = group_numbers([codes[name] for name in by], len(people))
        self.domains = people[by].iloc[first].reset_index(drop=True)
        self.levels = people[answer].cat.categories
        size = len(self.levels)
        if len(first) * size**2 > MOST_CELLS:
            raise ParameterError(
                f"`{answer}` has {size} levels in {len(first):,} domains. Domains times levels "
                f"squared may be {MOST_CELLS:,} at most; use coarser domains."
            )
        self.cell = (sample.proxy * len(first) + self.domain) * size + codes[answer]
        apart = [codes[name] for name in by if name not in plan.same_errors_across]
        group = group_numbers(apart, len(people))[0]
        self.matrix = group[first]
        self.pair = (group * size + codes[answer][sample.own]) * size + codes[answer]

    def totals(self, weights: Floats) -> Floats:
        """Sums by source, domain and level."""
        shape = 2, len(self.domains), len(self.levels)
        return np.bincount(self.cell, weights, int(np.prod(shape))).reshape(shape).astype(float)

    def pairs(self, weights: Floats) -> Floats:
        """Sums by domain, own answer and reported answer."""
        size = len(self.levels)
        cells = np.bincount(self.pair, weights, (self.matrix.max() + 1) * size**2)
        return np.asarray(cells.reshape(-1, size, size)[self.matrix], dtype=float)

    def raw(self, weights: Weights) -> Floats:
        """The shares with no constraint, which is what a replicate contributes."""
        parts = {name: self.totals(each) for name, each in weights.estimators.items()}
        direct, proxy = parts["augmented"]
        undone = through(proxy, invert(self.pairs(weights.checked)))
        corrected = direct + np.where(proxy.any(-1, keepdims=True), undone, 0)
        totals = [*(part.sum(0) for part in parts.values()), corrected]
        return ratio(totals, np.sum(totals, -1, keepdims=True))

    def published(self, weights: Weights) -> tuple[Floats, Flags, Flags, Flags]:
        """The shares, and by domain whether the correction is constrained, untested or refused.

        Checked subjects are reachable and so differ from the rest, which leaves the inverse as
        the only consistent correction.
        """
        direct, proxy = self.totals(weights.estimators["augmented"])
        checked = weights.checked
        test = Confusion(
            self.pairs(checked), self.pairs(checked**2), self.pairs(np.sign(checked)).sum(-1)
        )
        needed = proxy.any(-1)
        thin = (test.records < self.plan.minimum_records) & (test.present | (proxy > 0))
        untested = needed & thin.any(-1)
        found = inverse(proxy, test, refuse=False)
        refused = needed & ~untested & np.isnan(found.raw).any(-1)
        corrected = direct + np.nan_to_num(found.estimate) * proxy.sum(-1, keepdims=True)
        shares = self.raw(weights)
        shares[-1] = ratio(corrected, corrected.sum(-1, keepdims=True))
        shares[-1, untested | refused] = np.nan
        return shares, found.constrained[:, 0], untested, refused

    def table(self, weights: Weights, replicates: Floats | None = None) -> pd.DataFrame:
        """A row for each domain, level and estimator, with errors if there are replicates."""
        shares, constrained, untested, refused = self.published(weights)
        rows = [*weights.estimators.values(), weights.estimators["augmented"]]
        flag = np.full(shares.shape, "", dtype=object)
        flag[-1] = np.select(
            [untested, refused, constrained],
            ["too few checked reports", "not identifiable", "constrained"],
            "",
        )[:, None]
        columns = {"records": np.stack([self.totals(np.sign(r)).sum(0) for r in rows]).astype(int)}
        columns["share"] = shares
        if replicates is not None:
            bootstrap = self.sample.bootstrap
            error = np.sqrt(bootstrap.variance(np.ma.masked_invalid(replicates)))
            lone = np.stack([self._in_one_cluster(each > 0) for each in rows])[..., None]
            flag = np.where(lone & (flag == ""), "error not estimable", flag)
            error = np.where(lone | np.isnan(shares), np.nan, error)
            reach = stdtrit(bootstrap.degrees_of_freedom, 0.975) * error
            columns["standard_error"] = error
            columns["lower"], columns["upper"] = np.clip([shares - reach, shares + reach], 0, 1)
        columns["flag"] = flag
        names = [*weights.estimators, "corrected"]
        order = ["direct", "augmented", "corrected", *names[2:-1]]
        domain, level, which = np.indices((*shares.shape[1:], len(names))).reshape(3, -1)
        place = np.array([names.index(name) for name in order])[which]
        figures = {
            "answer": self.answer,
            "level": self.levels[level],
            "estimator": pd.Categorical.from_codes(which, order),
            **{name: values[place, domain, level] for name, values in columns.items()},
        }
        if clash := [name for name in self.domains if name in figures]:
            raise ParameterError(
                f"The domain `{clash[0]}` has the name of a result column. Rename it."
            )
        return self.domains.iloc[domain].reset_index(drop=True).assign(**figures)

    def _in_one_cluster(self, rows: Flags) -> Flags:
        cluster = self.sample.bootstrap.cluster[self.sample.reporter]
        seen = pd.Series(cluster[rows]).groupby(self.domain[rows]).nunique()
        return np.asarray(seen.reindex(range(len(self.domains)), fill_value=0) < 2)
