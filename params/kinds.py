"""The kinds of parameter file, each named after its command."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from fullcount.errors import ParameterError
from fullcount.params.loading import load_parameters, read_tree
from fullcount.params.section import Section

KINDS = {
    "select": "alternatives.SelectionFile",
    "estimate": "estimation.Estimate",
    "impute": "imputation.Imputation",
    "accuracy": "accuracy.Accuracy",
    "augment": "augmentation.Augmentation",
    "production": "production.Production",
    "simulate": "simulation.Country",
}


def model_of(kind: str) -> type[Section]:
    """Return the model of a command's parameters."""
    if kind not in KINDS:
        raise ParameterError(f"`{kind}` has no parameter file. Name one of: {', '.join(KINDS)}.")
    module, _, name = KINDS[kind].partition(".")
    model: type[Section] = getattr(import_module(f"fullcount.params.{module}"), name)
    return model


def kind_of(file: Path) -> str:
    """Return the command that knows most of the file's keys, so that a misspelt one is no bar."""
    tree = read_tree(file)
    known = {kind: _known(tree, model_of(kind)) for kind in KINDS}
    best = [kind for kind in KINDS if known[kind] == max(known.values())]
    if len(best) > 1:
        raise ParameterError(
            f"The keys of {file} do not show which command it is for ({', '.join(best)}). Add "
            "those that the command requires; `fullcount init` writes a file to start from."
        )
    return best[0]


def read_any(
    kind: str,
    file: Path,
    overrides: Sequence[str] = (),
    base: Mapping[str, Any] | None = None,
) -> tuple[Any, dict[str, Any]]:
    """Return a file's parameters as its command reads them, and its alternatives by name."""
    if kind == "select":
        from fullcount.params.alternatives import read_selection

        return read_selection(file, overrides, base)
    if kind == "production":
        from fullcount.params.production import read_production

        return read_production(file, overrides), {}
    return load_parameters(model_of(kind), file, overrides, base), {}


def _known(tree: Any, model: Any) -> int:
    if not isinstance(tree, dict) or not hasattr(model, "model_fields"):
        return 0
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    return sum(1 + _known(tree[key], fields[key]) for key in tree if key in fields)
