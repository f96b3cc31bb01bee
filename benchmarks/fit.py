"""One fit against glum, scikit-learn and GPBoost, from the same data frame to the same deviance.

Each peer gets a sparse matrix with the most frequent level as reference, or for glum also its own
categorical matrix, and keeps its fastest solver that reaches the deviance. A time includes the
coding of the frame. Ours also includes the rank, the separation check and the covariance.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from national import MAIN, PAIRS, best_time, deviance, national_survey, show
from scipy import sparse

import fullcount as fc

SAME_DEVIANCE = 0.01


def cell_codes(frame, term):
    """Each row's column within a categorical term, or -1 at a reference level; and the width."""
    column, width = np.zeros(len(frame), dtype=np.int32), 1
    present = np.ones(len(frame), dtype=bool)
    for name in term.split(":"):
        codes = frame[name].array.codes
        counts = np.bincount(codes)
        present &= codes != counts.argmax()
        column = column * (len(counts) - 1) + codes - (codes > counts.argmax())
        width *= len(counts) - 1
    return np.where(present, column, -1), width


def standardised(frame):
    values = frame["return_rate"].to_numpy()
    return (values - values.mean()) / values.std()


def sparse_matrix(frame, terms, layout):
    parts = [sparse.csc_matrix(standardised(frame)[:, None])]
    for column, width in (cell_codes(frame, term) for term in terms if term != "return_rate"):
        rows = np.flatnonzero(column >= 0)
        parts.append(
            sparse.csc_matrix((np.ones(len(rows)), (rows, column[rows])), (len(frame), width))
        )
    return sparse.hstack(parts, format="csc").asformat(layout)


def categorical_frame(frame, terms):
    columns = {"return_rate": standardised(frame)}
    for term in (term for term in terms if term != "return_rate"):
        column, width = cell_codes(frame, term)
        columns[term] = pd.Categorical.from_codes(column + 1, range(width + 1))
    return pd.DataFrame(columns)


def peers(frame, terms):
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import LogisticRegression

    y = frame["in_census"].to_numpy(float)

    def glum(matrix, **options):
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, solver="irls-ls", **options)
        model.fit(matrix, y)
        return lambda: model.predict(matrix)

    def scikit(solver, tolerance):
        matrix = sparse_matrix(frame, terms, "csr")
        model = LogisticRegression(C=np.inf, solver=solver, tol=tolerance, max_iter=2000)
        model.fit(matrix, y)
        return lambda: model.predict_proba(matrix)[:, 1]

    return {
        "glum, sparse": lambda: glum(sparse_matrix(frame, terms, "csc")),
        "glum, categorical": lambda: glum(categorical_frame(frame, terms), drop_first=True),
        "scikit-learn, newton-cholesky": lambda: scikit("newton-cholesky", 1e-6),
    }


def compare_logistic(frame, terms, repeats):
    formula = f"in_census ~ {' + '.join(terms)}"
    seconds, model = best_time(lambda: fc.fit(frame, formula), repeats + 2)
    ours = -2 * model.log_likelihood
    print(f"{len(frame):,} rows, {model.rank} columns")
    lines = [{"fitter": "fullcount", "seconds": seconds, "deviance": ours, "times ours": 1.0}]
    for name, work in peers(frame, terms).items():
        taken, predict = best_time(work, repeats)
        theirs = deviance(frame["in_census"], predict())
        assert abs(theirs - ours) < SAME_DEVIANCE, (name, theirs, ours)
        lines.append(
            {"fitter": name, "seconds": taken, "deviance": theirs, "times ours": taken / seconds}
        )
    show(lines)
    return min(line["seconds"] for line in lines[1:])


def compare_mixed(frame):
    import gpboost

    formula = f"in_census ~ {' + '.join(MAIN)}"
    seconds, model = best_time(lambda: fc.fit(frame, formula, random_intercept="local_authority"))

    def peer():
        matrix = np.column_stack([np.ones(len(frame)), sparse_matrix(frame, MAIN, "csr").toarray()])
        areas = frame["local_authority"].array.codes
        fitted = gpboost.GPModel(group_data=areas, likelihood="bernoulli_logit")
        return fitted.fit(y=frame["in_census"].to_numpy(float), X=matrix)

    taken, fitted = best_time(peer, 1)
    print("Main effects with a random intercept")
    results = [
        ("fullcount", seconds, -2 * model.log_likelihood),
        ("GPBoost", taken, 2 * fitted.get_current_neg_log_likelihood()),
    ]
    show(
        [
            {"fitter": n, "seconds": s, "deviance": d, "times ours": s / seconds}
            for n, s, d in results
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--no-mixed", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    survey = national_survey()
    compare_logistic(survey, MAIN + PAIRS, arguments.repeats)
    compare_logistic(survey, MAIN, arguments.repeats)
    if not arguments.no_mixed:
        compare_mixed(survey)
