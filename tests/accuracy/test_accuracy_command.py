"""`fullcount accuracy`, its input files and its report."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import fullcount as fc
from fullcount.accuracy.files import read_tables
from fullcount.params.accuracy import Evidence
from fullcount.reports.accuracy import accuracy_blocks
from fullcount.reports.markdown import render_markdown

EXAMPLE = Path(str(files("fullcount.params") / "examples" / "accuracy.yaml"))
LONG = "true,predicted,count\nyes,yes,139\nyes,no,29\nno,yes,51\nno,no,1499\n"
COUNTS = "predicted,count\nyes,1200\nno,8800\n"


def assess(folder, domains=(), classes=None, periods=None, texts=(), **settings):
    for role, text in dict(texts).items():
        settings[role] = folder / f"{role}.csv"
        settings[role].write_text(text)
    tables = read_tables(Evidence(**settings), list(domains), classes, periods)
    return fc.accuracy.assess(tables.confusion, tables.classified, [[name] for name in domains])


def test_the_example_runs_as_it_is(cli, task_runs, tmp_path):
    done = cli("accuracy", EXAMPLE, "--workspace", tmp_path, "--json")
    assert done.status == 0, done.stderr
    assert done.json["recommendation"].startswith("Prefer the classifier basic")
    shares = pd.read_parquet(done.json["tables"]["all"]).set_index(["period", "class"])
    assert shares.bias["2016"]["cyber"].tolist() == approx(
        [-0.001164, -0.010477, 0.012806], abs=1e-6
    )
    assert shares.true["2017"]["cyber"].tolist() == approx([0.13] * 3, abs=1e-5)
    assert "checkpoint-results" in task_runs(done.json["flow_run"], expected=5)
    report = Path(done.json["report"]).read_text()
    for title in ("Acceptable region", "Equal bias", "More accurate, more biased", "thumb_bias"):
        assert title in report


def test_a_classifier_that_tells_nothing_is_refused(cli, tmp_path):
    (tmp_path / "test.csv").write_text("true,A,B\nA,600,400\nB,600,400\n")
    (tmp_path / "counts.csv").write_text("predicted,count\nA,3000\nB,7000\n")
    (tmp_path / "a.yaml").write_text("data: {confusion: test.csv, classified: counts.csv}")
    done = cli("accuracy", tmp_path / "a.yaml", "--workspace", tmp_path / "workspace")
    assert done.status == 2
    assert "not identifiable" in done.stderr


@pytest.mark.parametrize(
    "texts",
    [
        {"confusion": LONG},
        {"confusion": "Test sample\nTrue;no;yes\nyes;29;139\nno;1499;51\n"},
        {"confusion": LONG, "classified": "predicted\n" + "yes\n" * 1200 + "no\n" * 8800},
        {
            "labelled": "true,predicted\n"
            + "yes,yes\n" * 139
            + "yes,no\n" * 29
            + "no,yes\n" * 51
            + "no,no\n" * 1499
        },
    ],
)
def test_tables_and_records_give_one_answer(tmp_path, texts):
    result = assess(tmp_path, classes=["yes", "no"], texts={"classified": COUNTS} | texts)
    estimates = result.tables["all estimators"].estimate[:5]
    assert estimates.tolist() == approx([0.097788, 0.12, 0.111759, 0.109628, 0.104491], abs=5e-7)


def test_a_population_size_alone_gives_the_papers_figures(tmp_path):
    share = assess(tmp_path, texts={"confusion": LONG}, population=10_000).tables["all"].iloc[1]
    assert (share.bias, share.standard_error) == approx((0.012806, 0.0020658), abs=5e-7)


def test_weights_and_probabilities_come_from_the_records(tmp_path):
    random = np.random.default_rng(1)
    chance = random.beta(1, 3, 30_000)
    people = pd.DataFrame({"p1": chance, "p0": 1 - chance, "predicted": (chance > 0.5) * 1})
    people["true"] = (random.random(30_000) < chance) * 1
    people["w"] = np.where(people.predicted, 2.0, 10.0)
    sample = people[random.random(30_000) < 1 / people.w]
    texts = {"labelled": sample.to_csv(), "classified": people.drop(columns="true").to_csv()}
    result = assess(tmp_path, texts=texts, weight="w", probabilities={"0": "p0", "1": "p1"})
    found = result.tables["all estimators"].groupby("estimator").last()
    test = fc.accuracy.confusion(sample.true, sample.predicted, [0, 1], sample.w)
    direct = fc.accuracy.calibration(np.bincount(people.predicted), test)
    assert found.standard_error["calibration"] == approx(direct.standard_error[1])
    assert found.estimate["summed_probabilities"] == approx(chance.mean())
    assert found.bias["summed_probabilities"] == approx(
        np.average(sample.p1 - sample.true, weights=sample.w)
    )
    assert found.bias["classify_and_count"] < -0.1


def test_periods_follow_their_declared_order(tmp_path):
    counts = "month,predicted,count\nFeb,yes,150\nFeb,no,850\nJan,yes,120\nJan,no,880\n"
    texts = {"confusion": LONG, "classified": counts}
    change = assess(tmp_path, (), None, ["Jan", "Feb"], texts, period="month").tables["all changes"]
    assert (change.earlier[0], change.period[0], change.classified[0]) == (
        "Jan",
        "Feb",
        approx(-0.03),
    )


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"confusion": "true,yes,no\nyes,0.9,0.1\nno,0.1,0.9\n"}, "not rates"),
        ({"confusion": LONG.replace("29", "-29")}, "negative in 1 row"),
        ({"confusion": LONG + ",yes,3\n"}, "`true` has a missing value"),
        ({"confusion": LONG.replace("yes,no", "yse,no")}, r"population lacks.*`yse`"),
        ({"confusion": "true,yes,no,All\nyes,90,10,100\nno,5,95,100\nAll,95,105,200\n"}, "totals"),
        ({"classified": COUNTS + "Quaife,1\n"}, "class that the test sample lacks"),
        ({"classified": COUNTS.replace("count", "n")}, r"data\.count"),
        ({"classified": "area,predicted,Freq\na,yes,5\na,no,9\nb,no,7\n"}, r"data\.count"),
        ({"classified": "area,predicted,x\na,yes,5\na,no,9\nb,yes,1\nb,no,7\n"}, r"data\.count"),
        ({"classified": "predicted,count\nyes,0.12\nno,0.88\n"}, "not shares"),
        ({"confusion": "true,yes,no,Quaife\nyes,90,10,1\nno,5,95,0\n"}, "no true class is named"),
    ],
)
def test_bad_files_are_refused_without_quoting_a_record(tmp_path, texts, message):
    with pytest.raises(fc.DataError, match=message) as fault:
        assess(tmp_path, texts={"confusion": LONG, "classified": COUNTS} | texts)
    assert "Quaife" not in str(fault.value)


def test_a_wide_table_keeps_a_class_that_is_only_predicted(tmp_path):
    texts = {"confusion": "area,true,A,B,C\n1,A,40,5,5\n1,B,5,45,0\n2,A,40,5,5\n2,B,5,45,0\n"}
    cells = assess(tmp_path, classes=list("ABC"), texts=texts, population=900).tables["matrices"]
    assert cells.probability[:3].tolist() == approx([0.8, 0.1, 0.1])


def two_periods(first, second):
    lines = [f"{when},{line}" for when in (second, first) for line in COUNTS.splitlines()[1:]]
    return {"confusion": LONG, "classified": "\n".join(["when,predicted,count", *lines])}


@pytest.mark.parametrize("periods", [("t9", "t10"), ("2020Q4", "2021Q1"), ("Q1 2021", "Q2 2021")])
def test_periods_that_show_their_order_need_no_list(tmp_path, periods):
    change = assess(tmp_path, texts=two_periods(*periods), period="when").tables["all changes"]
    assert (change.earlier[0], change.period[0]) == periods


@pytest.mark.parametrize(
    "periods", [("before", "after"), ("Q4 2020", "Q1 2021"), ("01/12/2020", "01/01/2021")]
)
def test_periods_that_would_sort_backwards_are_refused(tmp_path, periods):
    with pytest.raises(fc.DataError, match="which period comes first"):
        assess(tmp_path, texts=two_periods(*periods), period="when")


def test_a_stray_period_or_classifier_is_never_named(tmp_path):
    texts = two_periods(2020, 2021)
    texts["classified"] += "\n19840312,yes,1"
    result = assess(tmp_path, texts=texts, period="when")
    assert "19840312" not in render_markdown(accuracy_blocks(result), 10)
    texts = {
        "confusion": "m,true,yes,no\nx,yes,139,29\nx,no,51,1499\n",
        "classified": "m,predicted,count\nx,yes,120\nx,no,880\nQuaife,no,1\n",
    }
    with pytest.raises(fc.DataError, match="under 10 test records") as fault:
        assess(tmp_path, texts=texts, classifier="m")
    assert "Quaife" not in str(fault.value)


def test_a_constrained_share_is_labelled_wherever_it_is_used(tmp_path):
    texts = {
        "confusion": "true,A,B\nA,90,10\nB,10,90\n",
        "classified": "t,predicted,count\n1,A,500\n1,B,9500\n2,A,4000\n2,B,6000\n",
    }
    result = assess(tmp_path, texts=texts, period="t")
    assert "For 2 shares the correction left 0 to 1" in result.recommendation
    assert result.tables["all changes"].constrained[0]
    report = render_markdown(accuracy_blocks(result), 10)
    assert report.count("A constrained true figure") == 3
    assert "-6.25%" in report


def test_a_misspelt_domain_takes_no_record_out_of_the_matrix(tmp_path):
    test = "area,true,yes,no\nnorth,yes,139,29\nnroth,no,51,1499\n"
    texts = {"confusion": test, "classified": "area,predicted,count\nnorth,yes,12\nnorth,no,88\n"}
    with pytest.raises(fc.DataError, match="`area` has a value that the classified"):
        assess(tmp_path, ["area"], texts=texts)


def test_the_report_names_no_rare_domain_or_class(tmp_path):
    rows = [f"north,{line}" for line in LONG.splitlines()[1:]] + ["Quaife,Zelda,Zelda,1"]
    counts = "area,predicted,count\nnorth,yes,1200\nnorth,no,8800\nQuaife,Zelda,1\n"
    texts = {"confusion": "\n".join(["area,true,predicted,count", *rows]), "classified": counts}
    report = render_markdown(accuracy_blocks(assess(tmp_path, ["area"], texts=texts)), 10)
    assert "north" in report
    assert "Quaife" not in report
    assert "Zelda" not in report


@pytest.mark.parametrize("page", ["accuracy.md", "proxy-reports.md"])
def test_the_python_in_the_docs_runs(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    names = {}
    exec(text.split("```python\n")[1].split("```")[0], names)
    assert names.keys() & {"share", "result"}
