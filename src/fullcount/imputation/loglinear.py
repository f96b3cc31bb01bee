"""The weighted log-linear model, with the simpler models to which it backs off."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fullcount.arrays import Floats, Integers
from fullcount.errors import ParameterError
from fullcount.imputation.patterns import Counts, distinct, locate
from fullcount.imputation.scaling import fit_factors, scaled
from fullcount.models.terms import Term, parse_terms

MOST_TERMS = 200


@dataclass(frozen=True)
class Margins:
    """Factors on the cells of some margins, each margin a list of columns of the codes.

    `factors` has the rows of each margin's `cells` in turn, each followed by one row for any
    other cell.
    """

    columns: list[list[int]]
    cells: list[Integers]
    factors: Floats

    def rows(self, codes: Integers) -> Integers:
        """The row of `factors` that each margin gives each record."""
        found, first = [], 0
        for columns, cells in zip(self.columns, self.cells, strict=True):
            found.append(first + locate(cells, codes[:, columns]) % (len(cells) + 1))
            first += len(cells) + 1
        return np.array(found)

    def apply(self, start: Floats, codes: Integers) -> Floats:
        return scaled(start, self.rows(codes), self.factors)


def fit_margins(
    counts: Counts,
    columns: list[list[int]],
    cells: list[Integers],
    start: Floats | None = None,
    prior: float = 0.0,
    guess: Floats | None = None,
) -> Margins:
    """Fit a factor to each of `cells`, and one to each margin's other cells together."""
    rows = Margins(columns, cells, np.empty(0)).rows(counts.patterns)
    size = sum(len(each) + 1 for each in cells)
    return Margins(columns, cells, fit_factors(counts.weight, rows, size, start, prior, guess))


@dataclass(frozen=True)
class LogLinearFit:
    """A model and its back-offs. `formulas` names them; the last is the weighted shares."""

    formulas: list[str]
    steps: list[Margins]

    def back_off(self, codes: Integers) -> tuple[Floats, Integers]:
        """Return each record's probabilities, and the first step that can estimate it."""
        probabilities = np.zeros((len(codes), self.steps[0].factors.shape[1]))
        used, waiting = np.zeros(len(codes), np.int64), np.arange(len(codes))
        for number, step in enumerate(self.steps):
            found = step.apply(np.ones((len(waiting), probabilities.shape[1])), codes[waiting])
            probabilities[waiting], used[waiting] = found, number
            if not len(waiting := waiting[~found.any(1)]):
                break
        return probabilities, used

    def probabilities(self, codes: Integers) -> Floats:
        return self.back_off(codes)[0]


def check_terms(terms: Sequence[Term], names: Sequence[str]) -> None:
    """Refuse a formula that is too long, or uses a variable outside `names`."""
    if unknown := sorted({name for term in terms for name in term} - set(names)):
        raise ParameterError(
            f"The log-linear formula uses `{unknown[0]}`, which is not among the predictors "
            f"({', '.join(names)}). Add it there, or take it out of the formula."
        )
    if len(terms) > MOST_TERMS:
        raise ParameterError(
            f"The log-linear formula has {len(terms):,} terms and the limit is {MOST_TERMS}. "
            "For a saturated model write `a:b:c`, not `a * b * c`."
        )


def fit_loglinear(
    counts: Counts,
    names: Sequence[str],
    terms: Sequence[Term],
    drop_first: Sequence[str] = (),
    like: LogLinearFit | None = None,
) -> LogLinearFit:
    """Fit `terms`, each crossed with the target. `like` is a fit of the same records."""
    check_terms(terms, names)
    levels = {
        name: len(np.unique(codes)) for name, codes in zip(names, counts.patterns.T, strict=True)
    }
    formulas, steps = [], []
    for number, model in enumerate(_ladder(terms, drop_first, levels)):
        columns = [[names.index(name) for name in term] for term in model] or [[]]
        used = [any(name in term for term in model) for name in names]
        counts = counts.recoded(counts.patterns * used)
        formulas.append(" + ".join(":".join(term) for term in model) or "weighted shares")
        if like:
            cells, guess = like.steps[number].cells, like.steps[number].factors
        else:
            cells, guess = [distinct(counts.patterns[:, margin])[0] for margin in columns], None
        steps.append(fit_margins(counts, columns, cells, guess=guess))
    return LogLinearFit(formulas, steps)


def _ladder(
    terms: Sequence[Term], drop_first: Sequence[str], levels: dict[str, int]
) -> list[list[Term]]:
    """List each model's highest terms, from the full model down to none.

    After the declared terms, the highest interaction goes first, and among equals the one with
    the most cells. An interaction leaves behind its variables less the one with most levels.
    """

    def highest(model: Sequence[Term]) -> list[Term]:
        unique = {frozenset(term): term for term in model}
        return [term for key, term in unique.items() if not any(key < other for other in unique)]

    declared = [set(term) for text in drop_first for term in parse_terms(text)]
    model, ladder = list(terms), [highest(terms)]
    while model:
        holding = ([term for term in model if drop <= set(term)] for drop in declared)
        choices = next(filter(None, holding), model)
        dropped = max(
            reversed(choices), key=lambda t: (len(t), sum(np.log([levels[n] for n in t])))
        )
        model = [term for term in model if set(term) != set(dropped)]
        if len(dropped) > 1 and not any(set(term) < set(dropped) for term in model):
            named = [name for name in dropped if {name} in declared]
            finest = (named or sorted(dropped, key=levels.__getitem__)[-1:])[0]
            model.append(tuple(name for name in dropped if name != finest))
        if highest(model) != ladder[-1]:
            ladder.append(highest(model))
    return ladder
