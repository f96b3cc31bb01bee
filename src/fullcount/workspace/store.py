"""Run a stage, or reuse its stored result. This is the one cache."""

import dataclasses
import inspect
import threading
import time
import typing
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from fullcount import storage, threads
from fullcount.digests import digest, path_digest
from fullcount.errors import DataError, FullcountError, StorageError
from fullcount.paths import exists, files, unreadable
from fullcount.workspace.branches import find_branch
from fullcount.workspace.content import function_version
from fullcount.workspace.folder import Workspace, read_record, settle
from fullcount.workspace.stored import Stored


@dataclass(frozen=True)
class Outcome[Result]:
    """What became of a stage. `inputs` holds the digest of each file that it was given."""

    stored: Stored[Result]
    key: str
    reused: bool
    seconds: float
    inputs: dict[str, str]


def run_stage[Result](
    workspace: Workspace,
    function: Callable[..., Result],
    arguments: Mapping[str, Any],
    starting: Callable[[], None] = lambda: None,
) -> Outcome[Result]:
    """Return `function(**arguments)` as a stored result, calling `starting` if it has to run."""
    began = time.perf_counter()
    inputs: dict[Path, tuple[str, Any]] = {}
    described = {name: _describe(arguments[name], inputs) for name in sorted(arguments)}
    key = digest([function_version(function), described])
    kind = typing.get_type_hints(function, format=Format.FORWARDREF)["return"]
    record = workspace.folder("keys") / f"{key}.json"

    stored: Stored[Result] | None = None
    with suppress(StorageError, KeyError):
        stored = Stored(workspace, str(read_record(record, "keys")["result"]), kind)
    reused = stored is not None and stored.is_whole()
    if stored is None or not reused:
        starting()
        with workspace.scratch() as folder:
            values = map_leaves(dict(arguments), lambda x: x.load() if isinstance(x, Stored) else x)
            if "folder" in inspect.signature(function, annotation_format=Format.STRING).parameters:
                values["folder"] = folder
            with threads.computing():
                result = function(**values)
            for path, before in inputs.items():
                if _state(path) != before:
                    raise changed_input(path)
            storage.write(result, folder)
            stored = Stored(workspace, path_digest(folder), kind)
            _keep(folder, stored)
        workspace.write_record(record, {"stage": function.__qualname__, "result": stored.id})
    digests = {str(path): state[0] for path, state in inputs.items()}
    return Outcome(stored, key, reused, time.perf_counter() - began, digests)


def digest_ahead(parameters: BaseModel, root: Path, branch: str) -> None:
    """Digest, on another core, the branch's last results and the files that the parameters name.

    A fault is left to the stage that meets it.
    """

    def note(value: Any) -> Any:
        if isinstance(value, Path):
            with suppress(DataError):
                _state(value.absolute())
        return value

    def work() -> None:
        with suppress(FullcountError, OSError):
            last = find_branch(workspace := Workspace.open(root), branch)
            for name in last.stages:
                Stored(workspace, last.result_id(name), object).is_whole()
        map_leaves(parameters, note)

    threading.Thread(target=work, daemon=True).start()


def changed_input(path: Path | str) -> DataError:
    """The fault of an input that changed under a run."""
    return DataError(f"{path} changed while the run was using it. Run again once it is complete.")


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the items of nested lists, tuples, dicts and parameter sections."""
    if isinstance(value, dict):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(item, change) for item in value)
    if isinstance(value, BaseModel):
        mapped = {name: map_leaves(item, change) for name, item in value}
        changed = {name: item for name, item in mapped.items() if item != getattr(value, name)}
        return value.model_copy(update=changed) if changed else value
    return change(value)


def _keep(folder: Path, stored: Stored[Any]) -> None:
    """Move a finished folder into place. Another run may have stored the same content first."""
    stored.workspace.folder("results")
    while not settle(folder, stored.folder) and not stored.is_whole():
        with stored.workspace.scratch() as discarded, suppress(FileNotFoundError):
            stored.folder.rename(discarded / "damaged")


def _describe(value: Any, inputs: dict[Path, tuple[str, Any]]) -> Any:
    """Describe an argument by its content, and note the files in it."""
    if isinstance(value, Stored):
        return {"stored": value.digest()}
    if isinstance(value, Path):
        if value not in inputs:
            inputs[value] = _state(value)
        # The name's ending says how a file is read: .csv, .tsv.gz.
        ending = value.suffixes[-2:] if value.suffix.lower() == ".gz" else [value.suffix]
        return {"file": inputs[value][0], "ending": "".join(ending).lower()}
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {"items": [[_describe(part, inputs) for part in item] for item in value.items()]}
    if isinstance(value, list | tuple):
        return [_describe(item, inputs) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A stage takes a {type(value).__name__} only as a stored result.")


def _state(path: Path) -> tuple[str, Any]:
    """An input's digest and time stamps. That a file is absent is for its stage to say."""
    try:
        if not exists(path):
            return "absent", None
        if not path.is_dir() and not path.is_file():
            raise DataError(f"{path} is a pipe or a device. Save its content as a file.")
        stamps = [file.stat().st_mtime_ns for file in files(path)]
        return path_digest(path), stamps
    except OSError as fault:
        raise unreadable(path, fault) from None
