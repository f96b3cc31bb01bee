"""Terms, their hierarchy, and the formulas that name them. No formula is ever run as code."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from fullcount.errors import ParameterError

Term = tuple[str, ...]
"""The variables that a term multiplies. The intercept has none."""

INTERCEPT: Term = ()
MAX_ORDER = 3
MAX_FORMULA_LENGTH = 20_000
MAX_CROSSED = 20_000

_NAME = r"(?:`(?P<quoted>[^`]+)`|(?P<bare>[^\W\d][\w.]*))"
_CATEGORICAL = re.compile(rf"C\({_NAME}\)")
_POWER = re.compile(rf"I\({_NAME} (?:\*\*|\^) (?P<power>[2-9])\)")


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `powers` maps a variable written `I(x**2)` to its column and power.

    `categorical` are the columns written `C(x)`, and `bare` those written as they are.
    """

    outcome: str | None
    terms: tuple[Term, ...]
    categorical: frozenset[str]
    bare: frozenset[str]
    powers: dict[str, tuple[str, int]]


def name_of(term: Term) -> str:
    return ":".join(term) or "intercept"


def parents(term: Term) -> list[Term]:
    """Every lower-order term within `term`, the intercept aside, lowest order first."""
    return [part for order in range(1, len(term)) for part in combinations(term, order)]


def with_parents(terms: Iterable[Term]) -> list[Term]:
    return list(dict.fromkeys(part for term in terms for part in (*parents(term), term)))


def is_hierarchical(terms: Iterable[Term]) -> bool:
    present = {tuple(sorted(term)) for term in terms}
    return present.issuperset(with_parents(present))


def parse_terms(text: str) -> tuple[Term, ...]:
    """Expand the right-hand side of a formula, such as `a * b + c`."""
    return parse_formula(text).terms


def parse_formula(text: str) -> Formula:
    """Parse `y ~ a * b + C(c) + I(x**2)`. The outcome is optional; the intercept is implied."""
    left, right = _sides(text)
    categorical: set[str] = set()
    bare: set[str] = set()
    powers: dict[str, tuple[str, int]] = {}

    def variable(factor: Any) -> str:
        if factor.eval_method.value == "lookup":
            bare.add(str(factor.expr))
            return str(factor.expr)
        match = _CATEGORICAL.fullmatch(factor.expr) or _POWER.fullmatch(factor.expr)
        if match is None:
            raise ParameterError(
                f"The formula holds `{factor.expr}`, which is not a column, C(column) or "
                "I(column**power). Make it a column of the data first."
            )
        column = match["quoted"] or match["bare"]
        if match.re is _CATEGORICAL:
            categorical.add(column)
            return column
        name = f"I({column}**{match['power']})"
        powers[name] = (column, int(match["power"]))
        return name

    if "1" not in map(str, right):
        raise ParameterError(
            "Every model has an intercept. Remove `- 1` or `0 +` from the formula."
        )
    terms: dict[frozenset[str], Term] = {}
    for parsed in right:
        if str(parsed) != "1":
            term = tuple(dict.fromkeys(variable(factor) for factor in parsed.factors))
            terms.setdefault(frozenset(term), term)
    outcomes = [variable(factor) for parsed in left for factor in parsed.factors]
    if len(outcomes) > 1:
        raise ParameterError("The formula has more than one outcome. Put one column before `~`.")
    return Formula(
        outcomes[0] if outcomes else None,
        tuple(sorted(terms.values(), key=len)),
        frozenset(categorical),
        frozenset(bare),
        powers,
    )


def _sides(text: str) -> tuple[list[Any], list[Any]]:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    if len(text) > MAX_FORMULA_LENGTH or _crossings(text) > MAX_CROSSED:
        raise ParameterError("The formula is too long or crosses too many variables. Shorten it.")
    try:
        parsed: Any = DefaultFormulaParser(feature_flags={"twosided"}).get_terms(text)
    except (FormulaicError, SyntaxError) as fault:
        reason = str(fault).splitlines()[0]
        raise ParameterError(f"The formula `{text}` cannot be read: {reason}") from None
    if hasattr(parsed, "rhs"):
        return list(parsed.lhs), list(parsed.rhs)
    return [], list(parsed.root)


def _crossings(text: str) -> float:
    """A rough count of the terms in the largest product, so that none is expanded in vain."""
    plain = re.sub(r"I\([^()]*\)", "x", text)
    powers = re.findall(r"\(([^()]*)\)\s*(?:\*\*|\^)\s*(\d{1,2})", plain)
    products = [2.0 ** min(part.count("*"), 99) for part in plain.split("+")]
    return max([*products, *((inner.count("+") + 1.0) ** int(k) / 6 for inner, k in powers)])
