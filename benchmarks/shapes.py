"""One fit on shapes that the engine was not built for, against the faster of glum and scikit-learn.

The data are simulated, with an outcome near 50%. The peers' times leave out making their matrix.
"""

import warnings

import numpy as np
import pandas as pd
from fit import SAME_DEVIANCE
from glum import GeneralizedLinearRegressor
from national import best_time, deviance, show
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import fullcount as fc

# rows, continuous variables, and the levels of each categorical one
SHAPES = {
    "2,000 rows": (2_000, 1, [5] * 6),
    "30 continuous variables": (300_000, 30, []),
    "one variable of 1,000 levels": (300_000, 1, [1_000, 5, 5]),
    "7.5 million rows": (7_500_000, 1, [35, 5, 5, 5, 4, 2]),
}


def compare(name, rows, slopes, levels):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, slopes))
    codes = [random.integers(count, size=rows) for count in levels]
    eta = numbers.mean(axis=1) + sum(random.normal(0, 0.3, c.max() + 1)[c] for c in codes)
    y = (random.logistic(size=rows) < eta).astype(float)
    frame = pd.DataFrame(numbers).add_prefix("x")
    frame = frame.assign(**{f"c{n}": pd.Categorical(c) for n, c in enumerate(codes)})
    formula = f"y ~ {' + '.join(frame)}"
    frame["y"] = y
    ours, model = best_time(lambda: fc.fit(frame, formula))
    dummies = [sparse.csc_matrix((np.ones(rows), (np.arange(rows), c)))[:, 1:] for c in codes]
    matrix = sparse.hstack([numbers, *dummies], format="csc") if codes else numbers
    glum = GeneralizedLinearRegressor(family="binomial", alpha=0, solver="irls-ls")
    scikit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
    times = [best_time(lambda peer=peer: peer.fit(matrix, y), 2)[0] for peer in (glum, scikit)]
    for p in (glum.predict(matrix), scikit.predict_proba(matrix)[:, 1]):
        assert abs(deviance(y, p) + 2 * model.log_likelihood) < SAME_DEVIANCE * max(1, rows / 1e6)
    return {"shape": name, "fullcount": ours, "peer": min(times), "times ours": min(times) / ours}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    show([compare(name, *shape) for name, shape in SHAPES.items()])
