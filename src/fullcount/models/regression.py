"""`fit`, `term_tests` and `stepwise`: the engine on a data frame and a formula."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fullcount.errors import ConvergenceError, ParameterError, SeparationError
from fullcount.models.cells import outcome_table, pure_cells
from fullcount.models.design import Design
from fullcount.models.frames import code_frame
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit, fit_logistic
from fullcount.models.mixed import fit_mixed, sandwich
from fullcount.models.model import Model
from fullcount.models.rows import Rows
from fullcount.models.search import Search, Step, removable
from fullcount.models.term_tests import joint_score_test, likelihood_ratio, wald
from fullcount.models.terms import (
    MAX_ORDER,
    Formula,
    Term,
    is_hierarchical,
    name_of,
    parents,
    parse_formula,
)
from fullcount.threads import serial_blas

_CELLS_NAMED = 10


@dataclass(frozen=True)
class Stepwise:
    """The chosen terms in order of entry, the steps that led to them, and their model."""

    terms: list[str]
    path: pd.DataFrame
    model: Model


def fit(
    frame: pd.DataFrame,
    formula: str,
    weights: str | None = None,
    random_intercept: str | None = None,
    *,
    design_weights: str | None = None,
) -> Model:
    """Fit a logistic regression, with a normal intercept for each level of `random_intercept`.

    A numeric column is continuous unless written `C(x)`. `weights` are counts, which multiply
    the log likelihood. `design_weights` are free of scale, and give sandwich standard errors.
    Raises `SeparationError` where no finite estimate exists.
    """
    parsed = parse_formula(formula)
    rows = code_frame(frame, parsed, weights, design_weights, random_intercept)
    with serial_blas():
        design = Design(rows, Layout(rows.variables, map(rows.term, parsed.terms)))
        fitted = _sound(rows, fit_logistic(design))
        if random_intercept is not None:
            fitted = _sound(rows, fit_mixed(design, fitted))
        return _model(parsed, rows, fitted, weights, design_weights)


def term_tests(
    frame: pd.DataFrame,
    formula: str,
    add: Sequence[str] = (),
    drop: Sequence[str] = (),
    weights: str | None = None,
    *,
    design_weights: str | None = None,
) -> pd.DataFrame:
    """Score, likelihood-ratio and Wald tests for adding or dropping each term on its own."""
    parsed, others = _hierarchical(formula), [parse_formula(text) for text in (*add, *drop)]
    rows = code_frame(frame, parsed, weights, design_weights, candidates=others)
    search, results = Search(rows), []
    with serial_blas():
        base = _sound(rows, search.fit(map(rows.term, parsed.terms)))
        for index, other in enumerate(others):
            for term, name in _spellings(rows, [other]).items():
                adding = index < len(add)
                addable = term not in base.terms and set(parents(term)) <= set(base.terms)
                if not (addable if adding else term in removable(base.terms, ())):
                    raise ParameterError(
                        f"`{name}` cannot be {'added' if adding else 'dropped'} on its own: a "
                        "term needs its parents in the model, and keeps them there."
                    )
                changed = _sound(rows, search.fit(set(base.terms) ^ {term}, base))
                smaller, larger = (base, changed) if adding else (changed, base)
                tests = {
                    "score": joint_score_test(search.summit(smaller), [term]),
                    "likelihood_ratio": likelihood_ratio(smaller, larger),
                    "wald": wald(larger, term),
                }
                results.append(
                    {"term": name, "action": "add" if adding else "drop", "df": tests["wald"].df}
                    | {kind: test.statistic for kind, test in tests.items()}
                    | {f"{kind}_p_value": test.p_value for kind, test in tests.items()}
                )
    return pd.DataFrame(results)


def stepwise(
    frame: pd.DataFrame,
    formula: str,
    candidates: Sequence[str],
    enter: float = 0.05,
    stay: float = 0.05,
    weights: str | None = None,
    *,
    design_weights: str | None = None,
) -> Stepwise:
    """Choose among the candidates, with the formula's terms forced in.

    The best term whose parents are in enters if its score test has p <= `enter`; then terms
    leave while a Wald test has p > `stay`. A term that cycles or separates the data is banned.
    """
    if not (0 < enter <= 1 and 0 < stay <= 1):
        raise ParameterError("`enter` and `stay` are p-values: above 0, and at most 1.")
    texts = [candidates] if isinstance(candidates, str) else candidates
    parsed, others = _hierarchical(formula), [parse_formula(text) for text in texts]
    rows = code_frame(frame, parsed, weights, design_weights, candidates=others)
    names, search = _spellings(rows, [parsed, *others]), Search(rows)
    with serial_blas():
        forced = [rows.term(term) for term in parsed.terms]
        chosen, path = search.run(_sound(rows, search.fit(forced)), names, enter, stay)
        model = _model(parsed, rows, _sound(rows, chosen), weights, design_weights)
    entered = {step.term: index for index, step in enumerate(path) if step.action == "enter"}
    added = sorted(set(chosen.terms) - set(forced), key=entered.__getitem__)
    return Stepwise([names[term] for term in (*forced, *added)], path_table(path, names), model)


def path_table(path: Sequence[Step], names: dict[Term, str] | None = None) -> pd.DataFrame:
    lines = [
        (
            names[step.term] if names else name_of(step.term),
            step.action,
            *((step.test.statistic, step.test.df, step.test.p_value) if step.test else [None] * 3),
            step.cause,
        )
        for step in path
    ]
    table = pd.DataFrame(lines, columns=["term", "action", "statistic", "df", "p_value", "cause"])
    return table.astype({"statistic": float, "df": "Int64", "p_value": float})


def _hierarchical(formula: str) -> Formula:
    parsed = parse_formula(formula)
    if not is_hierarchical(parsed.terms):
        raise ParameterError(
            "The formula has an interaction without its parents. Write `a * b` for `a:b`."
        )
    return parsed


def _spellings(rows: Rows, formulas: Sequence[Formula]) -> dict[Term, str]:
    """Each term, and its name as the user first wrote it, with any `C()` kept."""
    names: dict[Term, str] = {}
    marked = {name: f"C({name})" for formula in formulas for name in formula.categorical}
    for term in (term for formula in formulas for term in formula.terms):
        if len(term) > MAX_ORDER:
            raise ParameterError(
                f"`{name_of(term)}` crosses over {MAX_ORDER} variables. Remove it."
            )
        names.setdefault(rows.term(term), ":".join(marked.get(name, name) for name in term))
    return names


def _model(
    formula: Formula, rows: Rows, fitted: Fit, weights: str | None, design_weights: str | None
) -> Model:
    model = Model.from_fit(str(formula.outcome), fitted, rows.area)
    model = replace(model, weights=weights, design_weights=design_weights)
    if design_weights is None:
        return model
    return replace(model, covariance=sandwich(Design(rows, fitted.layout), fitted))


def _sound(rows: Rows, fitted: Fit) -> Fit:
    if fitted.separation is not None:
        raise _separation_error(rows, fitted)
    if not fitted.converged:
        raise ConvergenceError(
            f"The fit did not converge in {fitted.iterations} iterations. Look for nearly "
            "identical predictors, or extreme values of a continuous one."
        )
    return fitted


def _separation_error(rows: Rows, fitted: Fit) -> SeparationError:
    assert fitted.separation is not None
    pure: dict[Term, list[str]] = {}
    for term in fitted.terms:
        levels = [rows.variables[name].levels for name in term]
        if all(levels) and not pure.keys() & parents(term):
            for cell in pure_cells(outcome_table(rows, term)):
                parts = zip(term, levels, cell, strict=True)
                label = ", ".join(f"{name} = {labels[code]}" for name, labels, code in parts)
                pure.setdefault(term, []).append(label)
    terms = tuple(name_of(term) for term in pure or fitted.separation.terms)
    cells = tuple(cell for labels in pure.values() for cell in labels)
    if np.ptp(rows.outcome[rows.weights > 0]) == 0:
        message = "The outcome is the same in every row, so there is nothing to model."
    else:
        shown = "; ".join(cells[:_CELLS_NAMED]) + (" and more" if cells[_CELLS_NAMED:] else "")
        message = (
            f"The outcome is predicted perfectly by {', '.join(f'`{term}`' for term in terms)}, "
            "so no finite estimate exists. "
            + (f"These cells have one outcome only: {shown}. " if cells else "")
            + "Merge levels, or drop the term."
        )
    kind = "complete" if fitted.separation.complete else "quasi_complete"
    return SeparationError(message, terms, cells, kind)
