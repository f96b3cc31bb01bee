"""Branches side by side. Only what they stored is read, so their code's age does not matter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from fullcount.errors import ParameterError
from fullcount.workspace.branches import Branch, threshold_of
from fullcount.workspace.folder import Workspace
from fullcount.workspace.pairing import CHOICE, Pair, chosen_line, paired_difference, same_term
from fullcount.workspace.parts import read_table, stored_part
from fullcount.workspace.suppression import hidden_together

DOMAINS_KEPT = 25

_MOVES = ["table", "domain", "before", "after", "change", "relative", "standard_error", "in_errors"]


@dataclass(frozen=True)
class Contrast:
    """One branch against the first. `pair` is None for a command that has no folds.

    `domains` are those that move most: against the larger of the two standard errors, or, without
    errors, relative to their size. Domains that either's report hides are left out.
    """

    branch: str
    terms_gained: list[str]
    terms_lost: list[str]
    pair: Pair | None
    inputs_changed: list[str]
    domains: pd.DataFrame

    def answer(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        pair = self.pair or Pair()
        records = self.domains.to_dict("records")
        given = {name: value for name, value in vars(self).items() if name != "pair"}
        return {
            **given,
            "comparable": pair.difference is not None,
            **asdict(pair),
            "domains": records,
        }


@dataclass(frozen=True)
class Comparison:
    """The `parameters` that differ and the `figures` have a value for each branch."""

    branches: list[Branch]
    parameters: dict[str, list[Any]]
    figures: dict[str, list[Any]]
    contrasts: list[Contrast]
    threshold: int

    def answer(self) -> dict[str, Any]:
        """Return what `--json` prints. The second branch's contrast is also at the top."""
        contrasts = [contrast.answer() for contrast in self.contrasts]
        return {
            "branches": [branch.label for branch in self.branches],
            **{
                key: value
                for key, value in contrasts[0].items()
                if key not in ("branch", "domains")
            },
            "parameters": self.parameters,
            "figures": self.figures,
            "contrasts": contrasts,
        }


def compare_branches(workspace: Workspace, branches: Sequence[Branch]) -> Comparison:
    """Compare each branch with the first."""
    if len(branches) < 2:
        raise ParameterError("Name two branches or more. `fullcount branches` lists them.")
    first, *others = branches
    for other in others:
        if other.command != first.command:
            raise ParameterError(
                f"`{first.name}` was made by `fullcount {first.command}` and `{other.name}` by "
                f"`fullcount {other.command}`. Compare branches of one command."
            )
    settings = _side_by_side([dict(_flat(branch.parameters)) for branch in branches])
    figures = _side_by_side([_figures(workspace, branch) for branch in branches])
    threshold = max(threshold_of(workspace, branch) for branch in branches)
    return Comparison(
        list(branches),
        {key: row for key, row in settings.items() if _differ(row)},
        {name: row for name, row in figures.items() if any(x is not None for x in row)},
        [_contrast(workspace, first, other, threshold) for other in others],
        threshold,
    )


def _flat(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _side_by_side(columns: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for column in columns for key in column)
    return {key: [column.get(key) for column in columns] for key in keys}


def _differ(values: list[Any]) -> bool:
    """An absent setting is the same as an empty one."""
    return any(values) and any(value != values[0] for value in values)


def _figures(workspace: Workspace, branch: Branch) -> dict[str, Any]:
    summary = branch.summary
    if branch.command == "impute":
        scores = summary.get("methods", {}).get(summary.get("method"), {})
        return {
            "method": summary.get("method"),
            **{name: scores.get(name) for name in ("log_loss", "accuracy", "kl")},
            "imputed_records": summary.get("imputed_records"),
        }
    line = chosen_line(workspace, branch)
    model = stored_part(workspace, branch, CHOICE, "finalists", 0, "model") or {}
    spreads = (stored_part(workspace, branch, stage, "spread") for stage in reversed(branch.stages))
    spread = next((found for found in spreads if isinstance(found, dict)), {})
    variance, flagged = line.get("weight_variance"), summary.get("flagged_domains")
    return {
        "model": summary.get("model"),
        "prediction_error": summary.get("prediction_error"),
        "conditional_error": line.get("conditional_error"),
        "parameters": model.get("rank"),
        "log_likelihood": model.get("log_likelihood"),
        "area_sd": model.get("sigma") if model.get("area") else None,
        **{f"{test}_p": p for test, p in (summary.get("goodness_of_fit") or {}).items()},
        "flagged_domains": sum(flagged.values()) if flagged else None,
        "held_out_weight_sd": None if variance is None else variance**0.5,
        "held_out_weight_max": line.get("weight_max"),
        "census_weight_sd": spread.get("standard_deviation"),
        "census_weight_max": spread.get("greatest"),
        **{name: summary.get(name) for name in ("pool", "total", "standard_error")},
    }


def _contrast(workspace: Workspace, first: Branch, other: Branch, threshold: int) -> Contrast:
    before, after = _terms(first), _terms(other)
    if before is None or after is None:
        before = after = []
    folded = first.command in ("select", "impute")
    return Contrast(
        other.label,
        [term for term in after if not any(same_term(term, known) for known in before)],
        [term for term in before if not any(same_term(term, known) for known in after)],
        paired_difference(workspace, first, other) if folded else None,
        [path for path, digest in other.inputs.items() if first.inputs.get(path, digest) != digest],
        _moves(first, other, threshold),
    )


def _terms(branch: Branch) -> list[str] | None:
    """A selection's terms, or the predictors that an imputation's chosen method saw."""
    if branch.command != "impute":
        return branch.summary.get("terms")
    raw = branch.summary.get("method") == "all_in"
    return branch.parameters.get("raw_predictors" if raw else "predictors")


def _moves(first: Branch, other: Branch, threshold: int) -> pd.DataFrame:
    parts, tables = [], [_totals(branch, threshold) for branch in (first, other)]
    for name in (name for name in tables[0] if name in tables[1]):
        before, after = (own[name] for own in tables)
        if before.index.names != after.index.names:
            continue
        before, after = before.align(after, "inner", axis=0)
        change = after["estimate"] - before["estimate"]
        error = np.fmax(before["standard_error"], after["standard_error"])
        columns = [before["estimate"], after["estimate"], change, change / before["estimate"]]
        columns += [error, change / error.where(error > 0)]
        part = pd.concat(columns, axis=1, keys=_MOVES[2:]).replace([np.inf, -np.inf], np.nan)
        part = _largest(part[change.abs() > 1e-9 * before["estimate"].abs()])
        labels = [", ".join(map(str, key)) for key in part.index.to_frame().to_numpy()]
        parts.append(part.assign(table=name, domain=labels)[_MOVES].reset_index(drop=True))
    moves = _largest(pd.concat(parts, ignore_index=True)) if parts else pd.DataFrame(columns=_MOVES)
    return moves.reset_index(drop=True)


def _largest(moves: pd.DataFrame) -> pd.DataFrame:
    return moves.sort_values(["in_errors", "relative"], key=abs, ascending=False).head(DOMAINS_KEPT)


def _totals(branch: Branch, threshold: int) -> dict[str, pd.DataFrame]:
    """Each table's estimates and errors by domain. The domain's columns come before the counts."""
    imputed = branch.command == "impute"
    first, count = ("observed", "estimate") if imputed else ("census", "census")
    tables, counted = {}, dict[bool, dict[str, Any]]()
    for name in branch.tables:
        table = read_table(branch, name)
        if {first, "estimate", "standard_error"} <= set(table) and table.columns[0] != first:
            keys = list(table.columns[: table.columns.get_loc(first)])
            table = table.astype(dict.fromkeys(keys, str))
            tables[name] = table.set_index(keys)[["estimate", "standard_error"]].astype(float)
            counted.setdefault(name.startswith("households:"), {})[name] = table[keys], table[count]
    for units in counted.values():
        for name, hidden in hidden_together(units, threshold, imputed).items():
            tables[name] = tables[name][~hidden]
    return tables
