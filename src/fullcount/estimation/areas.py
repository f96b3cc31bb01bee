"""The error that comes from the area effects, which no resampling within areas can see.

With C = Z'WX, I each area's information and S the coefficients' information once the effects are
eliminated, everything here goes through K = C / (1 + sigma^2 I). No matrix is areas by areas.
A model without a random intercept has sigma = 0, and ignores the whole of each area's effect.
"""

import numpy as np
from scipy import sparse

from fullcount.arrays import Floats
from fullcount.estimation.residuals import Residuals
from fullcount.models.rows import sums_by

LARGEST_VARIANCE = 4.0
_GRID = np.geomspace(1e-6, LARGEST_VARIANCE, 300)


class AreaErrors:
    """A main model's errors by area, in the order of `levels`, which may include unsampled areas.

    `variance` is that of the true effects. It is not the model's sigma^2, which households missed
    whole inflate, area-level terms deflate, and a small survey often puts at 0.
    """

    def __init__(self, residuals: Residuals, levels: list[str]) -> None:
        rows, design, model = residuals.rows, residuals.design, residuals.model
        assert rows.area is not None and rows.areas is not None
        self.places = places = rows.area.codes_of(levels)
        self.inverse, self.prior = model.covariance, model.sigma**2
        self.design_effect = residuals.design_effect()

        def placed(sums: Floats) -> Floats:
            return np.concatenate([sums, np.zeros_like(sums[:1])])[places]

        count, areas = len(rows.area.levels), rows.areas
        cross = placed(design.cross(design.area_block(), residuals.variance))
        self.information = cross[:, 0].copy()
        self.noise = placed(sums_by(areas, residuals.variance * rows.weights, count))
        self.kept = 1 / (1 + self.prior * self.information)
        self.cross = cross * self.kept[:, None]
        self.gram = self.cross.T @ self.cross
        self.variance = self._true_variance(placed(sums_by(areas, residuals.residual, count)))

    def _true_variance(self, sums: Floats) -> float:
        """The posterior mean under the uniform shrinkage prior, from each area's residual sum.

        That sum has variance phi (G - sigma^2 G^2) + tau G^2, where G = diag(I kept) - K S^-1 K'.
        """
        solved, own = self.cross @ self.inverse, self.information * self.kept
        leverage = np.sum(solved * self.cross, axis=1)
        square = own * (own - 2 * leverage) + np.sum((solved @ self.gram) * solved, axis=1)
        free = own - leverage > 1e-6 * own
        if not free.any():
            return self.prior
        inflation = self.design_effect * self.noise[free] / self.information[free]
        first, square = (own - leverage)[free], square[free]
        noise = inflation * (first - self.prior * square)
        # Area-level terms leave the sums fewer degrees of freedom than there are areas.
        counts = first**2 / square
        counts = np.minimum(counts, 1.0)
        spread = noise + _GRID[:, None] * square
        log_density = -0.5 * (np.log(spread) + sums[free] ** 2 / spread) @ counts
        log_density += np.log(_GRID) - 2 * np.log(np.median(noise / square) + _GRID)
        return float(np.average(_GRID, weights=np.exp(log_density - log_density.max())))

    def split(self, gradient: Floats, by_area: sparse.csr_array) -> tuple[Floats, Floats, Floats]:
        """For each total: a'H^-1 a through the coefficients and through the effects, and the
        variance of its bias from the effects' pull towards zero."""
        through = by_area @ self.cross
        rest = gradient - self.prior * through
        solved = rest @ self.inverse
        squares, kept = by_area * by_area, by_area @ (self.cross * self.kept[:, None])
        bias = squares @ self.kept**2 + np.sum((solved @ self.gram - 2 * kept) * solved, axis=1)
        effects = squares @ (self.prior * self.kept * (self.information > 0))
        return np.sum(solved * rest, axis=1), effects, self.variance * np.maximum(bias, 0)

    def own_sampling(self, by_area: sparse.csr_array) -> sparse.csr_array:
        """The survey variance that each total gets from each area's own clusters."""
        each = self.design_effect * self.noise * (self.prior * self.kept) ** 2
        return by_area * by_area @ sparse.diags_array(each)
