"""The output of `fullcount augment` as the linked file of a coverage branch."""

from importlib.resources import files
from pathlib import Path

import pandas as pd
from pytest import approx


def test_proxies_raise_a_coverage_total(cli, tmp_path):
    place = "--workspace", tmp_path / "workspace", "--json"
    example = files("fullcount.params") / "examples" / "augment.yaml"
    done = cli("augment", example, "--set", "replicates=20", "--set", "design.area=null", *place)
    assert done.status == 0, done.stderr
    linked = pd.read_parquet(done.json["linked"])
    pd.concat([linked[["age"]]] * 10).to_parquet(tmp_path / "census.parquet")
    (tmp_path / "select.yaml").write_text(
        "exercise: person-undercoverage\n"
        f"data: {{linked: {done.json['linked']}, census: census.parquet}}\n"
        "design: {cluster: reporter}\n"
        "main_effects: {forced: [age]}\n"
    )
    totals = {}
    for name, sources in {"direct": "source = 'direct'", "proxies": "null"}.items():
        only = "--set", f"data.survey_filter={sources}", "--stages", "1-5", "--branch", name
        selected = cli("select", tmp_path / "select.yaml", *only, *place)
        assert selected.status == 0, selected.stderr
        totals[name] = selected.json["total"]
    by_age = linked.groupby("age").in_census
    assert totals["proxies"] == approx(10 * (by_age.size() / by_age.mean()).sum(), rel=1e-6)
    assert totals["proxies"] > 1.02 * totals["direct"]
    compared = cli("compare", "direct", "proxies", *place)
    assert compared.status == 0, compared.stderr
    page = Path(compared.json["report"]).read_text()
    assert all(f"{total:,.0f}" in page for total in totals.values())
