"""The difference between two branches' prediction errors, fold by fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fullcount.arrays import Floats
from fullcount.errors import InputError
from fullcount.workspace.branches import Branch
from fullcount.workspace.folder import Workspace
from fullcount.workspace.parts import stored_part

SURVEY, EFFECTS, CHOICE = "stage-2-survey", "stage-3-main-effects", "stage-5-choice"


@dataclass(frozen=True)
class Pair:
    """The second branch's error less the first's. Without a `difference`, `note` says why."""

    difference: float | None = None
    standard_error: float | None = None
    note: str = ""


@dataclass(frozen=True)
class _Folds:
    """What was predicted, each row's fold and weight, and each fold's error per record."""

    outcome: Any
    folds: Any
    weights: Floats
    errors: Floats


def same_term(one: str, other: str) -> bool:
    """Whether two terms have the same variables, in any order."""
    return set(one.split(":")) == set(other.split(":"))


def chosen_line(workspace: Workspace, branch: Branch) -> dict[str, Any]:
    """The cross-validation's figures for the model that a selection chose, if it has any."""
    best = stored_part(workspace, branch, CHOICE, "finalists", 0)
    table = stored_part(workspace, branch, CHOICE, "comparison")
    for line in () if best is None or table is None else table.to_dict("records"):
        if [line.get(key) for key in ("setting", "model", "pruned")] == [
            best.get(key) for key in ("setting", "kind", "pruned")
        ]:
            return dict(line)
    return {}


def paired_difference(workspace: Workspace, first: Branch, second: Branch) -> Pair:
    """Pair the folds of two selections or two imputations, if they have the same rows and folds."""
    read = _imputation if first.command == "impute" else _selection
    a, b = read(workspace, first), read(workspace, second)
    if a is None or b is None:
        return Pair(note=f"{(second if a else first).label} has no stored cross-validation")
    if len(a.outcome) != len(b.outcome):
        return Pair(note=f"they model other rows ({len(a.outcome):,} and {len(b.outcome):,})")
    if not np.array_equal(a.outcome, b.outcome):
        return Pair(note="they model other rows, or another outcome")
    if not np.array_equal(a.folds, b.folds):
        return Pair(note="they have other folds")
    differences, note = b.errors - a.errors, ""
    if not np.allclose(a.weights / a.weights.sum(), b.weights / b.weights.sum(), 1e-9, 0):
        shift = None if first.command == "impute" else _reweighting(workspace, first, a, b)
        if shift is None:
            return Pair(note="they weight the rows differently")
        differences = differences - shift
        note = "their fits weight the rows differently, and the difference allows for that"
    sizes = None if first.command == "impute" else np.bincount(b.folds, b.weights)
    error = differences.std(ddof=1) / np.sqrt(len(differences))
    return Pair(float(np.average(differences, weights=sizes)), float(error), note)


def _selection(workspace: Workspace, branch: Branch) -> _Folds | None:
    line, folds = chosen_line(workspace, branch), stored_part(workspace, branch, EFFECTS, "folds")
    frame, outcome = (stored_part(workspace, branch, SURVEY, part) for part in ("frame", "outcome"))
    if "fold_1" not in line or folds is None or frame is None:
        return None
    weights = stored_part(workspace, branch, EFFECTS, "coding", "weights")
    errors = np.array([line[f"fold_{number + 1}"] for number in range(folds.max() + 1)])
    weights = np.ones(len(folds)) if weights is None else weights
    return _Folds(frame[outcome].to_numpy(), folds, weights, errors)


def _imputation(workspace: Workspace, branch: Branch) -> _Folds | None:
    scores = stored_part(workspace, branch, "choice", "folds")
    target, weights = (
        stored_part(workspace, branch, "records", "sample", part)
        for part in ("target", "design_weight")
    )
    if scores is None or target is None or weights is None:
        return None
    scores = scores[scores["method"] == branch.summary["method"]].sort_values("fold")
    folds = np.zeros(len(target), dtype=np.int64)
    for place, number in enumerate(scores["fold"]):
        if (rows := stored_part(workspace, branch, f"fold-{number}", "rows")) is None:
            return None
        folds[rows] = place
    # Classes are numbered as they first occur, so that their names and order do not count.
    _, first, classes = np.unique(target, return_index=True, return_inverse=True)
    return _Folds(first[classes], folds, weights, scores["log_loss"].to_numpy())


def _reweighting(workspace: Workspace, first: Branch, a: _Folds, b: _Folds) -> Floats | None:
    """How far each fold's error under the first model moves with the second's weights alone.

    The fitting weights depend on the forced variables, and a change of weights can move the error
    by more than a change of model does.
    """
    from fullcount.models.model import load

    try:
        model = load(first.folder / first.files["model_file"])
        chances = model.predict(stored_part(workspace, first, SURVEY, "frame"))
    except InputError, KeyError, OSError:
        return None
    losses = -2 * np.log(np.where(a.outcome == 1, chances, 1 - chances))
    before, after = (
        np.bincount(a.folds, weights * losses) / np.bincount(a.folds, weights)
        for weights in (a.weights, b.weights)
    )
    return np.asarray(after - before)
