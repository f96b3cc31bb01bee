"""A marker in identifiers, rare levels and bad values reaches nothing that a command shows."""

import base64
import html
import json
import logging
import os
import re
import shutil
import sqlite3
import sys
import warnings
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
import yaml
from marked_records import IMPUTATION, MARK, SELECTION, leaks, marked_people, write_marked

from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace

EXAMPLES = Path(str(files("fullcount.params") / "examples"))


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(self.format(record))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_marked(tmp_path_factory.mktemp("marked"))


@pytest.fixture(scope="module")
def run(cli, folder):
    """Run a command, and fail if the marker is in its output, its log or any page.

    It fails too if the command turns to an address beyond loopback.
    """
    import fullcount.flows.frame  # noqa: F401  Importing Prefect resets the log handlers.

    log, read = Log(), set()
    loggers = [logging.getLogger(name) for name in ("", "prefect", "fullcount")]
    workspace, hosts = folder / "workspace", set()

    def watch(event, given):
        if event in ("socket.connect", "socket.bind") and isinstance(given[1], tuple):
            hosts.add(given[1][0])
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            hosts.add(given[0].decode() if isinstance(given[0], bytes) else given[0])

    sys.addaudithook(watch)

    def run(*arguments, status=0):
        log.lines.clear()
        hosts.clear()
        with warnings.catch_warnings(record=True) as warned:
            done = cli(*arguments, "--workspace", workspace)
        assert done.status == status, done.stderr
        assert hosts <= {"127.0.0.1", "::1"}
        log.lines += [str(warning.message) for warning in warned]
        shown = {"stdout": done.stdout, "stderr": done.stderr, "log": "\n".join(log.lines)}
        for pattern in ("*.html", "branch.json", "manifest.json"):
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


def shown_tables(report, *columns):
    """The report's tables that start with these columns. What is hidden counts as 0."""
    for table in re.findall("<table>(.*?)</table>", Path(report).read_text(), re.DOTALL):
        head, *rows = (re.findall("<t[hd][^>]*>(.*?)</t", row) for row in table.split("<tr>")[1:])
        if head[: len(columns)] == list(columns):
            frame = pd.DataFrame(rows, columns=head).map(html.unescape)
            counts = pd.to_numeric(frame[columns[-1]].str.replace(",", ""), errors="coerce")
            yield frame.assign(n=counts.fillna(0))


def test_no_sum_less_the_shown_counts_is_small(selected):
    report, census = selected["report"], pd.read_parquet(selected["tables"]["area"])
    (faiths,), (levels,) = (
        shown_tables(report, *columns)
        for columns in (["faith", "census"], ["variable", "level", "rows"])
    )
    (fits,) = shown_tables(report, "faith", "respondents")
    left = [4000 - faiths["n"].sum(), 4000 - fits["n"].sum()]
    left += list(4000 - levels.groupby("variable")["n"].sum())
    crossed, local = shown_tables(report, "area", "tenure", "census")
    for table in (crossed, local):
        sums = table.groupby("area")["n"].sum().filter(regex="^A")
        left += list(census.set_index("area")["census"][sums.index] - sums)
    assert max(left) > 0 and not [rest for rest in left if 0 < rest < 20]
    assert local["n"].tolist() == crossed["n"][crossed["area"] == "A1"].tolist()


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


def test_an_area_below_the_threshold_is_unnamed_in_all_that_rests_on_it(run, folder, selected):
    """No area has 801 records, and the later commands are given no threshold of their own."""
    strict = ["--set", "data.disclosure_threshold=801", "--set", "routes.lasso=false"]
    done = [run("select", folder / "select.yaml", "--branch", "strict", *strict, "--json")]
    assert len(done[0].json["local_models"]) == 1
    assert "A1" in Path(done[0].json["evidence"], "local_fit.csv").read_text()
    (folder / "strict.yaml").write_text("{undercoverage: strict, domains: [[area]]}")
    for odds in (1, 2):
        given = [f"dependence={{odds_ratio: {odds}, response_rate: 0.5}}", "variance.replicates=10"]
        sets = [word for setting in given for word in ("--set", setting)]
        done.append(run("estimate", folder / "strict.yaml", "--branch", "both", *sets, "--json"))
    done.append(run("compare", "both@1", "both@2", "--json"))
    for one in done:
        page = Path(one.json["report"]).read_text()
        assert "Counts below 801" in page
        assert not leaks(" ".join([page, one.stdout, one.stderr]), r"(?<![\w+/])A[0-4](?![\w+/])")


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
    report = run("impute", folder / "impute.yaml", "--json").json["report"]
    for table in shown_tables(report, "class", "counted"):
        assert 2000 - table.drop_duplicates("class")["n"].sum() >= 20
    (faiths,) = shown_tables(report, "faith", "answer", "estimate")
    (whole,) = shown_tables(report, "answer", "estimate")
    left = whole.groupby("answer")["n"].sum() - faiths.groupby("answer")["n"].sum()
    assert not left.between(1, 9).any()
    (folder / "imputed.yaml").write_text(
        "data: {imputation: imputation}\nstandards: {replicates: 50, imputations: 2}"
    )
    run("accuracy", folder / "imputed.yaml", "--json")


def test_releases_and_what_moved_between_them(run, folder):
    run("production", folder / "release.yaml", "--json")
    census = pd.read_csv(folder / "census.csv", dtype=str)
    census.drop(index=[0, 40, 41, *range(100, 400)]).to_csv(folder / "later.csv", index=False)
    later = ["--set", "estimate.data.census=later.csv", "--set", "models=frozen"]
    second = run("production", folder / "release.yaml", *later, "--json").json
    assert second["moved"]["parts"]["estimate"]["domains"]
    run("production", folder / "release.yaml", *later)
    run("report", "production", "--json")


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
    sets = ["--set", "replicates=20", "--set", "domains=[[faith]]"]
    done = run("augment", proxies, *sets, "--json")
    (shares,) = shown_tables(done.json["report"], "answer", "level", "records")
    assert sorted(shares["n"] > 0) == [False, True, True], "the shares give the rare level's back"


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


def recorded_bytes(flow_run):
    """The size of all that Prefect's database holds of a run, by table."""
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all()
    file, sizes = Path(os.environ["PREFECT_HOME"], "prefect.db"), {}
    keys = dict.fromkeys(["flow_run_state", "task_run", "artifact", "log"], "flow_run_id")
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
        for table, key in {"flow_run": "id", **keys}.items():
            rows = database.execute(f"select * from {table} where {key} = ?", [flow_run])
            sizes[table] = len(repr(rows.fetchall()))
    return sizes


def test_prefect_holds_no_more_of_a_larger_census(run, folder, task_runs):
    """A hundred times the records, with 20,000 domains in place of 200."""
    small, sizes = pd.read_csv(folder / "census.csv", dtype=str), []
    for times in (1, 100):
        census = pd.concat([small] * times, ignore_index=True)
        census["id"] = f"{MARK}-id-" + census.index.astype(str)
        census["street"] = "S" + (census.index // 20).astype(str)
        census.to_parquet(file := folder / f"census-{times:03d}.parquet")
        sets = ["--set", f"data.census={file}", "--set", "domains=[[street], [street, age]]"]
        sets += ["--stages", "1-5"]
        made = run("select", folder / "select.yaml", "--branch", f"x{times:03d}", *sets, "--json")
        stages = find_branch(Workspace.open(folder / "workspace"), made.json["branch"]).stages
        task_runs(made.json["flow_run"], len(stages))
        sizes.append(recorded_bytes(made.json["flow_run"]))
    assert made.json["census"] == 400_000
    assert all(100 < sizes[1][table] < 1.2 * size for table, size in sizes[0].items()), sizes
    assert sizes[1]["flow_run"] < 5000 and sum(sizes[1].values()) < 100_000, sizes


def test_prefect_holds_no_marker_and_only_small_parameters(selected, task_runs):
    """This comes last, so it sees what every run above has left."""
    assert task_runs(selected["flow_run"], expected=15)
    home = Path(os.environ["PREFECT_HOME"])
    for file in filter(Path.is_file, home.rglob("*")):
        assert not leaks(file.read_bytes().decode("latin-1")), file.name
    failures = [base64.b64decode(file.read_bytes()) for file in home.glob("storage/*")]
    assert not leaks(b"".join(failures).decode("latin-1"))
    with closing(sqlite3.connect(f"file:{home / 'prefect.db'}?mode=ro", uri=True)) as database:
        sizes = "select max(length(parameters)) from flow_run where name in ('custom', 'child')"
        assert 0 < database.execute(sizes).fetchone()[0] < 5000
        for (inputs,) in database.execute("select task_inputs from task_run"):
            links = [link for links in json.loads(inputs).values() for link in links]
            assert all(set(link) == {"input_type", "id"} for link in links)
        assert database.execute("select count(*) from artifact").fetchone()[0]
