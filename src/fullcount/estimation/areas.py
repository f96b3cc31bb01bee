"""The error that comes from the area effects, which no resampling within areas can see.

With C = Z'WX, I each area's information and S the coefficients' information once the effects are
eliminated, everything here goes through K = C / (1 + sigma^2 I). No matrix is areas by areas.
A model without a random intercept has sigma = 0, and ignores the whole of each area's effect.
"""

import numpy as np
from scipy import sparse

from fullcount.arrays import Floats
from fullcount.estimation.intervals import ratio
from fullcount.estimation.replicates import Bootstrap
from fullcount.estimation.residuals import Residuals
from fullcount.models.patterns import patterns
from fullcount.models.rows import sums_by

LARGEST_VARIANCE = 4.0
_GRID = np.geomspace(1e-6, LARGEST_VARIANCE, 300)


class AreaErrors:
    """A main model's errors by area, in the order of `levels`, which may include unsampled areas.

    `variance` is that of the true effects. It is not the model's sigma^2, which households missed
    whole inflate, area-level terms deflate, and a small survey often puts at 0.
    """

    def __init__(self, residuals: Residuals, bootstrap: Bootstrap, levels: list[str]) -> None:
        rows, design, model = residuals.rows, residuals.design, residuals.model
        assert rows.area is not None and rows.areas is not None
        places = rows.area.codes_of(levels)
        self.inverse, self.prior = model.covariance, model.sigma**2
        self.design_effect = residuals.clustering

        def placed(sums: Floats) -> Floats:
            return np.concatenate([sums, np.zeros_like(sums[:1])])[places]

        count, areas = len(rows.area.levels), rows.areas
        cross = placed(design.by_area(residuals.variance))
        self.information = cross[:, 0].copy()
        self.noise = placed(sums_by(areas, residuals.variance * rows.weights, count))
        self.kept = 1 / (1 + self.prior * self.information)
        self.cross = cross * self.kept[:, None]
        self.variance = self._true_variance(placed(sums_by(areas, residuals.residual, count)))
        self.absorbed = placed(self._absorbed(residuals, bootstrap))

    def _absorbed(self, residuals: Residuals, bootstrap: Bootstrap) -> Floats:
        """The variance of each area's score, less what the bootstrap is expected to show of it.

        An area's effect takes up part of its clusters' residuals. Contrasts within the area do
        not mind, but a stratum that spans areas with a cluster or two each does.
        """
        rows, variance = residuals.rows, residuals.variance
        assert rows.areas is not None
        count, clusters = len(rows.area_starts) - 1, bootstrap.cluster[residuals.source]
        strata, noise = bootstrap.stratum[clusters], self.design_effect * variance * rows.weights
        whole, sizes = sums_by(rows.areas, noise, count), np.bincount(bootstrap.stratum)
        kept = 1 / (1 + self.prior * sums_by(rows.areas, variance, count))
        shown = np.zeros(count)
        for units, scale in ((clusters, sizes / (sizes - 1)), (strata, -1 / (sizes - 1))):
            cells, first = patterns([rows.areas, units])
            area = rows.areas[first]
            pull = kept[area] * sums_by(cells, variance)
            squares = sums_by(cells, noise) * (1 - 2 * self.prior * pull)
            squares += pull**2 * (self.prior**2 * whole[area] + self.variance)
            shown += sums_by(area, scale[strata[first]] * squares, count)
        return np.maximum(whole - shown, 0)

    def _true_variance(self, sums: Floats) -> float:
        """The posterior mean under the uniform shrinkage prior, from each area's residual sum.

        That sum has variance phi (G - sigma^2 G^2) + tau G^2, where G = diag(I kept) - K S^-1 K'.
        """
        solved, own = self.cross @ self.inverse, self.information * self.kept
        leverage = np.sum(solved * self.cross, axis=1)
        square = np.sum((solved @ (self.cross.T @ self.cross)) * solved, axis=1)
        square += own * (own - 2 * leverage)
        free = own - leverage > 1e-6 * own
        if not free.any():
            return self.prior
        inflation = self.design_effect * self.noise[free] / self.information[free]
        first, square = (own - leverage)[free], square[free]
        noise = inflation * (first - self.prior * square)
        # Area-level terms leave the sums fewer degrees of freedom than there are areas.
        counts = np.minimum(first**2 / square, 1.0)
        spread = noise + _GRID[:, None] * square
        log_density = -0.5 * (np.log(spread) + sums[free] ** 2 / spread) @ counts
        log_density += np.log(_GRID) - 2 * np.log(np.median(noise / square) + _GRID)
        return float(np.average(_GRID, weights=np.exp(log_density - log_density.max())))

    def split(self, gradient: Floats, by_area: sparse.csr_array) -> tuple[Floats, ...]:
        """For each total: a'H^-1 a through the coefficients; its bias's squared derivatives in the
        true effects, summed; and the sampling variance that the effects absorb."""
        rest = gradient - self.prior * (by_area @ self.cross)
        solved, squares = rest @ self.inverse, by_area * by_area

        def summed(direct: Floats, indirect: Floats) -> Floats:
            """The sum over areas of (direct a_u + indirect K S^-1 rest)^2."""
            cross = self.cross * indirect[:, None]
            mixed = 2 * (by_area @ (cross * direct[:, None])) + solved @ (cross.T @ cross)
            return np.asarray(np.maximum(squares @ direct**2 + np.sum(mixed * solved, axis=1), 0))

        root = np.sqrt(self.absorbed)
        return (
            np.sum(solved * rest, axis=1),
            summed(self.kept, -np.ones(len(root))),
            summed(root * self.prior * self.kept, ratio(root, self.information)),
        )

    def own_sampling(self, by_area: sparse.csr_array) -> sparse.csr_array:
        """The survey variance that each total gets from each area's own clusters."""
        each = self.design_effect * self.noise * (self.prior * self.kept) ** 2
        return by_area * by_area @ sparse.diags_array(each)
