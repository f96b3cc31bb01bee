"""`fullcount select` as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from reference_cases import dataset
from selection_runs import small_parameters, small_survey

import fullcount as fc
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace

pytestmark = pytest.mark.xdist_group("select")


class Project:
    def __init__(self, folder, cli):
        self.folder, self.cli = folder, cli
        self.survey, self.census = small_survey(4000), small_survey(6000, seed=1).drop(columns="y")
        self.survey.to_csv(folder / "linked.csv", index=False)
        self.census.to_parquet(folder / "census.parquet")
        data = {"linked": "linked.csv", "census": "census.parquet", "outcome": "y"}
        settings = small_parameters(data=data, domains=[["area"], ["area", "b"]])
        (folder / "select.yaml").write_text(yaml.safe_dump(settings))

    def select(self, *options, workspace="workspace", stages="1-5"):
        places = self.folder / "select.yaml", "--workspace", self.folder / workspace
        return self.cli("select", *places, "--stages", stages, *options)

    def branch(self, name):
        return find_branch(Workspace.open(self.folder / "workspace"), name)


@pytest.fixture(scope="module")
def project(tmp_path_factory, cli):
    return Project(tmp_path_factory.mktemp("select"), cli)


@pytest.fixture(scope="module")
def first(project):
    done = project.select("--json")
    assert done.status == 0, done.stderr
    return done.json


def test_the_answer_has_what_is_promised(first):
    assert (first["branch"], first["model"], first["pool"]) == ("custom", "mixed", 0)
    assert first["terms"] == ["a", "b", "htc", "c", "x", "a:b"]
    assert first["prediction_error"] < first["baseline_error"]
    assert first["standard_error"] is None and first["local_models"] is None
    assert list(first["tables"]) == ["area", "area,b"]
    assert "a:b" in Path(first["evidence"], "interactions.csv").read_text()


def test_totals_are_the_census_weighted_by_the_saved_model(project, first):
    weights = 1 / fc.load(first["model_file"]).predict(project.census)
    expected = project.census.assign(weight=weights).groupby(["area", "b"])["weight"].sum()
    table = pd.read_parquet(first["tables"]["area,b"]).set_index(["area", "b"])
    assert list(table) == ["census", "estimate", "standard_error", "lower", "upper"]
    assert table["estimate"].to_dict() == pytest.approx(expected.to_dict())
    assert (first["total"], table["census"].sum()) == (pytest.approx(weights.sum()), 6000)


def test_the_report_is_offline_and_opens_on_the_answer(first):
    page = Path(first["report"]).read_text()
    assert not re.search(r"(src|href)=\"(https?:)?//", page)
    assert page.index(f"{first['total']:,.0f}") < page.index("rows are modelled")
    assert all(f"Stage {stage}:" in page for stage in range(1, 6))


def test_prefect_has_a_named_tagged_run_with_every_task(project, first, prefect_client, task_runs):
    run = prefect_client.read_flow_run(first["flow_run"])
    assert run.name == "custom" and {"branch:custom", "exercise:custom"} <= set(run.tags)
    stages = project.branch("custom@1").stages
    tasks = task_runs(first["flow_run"], len(stages))
    assert set(tasks) == set(stages)
    assert sum("fold" in name for name in tasks) == 5
    assert sum("checkpoint" in name for name in tasks) >= 5


def test_a_rerun_reuses_everything_and_ends_on_model_total_and_report(project, first):
    done = project.select()
    assert all(stage["reused"] for stage in project.branch("custom").stages.values())
    *_, model, total, report = done.stdout.splitlines()
    assert "a:b" in model and f"{first['total']:,.0f}" in total and report.endswith("report.html")
    assert "stage-5-fold-3" in done.stderr


def test_a_branch_that_changes_stage_5_reuses_stages_1_to_4(project, first):
    changes = "--set", "cross_validation.grid=[1e-3]", "--set", "cross_validation.model=logistic"
    done = project.select("--branch", "plain", "--from", "custom@1", *changes, "--json")
    assert done.json["model"] == "logistic"
    branch = project.branch("plain")
    assert branch.parent == "custom@1"
    ran = {name[:7] for name, stage in branch.stages.items() if not stage["reused"]}
    assert ran == {"stage-5", "checkpo"}


def test_a_new_census_with_the_same_cells_reselects_nothing(project, first):
    project.census.head(5900).to_parquet(project.folder / "later.parquet")
    done = project.select("--branch", "later", "--set", "data.census=later.parquet", "--json")
    assert done.json["total"] < first["total"]
    stages = project.branch("later").stages
    assert all(stages[name]["reused"] for name in stages if re.search("fold|effects|final", name))


def test_a_run_can_stop_early(project, first):
    answer = project.select("--branch", "early", "--json", stages="1-3").json
    assert answer["terms"] is answer["total"] is None and answer["tables"] == {}
    assert not any("stage-4" in name for name in project.branch("early").stages)


def test_one_worker_and_many_give_the_same_results(project, monkeypatch):
    answers = []
    for workers in ("1", "4"):
        monkeypatch.setenv("FULLCOUNT_WORKERS", workers)
        answers.append(project.select("--json", workspace=f"workers-{workers}").json)
    for key in ("terms", "prediction_error", "total"):
        assert answers[0][key] == answers[1][key]
    assert pd.read_parquet(answers[0]["tables"]["area,b"]).equals(
        pd.read_parquet(answers[1]["tables"]["area,b"])
    )


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("linked", lambda f: f.drop(columns="b"), ["bad-linked.parquet", "`b`"]),
        ("linked", lambda f: f.assign(y=f["y"] * 2), ["`y`", "0", "1"]),
        ("linked", lambda f: f.assign(x=f["x"].mask(f.index < 3)), ["`x`", "missing", "3 rows"]),
        ("census", lambda f: f.assign(a=f["a"].mask(f.index < 40, "boat")), ["`a`", "boat", "40"]),
        ("census", lambda f: f.assign(c=f["c"].mask(f.index < 1)), ["bad-census", "`c`", "1 row"]),
        (None, "main_efects.forced=[a]", ["main_efects", "main_effects"]),
    ],
)
def test_bad_input_stops_before_any_fit_and_harms_nothing(project, first, file, change, words):
    before = project.branch("custom")
    if file:
        frame = change(project.survey if file == "linked" else project.census)
        frame.to_parquet(project.folder / f"bad-{file}.parquet")
        change = f"data.{file}=bad-{file}.parquet"
    done = project.select("--set", change)
    assert done.status == 2
    assert all(word in done.stderr for word in words), done.stderr
    assert not re.search("Traceback|simple-fits|stage-3", done.stderr)
    assert project.branch("custom") == before and before.report.exists()


def test_a_real_file_from_a_fresh_process(tmp_path, prefect_server):
    dataset("stevedata", "TV16").to_csv(tmp_path / "tv16.csv", index=False)
    (tmp_path / "tv16.yaml").write_text(
        """
        exercise: custom
        data:
          linked: tv16.csv
          outcome: votetrump
          filter: votetrump IS NOT NULL AND age >= 18
        design: {area: state}
        variables: {bornagain: {missing: unknown}, ideo: {missing: unknown}}
        main_effects:
          forced: [racef, female, collegeed]
          candidates: [age, bornagain, ideo]
          continuous: [age]
        """
    )
    command = [
        sys.executable,
        "-m",
        "fullcount",
        "select",
        "tv16.yaml",
        "--stages",
        "1-5",
        "--json",
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=prefect_server.environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answer = yaml.safe_load(done.stdout)
    assert answer["prediction_error"] < answer["baseline_error"] and answer["total"] is None
    assert any(":" in term for term in answer["terms"])
    rows = pd.read_csv(Path(answer["evidence"], "rows.csv"))
    assert (rows["rows_in"].iloc[0], rows["rows_out"].iloc[-1]) == (64_600, 44_932)


def test_no_variable_at_all_gives_the_lincoln_petersen_total(cli, tmp_path):
    counted = [1] * 360 + [0] * 40
    pd.DataFrame({"in_census": counted, "in_survey": 1}).to_csv(
        tmp_path / "linked.csv", index=False
    )
    pd.DataFrame({"person": range(9000)}).to_parquet(tmp_path / "census.parquet")
    data = "data: {linked: linked.csv, census: census.parquet}"
    (tmp_path / "plain.yaml").write_text(f"exercise: person-undercoverage\n{data}")
    done = cli("select", tmp_path / "plain.yaml", "--workspace", tmp_path / "workspace", "--json")
    assert done.status == 0, done.stderr
    assert done.json["total"] == pytest.approx(9000 * 400 / 360)
    variance = 9000 * 400 * (9000 - 360) * 40 / 360**3
    assert done.json["standard_error"] == pytest.approx(variance**0.5, rel=0.15)
