"""After any fault, each command gives the uninterrupted answer and has lost no finished result."""

import errno
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from itertools import count
from pathlib import Path
from threading import current_thread, main_thread

import httpx
import pandas as pd
import pytest
import yaml
from marked_records import write_marked

import fullcount as fc
from fullcount.digests import path_digest
from fullcount.errors import FullcountError, StorageError
from fullcount.workspace import branches, store
from fullcount.workspace.exports import write_tables
from fullcount.workspace.folder import Workspace, settle
from fullcount.workspace.withheld import guarded

pytestmark = pytest.mark.xdist_group("recovery")
EXAMPLES = Path(str(files("fullcount.params") / "examples"))
QUICK = {
    "select": {"domains": [], "routes": {"lasso": False}},
    "impute": {"domains": []},
    "release": {"estimate": {"domains": [["area"]], "variance": {"replicates": 10}}},
}


@pytest.fixture(scope="module", autouse=True)
def undrawn():
    """Drawing takes most of the time of runs this small."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fullcount.reports.drawing.draw", lambda *_: "<svg></svg>\n")
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_marked(tmp_path_factory.mktemp("recovery"))
    for name, changes in QUICK.items():
        file = folder / f"{name}.yaml"
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changes))
    return folder


@pytest.fixture(scope="module")
def commands(folder):
    """A production run is a selection, an estimate, an imputation and its accuracy."""
    return {
        "production": ["production", folder / "release.yaml"],
        "accuracy": ["accuracy", EXAMPLES / "accuracy.yaml", "--set", "standards.replicates=50"],
        "augment": ["augment", EXAMPLES / "augment.yaml", "--set", "replicates=20"],
    }


def figures(done):
    """The digest of every table and file of records that a run has published."""
    assert done.status == 0, done.stderr
    home = Path(done.json["report"]).parent
    found = {f.relative_to(home): path_digest(f) for f in home.rglob("*.parquet")}
    assert found
    return found


@pytest.fixture(scope="module")
def uninterrupted(cli, commands, folder):
    given = ["--workspace", folder / "whole", "--json"]
    return {name: figures(cli(*command, *given)) for name, command in commands.items()}


@pytest.fixture
def copy(uninterrupted, folder, tmp_path):
    return Path(shutil.copytree(folder / "whole", tmp_path / "copy"))


def finished(workspace):
    return {home: path_digest(home) for home in workspace.glob("branches/*/*")}


@pytest.mark.parametrize(("name", "steps"), [("production", 28), ("accuracy", 2), ("augment", 2)])
def test_runs_that_keep_being_stopped_reach_the_same_answer(
    cli, commands, uninterrupted, tmp_path, monkeypatch, name, steps
):
    """Each run stores a few more results, then meets a full disk or Ctrl-C in turn."""
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    workspace, kept, stops = tmp_path / "w", {}, 0

    def failing(scratch, target):
        if next(stored) == steps:
            raise KeyboardInterrupt if stops % 2 and current_thread() is main_thread() else full
        return settle(scratch, target)

    for module in (store, branches):
        monkeypatch.setattr(module, "settle", failing)
    for stops in range(30):
        stored = count()
        done = cli(*commands[name], "--workspace", workspace, "--json")
        assert kept.items() <= (kept := finished(workspace)).items()
        for branch in branches.list_branches(Workspace.open(workspace), every_version=True):
            assert all((branch.folder / file).stat().st_size for file in branch.tables.values())
            assert branch.report.read_text().endswith("</html>")
        if not done.status:
            break
        assert done.status == 130 or "No space left" in done.json["error"]
        assert not list(workspace.glob(f"branches/{name}/*")), stops
    assert stops > 1 and figures(done) == uninterrupted[name]
    assert not list(workspace.glob("scratch/*"))


def test_damage_to_anything_stored_is_made_good(cli, commands, uninterrupted, copy):
    for number, file in enumerate(sorted(filter(Path.is_file, copy.rglob("*")))):
        if number % 23 == 0:
            file.unlink()
        elif number % 23 == 1 or file.name == "manifest.json":
            os.truncate(file, file.stat().st_size // 2)
    given = ["--workspace", copy, "--json"]
    (copy / "branches/production/1/manifest.json").write_text("{")
    frozen = cli(*commands["production"], *given, "--set", "models=frozen")
    assert frozen.status == 2 and "models: reselected" in frozen.stderr
    for name, command in commands.items():
        assert figures(cli(*command, *given)) == uninterrupted[name]


def test_a_damaged_table_is_not_served(cli, copy):
    name, given = "production-estimate", ["--workspace", copy]
    os.truncate(copy / "branches" / name / "1/tables/area.parquet", 100)
    assert "area.parquet is missing or damaged" in cli("report", name, *given).stderr
    assert cli("compare", name, name, *given).status == 2
    with pytest.raises(StorageError, match="damaged"):
        _ = fc.open_branch(name, copy).tables


def test_a_moved_workspace_needs_nothing_from_where_it_was(cli, commands, folder, copy):
    given = ["--workspace", copy, "--json"]
    away = (folder / "whole").rename(folder / "away")
    try:
        standing = cli(*commands["production"], *given)
        assert (standing.json["new"], standing.json["version"]) == (False, 1)
        assert str(folder / "whole") not in Path(standing.json["manifest"]).read_text()
        assert cli("pool", "--all", *given).json["entries"]
    finally:
        away.rename(folder / "whole")


def test_two_runs_of_one_name_at_once_both_finish(commands, uninterrupted, tmp_path):
    _, file, _, setting = commands["accuracy"]

    def run(_):
        return fc.run(file, tmp_path, overrides=[setting]).record

    with ThreadPoolExecutor(2) as threads:
        made = list(threads.map(run, "ab"))
    assert {branch.version for branch in made} == {1, 2}
    for branch in made:
        assert all(
            path_digest(branch.folder / f) == d for f, d in uninterrupted["accuracy"].items()
        )


def test_only_owner_and_group_can_reach_anything(uninterrupted, folder):
    home = folder / "whole"
    assert not [path for path in (home, *home.rglob("*")) if path.stat().st_mode & 0o007]


@pytest.fixture
def no_room():
    """Call a function while the system refuses to let any file grow past 2,000 bytes."""
    resource = pytest.importorskip("resource")

    def limited(work):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
        try:
            return work()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("writer", ["arrow", "duckdb", "workbook"])
def test_each_library_s_full_disk_is_named(no_room, tmp_path, writer):
    import duckdb

    work = {
        "arrow": lambda: pd.DataFrame({"x": range(10_000)}).to_parquet(tmp_path / "x"),
        "duckdb": lambda: duckdb.sql("FROM range(10000)").write_parquet(str(tmp_path / "x")),
        "workbook": lambda: write_tables({"x": pd.DataFrame({"x": [1]})}, tmp_path),
    }[writer]
    with pytest.raises(FullcountError, match="stopped: File too large"):
        no_room(lambda: guarded(work, "stage", None))


def test_a_server_that_cannot_write_is_named():
    def refused():
        httpx.Response(500, request=httpx.Request("POST", "http://127.0.0.1/")).raise_for_status()

    with pytest.raises(FullcountError, match=r"Prefect's server.*PREFECT_HOME"):
        guarded(refused, "stage", None)


def test_init_leaves_no_half_of_a_file(cli, no_room, folder, tmp_path):
    given = ["init", folder / "linked.csv", "--output", tmp_path / "guessed.yaml"]
    assert cli(*given).status == 0
    (tmp_path / "guessed.yaml").unlink()
    assert no_room(lambda: cli(*given)).status == 2
    assert cli(*given).status == 0


def test_a_branch_is_on_the_disk_before_it_is_published(tmp_path, monkeypatch):
    workspace, synced = Workspace.create(tmp_path / "workspace"), set()
    target = workspace.root / "branches" / "main" / "1"
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.add((os.fstat(file).st_ino, target.exists()))
    )
    with workspace.scratch() as folder:
        (folder / "tables").mkdir()
        (folder / "tables" / "area.csv").write_text("area")
        branches.add_branch(workspace, branches.Branch(folder, "main", "select", ""))
    assert {(path.stat().st_ino, False) for path in [target, *target.rglob("*")]} <= synced
    assert (target.parent.stat().st_ino, True) in synced
