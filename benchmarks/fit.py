"""One fit against its peers, from the same data frame to the same deviance.

The peers are glum, scikit-learn and GPBoost, and R's fixest and lme4 where `Rscript` has them.
Each has the most frequent level as reference, and is tried with several settings. A time includes
the coding of the frame. Ours also includes the rank, the separation check and the covariance.

Deviances must agree within 0.01. For the mixed model's Laplace likelihood it is within 1, or three
parts in a million, since GPBoost stops about 0.6 short.
A setting called loose may fall short of that, and then does not count.
"""

import argparse
import warnings
from itertools import chain

import numpy as np
import pandas as pd
from measure import tell
from national import MAIN, PAIRS, best_time, deviance, national_survey
from r_peers import fixest_calls, lme4_calls, time_in_r
from scipy import sparse

import fullcount as fc

SAME_DEVIANCE = 0.01
SAME_MIXED_DEVIANCE = 1.0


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


def r_frame(frame):
    """Levels are numbered from the most frequent, which R then takes as reference."""
    columns = {"in_census": frame["in_census"].astype(int), "return_rate": standardised(frame)}
    names = [*MAIN[:-1], "local_authority"]
    return pd.DataFrame(columns | {name: cell_codes(frame, name)[0] + 1 for name in names})


def python_peers(frame, terms, repeats):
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

    peers = {
        "glum, sparse": lambda: glum(sparse_matrix(frame, terms, "csc")),
        "glum, categorical": lambda: glum(categorical_frame(frame, terms), drop_first=True),
        "scikit-learn, newton-cholesky": lambda: scikit("newton-cholesky", 1e-6),
    }
    for name, work in peers.items():
        seconds, predict = best_time(work, repeats)
        yield name, seconds, deviance(y, predict())


def gpboost_peer(frame):
    import gpboost

    def work():
        matrix = np.column_stack([np.ones(len(frame)), sparse_matrix(frame, MAIN, "csr").toarray()])
        areas = frame["local_authority"].array.codes
        fitted = gpboost.GPModel(group_data=areas, likelihood="bernoulli_logit")
        return fitted.fit(y=frame["in_census"].to_numpy(float), X=matrix)

    seconds, fitted = best_time(work, 1)
    yield "GPBoost", seconds, 2 * fitted.get_current_neg_log_likelihood()


def compare(frame, terms, peers, tolerance, **options):
    """Print our fit and each peer's, and return the seconds of the fastest peer."""
    formula = f"in_census ~ {' + '.join(terms)}"
    ours, model = best_time(lambda: fc.fit(frame, formula, **options), 4)
    target, times = -2 * model.log_likelihood, {}
    print(
        f"{len(frame):,} rows, {model.rank} columns",
        *(["and a random intercept"] if options else []),
    )
    tell("fullcount", f"{ours:8.3f} s  deviance {target:,.3f}")
    for name, seconds, reached in peers:
        if reached is None:
            tell(name, f"over {int(seconds)} s")
            continue
        same = abs(reached - target) < tolerance
        verdict = f"{seconds / ours:.1f} times ours" if same else "does not count"
        tell(name, f"{seconds:8.3f} s  deviance {reached - target:+.3f}, {verdict}")
        assert same or ("loose" in name and reached > target), (name, reached, target)
        if same:
            times[name] = seconds
    best = min(times, key=times.get)
    tell(f"fastest peer: {best}", f"{times[best]:8.3f} s  {times[best] / ours:.1f} times ours\n")
    return times[best]


def compare_logistic(frame, terms, repeats, limit):
    fixest = time_in_r("fixest", fixest_calls(frame, terms), r_frame(frame), repeats, limit)
    return compare(frame, terms, chain(python_peers(frame, terms, repeats), fixest), SAME_DEVIANCE)


def compare_mixed(frame, limit):
    peers = chain(
        gpboost_peer(frame), time_in_r("lme4", lme4_calls(MAIN), r_frame(frame), 1, limit)
    )
    return compare(frame, MAIN, peers, SAME_MIXED_DEVIANCE, random_intercept="local_authority")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=60_000_000, help="decides the survey's size")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--fixest-limit", type=float, default=30, help="seconds for each setting")
    parser.add_argument("--lme4-limit", type=float, default=120, help="seconds for each setting")
    parser.add_argument("--no-mixed", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    survey = national_survey(given.people)
    compare_logistic(survey, MAIN + PAIRS, given.repeats, given.fixest_limit)
    compare_logistic(survey, MAIN, given.repeats, given.fixest_limit)
    if not given.no_mixed:
        compare_mixed(survey, given.lme4_limit)
