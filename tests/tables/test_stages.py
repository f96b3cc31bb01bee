"""Stages 1 and 2, on inputs whose answers can be worked out on paper."""

import numpy as np
import pandas as pd
import pytest

from fullcount.errors import DataError, ParameterError
from fullcount.tables import formats
from fullcount.tables.outcomes import outcome_tables

LINKED = pd.DataFrame(
    [
        ("p1", 1, 1, "own", 30, 1, "a", 1.0),
        ("p2", 1, 0, "own", 12, 1, "b", 1.0),
        ("p3", 1, 1, "rent", 45, 2, "a", 3.0),
        ("p4", 1, 0, "rent", 70, 2, "a", 3.0),
        ("p5", 1, 1, "rent", 16, 10, "c", 2.0),
        (None, 0, 1, None, None, 1, None, None),
        (None, 0, 1, "boat", None, 2, None, None),
    ],
    columns=["id", "in_survey", "in_census", "tenure", "age", "area", "oa", "weight"],
)
CENSUS = pd.DataFrame(
    {
        "id": range(10),
        "tenure": ["rent", "own"] * 5,
        "age": range(10, 60, 5),
        "area": ["1", "2", "3", "10", "1"] * 2,
        "region": ["north"] * 4 + ["south"] * 6,
    }
)
AREA = {"area": "area"}
AGE = {"forced": ["tenure", "age"], "continuous": ["age"]}


def whole(census, *columns):
    return pd.concat(census.batches(columns), ignore_index=True)


def changed(frame, column, row, value):
    values = frame[column].astype(object)
    values[row] = value
    return frame.assign(**{column: values.map(str, na_action="ignore")})


def test_undercoverage_models_respondents_only_and_accounts_for_every_row(stages):
    data = {"filter": "age >= 16", "survey_filter": "id <> 'p3'", "id": "id"}
    run = stages(LINKED, CENSUS, data=data)
    assert run.survey.frame.to_dict("list") == {
        "in_census": [1, 0, 1],
        "tenure": ["own", "rent", "rent"],
    }
    assert run.loaded.account.to_numpy().tolist() == [
        ["read from linked.parquet", 7, 0, 0, 7],
        ["not in the survey", 7, 2, 0, 5],
        ["left out by data.survey_filter", 5, 1, 0, 4],
        ["left out by data.filter", 4, 1, 0, 3],
    ]
    assert list(run.census.account.rows_out) == [10, 8]
    assert list(whole(run.census, "id").id) == list(range(2, 10))


def test_other_exercises_use_every_row_and_may_derive_the_outcome(stages):
    variables = {"tenure": {"missing": "unknown"}, "right": {"derive": "area = 1"}}
    run = stages(LINKED, exercise="overcoverage", data={"outcome": "right"}, variables=variables)
    assert list(run.survey.frame.right) == [1, 1, 0, 0, 0, 1, 0]
    assert list(run.survey.frame.tenure.cat.categories) == ["boat", "own", "rent", "unknown"]


def test_a_record_counted_in_the_wrong_place_is_0(stages):
    linked = LINKED.assign(moved=["yes", None, "no", None, "no", None, None])
    run = stages(linked, data={"wrong_place": "moved"})
    assert list(run.survey.frame.in_census) == [0, 0, 1, 0, 1]
    assert run.loaded.account.changed.iloc[-1] == 1


def test_an_undecided_filter_stops_unless_another_leaves_the_row_out(stages):
    linked = changed(LINKED, "age", 0, None)
    with pytest.raises(DataError, match=r"neither true nor false for 1 row, .* `age`"):
        stages(linked, data={"filter": "age >= 16"})
    run = stages(linked, data={"survey_filter": "age >= 16", "filter": "area <> 1"})
    assert len(run.survey.frame) == 3


def test_geography_lookup(stages, tmp_path):
    lookup = tmp_path / "lookup.csv"
    geography = {"lookup": lookup, "match": "area", "key": "old", "take": {"area": "new"}}
    lookup.write_text("OLD;NEW\n1;A\n2;A\n2;A\n10;B\n")
    with pytest.raises(DataError, match=r"census.*`area` has a code that lookup.csv lacks in 2"):
        stages(LINKED, CENSUS, design=AREA, data={"geography": geography})
    run = stages(LINKED, CENSUS, design=AREA, data={"geography": geography | {"unmatched": "keep"}})
    assert list(run.survey.frame.area) == list("AAAAB")
    assert list(whole(run.census, "area").area) == list("AA3BA") * 2
    added = geography | {"take": {"zone": "new"}}
    data = {"geography": added, "filter": "area <> 3 and zone = 'A'"}
    assert stages(LINKED, CENSUS, data=data, domains=[["zone"]]).census.rows == 6
    lookup.write_text("old,new\n1,A\n1,B\n")
    with pytest.raises(DataError, match="more than one area"):
        stages(LINKED, design=AREA, data={"geography": geography})


@pytest.mark.parametrize("kinds", [("csv", "parquet"), ("parquet", "csv")])
@pytest.mark.parametrize("stored_as", [int, float, str])
def test_areas_match_across_types_and_one_may_be_unsampled(stages, kinds, stored_as):
    run = stages(LINKED.astype({"area": stored_as}), CENSUS, kinds, design=AREA)
    assert list(run.survey.frame.area.cat.categories) == ["1", "2", "10"]
    assert run.census.levels["area"] == ["1", "2", "3", "10"]
    assert list(run.census.counts["area"]) == [4, 2, 2, 2]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_codes_stay_text(stages, kind):
    linked = LINKED.head(4).assign(area=["01", "001", "1", "1"], tenure=["NA", "GB", "", "None"])
    variables = {"tenure": {"missing": "gap"}}
    run = stages(linked, linked, (kind, kind), design=AREA, variables=variables)
    assert run.census.levels == {"tenure": ["GB", "NA", "None", "gap"], "area": ["001", "01", "1"]}


def test_the_recipe_is_applied_to_both_files(stages):
    variables = {
        "tenure": {
            "levels": ["rent", "boat", "own", "free"],
            "recode": {"Own": "own"},
            "collapse": {"not own": ["boat", "rent"]},
            "merge": [["own", "free"]],
        },
        "band": {"derive": "decade * 10", "collapse": {"young": [10, 20, 30]}, "ordered": True},
        "decade": {"derive": "least(years // 10, 4)"},
    }
    census = CENSUS.assign(tenure=["Own", "boat", "free", "rent", "own"] * 2)
    effects = {"forced": ["tenure", "band"], "candidates": ["years"], "continuous": ["years"]}
    settings = {"variables": variables, "main_effects": effects, "domains": [["region"]]}
    run = stages(LINKED, census, data={"rename": {"AGE": "years"}}, **settings)
    assert run.census.levels == {
        "band": ["young", "40"],
        "tenure": ["not own", "own", "free"],
        "region": ["north", "south"],
    }
    frame = whole(run.census, "tenure", "band", "years")
    assert list(frame.tenure) == ["own", "not own", "free", "not own", "own"] * 2
    assert list(frame.band) == ["young"] * 6 + ["40"] * 4
    assert dict(frame.dtypes) == dict(run.survey.frame[list(frame)].dtypes)
    assert run.survey.moments["years"] == pytest.approx((34.6, LINKED.age.std()))
    assert ["tenure", "Own", "own", 2] in run.census.recoded.to_numpy().tolist()
    assert run.survey.declared == ("tenure",)


def test_a_cluster_is_its_label_within_its_stratum(stages):
    design = {"area": "area", "cluster": "oa", "household": "home", "weight": "weight"}
    run = stages(LINKED.assign(home=[1, 1, 1, 2, 1, 1, 1]), CENSUS, design=design)
    assert list(run.survey.frame.oa) == [0, 2, 1, 1, 3]
    assert run.survey.frame.home.nunique() == 5
    assert (run.survey.design.strata, run.survey.shared_cluster_labels) == (["area"], 1)
    assert run.census.household is None


def test_hard_to_count_splits_no_cluster_by_default(stages):
    design = {"area": "area", "cluster": "oa", "hard_to_count": "htc"}
    survey = stages(LINKED.assign(htc=[1, 2, 1, 1, 2, 1, 1]), design=design).survey
    assert survey.design.strata == ["area", "htc"]
    survey = stages(LINKED.assign(htc=[1, 2, 1, 2, 2, 1, 1]), design=design).survey
    assert (survey.design.strata, list(survey.frame.oa)) == (["area"], [0, 2, 1, 1, 3])


def test_the_area_may_also_be_the_cluster(stages):
    survey = stages(LINKED, design={"area": "area", "cluster": "area"}).survey
    assert list(survey.frame[survey.design.cluster]) == [0, 0, 1, 1, 2]
    assert list(survey.frame.area) == ["1", "1", "2", "2", "10"]


DECLARED = {"variables": {"tenure": {"levels": ["own", "rent", "boat"]}}}


@pytest.mark.parametrize(
    ("linked", "census", "settings", "message"),
    [
        (
            LINKED,
            changed(CENSUS, "tenure", 0, None),
            {},
            "census.*`tenure`.*missing value in 1 row",
        ),
        (changed(LINKED, "tenure", 0, None), None, {}, "linked.*`tenure`.*missing value in 1 row"),
        (LINKED, changed(CENSUS, "age", 0, None), {"main_effects": AGE}, "`age`.*missing value"),
        (LINKED, changed(CENSUS, "tenure", 0, "boat"), DECLARED, "rows lack in 1 row .`boat`"),
        (LINKED, changed(CENSUS, "tenure", 0, "Marker"), {}, "rows lack in 1 row .1 value not"),
        (LINKED, changed(CENSUS, "tenure", 0, "Marker"), DECLARED, "not in `variables.tenure.lev"),
        (changed(LINKED, "tenure", 2, "Rent"), None, {}, "differ only in letter case"),
        (LINKED, CENSUS.drop(columns="tenure"), {}, "census.parquet has no column `tenure`"),
        (LINKED, CENSUS.head(0), {}, "no rows are left"),
        (LINKED, None, {"data": {"filter": "age > 200"}}, "no rows are left"),
        (changed(LINKED, "in_census", 0, 2), None, {}, "`in_census` is not 0/1"),
        (changed(LINKED, "in_survey", 0, None), None, {}, "`in_survey` has a missing value"),
        (LINKED.assign(in_census=1), None, {}, "is 1 in all 5 modelled rows"),
        (changed(LINKED, "age", 0, "Marker"), None, {"main_effects": AGE}, "`age` is not a finite"),
        (LINKED.assign(id="Marker"), None, {"data": {"id": "id"}}, "`id` repeats .* 5 rows"),
        (LINKED, CENSUS.assign(id="Marker"), {"data": {"id": "id"}}, "`id` repeats .* 10 rows"),
        (LINKED.assign(weight=-1), None, {"design": {"weight": "weight"}}, "negative weight"),
        (changed(LINKED, "oa", 0, None), None, {"design": {"cluster": "oa"}}, "`oa` has a missing"),
        (LINKED, CENSUS.assign(area="E1"), {"design": AREA}, "code differently"),
        (LINKED, CENSUS.replace({"area": {"2": "02"}}), {"design": AREA}, "code differently"),
        (LINKED, CENSUS, {"main_effects": {"forced": ["area"]}, "design": AREA}, "rows lack"),
    ],
)
def test_bad_data_stop_with_file_column_and_cause(stages, linked, census, settings, message):
    with pytest.raises(DataError, match=message) as caught:
        stages(linked, census, **settings)
    assert "Marker" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exercise": "custom"}, "Set `data.outcome`"),
        ({"data": {"outcome": "age"}}, "no part in"),
        ({"variables": {"tenur": {"ordered": True}}}, "Did you mean `tenure`"),
        ({"main_effects": {"forced": ["age"], "continuous": ["agee"]}}, "Did you mean `age`"),
        ({"main_effects": {"forced": ["in_census"]}}, "is the outcome"),
        ({"main_effects": AGE, "domains": [["age"]]}, "both as a number and as a category"),
        ({"main_effects": AGE, "variables": {"age": {"missing": "0"}}}, "only have `derive`"),
        ({"variables": {"a": {"derive": "b"}, "b": {"derive": "a"}}}, "depend on each other"),
        ({"variables": {"tenure": {"collapse": {"a": ["own"], "b": ["own"]}}}}, "two levels"),
    ],
)
def test_bad_parameters(stages, settings, message):
    with pytest.raises(ParameterError, match=message):
        stages(LINKED, **settings)


def test_an_identifier_is_refused_as_a_predictor(stages):
    linked = pd.DataFrame({"in_survey": 1, "in_census": [0, 1] * 1500, "tenure": range(3000)})
    with pytest.raises(DataError, match="3,000 levels, and the limit is 2,000"):
        stages(linked)


def test_the_survey_stages_do_not_depend_on_the_census_or_the_search(stages):
    first = stages(LINKED, main_effects=AGE)
    effects = AGE | {"forced": ["age"], "candidates": ["tenure"], "stay": 0.01}
    second = stages(LINKED, CENSUS, main_effects=effects)
    linked = [run.arguments.linked.model_dump(exclude={"file"}) for run in (first, second)]
    assert linked[0] == linked[1]
    assert first.arguments.recipe == second.arguments.recipe
    third = stages(LINKED, CENSUS, main_effects=AGE, domains=[["region"]])
    assert third.survey.recipe == first.survey.recipe


def test_outcome_tables(stages):
    run = stages(LINKED, design={"area": "area", "weight": "weight"}, main_effects=AGE)
    tables = outcome_tables(run.survey)
    national = tables.national.set_index(["variable", "level"])
    assert list(national.loc["tenure", "rent"]) == pytest.approx([3, 2, 2 / 3, 5 / 8])
    assert set(national.groupby("variable").rows.sum()) == {5}
    by_area = tables.by_area[tables.by_area.variable == "tenure"]
    assert by_area[["area", "level", "rows", "successes"]].to_numpy().tolist() == [
        ["1", "own", 2, 1],
        ["2", "rent", 2, 1],
        ["10", "rent", 1, 1],
    ]


@pytest.mark.parametrize("seed", range(3))
def test_row_order_batch_size_and_format_change_nothing(stages, monkeypatch, seed):
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "in_survey": 1,
            "in_census": random.integers(0, 2, 400),
            "tenure": random.choice(["own", "rent", "2", "10"], 400),
            "area": random.integers(0, 30, 400),
            "oa": random.integers(0, 12, 400),
            "age": random.uniform(0, 90, 400),
        }
    )
    design = {"area": "area", "cluster": "oa"}
    settings = {"design": design, "main_effects": AGE, "data": {"filter": "age >= 16"}}
    plain = stages(people, people, **settings)
    assert stages(people, people, **settings).census.file.read_bytes() == (
        plain.census.file.read_bytes()
    )
    monkeypatch.setattr(formats, "BATCH_ROWS", 37)
    shuffled = people.sample(frac=1, random_state=seed)
    other = stages(shuffled, shuffled, ("csv", "parquet"), **settings)

    def by_age(frame):
        return frame.sort_values("age", ignore_index=True)

    pd.testing.assert_frame_equal(by_age(other.survey.frame), by_age(plain.survey.frame))
    columns = ["tenure", "area", "age"]
    census = by_age(whole(other.census, *columns))
    pd.testing.assert_frame_equal(census, by_age(plain.survey.frame[columns]))
    expected = people[people.age >= 16].tenure.value_counts()[["2", "10", "own", "rent"]]
    assert list(other.census.counts["tenure"]) == list(expected)


def test_a_census_fault_is_counted_over_all_batches(stages, monkeypatch):
    monkeypatch.setattr(formats, "BATCH_ROWS", 3)
    with pytest.raises(DataError, match="missing value in 5 rows"):
        stages(LINKED, CENSUS.assign(tenure=["own", None] * 5))
