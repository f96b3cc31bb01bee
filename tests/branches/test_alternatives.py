"""A list of alternatives fans out into child branches."""

import pytest

from fullcount.errors import ParameterError
from fullcount.params.alternatives import read_selection

BASE = """
exercise: custom
data: {linked: a.csv, outcome: y}
main_effects: {forced: [a], stay: 0.2}
alternatives:
"""


def read(folder, alternatives, *overrides):
    (folder / "p.yaml").write_text(BASE + alternatives)
    return read_selection(folder / "p.yaml", overrides)


def test_each_is_a_named_tagged_flow_run_that_reuses_shared_stages(study, prefect_client):
    children = study.first.json["alternatives"]
    assert [child["branch"] for child in children] == ["main.lean", "main.reseeded"]
    run = prefect_client.read_flow_run(children[1]["flow_run"])
    assert run.name == "main.reseeded"
    assert {"alternative:reseeded", "branch:main.reseeded"} <= set(run.tags)
    records = {one["name"]: one for one in study("branches", "--json").json["branches"]}
    assert records["main.reseeded"]["parent"] == "main@1"
    stages = records["main.reseeded"]["stages"]
    assert stages["stage-2-census"]["reused"] and not stages["stage-3-main-effects"]["reused"]
    assert study.first.json["comparison"]["branches"] == [
        "main@1",
        "main.lean@1",
        "main.reseeded@1",
    ]
    assert "    ├── main.lean@1" in study("branches").stdout.replace("│", " ")


def test_values_are_read_as_the_parameters_that_they_change(tmp_path):
    listed = """
  - name: 01
    data: {linked: b.csv}
    variables: {a: {merge: [[01, NO]]}}
    main_effects: {stay: null}
    seed: 5
"""
    base, others = read(tmp_path, listed, "seed=3", "cross_validation.folds=3")
    one = others["01"]
    assert (base.seed, one.seed, one.cross_validation.folds) == (3, 5, 3)
    assert one.variables["a"].merge == [["01", "NO"]]
    assert (base.main_effects.stay, one.main_effects.stay) == (0.2, 0.05)
    assert one.data.linked == tmp_path / "b.csv"


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("  - seed: 2", "alternative 1 needs a `name`"),
        ("  - name: a\n  - name: A", "`A`, which is taken"),
        ("  - name: a\n    sede: 2", "alternative 1, `a`: `sede` is not a parameter"),
        ("  strict: {seed: 2}", "should be a list"),
    ],
)
def test_a_fault_names_its_alternative(tmp_path, listed, message):
    with pytest.raises(ParameterError, match=message):
        read(tmp_path, listed)


def test_one_that_fails_stops_no_other(study):
    listed = "alternatives: [{name: bad, data: {outcome: nothing}}, {name: good, seed: 2}]"
    file = study.folder / "failing.yaml"
    file.write_text((study.folder / "plain.yaml").read_text() + listed)
    done = study("select", file, "--branch", "part", "--stages", "1")
    assert done.status == 2
    assert "Alternative `bad`" in done.stderr and "part@1, part.good@1" in done.stderr
    compared = study("compare", "part", "main", "--json").json
    assert not compared["comparable"] and "part@1 has no stored" in compared["note"]
    assert compared["terms_gained"] == []
