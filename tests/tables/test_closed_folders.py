"""A part of a folder that cannot be reached stops the reading, and is never passed over."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from fullcount.digests import path_digest
from fullcount.errors import DataError
from fullcount.tables.reader import InputFile
from fullcount.workspace.folder import Workspace
from fullcount.workspace.store import run_stage

NOBODY = 65534


@pytest.fixture
def census():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as name:
        for region in "AB":
            (part := Path(name, "census", f"region={region}")).mkdir(parents=True)
            pd.DataFrame({"age": [1, 2, 3]}).to_parquet(part / "part.parquet")
        for path in (Path(name), *Path(name).rglob("*")):
            path.chmod(0o755)
        yield Path(name, "census")


@contextmanager
def closed(folder, mode=0):
    """No mode keeps root out, so root stands aside."""
    user = os.geteuid()
    folder.chmod(mode)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


def rows(path: Path) -> int:
    return len(InputFile(path).table(["age", "region"]))


@pytest.mark.parametrize("mode", [0, 0o444])
def test_a_closed_partition_is_refused(census, tmp_path, mode):
    workspace = Workspace.create(tmp_path)
    assert run_stage(workspace, rows, {"path": census}).stored.load() == 6
    with closed(census / "region=B", mode):
        with pytest.raises(DataError, match=r"census cannot be read.*PermissionError"):
            rows(census)
        with pytest.raises(DataError, match=r"region=B.* cannot be read: Permission denied"):
            run_stage(workspace, rows, {"path": census})


def test_what_lies_in_a_closed_folder_is_not_called_absent(census):
    workspace = Workspace.create(census.parent / "workspace").root
    with closed(census), pytest.raises(DataError, match="Permission denied"):
        InputFile(census / "region=A" / "part.parquet")
    with closed(workspace), pytest.raises(DataError, match="Permission denied"):
        Workspace.open(workspace)


def test_a_linked_partition_is_read_once_and_a_broken_link_refused(census):
    elsewhere = (census / "region=B").rename(census.parent / "elsewhere")
    (census / "region=B").symlink_to(elsewhere)
    assert rows(census) == 6
    (census / "latest").symlink_to(elsewhere)
    with pytest.raises(DataError, match="would count twice"):
        rows(census)
    (census / "latest").unlink()
    elsewhere.rename(census.parent / "moved")
    with pytest.raises(DataError, match="census cannot be read"):
        rows(census)


def test_a_closed_folder_that_is_hidden_is_no_part_of_the_data(census):
    before = path_digest(census)
    (trash := census / ".Trash").mkdir()
    with closed(trash):
        assert rows(census) == 6 and path_digest(census) == before


def test_links_that_lead_in_a_circle_are_refused(census):
    for region in "AB":
        (census / f"region={region}" / "up").symlink_to("..")
    with pytest.raises(DataError, match="census cannot be read"):
        rows(census)
