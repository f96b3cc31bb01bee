"""A marker in identifiers, rare levels and bad values reaches nothing that a command shows."""

import base64
import json
import logging
import os
import re
import shutil
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from estimation_cases import people

MARK = "Quillon"
EXAMPLES = Path(str(files("fullcount.params") / "examples"))
SELECTION = {
    "exercise": "custom",
    "data": {"linked": "linked.csv", "census": "census.csv", "outcome": "counted", "id": "id"},
    "design": {"cluster": "cluster", "area": "area", "household": "household"},
    "main_effects": {"forced": ["tenure", "age"], "candidates": ["x", "job"], "continuous": ["x"]},
    "cross_validation": {"folds": 2, "grid": [0.01]},
    "variance": {"replicates": 10},
    "domains": [["area"], ["faith"], ["area", "tenure"]],
}
IMPUTATION = {
    "data": {"survey": "sample.csv", "register": "census.csv", "id": "id"},
    "target": "answer",
    "predictors": ["tenure", "area"],
    "subgroup": "job",
    "design": {"cluster": "cluster", "strata": ["area"]},
    "domains": [["faith"], ["area", "tenure"]],
    "methods": {"compare": ["loglinear", "hot_deck"]},
    "cross_validation": {"folds": 2, "draws": 3},
    "variance": {"replicates": 4},
    "accuracy": {"replicates": 50, "imputations": 2},
}


def marked_people():
    """Every identifier is marked. So is a rare level of each column, and area A1 fits badly."""
    frame, random = people(4000, areas=5), np.random.default_rng(1)
    frame["household"] = f"{MARK}-home-" + (frame["id"] // 2).astype(str)
    for name in ("id", "cluster"):
        frame[name] = f"{MARK}-{name}-" + frame[name].astype(str)
    for name in ("job", "faith", "answer"):
        frame[name] = random.choice([f"{name} a", f"{name} b"], len(frame))
    failed = (frame["area"] == "A1") & (frame["age"] == "young")
    frame.loc[failed, "counted"] = (random.random(failed.sum()) < 0.25).astype(int)
    for start, name in enumerate(("tenure", "faith", "answer")):
        rows = 40 + 200 * np.arange(8) + start
        frame.loc[rows, [name, "counted"]] = [[f"{MARK}-{name}", n % 2] for n in range(8)]
    frame.loc[[7, 8, 9], ["job", "counted"]] = f"{MARK}-job", 1
    frame.loc[:3, ["area", "cluster"]] = f"{MARK}-area", f"{MARK}-alone"
    frame.loc[:3, "counted"] = [0, 1, 0, 1]
    return frame


def leaks(text):
    """Each place where the marker stands, in the text or in a picture embedded in it."""
    pictures = re.findall(r"svg\+xml;base64,([\w+/=]+)", text)
    text = " ".join([text, *(base64.b64decode(picture).decode() for picture in pictures)])
    found = re.finditer(MARK, text, re.IGNORECASE)
    return [text[max(match.start() - 80, 0) : match.end() + 40] for match in found]


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(self.format(record))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("marked"), marked_people()
    frame.to_csv(folder / "linked.csv", index=False)
    census = frame.drop(columns=["counted", "correct", "answer"])
    census.loc[3990:3992, "area"] = f"{MARK}-unsampled"
    census.to_csv(folder / "census.csv", index=False)
    frame[["id", "answer"]][:2000].to_csv(folder / "sample.csv", index=False)
    for name, parameters in {"select": SELECTION, "impute": IMPUTATION}.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(parameters))
    return folder


@pytest.fixture(scope="module")
def run(cli, folder):
    """Run a command, and fail if the marker is in its output, its log or any page."""
    import fullcount.flows.frame  # noqa: F401  Importing Prefect resets the log handlers.

    log, read = Log(), set()
    loggers = [logging.getLogger(name) for name in ("", "prefect", "fullcount")]
    workspace = folder / "workspace"

    def run(*arguments, status=0):
        log.lines.clear()
        done = cli(*arguments, "--workspace", workspace)
        assert done.status == status, done.stderr
        shown = {"stdout": done.stdout, "stderr": done.stderr, "log": "\n".join(log.lines)}
        for pattern in ("*.html", "branch.json"):
            new = set(workspace.rglob(pattern)) - read
            shown |= {str(file.relative_to(workspace)): file.read_text() for file in new}
            read.update(new)
        found = [f"{name}: {leak!r}" for name, text in shown.items() for leak in leaks(text)]
        assert not found, "\n".join(found)
        return done

    for logger in loggers:
        logger.addHandler(log)
    yield run
    for logger in loggers:
        logger.removeHandler(log)


@pytest.fixture(scope="module")
def selected(run, folder):
    return run("select", folder / "select.yaml", "--stages", "1-8", "--json").json


def test_select_with_every_stage(selected):
    assert selected["local_models"] == ["A1"] and selected["pool"]
    # The full tables keep what the report hides.
    assert f"{MARK}-faith" in set(pd.read_parquet(selected["tables"]["faith"])["faith"])
    assert "faith a" in Path(selected["report"]).read_text()


def test_estimate(run, folder, selected):
    parameters = {
        "undercoverage": "custom",
        "domains": SELECTION["domains"],
        "variance": SELECTION["variance"],
        "benchmark": {"by": ["faith"], "totals": [{"cell": ["faith a"], "total": 2500}]},
    }
    (folder / "estimate.yaml").write_text(yaml.safe_dump(parameters))
    run("check", folder / "estimate.yaml")
    run("estimate", folder / "estimate.yaml")


def test_the_pool_and_a_comparison(run, selected):
    for entry in run("pool", "--json").json["entries"]:
        for action in ("show", "cells", "try"):
            run("pool", action, entry["id"])
            run("pool", action, entry["id"], "--json")
    run("pool")
    run("pool", "resolve", entry["id"], "--branch", "child", "--stages", "1-5")
    run("compare", "custom", "child")
    run("compare", "custom", "child", "--json")
    run("branches", "--json")


def test_init_and_check(run, folder):
    written = folder / "guessed.yaml"
    run("init", folder / "linked.csv", folder / "census.csv", "--output", written, "--json")
    assert not leaks(written.read_text())
    run("check", folder / "select.yaml", "--json")


def test_impute_and_its_accuracy(run, folder):
    run("impute", folder / "impute.yaml", "--json")
    (folder / "imputed.yaml").write_text(
        "data: {imputation: imputation}\nstandards: {replicates: 50, imputations: 2}"
    )
    run("accuracy", folder / "imputed.yaml", "--json")


def test_accuracy(run, folder):
    frame = marked_people().rename(columns={"answer": "true"})
    frame["predicted"] = frame["true"].where(frame["correct"] == 1, "answer a")
    frame[:2000].to_csv(folder / "labelled.csv", index=False)
    frame.drop(columns="true").to_csv(folder / "classified.csv", index=False)
    parameters = {
        "data": {"labelled": "labelled.csv", "classified": "classified.csv"},
        "domains": [["faith"], ["area"]],
        "standards": IMPUTATION["accuracy"],
    }
    (folder / "accuracy.yaml").write_text(yaml.safe_dump(parameters))
    run("accuracy", folder / "accuracy.yaml", "--json")


@pytest.fixture(scope="module")
def proxies(folder):
    shutil.copy(EXAMPLES / "augment.yaml", folder)
    for file in EXAMPLES.glob("augment-*"):
        frame = pd.read_csv(file, dtype=str)
        for name in {"id", "reporter", "subject"} & set(frame):
            frame[name] = f"{MARK}-id-" + frame[name]
        if len(frame) > 100:
            frame["faith"] = "none"
        for start, name in enumerate(("work", "area", "relationship", "faith")):
            if name in frame and len(frame) > 100:
                frame.loc[3 * start : 3 * start + 2, name] = f"{MARK}-{name}"
        frame.to_csv(folder / file.name, index=False)
    return folder / "augment.yaml"


def test_augment(run, proxies):
    run("augment", proxies, "--set", "replicates=20", "--set", "domains=[[faith]]", "--json")


@pytest.mark.parametrize(
    ("command", "setting", "file", "column"),
    [
        ("select", "data.linked", "linked.csv", "id"),
        ("select", "data.linked", "linked.csv", "counted"),
        ("select", "data.linked", "linked.csv", "x"),
        ("select", "data.census", "census.csv", "id"),
        ("select", "data.census", "census.csv", "age"),
        ("impute", "data.survey", "sample.csv", "id"),
        ("impute", "data.register", "census.csv", "id"),
        ("augment", "data.reports", "augment-reports.csv", "reporter"),
        ("augment", "data.reports", "augment-reports.csv", "age"),
        ("augment", "data.reports", "augment-reports.csv", "could_name"),
        ("augment", "data.population", "augment-population.csv", "count"),
    ],
)
def test_a_bad_value_is_counted_and_not_shown(run, folder, proxies, command, setting, file, column):
    frame = pd.read_csv(folder / file, dtype=str)
    frame.loc[:1, column] = f"{MARK}-bad"
    frame.to_csv(bad := folder / f"bad-{file}", index=False)
    done = run(command, folder / f"{command}.yaml", "--set", f"{setting}={bad}", status=2)
    assert re.search(r"\b[12] ", done.stderr)


def test_prefect_holds_no_marker_and_only_small_parameters(selected, task_runs):
    """This comes last, so it sees what every run above has left."""
    assert task_runs(selected["flow_run"], expected=15)
    home = Path(os.environ["PREFECT_HOME"])
    for file in filter(Path.is_file, home.rglob("*")):
        assert not leaks(file.read_bytes().decode("latin-1")), file.name
    with closing(sqlite3.connect(f"file:{home / 'prefect.db'}?mode=ro", uri=True)) as database:
        sizes = "select max(length(parameters)) from flow_run where name in ('custom', 'child')"
        assert 0 < database.execute(sizes).fetchone()[0] < 5000
        for (inputs,) in database.execute("select task_inputs from task_run"):
            links = [link for links in json.loads(inputs).values() for link in links]
            assert all(set(link) == {"input_type", "id"} for link in links)
        assert database.execute("select count(*) from artifact").fetchone()[0]
