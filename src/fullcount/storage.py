"""Frozen results as JSON and Parquet files, written once for every stage.

A result is a dataclass. Its annotations say how to read it back, so nothing stored names code to
run. A field may be a JSON scalar, a data frame, an array, a `Path` to a file in the same folder,
a pydantic model, a dataclass, a tuple, list or dict of these, or one of these or None.
A field added later needs a default, which older files then take. Any other change needs a step in
`formats.UPGRADES`.
"""

import dataclasses
import json
import types
import typing
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fullcount.errors import StorageError
from fullcount.formats import FORMAT_VERSION, check_format, upgraded

INDEX = "result.json"


def write(result: object, folder: Path) -> None:
    """Write `result` into `folder`, which exists."""
    numbers = count()

    def table(name: str, content: pa.Table) -> str:
        file = f"{next(numbers):03d}-{name}.parquet"
        pq.write_table(content, folder / file)
        return file

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, pd.DataFrame):
            # Parquet keeps only the categories that occur, and declared levels must survive.
            levels = {
                column: values.cat.categories.tolist()
                for column, values in value.items()
                if isinstance(values.dtype, pd.CategoricalDtype)
            }
            return {"table": table(name, pa.Table.from_pandas(value)), "levels": levels}
        if isinstance(value, np.ndarray):
            return {"array": table(name, pa.table({"value": value.ravel()})), "shape": value.shape}
        if isinstance(value, Path):
            return value.relative_to(folder).as_posix()
        if dataclasses.is_dataclass(value):
            fields = dataclasses.fields(value)
            return {field.name: encode(getattr(value, field.name), field.name) for field in fields}
        if hasattr(value, "model_dump"):
            return value.model_dump(mode="json")
        if isinstance(value, dict):
            return {key: encode(item, name) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [encode(item, name) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    index = {"format": FORMAT_VERSION, "result": encode(result, "result")}
    (folder / INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")


def read[Result](kind: type[Result], folder: Path) -> Result:
    """Read the result of type `kind` that `write` left in `folder`."""
    try:
        index = json.loads((folder / INDEX).read_text(encoding="utf-8"))
        check_format(index["format"], folder)
        return typing.cast(Result, _decode(kind, index["result"], folder, index["format"]))
    except StorageError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as fault:
        raise StorageError(
            f"{folder} does not hold a whole {kind.__name__} ({type(fault).__name__}). "
            "Run the step that made it again."
        ) from None


_annotations = cache(typing.get_type_hints)


def _inside(folder: Path, name: str) -> Path:
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise StorageError(f"{folder / INDEX} names a file outside its folder. Make it again.")
    return folder / name


def _table(folder: Path, name: str) -> pa.Table:
    with pq.ParquetFile(_inside(folder, name)) as file:
        return file.read()


def _decode(kind: Any, value: Any, folder: Path, version: int) -> Any:
    decode = partial(_decode, folder=folder, version=version)
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        others = [part for part in parts if part is not types.NoneType]
        if len(others) == 1:
            return decode(others[0], value)
        if isinstance(value, dict):
            raise NotImplementedError(f"A stored field cannot be read back as {kind}.")
        return value
    if origin is pd.DataFrame:
        frame = _table(folder, value["table"]).to_pandas()
        for column, levels in value["levels"].items():
            frame[column] = frame[column].astype("category").cat.set_categories(levels)
        return frame
    if origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray":
        flat = _table(folder, value["array"])["value"].to_numpy()
        return flat.reshape(value["shape"]).copy()
    if origin is Path:
        return _inside(folder, value)
    if isinstance(origin, type) and dataclasses.is_dataclass(origin):
        hints, value = _annotations(origin), upgraded(origin.__name__, value, version)
        return origin(**{name: decode(hints[name], item) for name, item in value.items()})
    if hasattr(origin, "model_validate"):
        return origin.model_validate(upgraded(origin.__name__, value, version))
    if origin in (dict, Mapping):
        name = parts[0] if parts[0] in (int, float) else str
        return {name(key): decode(parts[1], item) for key, item in value.items()}
    if origin is tuple and parts[-1] is not Ellipsis:
        return tuple(decode(part, item) for part, item in zip(parts, value, strict=True))
    if origin in (list, tuple, Sequence):
        items = [decode(parts[0], item) for item in value]
        return items if origin is list else tuple(items)
    return value
