"""Make a release's results again from its manifest alone, and compare them with it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fullcount.errors import DataError
from fullcount.flows.accuracy import accuracy
from fullcount.flows.estimate import estimate
from fullcount.flows.frame import flow
from fullcount.flows.impute import impute
from fullcount.flows.select import select
from fullcount.params.accuracy import Accuracy
from fullcount.params.estimation import Estimate
from fullcount.params.imputation import Imputation
from fullcount.params.production import Exercises
from fullcount.params.selection import Selection
from fullcount.workspace.content import code_version
from fullcount.workspace.folder import DEFAULT_WORKSPACE, Workspace
from fullcount.workspace.releases import Manifest, Part

_FLOWS: dict[str, tuple[Any, Any]] = {
    "select": (select, Selection),
    "estimate": (estimate, Estimate),
    "impute": (impute, Imputation),
    "accuracy": (accuracy, Accuracy),
}


@dataclass(frozen=True)
class Reproduced:
    """The branches that were made, by role, and the Parquet files that were compared or differ."""

    branches: dict[str, str]
    compared: list[str]
    different: list[str]


@flow
def reproduce(file: Path, workspace: Path = DEFAULT_WORKSPACE) -> Reproduced:
    """Run each part of a release again. A frozen or named model is used if it is at hand."""
    manifest, store = Manifest.read(file), Workspace.create(workspace)
    labels = {
        role: part.branch
        for role, part in manifest.parts.items()
        if part.source in ("frozen", "named") and part.find(store)
    }
    wanted = {role: part for role, part in manifest.parts.items() if role not in labels}
    if changed := sorted({name for part in wanted.values() for name in part.changed_inputs()}):
        raise DataError(
            f"{file} was made from other content of {', '.join(changed)}. "
            "Put back the files whose digests it gives."
        )
    if any(part.versions["code"] != code_version() for part in wanted.values()):
        logging.getLogger(__name__).warning("The release was made with other versions of the code.")
    compared, different = [], []
    for role, part in wanted.items():
        make, model = _FLOWS[part.command]
        settings = model.model_validate(_pointed_at(labels, part))
        again = Part.of(make(settings, store.root, f"reproduced-{manifest.name}-{role}"), "run")
        labels[role] = again.branch
        for name in (name for name in part.outputs if name.endswith(".parquet")):
            compared.append(f"{role}/{name}")
            if again.outputs.get(name) != part.outputs[name]:
                different.append(compared[-1])
    return Reproduced(labels, compared, different)


def _pointed_at(labels: dict[str, str], part: Part) -> dict[str, Any]:
    """Return a part's parameters, to run here on the branches just made."""
    given = {key: value for key, value in part.parameters.items() if key != "runner"}
    if part.command == "estimate":
        return given | {role: labels.get(role) for role in Exercises.model_fields}
    if part.command == "accuracy":
        return given | {"data": given["data"] | {"imputation": labels["imputation"]}}
    return given
