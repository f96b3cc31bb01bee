"""Score, Wald and likelihood-ratio tests of whole terms. Degrees of freedom are changes of rank."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from fullcount.models.blocks import Block
from fullcount.models.design import DENSE_BATCH, DENSE_CELLS, Design
from fullcount.models.factor import Factor, factorise, remainder
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit, Summit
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


def score_tests(summit: Summit, terms: Iterable[Term]) -> dict[Term, tuple[ChiSquare, Factor]]:
    """The test for adding each term on its own, with the factor of its score's variance."""
    rows, point = summit.design.rows, summit.point
    layout = Layout(rows.variables, terms, candidates=True)
    if not layout.terms:
        return {}
    added = Design(rows, layout, summit.design.block_cells)
    scores, squares = added.totals(point.residual), added.squares(point.variance)

    def test(blocks: list[Block]) -> dict[Term, tuple[ChiSquare, Factor]]:
        explained = summit.design.cross(blocks, point.variance) @ summit.fit.factor.root
        tests = {}
        for block in blocks:
            own = squares[block]
            for term in block.terms:
                score = scores[layout.spans[term]]
                size = len(score)
                factor = remainder(own[:size, :size], explained[:size])
                tests[term] = ChiSquare(factor.quadratic(score), factor.rank), factor
                own, explained = own[size:, size:], explained[size:]
        return tests

    # Small terms with slopes share the work of crossing the model's continuous columns.
    sloped = [block for block in added.blocks if block.lines and block.size <= DENSE_CELLS]
    batches = [[block] for block in added.blocks if block not in sloped]
    batches += [sloped[low : low + DENSE_BATCH] for low in range(0, len(sloped), DENSE_BATCH)]
    return {term: one for tests in rows.each(test, batches) for term, one in tests.items()}


def joint_score_test(summit: Summit, terms: Iterable[Term]) -> ChiSquare:
    """One test of several terms together, such as a triple with its parents."""
    layout = Layout(summit.design.rows.variables, terms, candidates=True)
    scores, own, cross = summit.border(layout)
    factor = remainder(own, cross @ summit.fit.factor.root, layout.tiers())
    return ChiSquare(factor.quadratic(scores), factor.rank)
