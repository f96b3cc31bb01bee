"""Labels that look the same are one level, and those that nearly do stop every command."""

import numpy as np
import pandas as pd
import pytest

import fullcount as fc
from fullcount.accuracy.files import read_tables
from fullcount.imputation.methods import fit_method
from fullcount.imputation.preparation import inputs_of, prepare_records
from fullcount.params.accuracy import Evidence
from fullcount.params.augmentation import Augmentation
from fullcount.params.imputation import Imputation, Methods
from fullcount.params.selection import Selection
from fullcount.proxy.files import read_survey
from fullcount.proxy.sample import assemble
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.codes import spelling
from fullcount.tables.loading import load_survey
from fullcount.tables.reader import InputFile
from fullcount.tables.spellings import lookalikes
from fullcount.tables.survey import prepare_survey


def test_accents_and_spaces_as_other_systems_store_them(tmp_path):
    plain = "Ynys M\N{LATIN SMALL LETTER O WITH CIRCUMFLEX}n"
    others = ["Ynys Mo\N{COMBINING CIRCUMFLEX ACCENT}n", plain.replace(" ", "\N{NO-BREAK SPACE}")]
    frame = pd.DataFrame({"area": [plain, *others, "Ynys Mon", None], "n": 1})
    frame.to_csv(file := tmp_path / "areas.csv", index=False)
    areas = InputFile(file).frame(["area"])["area"]
    assert areas.value_counts().to_dict() == {plain: 3, "Ynys Mon": 1}
    assert spelling(others) == [plain, plain]


def select(folder, first, second, **settings):
    first.assign(y=np.arange(len(first)) % 3 % 2).to_csv(folder / "first.csv")
    second.to_csv(folder / "second.csv")
    data = {"linked": folder / "first.csv", "census": folder / "second.csv", "outcome": "y"}
    roles = settings.pop("roles", {"main_effects": {"forced": ["x"]}})
    given = stage_arguments(Selection(exercise="custom", data=data, **roles, **settings))
    survey = prepare_survey(load_survey(given.linked), given.recipe, given.design)
    return prepare_census(given.census, survey, folder).levels["x"]


def select_domain(folder, first, second, **settings):
    roles = {"main_effects": {"forced": ["z"]}, "domains": [["x"]]}
    return select(folder, first, second, roles=roles, **settings)


def records(folder, first, second, **settings):
    first.to_csv(folder / "first.csv", index_label="id")
    second.to_csv(folder / "second.csv", index_label="id")
    data = {"survey": folder / "first.csv", "register": folder / "second.csv", "id": "id"}
    given = Imputation.model_validate({"data": data, "predictors": ["z"]} | settings)
    return prepare_records(**inputs_of(given), folder=folder)


def impute(folder, first, second, **settings):
    return records(folder, first, second, target="x", **settings).scheme.classes


def accuracy(folder, first, second, variables=None):
    first.assign(true=first.x).to_csv(folder / "first.csv")
    second.to_csv(folder / "second.csv")
    data = Evidence(labelled=folder / "first.csv", classified=folder / "second.csv", predicted="x")
    tables = read_tables(data, [], variables and variables["x"]["levels"], None)
    return list(fc.accuracy.assess(tables.confusion, tables.classified).tables["all"]["class"])


def accuracy_domain(folder, first, second):
    first.assign(true=first.z).to_csv(folder / "first.csv")
    second.to_csv(folder / "second.csv")
    data = Evidence(labelled=folder / "first.csv", classified=folder / "second.csv", predicted="z")
    read_tables(data, ["x"], None, None)


def proxy_survey(folder, first, second, known=None, **settings):
    first.to_csv(folder / "first.csv", index_label="id")
    second.assign(reporter=0).to_csv(folder / "second.csv", index_label="subject")
    (folder / "counts.csv").write_text("z,count\np,500\nq,400\n")
    (folder / "known.csv").write_text(f"variable,level,count\n{known}")
    files = {"respondents": "first", "reports": "second", "population": "counts"}
    files |= {"benchmark": "known"} if known else {}
    data = {role: folder / f"{name}.csv" for role, name in files.items()}
    given = Augmentation(data=data, answers=["x"], weighting={"strata": ["z"]}, **settings)
    return read_survey(given.data, given.plan, given.variables), given.plan


def augment(folder, first, second, **settings):
    survey, plan = proxy_survey(folder, first, second.rename(index="s{}".format), **settings)
    return list(assemble(survey, plan).people.x.cat.categories)


def people(*levels, rows=60):
    return pd.DataFrame({"x": np.resize(levels, rows), "z": np.repeat(["p", "q"], rows // 2)})


COMMANDS = [select, select_domain, impute, accuracy, accuracy_domain, augment]


@pytest.mark.parametrize(
    "stray",
    ["Part time", "part time.", "part  time", "part-time", "part_time", "\uff50art\u200b time"],
)
def test_what_looks_alike(stray):
    assert lookalikes(["part time", stray, "own"]) == {"part time", stray}


def test_what_does_not_look_alike():
    numbers = ["01", "001", "1", "-1", "1.1", "11", "1-1", "65", "65+", "<65", ">65"]
    words = ["A+", "A-", ".", "..", "Môn", "Mon", "E1 1AA", "E11 AA"]
    assert not lookalikes([*numbers, *words], ["01", "1"])
    assert lookalikes(["16 \N{EN DASH} 24", "2"], ["16-24", "2"]) == {"16 \N{EN DASH} 24"}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("first", "second", "file"),
    [
        (["own", "rent", "Rent"], ["own", "rent"], "first"),
        (["own", "rent"], ["own", "rent", "rent."], "second"),
        (["own", "rent"], ["own", "Rent"], "second"),
        (["01", "12"], ["1", "12"], "second"),
    ],
)
def test_every_command_stops_at_a_second_spelling(tmp_path, command, first, second, file):
    with pytest.raises(fc.DataError, match=rf"{file}.csv: column `(x|true)` .*in letter case"):
        command(tmp_path, people(*first), people(*second))


@pytest.mark.parametrize("command", [select, impute, accuracy, augment])
def test_declared_levels_may_look_alike_and_stray_spaces_never_count(tmp_path, command):
    files = people("a", "A", " a"), people("a", "A ")
    assert command(tmp_path, *files, variables={"x": {"levels": ["a", "A"]}}) == ["a", "A"]


@pytest.mark.parametrize("command", [select, impute, augment])
def test_recode_joins_two_spellings(tmp_path, command):
    files, joined = (people("a", "b"), people("a", "B")), {"x": {"recode": {"B": "b"}}}
    assert command(tmp_path, *files, variables=joined) == ["a", "b"]


def test_a_rare_spelling_is_not_named(tmp_path):
    second = people("own", "rent")
    second.loc[:1, "x"] = "Quaife", "QUAIFE"
    for command in COMMANDS:
        with pytest.raises(fc.DataError, match="2 values not shown"):
            command(tmp_path, people("own", "rent"), second)


def test_an_imputations_strata_and_the_records_that_it_scores(tmp_path):
    survey = people("a", "b").assign(region=["north"] * 30 + ["south"] * 28 + ["South"] * 2)
    given = {"target": "x", "design": {"strata": ["region"]}}
    with pytest.raises(fc.DataError, match="`region` has levels that differ only"):
        records(tmp_path, survey, survey[["z"]], **given)
    given["variables"] = {"region": {"recode": {"South": "south"}}}
    found = records(tmp_path, survey, survey[["z"]], **given)
    assert found.sample.bootstrap.degrees_of_freedom == 58
    weights = found.sample.design_weight
    fit = fit_method("loglinear", found.scheme, found.sample, weights, Methods(), 0, None)
    with pytest.raises(fc.DataError, match="`z` has levels that the other data code differently"):
        fc.ImputationModel(found.scheme, fit, None).predict_proba(pd.DataFrame({"z": ["P"]}))


def test_a_common_level_that_the_survey_lacks_stops_an_imputation(tmp_path):
    register = pd.DataFrame({"z": ["p"] * 600 + ["child"] * 400})

    def prepared(register=register, **settings):
        return records(tmp_path, people("a", "b")[["x"]], register, target="x", **settings)

    with pytest.raises(fc.DataError, match=r"second.csv: .* survey lacks in 400 rows \(`child`\)"):
        prepared()
    assert prepared(variables={"z": {"levels": ["p", "child"]}}).rows == 1000
    assert prepared(structural_zeros=[{"where": "z = 'child'", "classes": ["b"]}]).rows == 1000
    assert prepared(register.assign(x=[None] * 600 + ["a"] * 400)).observed == 460
    assert prepared(register[:700]).rows == 700


def test_a_benchmark_is_coded_like_the_answers(tmp_path):
    files, known = (people("a", "b"), people("a", "b")), "x,a,70\nx,B,30\n"
    with pytest.raises(fc.DataError, match=r"known\.csv: .*only in letter case"):
        proxy_survey(tmp_path, *files, known)
    variables = {"x": {"recode": {"B": "b"}, "collapse": {"c": ["a"]}}}
    survey = proxy_survey(tmp_path, *files, known, variables=variables)[0]
    assert list(survey.benchmark.level) == ["c", "b"]


def test_frames_from_python_are_held_to_the_same_rule():
    test = pd.DataFrame({"true": ["a", "b", "B"], "predicted": ["a", "b", "b"], "weight": 50})
    with pytest.raises(fc.DataError, match="only in letter case"):
        fc.accuracy.assess(test, pd.DataFrame({"predicted": ["a", "b"], "count": 500}))
