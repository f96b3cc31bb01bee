"""References to stored results. A result's id is the digest of its folder's content."""

import dataclasses
import json
import re
import sys
import threading
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from fullcount import storage
from fullcount.digests import digest, path_digest
from fullcount.errors import StorageError
from fullcount.formats import FORMAT_VERSION
from fullcount.workspace.folder import Workspace

MEMORY_LIMIT = 2**30

_loaded: OrderedDict[tuple[Path, Any], tuple[Any, int]] = OrderedDict()
_loading = threading.RLock()


@dataclass(frozen=True)
class Stored[Result]:
    """A stored result, or one field of it. A stage that is given this receives the value."""

    workspace: Workspace
    id: str
    kind: type[Any]
    steps: tuple[str | int, ...] = ()
    task_run: str | None = None

    @property
    def folder(self) -> Path:
        """Where the result's files are."""
        return self.workspace.root / "results" / self.id

    def field(self, *steps: str | int) -> Stored[Any]:
        """Refer to a part, by field names, keys and positions. Only its content then counts."""
        return dataclasses.replace(self, steps=self.steps + steps)

    def is_whole(self) -> bool:
        """Whether the files are all there, as they were written."""
        try:
            return bool(re.fullmatch("[0-9a-f]{32}", self.id)) and self.id == path_digest(
                self.folder
            )
        except OSError:
            return False

    def load(self) -> Result:
        """Return the value. It is shared by the whole process, so never change it."""
        key = (self.folder, self.kind)
        with _loading:
            if key not in _loaded:
                self._require_whole()
                whole = storage.read(self.kind, self.folder)
                _loaded[key] = whole, _size(whole)
            _loaded.move_to_end(key)
            value = _loaded[key][0]
            while len(_loaded) > 1 and sum(size for _, size in _loaded.values()) > MEMORY_LIMIT:
                _loaded.popitem(last=False)
        for step in self.steps:
            listed = isinstance(value, dict | list | tuple)
            value = value[step] if listed else getattr(value, str(step))
        return cast(Result, value)

    def digest(self) -> str:
        """Return the digest of the content that this refers to."""
        self._require_whole()
        if not self.steps:
            return self.id
        index = json.loads((self.folder / storage.INDEX).read_bytes())
        if index["format"] != FORMAT_VERSION:  # the part may have had another name or meaning
            return digest([self.id, *self.steps])
        part = index["result"]
        for step in self.steps:
            part = part[step]
        paths = {path.relative_to(self.folder).as_posix(): path for path in self.folder.rglob("*")}

        def with_files(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: with_files(item) for key, item in value.items()}
            if isinstance(value, list):
                return [with_files(item) for item in value]
            if isinstance(value, str) and value in paths:
                # A table's number depends on the fields before it, so it does not count.
                return [re.sub(r"^\d{3,}-", "", value), path_digest(paths[value])]
            return value

        return digest(with_files(part))

    def _require_whole(self) -> None:
        if not self.is_whole():
            raise StorageError(
                f"The stored result {self.folder} is missing or damaged. "
                "Run the branch that made it again."
            )


def _size(value: Any) -> int:
    if isinstance(value, pd.DataFrame):
        # Asking each column takes longer than reading a small table.
        return 16 * value.size if value.size < 100_000 else int(value.memory_usage().sum())
    if isinstance(value, np.ndarray):
        return value.nbytes
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        value = list(value.values())
    parts = value if isinstance(value, list | tuple) else ()
    return sys.getsizeof(value) + sum(map(_size, parts))
