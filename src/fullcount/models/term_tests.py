"""Score, Wald and likelihood-ratio tests of whole terms. Degrees of freedom are changes of rank."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from fullcount.arrays import Floats
from fullcount.models.design import Block, Design
from fullcount.models.factor import Factor, factorise
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit, LogisticLikelihood
from fullcount.models.rows import Rows
from fullcount.models.terms import Term


@dataclass(frozen=True)
class ChiSquare:
    statistic: float
    df: int

    @cached_property
    def log_p(self) -> float:
        """The log of the p-value, which stays finite where the p-value underflows."""
        if self.df == 0 or self.statistic <= 0:
            return 0.0
        p = chdtrc(self.df, self.statistic)
        if p > 1e-290:
            return math.log(p)
        a, z = self.df / 2, self.statistic / 2
        series = np.cumprod((a - np.arange(1, 200)) / z).sum()
        return (a - 1) * math.log(z) - z - math.lgamma(a) + math.log1p(series)

    @property
    def p_value(self) -> float:
        return math.exp(self.log_p)


def likelihood_ratio(smaller: Fit, larger: Fit) -> ChiSquare:
    gain = larger.log_likelihood - smaller.log_likelihood
    return ChiSquare(max(2 * gain, 0.0), larger.rank - smaller.rank)


def wald(fit: Fit, term: Term) -> ChiSquare:
    """Test the contrasts among the term's coefficients that no other term could take over."""
    span = fit.layout.spans[term]
    beta, root = fit.beta[span], fit.factor.root[span]
    if len(fit.factor.aliased):
        null = fit.null_space[span]
        null = null[:, np.abs(null).max(axis=0, initial=0.0) > 1e-6]
        directions, sizes, _ = np.linalg.svd(null)
        contrasts = directions[:, np.count_nonzero(sizes > 1e-6) :].T
        beta, root = contrasts @ beta, contrasts @ root
    covariance = factorise(root @ root.T)
    return ChiSquare(covariance.quadratic(beta), len(beta))


class ScoreTests:
    """Score tests for terms that could be added to one fit."""

    def __init__(self, rows: Rows, fit: Fit) -> None:
        self.design, self.fit = Design(rows, fit.layout), fit
        self.point = LogisticLikelihood(self.design).at(fit.beta)

    def exact(self, terms: Iterable[Term]) -> dict[Term, tuple[ChiSquare, Factor]]:
        """Each term's test, with the factor of its score's variance."""
        layout = Layout(self.design.rows.variables, terms, candidates=True)
        if not layout.terms:
            return {}
        added = Design(self.design.rows, layout)
        scores = added.totals(self.point.residual)

        def test(block: Block) -> dict[Term, tuple[ChiSquare, Factor]]:
            own, explained = self._parts(block)
            tests, low = {}, 0
            for term in block.terms:
                score = scores[layout.spans[term]]
                span = slice(low, low := low + len(score))
                rest = own[span, span] - explained[span] @ explained[span].T
                factor = factorise(rest, scale=own.diagonal()[span])
                tests[term] = ChiSquare(factor.quadratic(score), factor.rank), factor
            return tests

        return {
            term: one for tests in added.each(test, added.blocks) for term, one in tests.items()
        }

    def joint(self, terms: Iterable[Term]) -> ChiSquare:
        """One test of several terms together, such as a triple with its parents."""
        layout = Layout(self.design.rows.variables, terms, candidates=True)
        added = Design(self.design.rows, layout)
        own, explained = added.gram(self.point.variance), np.empty((layout.size, self.fit.rank))
        for block in added.blocks:
            explained[block.columns] = self._explained(block)
        factor = factorise(own - explained @ explained.T, layout.tiers(), own.diagonal())
        return ChiSquare(factor.quadratic(added.totals(self.point.residual)), factor.rank)

    def _parts(self, block: Block) -> tuple[Floats, Floats]:
        own = block.cross(block, block.scaled(block.scaled(self.point.variance)))
        return own, self._explained(block)

    def _explained(self, block: Block) -> Floats:
        """E with E E' = T'WX (X'WX)⁻¹ X'WT."""
        return self.design.cross(block, self.point.variance) @ self.fit.factor.root
