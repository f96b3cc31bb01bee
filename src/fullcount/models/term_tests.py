"""Score, Wald and likelihood-ratio tests of whole terms. Degrees of freedom are changes of rank."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from fullcount.models.blocks import Block
from fullcount.models.design import Design
from fullcount.models.factor import Factor, factorise
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit, Summit
from fullcount.models.terms import Term

DENSE_BATCH = 64  # purely continuous terms that are crossed with the model as one matrix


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


def score_tests(summit: Summit, terms: Iterable[Term]) -> dict[Term, tuple[ChiSquare, Factor]]:
    """The test for adding each term on its own, with the factor of its score's variance."""
    rows, point = summit.design.rows, summit.point
    layout = Layout(rows.variables, terms, candidates=True)
    if not layout.terms:
        return {}
    added = Design(rows, layout, summit.design.block_cells)
    scores = added.totals(point.residual)

    def test(blocks: list[Block]) -> dict[Term, tuple[ChiSquare, Factor]]:
        explained = summit.design.cross(blocks, point.variance) @ summit.fit.factor.root
        tests = {}
        for block in blocks:
            own = block.cross(block, block.scaled(point.variance))
            for term in block.terms:
                score = scores[layout.spans[term]]
                size = len(score)
                rest = own[:size, :size] - explained[:size] @ explained[:size].T
                factor = factorise(rest, scale=own.diagonal()[:size])
                tests[term] = ChiSquare(factor.quadratic(score), factor.rank), factor
                own, explained = own[size:, size:], explained[size:]
        return tests

    dense = [block for block in added.blocks if block.dense]
    batches = [[block] for block in added.blocks if not block.dense]
    batches += [dense[low : low + DENSE_BATCH] for low in range(0, len(dense), DENSE_BATCH)]
    return {term: one for tests in rows.each(test, batches) for term, one in tests.items()}


def joint_score_test(summit: Summit, terms: Iterable[Term]) -> ChiSquare:
    """One test of several terms together, such as a triple with its parents."""
    layout = Layout(summit.design.rows.variables, terms, candidates=True)
    scores, own, cross = summit.border(layout)
    explained = cross @ summit.fit.factor.root
    factor = factorise(own - explained @ explained.T, layout.tiers(), own.diagonal())
    return ChiSquare(factor.quadratic(scores), factor.rank)
