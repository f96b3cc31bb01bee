"""The group LASSO's optimiser: proximal Newton steps, each by block coordinate descent.

The information matrix is found once and serves every fold and penalty. Gradients are exact, so
that matrix affects the speed and not the answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fullcount.arrays import Flags, Floats, Integers
from fullcount.models.factor import RANK_TOLERANCE, factorise
from fullcount.models.kernels import compiled
from fullcount.models.layout import Layout
from fullcount.models.optimiser import Point
from fullcount.models.terms import INTERCEPT, Term, parents

MAX_STEPS = 300


@dataclass(frozen=True, eq=False)
class Groups:
    """Coordinates in which the coefficients are `basis @ theta`.

    Group 0 is free of penalty. Each other group is one of `terms`, orthogonal to its parents and
    orthonormal over the rows, and turned so that its own part of `information` is diagonal.
    """

    terms: tuple[Term, ...]
    starts: Integers
    basis: sparse.csr_array
    information: Floats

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
    terms, parts = [], [(root, base)]
    for term in (term for term in layout.terms[1:] if term not in free):
        above, own = layout.columns([INTERCEPT, *parents(term)]), layout.columns([term])
        inverse = factorise(moments[np.ix_(above, above)]).root
        shared, square = inverse.T @ moments[np.ix_(above, own)], moments[np.ix_(own, own)]
        unit = factorise(square - shared.T @ shared, scale=square.diagonal()).root
        if unit.size:
            block, columns = np.vstack([-inverse @ shared @ unit, unit]), np.append(above, own)
            taken = explained[:, columns] @ block
            curvature = block.T @ information[np.ix_(columns, columns)] @ block - taken.T @ taken
            terms.append(term)
            parts.append((block @ np.linalg.eigh(curvature)[1], columns))
    turned, rank = information, root.shape[1]
    for _ in ("rows", "columns"):
        turned = np.vstack([block.T @ turned[columns] for block, columns in parts]).T.copy()
    # Adding free columns to a group changes no penalty, and can part it from group 0.
    taken = turned[:rank].copy()
    taken[:, :rank] = 0
    turned -= taken.T @ taken
    turned[:rank, rank:] = turned[rank:, :rank] = 0
    np.fill_diagonal(turned, turned.diagonal().clip(RANK_TOLERANCE))
    basis = sparse.hstack([_placed(*part, layout.size) for part in parts], format="csr")
    starts = np.cumsum([0, *(block.shape[1] for block, _ in parts)])
    return Groups(tuple(terms), starts, basis - _placed(root @ taken, base, layout.size), turned)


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
            groups.information, groups.starts, limits / scale, gradient / scale, trial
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
    matrix: Floats, starts: Integers, limits: Floats, gradient: Floats, theta: Floats
) -> float:
    """Move `theta` towards the penalised quadratic's minimum, and return the gain."""
    total, pull = 0.0, np.empty(len(theta))
    for _ in range(100):
        gain = 0.0
        for group in range(len(limits)):
            low, high, limit = starts[group], starts[group + 1], limits[group]
            force, before = 0.0, 0.0
            for i in range(low, high):
                pull[i] = gradient[i] + matrix[i, i] * theta[i]
                force += pull[i] ** 2
                before += theta[i] ** 2
            # The new norm s solves Σ (pull / (diagonal s + limit))² = 1, by Newton's method.
            norm = 0.0
            for _ in range(50 if force > limit**2 > 0 else 0):
                size, slope = 0.0, 0.0
                for i in range(low, high):
                    part = 1 / (matrix[i, i] * norm + limit)
                    size += (pull[i] * part) ** 2
                    slope += (pull[i] * part) ** 2 * part * matrix[i, i]
                step = size * (np.sqrt(size) - 1) / slope
                norm += step
                if step < 1e-13 * norm:
                    break
            gain += limit * (np.sqrt(before) - norm)
            for i in range(low, high):
                change = pull[i] / (matrix[i, i] + (limit / norm if limit else 0.0)) - theta[i]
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
