"""Merges as parameters. One that names a rare level stays in the workspace, under a random id."""

import uuid
from pathlib import Path
from typing import Any

from fullcount.errors import DamagedError, ParameterError
from fullcount.params.data import Variable
from fullcount.params.selection import Selection
from fullcount.selection.merging import joined
from fullcount.selection.sample import Merges
from fullcount.workspace.folder import Workspace, read_record
from fullcount.workspace.pool import as_parameters


def merge_override(
    workspace: Workspace, parameters: Selection, merges: Merges, withheld: bool
) -> dict[str, Any]:
    """Return the change of parameters that applies the merges, and names no `withheld` level."""
    if not withheld:
        return as_parameters(merges)
    files = sorted(workspace.folder("merges").glob("*.json"))
    id = next((file.stem for file in files if _holds(file, merges)), None)
    if id is None:
        id = uuid.uuid4().hex[:12]
        workspace.write_record(workspace.folder("merges") / f"{id}.json", {"merges": merges})
    return {"revision": {"merges": list(dict.fromkeys([*parameters.revision.merges, id]))}}


def _holds(file: Path, merges: Merges) -> bool:
    try:
        return bool(read_record(file, "merges")["merges"] == merges)
    except DamagedError:
        return False


def with_merges(workspace: Workspace, parameters: Selection) -> Selection:
    """Write out the merges that `revision.merges` refers to. Give the result to stages alone."""
    variables = dict(parameters.variables)
    for id in parameters.revision.merges:
        file = workspace.root / "merges" / f"{id}.json"
        if not file.is_file():
            raise ParameterError(
                f"`revision.merges` has `{id}`, but there is no {file}. Use the workspace in which "
                "it was made, or copy that file from there."
            )
        for name, groups in read_record(file, "merges")["merges"].items():
            variable = variables.get(name, Variable())
            merge = joined({name: variable.merge}, {name: groups})[name]
            variables[name] = variable.model_copy(update={"merge": merge})
    return parameters.model_copy(update={"variables": variables})
