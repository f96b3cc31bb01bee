"""Releases of one office, night after night. Each test goes on from the one before."""

import hashlib
import json
import shutil
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest

from fullcount.digests import path_digest
from fullcount.errors import ParameterError
from fullcount.params.production import read_production
from fullcount.reports import totals
from fullcount.reports.blocks import Detail
from fullcount.reports.html import render_html

pytestmark = pytest.mark.xdist_group("operations-production")
ROLES = ["undercoverage", "overcoverage", "estimate", "imputation", "accuracy"]


@pytest.fixture(scope="module")
def produce(office, cli):
    def produce(*overrides, status=0):
        sets = [word for override in overrides for word in ("--set", override)]
        file = office.folder / "production.yaml"
        done = cli("production", file, "--workspace", office.workspace, "--json", *sets)
        assert done.status == status, done.stderr
        return done.json

    return produce


@pytest.fixture(scope="module")
def first(produce):
    return produce()


def manifest(release):
    return json.loads(Path(release["manifest"]).read_text())


def sources(release):
    return {role: part["source"] for role, part in manifest(release)["parts"].items()}


def rewritten(file, change):
    """Change an input in place, and return what it held."""
    before = file.read_bytes()
    change(pd.read_parquet(file)).to_parquet(file)
    return before


def test_a_release_holds_every_part_and_says_what_made_it(first, office, prefect_client):
    assert (first["version"], first["new"], first["previous"]) == (1, True, None)
    assert abs(first["total"] - 12_000) < 4 * first["standard_error"]
    parts = manifest(first)["parts"]
    assert list(parts) == ROLES
    census = office.folder / "persons-census.parquet"
    held = hashlib.sha256(census.read_bytes()).hexdigest()
    assert parts["estimate"]["inputs"][str(census)] == held
    for role, part in parts.items():
        assert part["seed"] == part["parameters"]["seed"]
        assert {"fullcount", "numpy", "code"} <= part["versions"].keys()
        assert prefect_client.read_flow_run(part["flow_run"]).parent_task_run_id
        for name, held in part["outputs"].items():
            assert hashlib.sha256(Path(first[role], name).read_bytes()).hexdigest() == held
    areas = pd.read_parquet(Path(first["estimate"], "tables", "local_authority.parquet"))
    assert areas["estimate"].sum() == pytest.approx(first["total"])


def test_unchanged_inputs_run_nothing_and_release_nothing(first, produce, office):
    before = path_digest(office.workspace)
    for again in (produce(), produce("models=frozen")):
        assert (again["version"], again["new"], again["warnings"]) == (1, False, [])
    assert path_digest(office.workspace) == before


def test_a_release_is_reproduced_from_its_manifest_in_a_new_workspace(first, cli, tmp_path):
    alone = shutil.copy(first["manifest"], tmp_path)
    done = cli("production", alone, "--reproduce", "--workspace", tmp_path / "new", "--json")
    assert done.status == 0, done.stderr
    assert "estimate/tables/local_authority.parquet" in done.json["compared"]
    assert "imputation/imputed.parquet" in done.json["compared"]
    assert "reused" not in done.stderr.split("stage-2")[0]


def test_a_failed_checkpoint_leaves_the_last_release_alone(first, produce, office, cli):
    releases, survey = Path(first["folder"]).parent, office.folder / "register_survey.parquet"
    before = path_digest(releases)
    kept = rewritten(survey, lambda frame: frame.drop(columns="weight"))
    try:
        assert "weight" in produce(status=2)["error"]
        failed = cli(
            "production", first["manifest"], "--reproduce", "--workspace", office.workspace
        )
        assert (failed.status, str(survey) in failed.stderr) == (2, True)
    finally:
        survey.write_bytes(kept)
    assert path_digest(releases) == before
    assert not produce()["new"]


def test_frozen_models_weight_a_new_census_and_the_release_says_what_moved(first, produce, office):
    def halved(census):
        return census[(census["local_authority"] != "LA002") | (census.index % 2 == 0)]

    rewritten(office.folder / "persons-census.parquet", halved)
    rewritten(office.folder / "persons-linked.parquet", lambda linked: linked.iloc[20:])
    second = produce("models=frozen")
    assert (second["version"], second["previous"]) == (2, "production@1")
    assert list(sources(second).values()) == ["frozen", "frozen", "run", "unchanged", "unchanged"]
    assert not list(Path(second["undercoverage"]).rglob("*.parquet")), "totals of the old census"
    assert second["parts"]["undercoverage"] == first["parts"]["undercoverage"]
    (warning,) = second["warnings"]
    assert "persons-linked.parquet" in warning
    old, new = (
        pd.read_parquet(Path(release["estimate"], "tables", "local_authority.parquet")).set_index(
            "local_authority"
        )["estimate"]
        for release in (first, second)
    )
    assert new.drop("LA002").tolist() == pytest.approx(old.drop("LA002").tolist())
    moved = manifest(second)["moved"]
    assert moved["total"] == pytest.approx(new["LA002"] - old["LA002"])
    assert list(moved["parts"]) == ["estimate"]
    (domain,) = moved["parts"]["estimate"]["domains"]
    assert (domain["domain"], domain["change"]) == ("LA002", pytest.approx(moved["total"]))
    assert "persons-census.parquet" in Path(second["report"]).read_text()


def test_a_damaged_release_is_made_again_from_the_same_branches(first, produce):
    last = produce("models=frozen")
    Path(last["imputation"], "imputed.parquet").write_bytes(b"")
    mended = produce("models=frozen")
    assert (mended["version"], mended["parts"]) == (last["version"] + 1, last["parts"])
    assert len(pd.read_parquet(Path(mended["imputation"], "imputed.parquet"))) == 4000


def test_every_report_opens_with_no_network_request(first, office, cli, browse):
    where = ["--workspace", office.workspace, "--json"]
    augmented = cli("augment", files("fullcount.params") / "examples/augment.yaml", *where)
    compared = cli("compare", "production-undercoverage", "production-overcoverage", *where)
    pages = [*Path(first["folder"]).rglob("report.html")]
    assert len(pages) == 1 + len(ROLES)
    with browse() as page:
        for file in [*pages, Path(augmented.json["report"]), Path(compared.json["report"])]:
            page.requests.clear()
            page.goto(file.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
            assert page.locator("h1").inner_text()
            page.evaluate("Promise.all([...document.images].map(image => image.decode()))")
            assert [url for url in page.requests if url[:5] != "data:"] == [file.as_uri()]


def test_a_country_s_crossed_table_fits_the_page(first, browse):
    areas = pd.read_parquet(Path(first["estimate"], "tables", "local_authority.parquet"))
    areas = areas.apply(lambda x: x * 500 if x.dtype.kind in "if" and "rate" not in x.name else x)
    areas = areas.assign(age_sex="female 25-29", local_authority="E06000001")
    tables = totals._tables(areas, ["local_authority", "age_sex"], areas["census"] < 0)
    with browse() as page:
        page.set_content(render_html("", [Detail("", [Detail("", tables)])]))
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        beyond = "all => all.map(one => one.scrollWidth - one.clientWidth)"
        assert page.eval_on_selector_all(".scroll", beyond) == [0, 0]


def test_one_file_may_name_others_or_hold_them(office, tmp_path):
    named = read_production(office.folder / "production.yaml", ["exercises.overcoverage.seed=3"])
    assert named.exercises.overcoverage.seed == 3 != named.exercises.undercoverage.seed
    (tmp_path / "whole.yaml").write_text(named.model_dump_json())
    assert read_production(tmp_path / "whole.yaml") == named
    tried = read_production(tmp_path / "whole.yaml", ["trials=2"])
    assert tried.exercises.undercoverage.revision.trials == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models: frozen", "give `exercises.undercoverage`"),
        ("exercises: {undercoverage: absent.yaml}", "absent.yaml cannot be read"),
        ("{exercises: {undercoverage: a.yaml}, estimate: {undercoverage: a}}", "Keep one"),
        ("{imputation: a.yaml, models: frozn}", "Did you mean `frozen`"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, text, message):
    (tmp_path / "production.yaml").write_text(text)
    with pytest.raises(ParameterError, match=message):
        read_production(tmp_path / "production.yaml")


def test_the_manuals_file_is_the_example_and_fits_a_simulated_country(cli, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "operations.md").read_text(encoding="utf-8")
    cli("simulate", tmp_path, "--people", 20_000)
    (tmp_path / "manual.yaml").write_text(manual.split("```yaml\n")[1].split("```")[0])
    example = shutil.copy(files("fullcount.params") / "examples/production.yaml", tmp_path)
    assert read_production(tmp_path / "manual.yaml") == read_production(Path(example))
    done = cli("check", example, "--workspace", tmp_path / "workspace")
    assert done.status == 0, done.stderr
