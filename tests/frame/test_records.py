"""Branches, the revision pool, published tables, and the commands that list them."""

import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from fullcount.cli import COMMANDS
from fullcount.cli.running import run
from fullcount.errors import ParameterError
from fullcount.workspace.branches import Branch, add_branch, check_name, find_branch, list_branches
from fullcount.workspace.exports import write_tables
from fullcount.workspace.folder import Workspace, now
from fullcount.workspace.pool import add_entry, list_entries


@pytest.fixture
def workspace(tmp_path):
    return Workspace.create(tmp_path / "workspace")


@pytest.fixture
def command(workspace, capsys):
    def invoke(*tokens):
        status = run([*tokens, "--workspace", str(workspace.root)], COMMANDS)
        return status, *capsys.readouterr()

    return invoke


def add(workspace, name, **fields):
    with workspace.scratch() as folder:
        (folder / "report.html").write_text("<html></html>")
        return add_branch(workspace, Branch(folder, name, "select", now(), **fields))


def test_a_name_used_again_or_at_once_destroys_nothing(workspace):
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda n: add(workspace, "a", summary={"total": n}), range(8)))
    assert sorted(branch.version for branch in made) == list(range(1, 9))
    assert [find_branch(workspace, b.label).summary["total"] for b in made] == list(range(8))
    assert find_branch(workspace, "a").version == 8


def test_paths_follow_a_moved_workspace(workspace, tmp_path):
    add(workspace, "a", tables={"area": "tables/area.parquet"})
    moved = Workspace.open(workspace.root.rename(tmp_path / "moved"))
    assert find_branch(moved, "a").answer()["tables"]["area"].startswith(str(moved.root))


@pytest.mark.parametrize("name", ["../x", "", ".a", "a/b", "a@1", "a.", "x" * 81, "MAIN"])
def test_unsafe_names_are_refused(workspace, name):
    add(workspace, "main")
    with pytest.raises(ParameterError):
        check_name(workspace, name)


@pytest.mark.parametrize(
    ("label", "kind", "said"),
    [("b", None, "branches are: a"), ("a@2", None, "latest is a@1"), ("a", "impute", "made by")],
)
def test_a_wrong_branch_is_explained(workspace, label, kind, said):
    add(workspace, "a")
    with pytest.raises(ParameterError, match=said):
        find_branch(workspace, label, kind)


def test_a_damaged_record_hides_no_other_branch(workspace, caplog):
    (add(workspace, "a").folder / "branch.json").write_text("{")
    add(workspace, "b")
    assert [branch.name for branch in list_branches(workspace)] == ["b"]
    assert "damaged" in caplog.text


def test_the_tree_shows_every_branch_even_in_a_cycle_of_names(workspace, command):
    add(workspace, "a")
    add(workspace, "b", parent="a@1", summary={"total": 1234.5, "prediction_error": None})
    add(workspace, "a", parent="b@1")
    _, tree, _ = command("branches")
    assert "a@2" in tree
    assert "1,234" in tree
    assert len(json.loads(command("branches", "--all", "--json")[1])["branches"]) == 3
    assert command("report", "a@1")[1].strip().endswith("a/1/report.html")


def test_an_entry_is_open_then_superseded_then_open_again(workspace):
    id = add_entry(workspace, "a", "stage-4", "x:y", "separation")
    add(workspace, "a", pool=[id])
    assert add_entry(workspace, "a", "stage-4", "x:y", "separation") == id
    assert [entry.status for entry in list_entries(workspace)] == ["open"]
    add(workspace, "a")
    assert [entry.status for entry in list_entries(workspace)] == ["superseded"]
    add_entry(workspace, "a", "stage-4", "x:y", "separation")
    assert [entry.status for entry in list_entries(workspace)] == ["open"]


def test_a_dismissal_needs_a_reason_and_lasts(workspace, command):
    trouble = ("a", "stage-4", "x:y", "separation", ["x = [red]"], {"variables": {}})
    id = add_entry(workspace, *trouble)
    assert "x = [red]" in command("pool")[1]
    assert command("pool", "dismiss", id)[0] == 2
    assert command("pool", "dismiss", "absent", "--reason", "none")[0] == 2
    assert command("pool", "dismiss", id, "--reason", "too rare")[0] == 0
    add_entry(workspace, *trouble)
    assert json.loads(command("pool", "--json")[1]) == {"entries": []}
    assert json.loads(command("pool", "--all", "--json")[1])["entries"][0]["reason"] == "too rare"


def test_bad_usage_exits_2_with_one_json_object(command):
    status, out, err = command("branches", "--jsn", "--json")
    assert status == json.loads(out)["status"] == 2
    assert "fullcount branches --help" in err


def test_listing_and_help_import_nothing_heavy(workspace):
    add(workspace, "a")
    script = (
        "import sys; from fullcount.cli import COMMANDS; from fullcount.cli.running import run\n"
        "assert run(['--help'], COMMANDS) == 0\n"
        "for words in (['branches'], ['pool'], ['report', 'a']):\n"
        "    assert run([*words, '--workspace', sys.argv[1]], COMMANDS) == 0\n"
        "assert not {'prefect', 'pandas', 'numpy', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, workspace.root], check=True, capture_output=True)


def test_labels_stay_text_in_every_format(tmp_path):
    labels = ["01", "=SUM(A1)", "{=A1}", "-9", "http://127.0.0.1/", "@x", "<r>a</r>", None]
    frame = pd.DataFrame({"code": pd.Categorical(labels), "=total": [-0.1, *[1 / 3] * 6, None]})
    long = "local_authority,age_sex,ethnicity,"
    names = write_tables({long + "a": frame, long + "A": frame, "../history": frame}, tmp_path)
    assert len({name.lower() for name in names.values()}) == 3
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / names["../history"]), frame)
    text = pd.read_csv((tmp_path / names["../history"]).with_suffix(".csv"), dtype={"code": str})
    assert text["code"].tolist()[:6] == ["01", "'=SUM(A1)", "{=A1}", "-9", labels[4], "'@x"]
    assert text["'=total"][0] == -0.1
    sheets = pd.read_excel(tmp_path / "tables.xlsx", None, engine="calamine", dtype=object)
    assert [sheet["code"].tolist()[:7] for sheet in sheets.values()] == [labels[:7]] * 3
    assert b"<f" not in zipfile.ZipFile(tmp_path / "tables.xlsx").read("xl/worksheets/sheet1.xml")


def test_a_kept_workbook_serves_only_the_same_tables_and_only_if_whole(tmp_path):
    workspace = Workspace.create(tmp_path / "workspace")

    def first_cell(name, value):
        (folder := tmp_path / name).mkdir()
        write_tables({"area": pd.DataFrame({"people": [value]})}, folder, workspace)
        return pd.read_excel(folder / "tables.xlsx", engine="calamine")["people"][0]

    assert first_cell("first", 30) == 30
    (kept,) = workspace.folder("workbooks").iterdir()
    made = kept.stat().st_mtime_ns
    assert first_cell("same", 30) == 30 and kept.stat().st_mtime_ns == made
    assert first_cell("other", 31) == 31
    kept.write_bytes(kept.read_bytes()[:-40])
    assert first_cell("damaged", 30) == 30
