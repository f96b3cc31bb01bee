"""Parts of a branch's stored results, read without the code that made them."""

import json
from typing import Any

from fullcount.errors import StorageError
from fullcount.formats import check_format
from fullcount.workspace.branches import Branch
from fullcount.workspace.folder import Workspace


def read_table(branch: Branch, name: str) -> Any:
    """Return one of a branch's tables as a data frame, with nothing hidden."""
    import pyarrow.parquet as pq

    file = branch.folder / branch.tables[name]
    try:
        with pq.ParquetFile(file) as source:
            return source.read().to_pandas()
    except OSError, ValueError:
        raise StorageError(f"{file} is missing or damaged. Run the branch again.") from None


def stored_part(workspace: Workspace, branch: Branch, stage: str, *steps: str | int) -> Any:
    """Return a field, key or position of a stage's result, or None if there is no such part.

    A table or an array comes as such, and anything else as the JSON that was stored.
    """
    if stage not in branch.stages:
        return None
    folder = workspace.root / "results" / branch.result_id(stage)
    try:
        index = json.loads((folder / "result.json").read_bytes())
        version, part = index["format"], index["result"]
        for step in steps:
            part = part[step]
    except OSError, ValueError, LookupError, TypeError:
        return None
    check_format(version, folder)
    if not isinstance(part, dict) or set(part) not in ({"table", "levels"}, {"array", "shape"}):
        return part

    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(folder / (part.get("table") or part["array"])) as file:
            table = file.read()
    except OSError, ValueError:
        return None
    return table.to_pandas() if "table" in part else table[0].to_numpy().reshape(part["shape"])
