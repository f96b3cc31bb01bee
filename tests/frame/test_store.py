import errno
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from fullcount import digests, paths, storage
from fullcount.errors import DataError, FullcountError, ParameterError, StorageError
from fullcount.params.section import Section
from fullcount.workspace import content, stored
from fullcount.workspace.folder import Workspace
from fullcount.workspace.store import run_stage
from fullcount.workspace.stored import Stored
from fullcount.workspace.withheld import guarded


class Source(Section):
    file: Path
    note: str = ""


@dataclass(frozen=True)
class Words:
    note: pd.DataFrame | None
    frame: pd.DataFrame
    copy: Path


def load(source: Source, folder: Path) -> Words:
    words = " ".join(file.read_text() for file in paths.files(source.file)).split()
    (folder / "copy.txt").write_text(" ".join(words))
    note = pd.DataFrame({"note": [source.note]}) if source.note else None
    return Words(note, pd.DataFrame({"word": words}), folder / "copy.txt")


def identity(parts) -> str:
    return repr(parts)


def rewrite(file: Path) -> int:
    file.write_text("x y z")
    return 1


def fill_disk(folder: Path) -> int:
    (folder / "half").write_text("half")
    raise OSError(errno.ENOSPC, "full", str(folder / "half"))


def by_number() -> Mapping[int, Sequence[Source]]:
    return {1: [Source(file=Path("a"))]}


@pytest.fixture
def workspace(tmp_path):
    return Workspace.create(tmp_path / "workspace")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "words.txt").write_text("a b c")
    return tmp_path / "words.txt"


def loaded(workspace, file, **settings):
    return run_stage(workspace, load, {"source": Source(file=file, **settings)})


def test_a_file_counts_by_content_and_ending_not_by_name(workspace, file):
    assert not loaded(workspace, file).reused
    assert loaded(workspace, shutil.copy(file, file.with_name("other.v2.txt"))).reused
    assert not loaded(workspace, shutil.copy(file, file.with_suffix(".tsv"))).reused
    assert not loaded(workspace, file, note="another parameter").reused


@pytest.mark.parametrize("tick", [0, 10**12])
def test_an_edit_that_keeps_size_and_time_is_noticed(workspace, file, monkeypatch, tick):
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", tick)
    loaded(workspace, file)
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("a b d")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert loaded(workspace, file).stored.load().frame["word"].tolist() == ["a", "b", "d"]


def test_a_folder_counts_by_all_its_files(workspace, tmp_path):
    (parts := tmp_path / "parts" / "region=1").mkdir(parents=True)
    (parts / "a.txt").write_text("a")
    loaded(workspace, parts.parent)
    assert loaded(workspace, parts.parent).reused
    (parts / "b.txt").write_text("b")
    assert len(loaded(workspace, parts.parent).stored.load().frame) == 2
    parts.rename(parts.with_name("region=2"))
    assert not loaded(workspace, parts.parent).reused


def test_the_same_result_from_new_inputs_invalidates_nothing(workspace, file):
    def later():
        nested = {"all": [loaded(workspace, file).stored]}
        return run_stage(workspace, identity, {"parts": nested})

    assert "Words(" in later().stored.load()
    file.write_text("a   b   c\n")
    assert later().reused
    file.write_text("a b")
    assert not later().reused


@pytest.mark.parametrize("field", ["frame", "copy"])
def test_a_field_counts_by_its_own_content(workspace, file, field):
    def later(**settings):
        part = loaded(workspace, file, **settings).stored.field(field)
        return run_stage(workspace, identity, {"parts": part})

    later()
    assert later(note="a table before it").reused
    file.write_text("a b e")
    assert not later().reused


def test_values_that_look_alike_have_different_keys(workspace):
    values = [1, 1.0, True, "1", [1], {"1": 1}, {1: 1}, {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert len({run_stage(workspace, identity, {"parts": x}).key for x in values}) == len(values)


def test_new_code_runs_again_but_an_old_result_loads_by_id(workspace, file, monkeypatch):
    id = loaded(workspace, file).stored.id
    monkeypatch.setattr(content, "code_version", lambda: "next")
    content.function_version.cache_clear()
    assert len(Stored(workspace, id, Words).load().frame) == 3
    assert not loaded(workspace, file).reused
    content.function_version.cache_clear()


@pytest.mark.parametrize(
    "pattern", ["results/*/*.parquet", "results/*/*.txt", "*/*/*.json", "k*/*"]
)
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"{")])
def test_damage_is_noticed_and_repaired(workspace, file, pattern, damage):
    first = loaded(workspace, file).stored
    damage(next(workspace.root.glob(pattern)))
    again = loaded(workspace, file)
    assert not again.reused
    assert again.stored.id == first.id
    assert again.stored.load().copy.read_text() == "a b c"


def test_a_damaged_result_is_never_loaded(workspace, file):
    result = loaded(workspace, file).stored
    (result.folder / "copy.txt").write_text("a b x")
    with pytest.raises(StorageError, match="missing or damaged"):
        result.load()


def test_an_input_that_changes_during_its_stage_stores_nothing(workspace, file):
    with pytest.raises(DataError, match="changed while"):
        run_stage(workspace, rewrite, {"file": file})
    assert not list(workspace.root.glob("*/*"))


def test_a_full_disk_is_named_and_leaves_nothing(workspace):
    with pytest.raises(FullcountError, match="No space left"):
        guarded(lambda: run_stage(workspace, fill_disk, {}), "stage", workspace.root)
    assert not list(workspace.root.glob("*/*"))


def test_what_cannot_be_keyed_is_refused(workspace):
    with pytest.raises(TypeError, match="only as a stored result"):
        run_stage(workspace, identity, {"parts": pd.DataFrame()})
    with pytest.raises(TypeError, match="top level"):
        run_stage(workspace, lambda: 1, {})


def test_abstract_annotations_and_number_keys_come_back(workspace):
    assert run_stage(workspace, by_number, {}).stored.load() == {1: (Source(file=Path("a")),)}


def test_runs_that_race_agree_and_read_a_result_once(workspace, file, monkeypatch):
    reads, read = [], storage.read
    monkeypatch.setattr(storage, "read", lambda *given: reads.append(1) or read(*given))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: loaded(workspace, file).stored.load(), range(8)))
    assert all(result is results[0] for result in results)
    assert len(reads) == len(list(workspace.root.glob("results/*"))) == 1


def test_memory_is_bounded(workspace, file, monkeypatch):
    monkeypatch.setattr(stored, "MEMORY_LIMIT", 1)
    first = loaded(workspace, file).stored
    value = first.load()
    loaded(workspace, file, note="other").stored.load()
    assert first.load() is not value


def test_a_moved_workspace_reuses_and_is_closed_to_others(workspace, file, tmp_path):
    loaded(workspace, file)
    moved = Workspace.open(workspace.root.rename(tmp_path / "moved"))
    again = loaded(moved, file)
    assert again.reused
    assert again.stored.load().copy.is_relative_to(moved.root)
    assert not any(p.stat().st_mode & stat.S_IRWXO for p in (moved.root, *moved.root.rglob("*")))


def test_only_old_scratch_folders_are_swept(workspace):
    old, new = (workspace.folder("scratch", letter * 32) for letter in "ab")
    os.utime(old, (0, 0))
    Workspace.create(workspace.root)
    assert (old.exists(), new.exists()) == (False, True)


def test_a_missing_or_newer_workspace_is_refused(workspace, tmp_path):
    with pytest.raises(ParameterError, match="no workspace"):
        Workspace.open(tmp_path / "elsewhere")
    (workspace.root / "workspace.json").write_text('{"format": 99}')
    with pytest.raises(StorageError, match="Upgrade"):
        Workspace.create(workspace.root)


def doubled(number: OnlyForTheTypeChecker) -> int:  # noqa: F821
    return 2 * number


def test_only_a_stages_return_annotation_must_name_something(tmp_path):
    assert run_stage(Workspace.create(tmp_path), doubled, {"number": 2}).stored.load() == 4
