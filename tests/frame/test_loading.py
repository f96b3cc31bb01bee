from pathlib import Path

import pytest

from fullcount.errors import ParameterError
from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection
from fullcount.workspace.folder import plain

SMALLEST = "exercise: custom\ndata: {linked: linked.csv, outcome: y}\nmain_effects: {forced: [a]}\n"


@pytest.fixture
def load(tmp_path):
    def load(more="", *overrides, text=SMALLEST, base=None):
        file = tmp_path / "p.yaml"
        file.write_bytes(text if isinstance(text, bytes) else (text + more).encode())
        return load_parameters(Selection, file, overrides, base)

    return load


def test_codes_stay_as_typed(load):
    codes = ["01", "001", "1", "NO", "yes", "1.50", "1e3", "null", "2021-03-21", "12:30", "0x1F"]
    variable = f"{{levels: [{', '.join(codes)}], ordered: yes, collapse: {{010: [01, NO]}}}}"
    made = load(f"variables: {{on: {variable}}}").variables["on"]
    assert (made.levels, made.ordered, made.collapse) == (codes, True, {"010": ["01", "NO"]})


def test_overrides_are_yaml_and_the_last_wins(load):
    grid = "cross_validation.grid=[1e-3, {enter: .05}]"
    made = load("", grid, "seed=1", "seed=010", "data.filter=age >= 16", {"design": {"area": "a"}})
    assert made.cross_validation.grid[0] == 0.001
    assert made.cross_validation.grid[1].enter == 0.05
    assert (made.seed, made.data.filter, made.design.area) == (10, "age >= 16", "a")


def test_paths_start_from_the_file(load, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    (here / "linked.csv").touch()
    assert load().data.linked == tmp_path / "linked.csv"
    assert load("", "data.census=~/c.csv").data.census == Path.home() / "c.csv"
    assert load("", "data.census=linked.csv").data.census == here / "linked.csv"
    (tmp_path / "linked.csv").touch()
    with pytest.raises(ParameterError, match="Give the full path"):
        load("", "data.census=linked.csv")


def test_a_child_merges_over_its_parent_and_null_restores_the_default(load):
    parent = load("variables: {a: {missing: x}, b: {ordered: true}}\nseed: 3\ndesign: {area: r}")
    assert load(text="", base=plain(parent)) == parent
    text = "main_effects: {candidates: [c]}\nvariables: {b: null}\ndesign:\n"
    child = load("", "seed=null", text=text, base=plain(parent))
    assert (child.main_effects.forced, child.main_effects.candidates) == (["a"], ["c"])
    assert (list(child.variables), child.design.area, child.seed) == (["a"], None, load().seed)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(load, encoding):
    assert load(text=SMALLEST.replace("\n", "\r\n").encode(encoding)) == load()


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("design: {clustr: a}", "`design.clustr` is not a parameter. Did you mean `cluster`?"),
        ("design: {zzz: a}", "The parameters here are: cluster, area"),
        ("cross_validation: {grid: [{entr: 0.1}]}", "grid.0.entr` is not a parameter. Did you"),
        ("cross_validation: {grid: [2]}", "grid.0` should be less than or equal to 1, but is 2."),
        ("cross_validation: {model: mixd}", "Did you mean `mixed`?"),
        ("domains: [a]", "`domains.0` should be a list"),
        ("seed: 1\nseed: 2", "line 5: `seed` is given twice"),
        ("seed: [1", "not valid YAML"),
        ("seed: !!python/name:os.getcwd x", "`seed` should be a valid integer"),
        ("seed: &a [*a]", "refers to itself"),
        pytest.param(BOMB, "expands to over", id="aliases"),
        pytest.param("#" * 2**20, "over 1 MiB", id="size"),
    ],
)
def test_a_fault_names_file_key_and_fix(load, more, said):
    with pytest.raises(ParameterError, match=r"p\.yaml") as fault:
        load(more)
    assert said in str(fault.value)


def test_other_faults(load, tmp_path):
    for attempt, said in [
        (lambda: load("", "sed=1"), "--set: `sed` is not a parameter. Did you mean `seed`"),
        (lambda: load("", "seed"), "dotted.key=value"),
        (lambda: load("", "data.linked=null"), "`data.linked` is missing"),
        (lambda: load(text="id,name\n1,Smith"), "not a parameter file"),
        (lambda: load(text="a: é".encode("cp1252")), "UTF-8"),
        (lambda: load_parameters(Selection, tmp_path / "absent.yaml"), "cannot be read"),
    ]:
        with pytest.raises(ParameterError, match=said):
            attempt()
