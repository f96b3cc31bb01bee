"""Parts of a branch's stored results, read without the code that made them."""

import json
from typing import Any

from fullcount.formats import check_format
from fullcount.workspace.branches import Branch
from fullcount.workspace.folder import Workspace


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
    except (OSError, ValueError, LookupError, TypeError):
        return None
    check_format(version, folder)
    if not isinstance(part, dict) or set(part) not in ({"table", "levels"}, {"array", "shape"}):
        return part

    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(folder / (part.get("table") or part["array"])) as file:
            table = file.read()
    except (OSError, ValueError):
        return None
    return table.to_pandas() if "table" in part else table[0].to_numpy().reshape(part["shape"])
