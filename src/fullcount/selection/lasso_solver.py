"""The group LASSO's optimiser: proximal Newton steps, each by block coordinate descent.

The information matrix is found once and serves every fold and penalty. Gradients are exact, so
that matrix affects the speed and not the answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from scipy import sparse

from fullcount.arrays import Flags, Floats, Integers
from fullcount.models.compiling import compiled
from fullcount.models.factor import RANK_TOLERANCE, factorise, remainder
from fullcount.models.layout import Layout
from fullcount.models.optimiser import Point
from fullcount.models.terms import INTERCEPT, Term, parents
from fullcount.threads import each

MAX_STEPS = 300
WIDE = 512  # turning a group of more columns would take longer than the steps that it saves


@dataclass(frozen=True, eq=False)
class Groups:
    """Coordinates in which the coefficients are `basis @ theta`.

    Group 0 is free of penalty. Each other group is one of `terms`, orthogonal to its parents and
    orthonormal over the rows. Its own part of `information` is at most the diagonal `bounds`, and
    unless it is wide, it is turned so that the two are equal.
    """

    terms: tuple[Term, ...]
    starts: Integers
    basis: sparse.csr_array
    information: Floats
    bounds: Floats

    @property
    def strengths(self) -> Floats:
        """Each group's share of the penalty: the root of its degrees of freedom."""
        return np.append(0.0, np.sqrt(np.diff(self.starts)[1:]))

    def norms(self, theta: Floats) -> Floats:
        return np.asarray(np.sqrt(np.add.reduceat(theta * theta, self.starts[:-1])))

    def active(self, theta: Floats) -> Flags:
        return self.norms(theta)[1:] > 0


def make_groups(
    layout: Layout, free: Sequence[Term], moments: Floats, information: Floats
) -> Groups:
    """`moments` is X'WX over the total weight. A term that adds nothing gets no group."""
    base = layout.columns([INTERCEPT, *free])
    root = factorise(information[np.ix_(base, base)]).root
    explained = root.T @ information[base]

    def group(term: Term) -> tuple[Floats, Integers]:
        above, own = layout.columns([INTERCEPT, *parents(term)]), layout.columns([term])
        inverse = factorise(moments[np.ix_(above, above)]).root
        shared = inverse.T @ moments[np.ix_(above, own)]
        unit = remainder(moments[np.ix_(own, own)], shared.T).root
        block, columns = np.vstack([-inverse @ shared @ unit, unit]), np.append(above, own)
        if unit.shape[1] > WIDE:
            return block, columns
        taken = explained[:, columns] @ block
        curvature = block.T @ information[np.ix_(columns, columns)] @ block - taken.T @ taken
        return block @ np.linalg.eigh(curvature)[1], columns

    others = [term for term in layout.terms[1:] if term not in free]
    groups = {t: one for t, one in zip(others, each(group, others), strict=True) if one[0].size}
    parts, rank = [(root, base), *groups.values()], root.shape[1]
    thin = np.count_nonzero(information) < information.size / 20
    turned = _turned(parts, _turned(parts, sparse.csr_array(information) if thin else information))
    # Adding free columns to a group changes no penalty, and can part it from group 0.
    taken = turned[:rank].copy()
    taken[:, :rank] = 0
    turned -= taken.T @ taken
    turned[:rank, rank:] = turned[rank:, :rank] = 0
    np.fill_diagonal(turned, turned.diagonal().clip(RANK_TOLERANCE))
    basis = sparse.hstack([_placed(*part, layout.size) for part in parts], format="csr")
    starts = np.cumsum([0, *(block.shape[1] for block, _ in parts)])
    bounds = turned.diagonal().copy()
    for low, high in pairwise(starts[1:]):
        if high - low > WIDE:
            bounds[low:high] *= _excess(turned[low:high, low:high])
    basis -= _placed(root @ taken, base, layout.size)
    return Groups(tuple(groups), starts, basis, turned, bounds)


def _turned(parts: list[tuple[Floats, Integers]], matrix: Floats | sparse.csr_array) -> Floats:
    """The transpose of the matrix, times the basis."""

    def turn(part: tuple[Floats, Integers]) -> list[Floats]:
        block, lines = part[0], matrix[part[1]].T
        return each(lambda n: lines @ block[:, n : n + WIDE], range(0, block.shape[1], WIDE))

    return np.hstack([*chain(*map(turn, parts))])


def _excess(own: Floats) -> float:
    """A multiplier that makes a matrix's diagonal no smaller than the matrix."""
    from scipy.sparse.linalg import eigsh

    unit, start = np.sqrt(own.diagonal()), np.random.default_rng(0).normal(size=len(own))
    return 1.01 * float(eigsh(own / unit / unit[:, None], 1, v0=start, tol=1e-3)[0][0])


def _placed(block: Floats, rows: Integers, size: int) -> sparse.csr_array:
    """The block's rows added into those rows of an empty matrix."""
    place = sparse.csr_array((np.ones(len(rows)), (rows, range(len(rows)))), (size, len(rows)))
    return place @ sparse.csr_array(block)


def solve(
    groups: Groups,
    likelihood: Callable[[Floats], Point],
    theta: Floats,
    penalty: float,
    share: float,
    tolerance: float,
) -> tuple[Floats, bool]:
    """Minimise -log L + penalty Σ √df ‖theta‖ from `theta`, and say whether that converged.

    `share` is the likelihood's part of the information. The search ends when a step promises
    less than `tolerance`, on the scale of the log likelihood.
    """
    limits = penalty * groups.strengths

    def evaluate(theta: Floats) -> tuple[float, Floats]:
        point = likelihood(groups.basis @ theta)
        value = limits @ groups.norms(theta) - point.log_likelihood
        return float(value), groups.basis.T @ point.gradient[: groups.basis.shape[0]]

    (value, gradient), damping = evaluate(theta), 1.0
    for _ in range(MAX_STEPS):
        trial, scale = theta.copy(), share * damping
        gain = scale * _descend(
            groups.information,
            groups.bounds,
            groups.starts,
            limits / scale,
            gradient / scale,
            trial,
        )
        if gain * damping < tolerance:
            return trial, True
        reached, slope = evaluate(trial)
        if value - reached < gain / 4:
            damping *= 1.5
        elif value - reached > gain:
            damping = max(1.0, damping / 1.5)
        if reached < value:
            theta, value, gradient = trial, reached, slope
    return theta, False


@compiled
def _descend(
    matrix: Floats,
    bounds: Floats,
    starts: Integers,
    limits: Floats,
    gradient: Floats,
    theta: Floats,
) -> float:
    """Move `theta` towards the penalised quadratic's minimum, and return the gain."""
    total, pull = 0.0, np.empty(len(theta))
    for _ in range(100):
        gain = 0.0
        for group in range(len(limits)):
            low, high, limit = starts[group], starts[group + 1], limits[group]
            force, before = 0.0, 0.0
            for i in range(low, high):
                pull[i] = gradient[i] + bounds[i] * theta[i]
                force += pull[i] ** 2
                before += theta[i] ** 2
            # The new norm s solves Σ (pull / (bound s + limit))² = 1, by Newton's method.
            norm = 0.0
            for _ in range(50 if force > limit**2 > 0 else 0):
                size, slope = 0.0, 0.0
                for i in range(low, high):
                    part = 1 / (bounds[i] * norm + limit)
                    size += (pull[i] * part) ** 2
                    slope += (pull[i] * part) ** 2 * part * bounds[i]
                step = size * (np.sqrt(size) - 1) / slope
                norm += step
                if step < 1e-13 * norm:
                    break
            gain += limit * (np.sqrt(before) - norm)
            for i in range(low, high):
                change = pull[i] / (bounds[i] + (limit / norm if limit else 0.0)) - theta[i]
                if change != 0.0:
                    gain += change * (gradient[i] - matrix[i, i] * change / 2)
                    theta[i] += change
                    line = matrix[i]
                    for j in range(len(gradient)):
                        gradient[j] -= line[j] * change
        total += gain
        if gain <= 0.03 * total:
            break
    return total
