"""`fullcount select` with stages 7 and 8, then `fullcount estimate`, on a simulated country."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fullcount as fc
from fullcount.params.simulation import Country
from fullcount.simulation.country import simulate_country

QUICK = [
    *("--set", "variance.replicates=20"),
    *("--set", "interactions={pairs: none, triples: none}"),
    *("--set", "cross_validation={grid: [0.001], folds: 2}"),
]
FIGURES = ["census", "estimate", "standard_error", "lower", "upper"]


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("estimate")
    country = simulate_country(
        Country(people=60_000, local_authorities=6, failed_authority=2), folder / "data"
    )

    def run(command, name, *arguments, status=0):
        file, workspace = folder / "data" / f"{name}.yaml", folder / "workspace"
        done = cli(command, file, "--workspace", workspace, "--json", *arguments)
        assert done.status == status, done.stderr
        return done.stderr if status else done.json

    run.country, run.branches = country, {}
    for name in country.parameters:
        stages = "1-5,7-8" if name == "person-undercoverage" else "1-5"
        run.branches[name] = run("select", name, "--stages", stages, *QUICK)
    return run


def test_select_gives_errors_that_cover_the_local_model(run):
    found = run.branches["person-undercoverage"]
    assert found["local_models"] == ["LA002"]
    table = pd.read_parquet(found["tables"]["local_authority"])
    assert list(table) == ["local_authority", *FIGURES]
    assert table.estimate.sum() == pytest.approx(found["total"])
    assert pd.read_parquet(found["weights"]).weight.sum() == pytest.approx(found["total"])
    assert found["lower"] < found["total"] < found["upper"] and found["standard_error"] > 0
    page = Path(found["report"]).read_text()
    assert "Stage 7: standard errors" in page and "The local model is" in page


def test_stages_that_did_not_run_give_null(run):
    found = run.branches["overcoverage"]
    assert found["standard_error"] is None and found["local_models"] is None
    assert found["total"] < found["census"]


def test_the_population_with_communal_residents_and_households(run):
    found = run(
        *("estimate", "estimate", *QUICK[:2]),
        *(
            "--set",
            "communal=communal-undercoverage",
            "--set",
            "households=household-undercoverage",
        ),
        *("--set", "domains=[[local_authority], [tenure]]"),
    )
    for unit, own in {"population": found, "households": found["households"]}.items():
        truth = run.country.truth.totals(unit=unit).truth.item()
        assert abs(own["total"] - truth) < 4 * own["standard_error"] < 0.05 * truth
    tables = {name: pd.read_parquet(file) for name, file in found["tables"].items()}
    for name in ("local_authority", "tenure", "(nation)"):
        assert tables[name].estimate.sum() == pytest.approx(found["total"])
        assert tables[name].classical.sum() == pytest.approx(found["total"], rel=0.03)
    areas = tables["local_authority"]
    assert (areas.upper - areas.lower < 7 * areas.standard_error).all()
    communal = tables["tenure"].set_index("tenure").estimate["(communal)"]
    assert communal == pytest.approx(found["communal"]["total"])
    stages = json.loads(Path(found["report"]).with_name("branch.json").read_text())["stages"]
    assert stages["undercoverage-replicates-1-20"]["reused"]
    assert "households:local_authority,tenure" in tables
    assert len(pd.read_excel(found["workbook"], None, engine="calamine")) == len(tables)
    assert Path(found["tables"]["tenure"]).with_suffix(".csv").is_file()

    census = pd.read_parquet(run.country.census["overcoverage"])
    g = fc.load(run.branches["overcoverage"]["model_file"]).predict(census)
    inverse = pd.read_parquet(run.branches["person-undercoverage"]["weights"]).weight
    weights = pd.read_parquet(found["weights"])
    assert weights.person_id.equals(census.person_id)
    np.testing.assert_allclose(weights.weight, g * inverse, rtol=1e-10)
    erroneous, net = len(census) - g.sum(), found["total"] - found["census"]
    assert found["erroneous_inclusion_rate"] == pytest.approx(erroneous / found["census"])
    assert found["omission_rate"] == pytest.approx((net + erroneous) / found["total"])
    assert found["net_error_rate"] == pytest.approx(net / found["total"])
    assert found["gross_error_rate"] == pytest.approx((net + 2 * erroneous) / found["total"])


def test_a_benchmark_counts_communal_residents_too(run):
    found = run(
        *("estimate", "estimate", *QUICK[:2], "--set", "communal=communal-undercoverage"),
        *("--set", "benchmark={totals: [{total: 62000}]}", "--set", "dependence.odds_ratio=2"),
    )
    weights = [pd.read_parquet(found[name]).weight for name in ("weights", "communal_weights")]
    assert found["total"] == pytest.approx(62_000) == sum(map(sum, weights))
    assert "Benchmarks" in Path(found["report"]).read_text()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("undercoverage=overcoverage", "whose exercise is overcoverage"),
        ("overcoverage=absent", "no branch `absent`"),
        ("data.id=number", "`number`"),
    ],
)
def test_a_wrong_setting_is_named(run, setting, message):
    assert message in run("estimate", "estimate", "--set", setting, status=2)


def test_a_new_level_in_another_census_stops_it(run, tmp_path):
    census = pd.read_parquet(run.country.census["overcoverage"])
    census.loc[:29, "tenure"] = "boat"
    census.to_parquet(file := tmp_path / "new.parquet")
    assert "`boat`" in run("estimate", "estimate", "--set", f"data.census={file}", status=2)
