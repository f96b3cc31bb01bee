import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fullcount import formats, storage
from fullcount.arrays import Floats
from fullcount.errors import StorageError
from fullcount.params.search import Checks


@dataclass(frozen=True)
class Inner:
    matrix: Floats
    pair: tuple[str, float]


@dataclass(frozen=True)
class Outer:
    table: pd.DataFrame
    inner: dict[str, tuple[Inner, ...]]
    file: Path
    checks: Checks | None
    added_later: int = 7


@pytest.fixture
def stored(tmp_path):
    codes = pd.Categorical(["01", "NA"], categories=["NA", "unused", "01"], ordered=True)
    result = Outer(
        pd.DataFrame({"code": codes, "x": [0.1, np.nan]}),
        {"a": (Inner(np.arange(6.0).reshape(2, 3), ("b", float("inf"))),)},
        tmp_path / "weights.parquet",
        Checks(max_coefficient=3),
    )
    storage.write(result, tmp_path)
    return result


def test_a_result_comes_back_as_it_was_after_a_move(stored, tmp_path):
    moved = tmp_path.rename(tmp_path.with_name(tmp_path.name + "-moved"))
    back = storage.read(Outer, moved)
    pd.testing.assert_frame_equal(back.table, stored.table)
    np.testing.assert_array_equal(back.inner["a"][0].matrix, stored.inner["a"][0].matrix)
    assert back.inner["a"][0].pair == ("b", float("inf"))
    assert back.file == moved / "weights.parquet"
    assert back.checks == stored.checks


def edit_index(folder, change):
    index = json.loads((folder / storage.INDEX).read_text())
    change(index)
    (folder / storage.INDEX).write_text(json.dumps(index))


def test_a_field_that_an_older_file_lacks_takes_its_default(stored, tmp_path):
    edit_index(tmp_path, lambda index: index["result"].pop("added_later"))
    assert storage.read(Outer, tmp_path).added_later == 7


def test_a_newer_format_is_refused(stored, tmp_path):
    edit_index(tmp_path, lambda index: index.update(format=storage.FORMAT_VERSION + 1))
    with pytest.raises(StorageError, match="Upgrade fullcount"):
        storage.read(Outer, tmp_path)


def test_a_truncated_table_is_refused(stored, tmp_path):
    next(tmp_path.glob("*table.parquet")).write_bytes(b"PAR1")
    with pytest.raises(StorageError, match="does not hold a whole"):
        storage.read(Outer, tmp_path)


def test_an_upgrade_carries_a_changed_field_or_key_into_a_later_format(
    stored, tmp_path, monkeypatch
):
    def as_it_once_was(index):
        result = index["result"]
        result["removed"], result["frame"] = 1, result.pop("table")
        result["checks"]["largest"] = result["checks"].pop("max_coefficient")

    def outer(old):
        return {"table": old.pop("frame")} | {key: old[key] for key in old.keys() - {"removed"}}

    def checks(old):
        return {"max_coefficient": old.pop("largest")} | old

    edit_index(tmp_path, as_it_once_was)
    version = formats.FORMAT_VERSION
    monkeypatch.setattr(formats, "FORMAT_VERSION", version + 2)
    for name, step, upgrade in (("Outer", version, outer), ("Checks", version + 1, checks)):
        with pytest.raises(StorageError):  # nothing stored is dropped unasked
            storage.read(Outer, tmp_path)
        monkeypatch.setitem(formats.UPGRADES, (name, step), upgrade)
    back = storage.read(Outer, tmp_path)
    assert back.checks == stored.checks and back.table.equals(stored.table)
