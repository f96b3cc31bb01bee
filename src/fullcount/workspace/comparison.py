"""Branches side by side. Only what they stored is read, so their code's age does not matter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from fullcount.errors import ParameterError, StorageError
from fullcount.params.data import DISCLOSURE_THRESHOLD
from fullcount.workspace.branches import Branch
from fullcount.workspace.folder import Workspace
from fullcount.workspace.pairing import CHOICE, Pair, chosen_line, paired_difference, same_term
from fullcount.workspace.parts import stored_part

DOMAINS_KEPT = 25

_MOVES = ["table", "domain", "before", "after", "change", "relative", "standard_error", "in_errors"]


@dataclass(frozen=True)
class Contrast:
    """One branch against the first. `pair` is None for a command that has no folds.

    `domains` are those that move most: against the larger of the two standard errors, or, without
    errors, relative to their size. Domains with too few records to name are left out.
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
    threshold = max(threshold_of(branch) for branch in branches)
    return Comparison(
        list(branches),
        {key: row for key, row in settings.items() if _differ(row)},
        {name: row for name, row in figures.items() if any(x is not None for x in row)},
        [_contrast(workspace, first, other, threshold) for other in others],
    )


def threshold_of(branch: Branch) -> int:
    """The disclosure threshold under which a branch was run."""
    flat = dict(_flat(branch.parameters))
    keys = ("disclosure_threshold", "data.disclosure_threshold")
    return int(next((flat[key] for key in keys if key in flat), DISCLOSURE_THRESHOLD))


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
    parts = []
    for name in (name for name in first.tables if name in other.tables):
        before, after = (_totals(branch, name, threshold) for branch in (first, other))
        if before is None or after is None or before.index.names != after.index.names:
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


def _totals(branch: Branch, name: str, threshold: int) -> pd.DataFrame | None:
    """A table's estimates and errors by domain. The domain's columns come before the counts."""
    file = branch.folder / branch.tables[name]
    try:
        with pq.ParquetFile(file) as source:
            table = source.read().to_pandas()
    except (OSError, ValueError):
        raise StorageError(f"{file} is missing or damaged. Run the branch again.") from None
    counts = ["observed", "imputed"] if branch.command == "impute" else ["census"]
    if not {*counts, "estimate", "standard_error"} <= set(table):
        return None
    keys = list(table.columns[: table.columns.get_loc(counts[0])])
    if not keys:
        return None
    table = table[table[counts].sum(axis=1) >= threshold].astype(dict.fromkeys(keys, str))
    return table.set_index(keys)[["estimate", "standard_error"]].astype(float)
