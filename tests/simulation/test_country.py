"""The simulator's files, their agreement with each other, and its guards."""

import numpy as np
import pandas as pd
import pytest
import yaml
from pydantic import ValidationError

from fullcount import storage
from fullcount.errors import ParameterError
from fullcount.params.selection import Selection
from fullcount.params.simulation import Country
from fullcount.simulation import country as module
from fullcount.simulation.country import SimulatedCountry, simulate_country, simulate_survey

PERSONS = "person-undercoverage"
PEOPLE = 150_000


@pytest.fixture(scope="module")
def country(tmp_path_factory):
    return simulate_country(Country(people=PEOPLE), tmp_path_factory.mktemp("country"))


@pytest.fixture(scope="module")
def census(country):
    return pd.read_parquet(country.census[PERSONS])


@pytest.fixture(scope="module")
def linked(country):
    return pd.read_parquet(country.linked[PERSONS])


@pytest.mark.parametrize("design", ["stratified", "small"])
def test_parameter_files_describe_their_data(design, tmp_path):
    made = simulate_country(Country(people=20_000, design=design), tmp_path)
    assert len(made.parameters) == 4
    for name, file in made.parameters.items():
        params = Selection(**yaml.safe_load(file.read_text()))
        survey = pd.read_parquet(tmp_path / params.data.linked)
        census = pd.read_parquet(tmp_path / params.data.census)
        assert params.exercise == name
        assert not survey.isna().any().any() and not census.isna().any().any()
        assert ("htc" in survey) == (params.design.hard_to_count is not None)
        fitted = survey[survey.in_survey == 1] if "in_survey" in survey else survey
        assert set(fitted[params.data.outcome or "in_census"]) == {0, 1}
        effects = params.main_effects
        for column in {*effects.forced, *effects.candidates} - {*effects.continuous}:
            assert set(census[column]) <= set(fitted[column])
        assert {column for domain in params.domains for column in domain} <= set(census)
        assert {params.design.cluster, "weight", *(params.design.strata or ())} <= set(survey)


def test_no_main_effect_is_aliased(country, linked):
    effects = yaml.safe_load(country.parameters[PERSONS].read_text())["main_effects"]
    predictors = linked[[*effects["forced"], "htc", *effects["candidates"]]]
    matrix = pd.get_dummies(predictors, drop_first=True).assign(one=1).to_numpy(float)
    assert predictors.shape[1] == 16 and linked.age_sex.nunique() == 35
    assert np.linalg.matrix_rank(matrix.T @ matrix) == matrix.shape[1]


def test_children_are_single_and_households_share_their_home(census):
    assert set(census.marital_status[census.age_sex.isin(["0-4", "male 10-14"])]) == {"single"}
    homes = census.groupby("household_id")[["tenure", "household_size", "output_area"]]
    assert (homes.nunique() == 1).all().all()


def test_the_linked_file_agrees_with_the_census(census, linked):
    assert census.person_id.is_unique and linked.person_id.is_unique
    assert set(zip(linked.in_census, linked.in_survey, strict=True)) == {(1, 1), (0, 1), (1, 0)}
    assert (linked.person_id.isin(census.person_id) == linked.in_census).all()
    counted = linked.loc[linked.in_census == 1, census.columns]
    assert len(counted.merge(census)) == len(counted)


def test_erroneous_records_are_in_the_census_elsewhere(country, census, linked):
    resolved = pd.read_parquet(country.linked["overcoverage"])
    as_counted = resolved.assign(output_area=resolved.census_output_area)[census.columns]
    assert len(as_counted.merge(census)) == len(resolved)
    wrong = resolved[resolved.correct == 0]
    assert (wrong.output_area != wrong.census_output_area).mean() > 0.95
    duplicated = linked.set_index("person_id").in_census[wrong.person_id - PEOPLE]
    assert duplicated.mean() == pytest.approx(0.8, abs=0.1)
    assert (census.person_id > PEOPLE).mean() == pytest.approx(0.01, abs=0.002)


def test_about_half_of_the_missed_are_in_households_missed_whole(country, census, linked):
    assert (census.person_id <= PEOPLE).sum() / PEOPLE == pytest.approx(0.94, abs=0.015)
    missed = linked[linked.in_census == 0]
    whole = ~missed.household_id.isin(census.household_id)
    assert 0.4 < whole.mean() < 0.65
    homes = pd.read_parquet(country.census["household-undercoverage"])
    assert set(homes.household_id) == set(census.household_id[census.person_id <= PEOPLE])


def test_the_sample_is_stratified_and_its_weights_add_up(census, linked):
    strata = ["local_authority", "htc"]
    existing = census.groupby(strata).output_area.nunique()
    sampled = linked.groupby(strata).output_area.nunique()
    assert (sampled.reindex(existing.index) >= existing.clip(upper=2)).all()
    assert linked.weight[linked.htc == "5"].mean() < 0.7 * linked.weight[linked.htc == "1"].mean()
    correct = (census.person_id <= PEOPLE).sum()
    assert linked.weight @ linked.in_census == pytest.approx(correct, rel=0.03)


def test_the_truth_adds_up_and_is_written(country):
    folder = country.parameters[PERSONS].parent / "truth"
    files = list(folder.glob("persons*.csv"))
    assert len(files) == 4
    assert {pd.read_csv(file).truth.sum() for file in files} == {PEOPLE}
    residents = country.truth.communal.truth.sum()
    assert pd.read_csv(folder / "population.csv").truth.item() == PEOPLE + residents
    assert 0.8 < country.rows["communal-census.parquet"] / residents < 0.95
    assert 300 < country.rows["communal-linked.parquet"] < 700
    small = country.truth.totals(["household_size"], "households").set_index("household_size").truth
    assert small @ small.index.str[0].astype(int) == pytest.approx(PEOPLE, rel=0.02)


def test_estimates_stand_beside_the_truth(country):
    truth = country.truth.totals(["tenure"]).set_index("tenure").truth
    table = pd.DataFrame({"tenure": ["owned"], "census": [9], "estimate": [truth["owned"] * 1.1]})
    result = country.truth.beside(table.astype({"tenure": "category"})).set_index("tenure")
    assert result.relative_error["owned"] == pytest.approx(0.1)
    assert result.error["mortgaged"] == -truth["mortgaged"]
    assert country.truth.beside(table[["census", "estimate"]]).truth.item() == PEOPLE
    with pytest.raises(ParameterError, match="not kept by tenure"):
        country.truth.beside(table, "communal")
    with pytest.raises(ParameterError, match="`estimate`"):
        country.truth.beside(table[["census"]])


def test_the_result_is_storable(country):
    folder = country.parameters[PERSONS].parent
    storage.write(country, folder)
    again = storage.read(SimulatedCountry, folder)
    assert (again.settings, again.linked) == (country.settings, country.linked)
    pd.testing.assert_frame_equal(again.truth.persons, country.truth.persons)


def test_one_worker_and_many_write_the_same_bytes(tmp_path, monkeypatch):
    written = []
    for workers in ("1", "3"):
        monkeypatch.setenv("FULLCOUNT_WORKERS", workers)
        simulate_country(Country(people=PEOPLE), tmp_path / workers)
        written.append({file.name: file.read_bytes() for file in (tmp_path / workers).rglob("*.*")})
    assert written[0] == written[1] != {}


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "overcoverage.yaml").write_text("mine")
    with pytest.raises(ParameterError, match=r"already holds overcoverage\.yaml"):
        simulate_country(Country(people=2_000), tmp_path)
    with pytest.raises(ParameterError, match="cannot be made"):
        simulate_country(Country(people=2_000), tmp_path / "overcoverage.yaml")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_an_interrupted_run_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(module, "draw_residents", interrupt)
    with pytest.raises(KeyboardInterrupt):
        simulate_country(Country(people=2_000), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampling_fraction": 0.1, "survey_size": 500}, "not both"),
        ({"people": 10_000, "survey_size": 9_000}, "half"),
        ({"people": 10_000, "local_authorities": 331}, "at most 20"),
        ({"failed_authority": 34}, "from 1 to 33"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Country(**settings)


@pytest.mark.parametrize("fraction", [0.015, 0.2])
def test_the_survey_has_the_size_asked_for(fraction):
    survey = simulate_survey(Country(people=300_000, sampling_fraction=fraction))
    assert survey.in_survey.sum() == pytest.approx(300_000 * fraction, rel=0.06)
    assert survey.weight.sum() == pytest.approx(300_000, rel=0.06)


def test_a_national_survey():
    survey = simulate_survey()
    assert survey.in_survey.sum() == pytest.approx(755_000, rel=0.02)
    assert survey.local_authority.nunique() == 331


def test_a_small_survey_leaves_many_districts_thin():
    survey = simulate_survey(Country(design="small"))
    clusters = survey.groupby("local_authority").output_area.nunique()
    assert "htc" not in survey
    assert clusters.sum() == pytest.approx(200, abs=3)
    assert len(clusters) < 130 and (clusters == 1).sum() > 30
    assert survey.weight.max() > 2.5 * survey.weight.min()
    assert survey.weight.sum() == pytest.approx(1_000_000, rel=0.05)


def test_a_failed_authority_loses_a_third_of_its_renters(census, tmp_path):
    failed = simulate_country(Country(people=PEOPLE, failed_authority=2), tmp_path)
    kept = census.person_id.isin(pd.read_parquet(failed.census[PERSONS]).person_id)
    hit = (census.local_authority == failed.failed_authority) & census.tenure.str.endswith("rent")
    assert kept[~hit].all()
    assert kept[hit].mean() == pytest.approx(2 / 3, abs=0.04)
