"""A row of totals is never counted as people."""

import shutil
from contextlib import nullcontext
from importlib.resources import files

import pandas as pd
import pytest

from fullcount.accuracy.files import read_tables
from fullcount.errors import DataError
from fullcount.imputation.joining import identify
from fullcount.params.accuracy import Evidence
from fullcount.params.augmentation import Augmentation
from fullcount.params.data import Variable
from fullcount.params.loading import load_parameters
from fullcount.proxy.files import read_survey
from fullcount.tables.margins import refuse_margins
from fullcount.tables.reader import InputFile


def opened(folder, text):
    (folder / "a.csv").write_text(text)
    return InputFile(folder / "a.csv")


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("foot", [["Total", None, None], [None, "GRAND TOTAL:", 3]])
def test_a_total_at_the_foot_is_refused_even_if_its_label_is_not_read(tmp_path, kind, foot):
    frame = pd.DataFrame([[1, "a", 1], [2, "b", 2], foot], columns=["id", "name", "sex"])
    (frame.to_csv if kind == "csv" else frame.to_excel)(path := tmp_path / f"a.{kind}", index=False)
    with pytest.raises(DataError, match="row of totals"):
        InputFile(path).frame(["sex"])


def test_total_may_be_a_level(tmp_path):
    assert len(opened(tmp_path, "loss,n\ntotal,1\nnone,2\ntotal,3\n").frame(["loss"])) == 3


@pytest.mark.parametrize(
    ("last", "record"),
    [("Sum,m,30", True), ("total,f,7", True), ("Sum,,30", False), ("Sum,m,70", False)],
)
def test_a_last_row_like_those_above_is_a_record(tmp_path, last, record):
    file = opened(tmp_path, f"name,sex,n\nLi,m,30\nWu,f,40\n{last}\n")
    with nullcontext() if record else pytest.raises(DataError, match="row of totals"):
        assert len(file.frame(["sex"])) == 3


def test_a_repeated_header_is_not_a_person(tmp_path):
    with pytest.raises(DataError, match="repeats its header"):
        identify(opened(tmp_path, "ID,x\n1,a\nID,x\n2,b\n"), "id")


@pytest.mark.parametrize(
    "rows",
    [
        "Total,a,100\nm,a,40\nf,a,60",
        "m,a,400\nf,a,600\nAll persons,a,1002",
        "T,a,10\nT,b,5\nM,a,4\nM,b,2\nF,a,6\nF,b,3",
        ",a,100\nm,a,40\nf,a,60",
        "Grand Total,a,10\nm,a,1\nm,b,3\nm Total,a,4\nf,a,6\nf Total,a,6",
    ],
)
def test_margins_in_a_table_of_counts_are_refused(tmp_path, rows):
    with pytest.raises(DataError, match="`sex` marks rows of totals"):
        refuse_margins(opened(tmp_path, f"sex,class,n\n{rows}\n"), "n")


@pytest.mark.parametrize(
    "rows", ["a,50\nb,30\nc,20", "total,10\nsome,5\nnone,80", "Total,7\nTotal,9", "T,50\nF,50"]
)
def test_neither_the_word_nor_the_sum_is_enough(tmp_path, rows):
    assert refuse_margins(opened(tmp_path, f"x,n\n{rows}\n"), "n") is None


@pytest.mark.parametrize(
    "rows", ["Not at all,50\nb,30\nc,20", "All other,50\nb,30\nc,20", "hit,8\nmiss,2\n,1\n,9"]
)
def test_an_ordinary_label_or_an_empty_note_may_hold_half(tmp_path, rows):
    assert refuse_margins(opened(tmp_path, f"x,n\n{rows}\n"), "n") is None


def test_a_declared_class_and_a_classifier_are_no_margins(tmp_path):
    classes = ["total", "some", "none"]
    cells = pd.DataFrame([[180, 12, 8], [10, 85, 5], [10, 3, 87]], classes, classes)
    cells = cells.stack().rename_axis(["true", "predicted"]).reset_index(name="count")
    models = ["svm", "logit", "ensemble", "all words"]
    pd.concat(cells.assign(model=m) for m in models).to_csv(path := tmp_path / "a.csv", index=False)
    given = Evidence(confusion=path, population=5000, classifier="model")
    assert read_tables(given, [], classes, None).confusion.weight.sum() == 1600
    with pytest.raises(DataError, match="`true` marks rows of totals"):
        read_tables(given, [], None, None)


def test_a_declared_level_of_the_population_is_no_margin(tmp_path):
    shutil.copytree(str(files("fullcount.params") / "examples"), tmp_path, dirs_exist_ok=True)
    with_margin(tmp_path / "augment-population.csv", "loss")
    given = load_parameters(Augmentation, tmp_path / "augment.yaml", [])
    assert read_survey(given.data, given.plan, {"loss": Variable(levels=["Total", "m", "f"])})
    with pytest.raises(DataError, match="`loss` marks rows of totals"):
        read_survey(given.data, given.plan, {"other": Variable(levels=["Total"])})


def with_margin(path, column, count="count"):
    frame = pd.read_csv(path)
    halves = [frame.assign(**{column: label}) for label in "mf"]
    both = frame.assign(**{column: "Total", count: 2 * frame[count]})
    pd.concat([both, *halves]).to_csv(path, index=False)


@pytest.mark.parametrize(
    "name", ["accuracy-confusion", "accuracy-classified", "augment-population", "augment-benchmark"]
)
def test_every_table_of_counts_is_checked(tmp_path, name):
    shutil.copytree(str(files("fullcount.params") / "examples"), tmp_path, dirs_exist_ok=True)
    with_margin(tmp_path / f"{name}.csv", "sex")
    given = load_parameters(Augmentation, tmp_path / "augment.yaml", [])
    tables = {role: tmp_path / f"accuracy-{role}.csv" for role in ("confusion", "classified")}
    with pytest.raises(DataError, match=f"{name}.csv: column `sex` marks rows of totals"):
        read_tables(Evidence(**tables), [], None, None)
        read_survey(given.data, given.plan, {})
