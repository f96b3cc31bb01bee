"""Working the pool: by hand and unattended, without naming a rare level."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from prefect.client.schemas.filters import ArtifactFilter

import fullcount as fc

FORMULA = "y ~ a + b + C(htc) + c + x"


def said(study, client, done):
    """Everything that a run printed, published or left with Prefect."""
    run = done.json["flow_run"]
    artifacts = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run]}))
    assert artifacts
    pages = [page.read_text() for page in study.workspace.rglob("*.html")]
    records = [client.read_flow_runs(), artifacts, client.read_logs()]
    return " ".join([done.stdout, done.stderr, *pages, *map(repr, records)])


def test_the_listing_and_single_tasks_name_no_rare_level(study):
    entry = study.entry("main", "a:b")
    assert entry["gain"] > 0 and entry["proposal"] is None and "(a rare level)" in entry["advice"]
    id = entry["id"]
    for words in (["--all"], ["show", id[:4]], ["cells", id], ["try", id]):
        for done in (study("pool", *words), study("pool", *words, "--json")):
            assert done.status == 0, done.stderr
            assert study.rare not in done.stdout + done.stderr
    assert study("pool", "try", id, "--json").json["fault"] == ""
    assert study("pool", "cells", id, "--json").json["cells"][0]["rows"] == "<10"
    own = study("pool", "try", "b:a", "--branch", "main", "--merge", "a: own + rent", "--json")
    assert own.json["fault"] == "separation"
    assert study("pool", "try", id, "--merge", "a: own + tent").status == 2


def test_resolve_opens_a_child_in_which_the_term_enters(study, prefect_client):
    id = study.entry("main", "a:b")["id"]
    done = study("pool", "resolve", id, "--stages", "1-5", "--json")
    assert done.status == 0, done.stderr
    assert (done.json["branch"], done.json["pool"]) == ("main.a-b", 0)
    assert done.json["comparison"]["terms_gained"] == ["a:b"]
    assert done.json["comparison"]["difference"] < 0
    child = fc.open_branch("main.a-b", study.workspace).record
    assert child.parent == "main@1" and child.stages["stage-1-load"]["reused"]
    entry = study.entry("main", "a:b")
    assert (entry["status"], entry["resolved_in"]) == ("resolved", "main.a-b@1")
    assert study.rare not in said(study, prefect_client, done)
    (id,) = child.parameters["revision"]["merges"]
    assert study.rare in (study.workspace / "merges" / f"{id}.json").read_text()


def test_a_merge_that_does_not_cure_leaves_the_entry_open(study):
    id = study.entry("main.lean", "a:b")["id"]
    done = study("pool", "resolve", id, "--merge", "a: own + social", "--stages", "1-4", "--json")
    assert done.json["entry"]["status"] == "open"
    changed = done.json["comparison"]["parameters"]["variables.a.merge"]
    assert changed == [None, [["own", "social"]]]


def test_an_unattended_run_keeps_what_lowers_the_error(study, prefect_client):
    words = ["--branch", "night", "--set", "revision.trials=3", "--stages", "1-5", "--json"]
    done = study("select", study.folder / "plain.yaml", *words)
    assert done.status == 0, done.stderr
    (trial,) = done.json["trials"]
    assert (trial["term"], trial["kept"]) == ("a:b", True)
    assert "a:b" in done.json["terms"]
    fall = done.json["prediction_error"] - study.first.json["prediction_error"]
    assert trial["difference"] == pytest.approx(fall) and fall < 0
    assert "Unattended revision" in Path(done.json["report"]).read_text()
    assert study.rare not in said(study, prefect_client, done)
    open_ones = study("pool", "--json").json["entries"]
    assert not [entry for entry in open_ones if entry["branch"].startswith("night")]


def test_single_tasks_agree_with_pandas_and_statsmodels(study):
    branch = fc.open_branch("main", study.workspace)
    bench, frame = branch.workbench, pd.read_parquet(study.folder / "linked.parquet")
    assert branch.model.terms == study.first.json["terms"]
    table = bench.tabulate("a:b")
    counted = frame.groupby(["a", "b"])["y"].agg(["size", "sum"])
    assert np.array_equal(table.loc[counted.index, ["rows", "ones"]], counted)
    assert table.loc[(study.rare, "old"), "fault"] == "one outcome only"
    with pytest.raises(fc.ParameterError, match="separation"):
        bench.fit("a:b")

    merge = bench.propose("a:b")
    ((one, other),) = merge["a"]
    smaller = smf.logit(FORMULA, frame).fit(disp=0)
    larger = smf.logit(FORMULA + " + a:b", frame.replace({"a": {one: other}})).fit(disp=0)
    assert bench.fit("a:b", merge=merge).log_likelihood == pytest.approx(larger.llf)
    gain = (smaller.aic - larger.aic) / len(frame)
    assert bench.check("a:b", merge).gain == pytest.approx(gain)
    assert study.entry("main", "a:b")["gain"] == pytest.approx(gain)
