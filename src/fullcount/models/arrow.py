"""The Cholesky factor of a matrix that is block diagonal but for a narrow border.

The information has that shape when one variable has very many levels, for no row is in two of
them. Taking those columns first leaves a dense problem no larger than the border.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fullcount.arrays import Floats, Integers

LEAST_COLUMNS = 600  # below this, the dense factor is as quick
LARGEST_BLOCK = 64


@dataclass(frozen=True, eq=False)
class Arrow:
    """The columns `order` have the factor `lower`, whose first corner has the inverse `head`."""

    order: Integers
    lower: Floats
    head: sparse.csr_array

    def fill_root(self, root: Floats) -> None:
        """Write the transposed inverse of `lower` into the rows `order` of a matrix of zeros."""
        size, head = self.head.shape[0], self.head.tocoo()
        corner = lapack.dtrtri(self.lower[size:, size:].T)[0]
        root[self.order[head.col], head.row] = head.data
        root[self.order[:size], size:] = -(self.head.T @ self.lower[size:, :size].T) @ corner
        root[self.order[size:], size:] = corner


def arrow_factor(matrix: Floats, columns: Integers) -> Arrow | None:
    """Factorise some columns, if they have the shape. Raises LinAlgError if they are singular."""
    if len(columns) < LEAST_COLUMNS:
        return None
    from scipy.sparse.csgraph import connected_components

    filled = matrix != 0
    thin = np.count_nonzero(filled, axis=1)[columns] < len(columns) // 4
    inner = columns[thin]
    if 2 * len(inner) < len(columns):
        return None
    blocks = connected_components(sparse.csr_array(filled[inner].take(inner, axis=1)))[1]
    sizes = np.bincount(blocks)[blocks]
    ranked = np.lexsort((blocks, sizes))[: np.count_nonzero(sizes <= LARGEST_BLOCK)]
    inner, sizes, size = inner[ranked], sizes[ranked], len(ranked)
    border = np.setdiff1d(columns, inner)
    if not 0 < len(border) <= size:
        return None
    lower, heads = np.zeros((len(columns), len(columns))), []
    for width in np.unique(sizes):
        places = np.flatnonzero(sizes == width).reshape(-1, width)
        down, across = places[:, :, None], places[:, None, :]
        lower[down, across] = factors = np.linalg.cholesky(matrix[inner[down], inner[across]])
        count = np.arange(len(places) + 1)
        heads.append(sparse.bsr_array((np.tril(np.linalg.inv(factors)), count[:-1], count)))
    head = sparse.csr_array(sparse.block_diag(heads))
    side = lower[size:, :size] = (head @ matrix[np.ix_(inner, border)]).T
    lower[size:, size:] = np.linalg.cholesky(matrix[np.ix_(border, border)] - side @ side.T)
    return Arrow(np.concatenate([inner, border]), lower, head)
