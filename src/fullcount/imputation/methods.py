"""The candidate methods behind one interface: fit to a weighted sample, give probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.errors import ParameterError
from fullcount.imputation.boosting import BoostedFit, fit_boosting
from fullcount.imputation.loglinear import LogLinearFit, check_terms, fit_loglinear
from fullcount.imputation.network import NetworkFit, fit_network
from fullcount.imputation.patterns import Counts, distinct, tally
from fullcount.imputation.records import Sample, Scheme
from fullcount.models.terms import Term, parse_terms
from fullcount.params.imputation import Method, Methods

Classifiers = Mapping[str, Any] | None
"""The user's own scikit-learn classifiers, by name."""

TABULAR = ("loglinear", "hot_deck")


@dataclass(frozen=True)
class Fit:
    """One method's fit on the variables in `names`. One of the last four fields is filled.

    `loglinear` has a model for each level of the subgroup, which is then the last of `names`.
    """

    method: str
    names: list[str]
    shares: Floats
    loglinear: list[LogLinearFit] = field(default_factory=list)
    network: NetworkFit | None = None
    boosting: BoostedFit | None = None
    classifier: Any = None

    def probabilities(self, scheme: Scheme, codes: Integers) -> Floats:
        """Each record's probabilities, with 0 for its structural zeros."""
        patterns, place = distinct(codes[:, scheme.columns(self.names)])
        other = self.network or self.boosting or self.classifier
        found = other.probabilities(patterns) if other else self._back_off(patterns)[0]
        allowed = scheme.allowed(codes)
        found = found[place] * allowed
        if (stuck := found.sum(1) < 1e-200).any():  # the method saw only what is ruled out
            found[stuck] = (self.shares + 1e-12) * allowed[stuck]
        return np.asarray(found / found.sum(1, keepdims=True))

    def seen(self, scheme: Scheme) -> list[str]:
        """The variables that the fit uses. A log-linear formula may leave some predictors out."""
        used = {place for fit in self.loglinear for term in fit.steps[0].columns for place in term}
        named = [name for place, name in enumerate(self.names) if place in used]
        return [*named, *filter(None, [scheme.subgroup])] if self.loglinear else self.names

    def back_off_counts(self, scheme: Scheme, codes: Integers) -> Integers:
        """Count the records that each step of each subgroup's model scores, in that order."""
        if not self.loglinear:
            return np.zeros(0, np.int64)
        patterns, place = distinct(codes[:, scheme.columns(self.names)])
        steps = sum(len(fit.steps) for fit in self.loglinear)
        return np.bincount(self._back_off(patterns)[1][place], minlength=steps)

    def _back_off(self, patterns: Integers) -> tuple[Floats, Integers]:
        found = np.tile(self.shares, (len(patterns), 1))  # for a subgroup that is new
        steps, first = np.zeros(len(patterns), np.int64), 0
        for level, fit in enumerate(self.loglinear):
            rows = patterns[:, -1] == level if len(self.loglinear) > 1 else slice(None)
            found[rows], used = fit.back_off(patterns[rows])
            steps[rows], first = first + used, first + len(fit.steps)
        return found, steps


def candidates(scheme: Scheme, settings: Methods, classifiers: Classifiers = None) -> list[str]:
    """List the methods to compare, and refuse settings that none of them could be fitted with."""
    built_in = list(get_args(Method))
    if taken := [name for name in classifiers or {} if name in built_in]:
        raise ParameterError(
            f"`{taken[0]}` is a built-in method. Give your classifier another name."
        )
    if settings.use and settings.use not in (known := [*built_in, *(classifiers or {})]):
        raise ParameterError(f"`methods.use` is `{settings.use}`. Use one of {', '.join(known)}.")
    groups = scheme.levels[scheme.subgroup] if scheme.subgroup else []
    if strays := [name for name in settings.loglinear.subgroups if name not in groups]:
        raise ParameterError(
            f"`methods.loglinear.subgroups` names `{strays[0]}`, which is not a level of "
            f"`{scheme.subgroup}`. Correct it."
        )
    formulas = [settings.loglinear.terms, *settings.loglinear.subgroups.values()]
    for formula in filter(None, [*formulas, *settings.loglinear.back_off]):
        check_terms(parse_terms(formula), variables(scheme, "loglinear"))
    usual = [name for name in built_in if name != "all_in" or scheme.raw_predictors]
    chosen = [*(settings.compare or usual), *(classifiers or {}), settings.use]
    return list(dict.fromkeys(filter(None, chosen)))


def variables(scheme: Scheme, method: str) -> list[str]:
    """The variables that a method sees. The all-in network is not told the subgroup."""
    if method == "all_in":
        return scheme.raw_predictors
    others = [name for name in scheme.predictors if name != scheme.subgroup]
    return [*others, *filter(None, [scheme.subgroup])]


def fit_method(
    method: str,
    scheme: Scheme,
    sample: Sample,
    weight: Floats,
    settings: Methods,
    seed: int,
    classifiers: Classifiers = None,
    like: Fit | None = None,
) -> Fit:
    """Fit on the records whose `weight` is above 0. `like` fixes the tuning, for a replicate."""
    names = variables(scheme, method)
    codes = sample.codes[:, scheme.columns(names)]
    counts = tally(codes, sample.target, weight, len(scheme.classes))
    shares = counts.shares()
    if method in TABULAR:
        return Fit(method, names, shares, _by_subgroup(method, scheme, counts, settings, like))
    if method in ("network", "all_in"):
        earlier = like.network if like else None
        network = fit_network(counts, settings.network, seed, method == "all_in", earlier)
        return Fit(method, names, shares, network=network)
    if method == "boosting":
        trees = fit_boosting(
            counts, settings.network.min_records, seed, like.boosting if like else None
        )
        return Fit(method, names, shares, boosting=trees)
    from fullcount.imputation.external import fit_classifier

    levels = {name: scheme.levels[name] for name in names}
    own = (classifiers or {})[method]
    fitted = fit_classifier(own, levels, codes, sample.target, weight, len(shares), seed)
    return Fit(method, names, shares, classifier=fitted)


def _by_subgroup(
    method: str, scheme: Scheme, counts: Counts, settings: Methods, like: Fit | None
) -> list[LogLinearFit]:
    """Fit each subgroup apart. One with no survey record borrows the records of all."""
    names, fits = variables(scheme, method), []
    for level, group in enumerate(scheme.levels[scheme.subgroup] if scheme.subgroup else [""]):
        own = counts.patterns[:, -1] == level
        formula = settings.loglinear.subgroups.get(group, settings.loglinear.terms)
        terms: list[Term] = [(name,) for name in names if name != scheme.subgroup]
        if formula is not None:
            terms = list(parse_terms(formula))
        if method == "hot_deck" and terms:
            terms = [tuple(dict.fromkeys(name for term in terms for name in term))]
        rows = counts.where(own) if scheme.subgroup and own.any() else counts
        earlier = like.loglinear[level] if like else None
        fits.append(fit_loglinear(rows, names, terms, settings.loglinear.back_off, earlier))
    return fits
