"""Cholesky factors of information matrices that may be singular."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fullcount import threads
from fullcount.arrays import Floats, Integers
from fullcount.models.arrow import Arrow, arrow_factor
from fullcount.models.compiling import compiled
from fullcount.models.vector_kernels import dot

RANK_TOLERANCE = 1e-9
CLEAR = 1e4


@dataclass(frozen=True, eq=False)
class Factor:
    """`matrix[kept][:, kept] = lower @ lower.T`. The other columns are aliased."""

    size: int
    kept: Integers
    lower: Floats
    arrow: Arrow | None = None

    @property
    def rank(self) -> int:
        return len(self.kept)

    @cached_property
    def aliased(self) -> Integers:
        return np.setdiff1d(np.arange(self.size), self.kept)

    def solve(self, vector: Floats) -> Floats:
        """The solution that is zero in the aliased columns."""
        return _solve(self.lower, self.kept, vector)

    def quadratic(self, vector: Floats) -> float:
        """v' M⁻¹ v over the kept columns."""
        return _quadratic(self.lower, self.kept, vector)

    @cached_property
    def root(self) -> Floats:
        """R, with a row for each column of the matrix, such that R R' is the inverse."""
        result = np.zeros((self.size, self.rank))
        if self.arrow:
            self.arrow.fill_root(result)
        elif self.rank:
            result[self.kept] = _inverse(self.lower.T)
        return result

    def shed_root(self) -> None:
        """Free the root's memory, until it is next asked for."""
        vars(self).pop("root", None)

    def null_space(self, matrix: Floats) -> Floats:
        """One null vector of the matrix for each aliased column, as columns."""
        if self.rank == self.size:
            return np.zeros((self.size, 0))
        null = -self.root @ (self.root.T @ matrix[:, self.aliased])
        null[self.aliased, np.arange(len(self.aliased))] = 1.0
        return null

    def bordered(self, cross: Floats, own: Floats, places: Integers) -> Factor | None:
        """Extend to further columns, unless one of them depends on the others.

        `places` gives the position of each column, old and then further, in the larger matrix.
        """
        explained = cross @ self.root
        rest = remainder(own, explained)
        if rest.rank < np.count_nonzero(own.diagonal()):
            return None
        corner = np.zeros((self.rank, rest.rank))
        lower = np.block([[self.lower, corner], [explained[rest.kept], rest.lower]])
        return Factor(len(places), places[np.append(self.kept, self.size + rest.kept)], lower)

    def renewed(self, matrix: Floats) -> Factor:
        """Factorise another matrix on the same columns, with a ridge if rounding demands one."""
        columns = np.sort(self.kept)
        for ridge in (0.0, 1e-13, 1e-10, 1e-7, 1e-4):
            steadied = matrix + np.diag(ridge * matrix.diagonal() + 1e-300) if ridge else matrix
            try:
                return _cholesky(steadied, columns)
            except np.linalg.LinAlgError:
                continue
        return self


def factorise(matrix: Floats, tiers: Sequence[int] = (), scale: Floats | None = None) -> Factor:
    """Find the rank and the factor. Of dependent columns, those in an earlier tier are kept.

    A column is aliased when under `RANK_TOLERANCE` of `scale` (by default, of its diagonal
    entry) is left after the kept columns are taken out.
    """
    scale = matrix.diagonal() if scale is None else scale
    if factor := clear_factor(matrix, scale):
        return factor
    occupied = _occupied(matrix, scale)
    # Later columns shrink a little, so that their order breaks ties and rounding does not.
    unit = np.sqrt(scale[occupied]) * (1 + 1e-10 * np.arange(len(occupied)))
    part = _part(matrix, occupied)
    ends = np.searchsorted(occupied, [*tiers, len(matrix)])
    kept, lower = _pivoted(part / unit / unit[:, None], np.unique(ends))
    return Factor(len(matrix), occupied[kept], lower * unit[kept, None])


def clear_factor(matrix: Floats, scale: Floats) -> Factor | None:
    """The factor, if each column is empty or else `CLEAR` times too distinct to be aliased."""
    try:
        factor = _cholesky(matrix, _occupied(matrix, scale))
    except np.linalg.LinAlgError:
        return None
    left = factor.lower.diagonal() ** 2
    return factor if np.all(left > CLEAR * RANK_TOLERANCE * scale[factor.kept]) else None


def _occupied(matrix: Floats, scale: Floats) -> Integers:
    return np.flatnonzero((scale > 0) & (matrix.diagonal() > RANK_TOLERANCE * scale))


def remainder(own: Floats, explained: Floats, tiers: Sequence[int] = ()) -> Factor:
    """Factorise what a model leaves of further columns T. `explained` is T'WX times its root."""
    return factorise(own - explained @ explained.T, tiers, own.diagonal())


def _pivoted(matrix: Floats, ends: Integers) -> tuple[Integers, Floats]:
    kept, lower = np.zeros(0, dtype=np.int64), np.zeros((0, 0))
    for low, high in zip([0, *ends], ends, strict=False):
        known = solve_triangular(lower, matrix[kept, low:high], lower=True, check_finite=False)
        rest = matrix[low:high, low:high] - known.T @ known
        # LAPACK takes the first pivot whatever its size.
        if rest.diagonal().max(initial=0.0) > RANK_TOLERANCE:
            factor, pivots, rank, _ = lapack.dpstrf(rest, tol=RANK_TOLERANCE, lower=1)
            chosen = pivots[:rank] - 1
            corner = np.tril(factor[:rank, :rank])
            lower = np.block([[lower, np.zeros((len(kept), rank))], [known.T[chosen], corner]])
            kept = np.concatenate([kept, low + chosen])
    return kept, lower


def _cholesky(matrix: Floats, columns: Integers) -> Factor:
    """NumPy's, because SciPy's holds the interpreter lock."""
    if arrow := arrow_factor(matrix, columns):
        return Factor(len(matrix), arrow.order, arrow.lower, arrow)
    lower = np.linalg.cholesky(_part(matrix, columns))
    return Factor(len(matrix), columns, np.asarray(lower, dtype=np.float64))


@compiled
def _forward(lower: Floats, kept: Integers, vector: Floats) -> Floats:
    """Substitution, compiled because SciPy's holds the interpreter lock."""
    result = np.empty(len(kept))
    for i in range(len(kept)):
        result[i] = (vector[kept[i]] - dot(lower[i, :i], result[:i])) / lower[i, i]
    return result


@compiled
def _quadratic(lower: Floats, kept: Integers, vector: Floats) -> float:
    half = _forward(lower, kept, vector)
    return dot(half, half)


@compiled
def _solve(lower: Floats, kept: Integers, vector: Floats) -> Floats:
    half, result = _forward(lower, kept, vector), np.zeros(len(vector))
    for i in range(len(kept) - 1, -1, -1):
        line = lower[i]
        result[kept[i]] = value = half[i] / line[i]
        for j in range(i):
            half[j] -= value * line[j]
    return result


def _inverse(upper: Floats) -> Floats:
    """By halves, for matrix products let other threads run and SciPy's LAPACK does not."""
    if len(upper) <= 128:
        return np.asarray(lapack.dtrtri(upper)[0])
    half, result = len(upper) // 2, np.zeros(upper.shape)
    first, last = threads.each(_inverse, [upper[:half, :half], upper[half:, half:]])
    result[:half, :half], result[half:, half:] = first, last
    result[:half, half:] = -first @ upper[:half, half:] @ last
    return result


def _part(matrix: Floats, index: Integers) -> Floats:
    if np.array_equal(index, np.arange(len(matrix))):
        return matrix
    return matrix.take(index, axis=0).take(index, axis=1)
