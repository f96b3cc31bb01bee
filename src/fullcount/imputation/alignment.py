"""Aligning a method's probabilities with the survey's own estimates of the published tables.

A method that smooths is biased in the domains that it smooths over, and no replicate shows that.
One factor for each domain and class takes the bias out: a table's estimate is then the survey's
regression estimate, with the method as its working model.
"""

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.imputation.loglinear import Margins, fit_margins
from fullcount.imputation.methods import Fit
from fullcount.imputation.patterns import Counts, add_up, distinct, locate, tally
from fullcount.imputation.records import Sample, Scheme
from fullcount.params.imputation import Alignment

# In records. It keeps a class possible in a domain where the survey happens to have none of it.
PRIOR = 0.5
FEWEST_CLUSTERS = 10  # with fewer, replicates cannot measure the error of a domain's own factors
FLOOR = 1e-9  # so that no observed class is impossible


def _counts(fit: Fit, scheme: Scheme, sample: Sample, weight: Floats) -> tuple[Counts, Integers]:
    """Merge the records on all that their probabilities depend on, and return those codes too."""
    used = np.zeros(sample.codes.shape[1], np.int32)
    used[[*scheme.columns([*fit.names, *scheme.crossed]), -1]] = 1
    codes = sample.codes * used
    return tally(codes, sample.target, weight, len(scheme.classes)), codes


def discount(
    fit: Fit, scheme: Scheme, sample: Sample, weight: Floats, out_of_fold: Floats
) -> Floats | None:
    """Each pattern's out-of-fold probabilities, relative to those of the fit that saw it.

    A fit flatters its own records, above all in rare classes, so their residuals hide the bias
    that it has on everyone else. Out-of-fold residuals show it.
    """
    if not (rows := weight > 0).any():
        return None
    counts, codes = _counts(fit, scheme, sample, weight)
    place = locate(counts.patterns, codes[rows])
    unseen = add_up(place, weight[rows, None] * out_of_fold[rows], len(counts.patterns))
    unseen /= unseen.sum(1, keepdims=True)
    return np.asarray((unseen + FLOOR) / (fit.probabilities(scheme, counts.patterns) + FLOOR))


def align(
    fit: Fit,
    scheme: Scheme,
    sample: Sample,
    weight: Floats,
    settings: Alignment,
    discounts: Floats | None = None,
    like: Margins | None = None,
) -> Margins | None:
    """Return the factors that give each domain's weighted sample its observed class totals."""
    if not settings.enabled or not weight.any():
        return None
    counts = _counts(fit, scheme, sample, weight)[0]
    margins = [scheme.columns(by) for by in scheme.tables.values()]
    start = fit.probabilities(scheme, counts.patterns) + FLOOR
    if discounts is not None:
        start *= discounts
    if like:
        return fit_margins(counts, margins, like.cells, start, PRIOR, like.factors)
    cells = []
    for margin in margins:
        domains, place = distinct(sample.codes[:, margin][weight > 0])
        pairs = distinct(np.column_stack([place, sample.bootstrap.cluster[weight > 0]]))[0]
        enough = np.bincount(pairs[:, 0]) >= FEWEST_CLUSTERS
        cells.append(domains[enough & (np.bincount(place) >= settings.min_records)])
    return fit_margins(counts, margins, cells, start, PRIOR)


def unsampled_weight(sample: Sample, population: int) -> Floats:
    """The number of people outside the survey for whom each record stands.

    Only they are imputed. Aligning on the full weight would count the survey's own records twice,
    and so carry part of an informative design into the tables.
    """
    expanded = sample.design_weight * (population / sample.design_weight.sum())
    return np.asarray(np.maximum(expanded - 1, 0) * sample.coverage_weight)
