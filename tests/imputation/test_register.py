"""The whole imputation from Python, on a simulated register and on small awkward files."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fullcount as fc
from fullcount.imputation import completion
from fullcount.imputation.comparison import deal
from fullcount.imputation.preparation import inputs_of, prepare_records
from fullcount.params.imputation import Imputation
from fullcount.simulation.register import YOUNGEST, register_parameters, simulate_register

QUICK = {"cross_validation": {"draws": 5}, "variance": {"replicates": 8, "seeds": 1}}
TINY = {"width": [8], "dropout": [0.1], "learning_rate": [0.01], "max_epochs": 3}
COUNTRY = register_parameters() | {
    "predictors": ["sex", "citizenship", "prior_education"],
    "methods": {"compare": ["loglinear"]},
}
SMALL = {"target": "y", "predictors": ["x"], "methods": {"compare": ["loglinear"]}}
_runs = itertools.count()


def parameters(folder, survey, register, given, **files):
    folder = folder / f"c0={next(_runs)}[1]"  # DuckDB would read this as a pattern and a column
    folder.mkdir()
    data = {"id": register.columns[0], "weight": "weight" if "weight" in survey else None}
    for name, frame in {"survey": survey, "register": register, **files}.items():
        frame.to_parquet(file := folder / f"{name}.parquet")
        data[name] = [file] if name == "sources" else file
    return Imputation.model_validate(QUICK | given | {"data": data}), folder


def impute(folder, survey, register, given, classifiers=None, **files):
    return fc.impute(*parameters(folder, survey, register, given, **files), classifiers)


def completed(result):
    frame = pd.read_parquet(result.completion.file)
    return frame.sort_values(frame.columns[0], ignore_index=True)


def small(classes=("A", "B") * 50, people=1000):
    register = pd.DataFrame({"id": range(people), "x": "same"})
    return pd.DataFrame({"id": range(len(classes)), "y": classes, "weight": 1.0}), register


@pytest.fixture(scope="module")
def country():
    return simulate_register(20_000, 0.15)


@pytest.fixture(scope="module")
def result(country, tmp_path_factory):
    return impute(tmp_path_factory.mktemp("country"), country.survey(), country.register, COUNTRY)


def test_observed_values_stay_and_structural_zeros_hold(country, result):
    frame, survey = completed(result), country.survey().astype({"education": str})
    observed = frame[~frame.imputed].reset_index(drop=True)
    pd.testing.assert_frame_equal(observed.iloc[:, :2], survey.iloc[:, :2])
    rank = pd.Index(result.model.scheme.classes).get_indexer(frame.education)
    assert (rank >= 0).all() and (country.register.age >= YOUNGEST[rank]).all()


def test_the_tables_count_the_file_and_lie_near_the_truth(country, result):
    table, by = result.estimates.tables["sex,age_class"], ["sex", "age_class", "education"]
    counts = [
        country.register.assign(education=frame.education).astype(str).value_counts(by)
        for frame in (completed(result), country.truth)
    ]
    rows = pd.MultiIndex.from_frame(table[by].astype(str))
    drawn, true = (count.reindex(rows, fill_value=0).to_numpy() for count in counts)
    np.testing.assert_array_equal(table.estimate, drawn)
    assert table.lower.le(true).mul(table.upper.ge(true))[true >= 20].mean() > 0.9
    assert np.abs(result.completion.drawn["balanced"] - result.completion.expected).max() < 1
    distance = result.estimates.draws.pivot(index="table", columns="rule", values="distance")
    assert (distance.balanced < distance.independent / 2).all()
    assert any("`age_class`, which the imputer did not see" in w for w in result.estimates.warnings)


def test_ignoring_the_weights_biases_the_distribution(country, result, tmp_path):
    plain = impute(tmp_path, country.survey().drop(columns="weight"), country.register, COUNTRY)
    true = country.truth.education.value_counts(sort=False).to_numpy()
    weighted, unweighted = (found.estimates.tables["overall"] for found in (result, plain))
    assert (abs(weighted.estimate - true) < 3 * weighted.standard_error).all()
    assert (abs(unweighted.estimate - true) > 3 * unweighted.standard_error).any()


def test_order_batches_workers_and_the_scale_of_weights_change_nothing(
    country, result, tmp_path, monkeypatch
):
    monkeypatch.setattr(completion, "BATCH", 1777)
    monkeypatch.setenv("FULLCOUNT_WORKERS", "1")
    survey = country.survey().sample(frac=1, random_state=1)
    survey["weight"] *= 64
    again = impute(tmp_path, survey, country.register.sample(frac=1, random_state=2), COUNTRY)
    pd.testing.assert_frame_equal(completed(again), completed(result))
    for name, table in result.estimates.tables.items():
        pd.testing.assert_frame_equal(again.estimates.tables[name], table, rtol=1e-4)


def test_a_sample_of_the_patterns_gives_nearly_the_same_errors(
    country, result, tmp_path, monkeypatch
):
    monkeypatch.setattr(completion, "MOST_PATTERNS", 100)
    monkeypatch.setattr(completion, "FEWEST_IN_CELL", 300)
    again = impute(tmp_path, country.survey(), country.register, COUNTRY)
    assert len(again.completion.patterns) < len(result.completion.patterns)
    errors = [found.estimates.tables["overall"].standard_error for found in (again, result)]
    np.testing.assert_allclose(*errors, rtol=0.15)


def test_confusion_matrices_are_weighted_and_add_up(country, result):
    survey = country.survey().merge(country.register)
    survey["weight"] = survey.weight * len(country.register) / survey.weight.sum() - 1
    whole, by_citizenship, _ = result.confusions.tables
    found = by_citizenship.confusion.groupby(["citizenship", "true"])[["weight", "records"]].sum()
    wanted = survey.groupby(["citizenship", "education"]).weight.agg(["sum", "size"])
    np.testing.assert_allclose(found, wanted.loc[found.index])
    assert whole.classified["count"].sum() == result.account["records to impute"]
    assert whole.classified.observed.sum() == len(survey)
    right = whole.confusion.weight[whole.confusion.true == whole.confusion.predicted].sum()
    assert right / survey.weight.sum() == pytest.approx(
        result.comparison.methods.accuracy[0], abs=0.05
    )


@pytest.mark.parametrize("method", ["loglinear", "hot_deck", "network", "boosting"])
def test_every_method_honours_the_weights_and_is_saved_without_loss(method, tmp_path):
    survey, register = small()
    survey["weight"] = np.where(survey.y == "A", 9.0, 1.0)
    given = SMALL | {"methods": {"compare": [method], "network": TINY}}
    found = impute(tmp_path, survey, register, given)
    shares = found.comparison.contributions.set_index("class").expected_share
    assert shares["A"] == pytest.approx(0.9)
    assert found.comparison.methods.log_loss[0] == pytest.approx(0.32508, abs=1e-4)
    # 900 of the 1,000 are A, of whom the survey holds 50.
    assert found.estimates.tables["overall"].estimate[0] == pytest.approx(900, abs=6)
    found.model.save(tmp_path / "model")
    chances = fc.ImputationModel.load(tmp_path / "model").predict_proba(register[100:])
    np.testing.assert_allclose(chances.sum(), found.completion.expected[0])


def test_the_error_of_a_simple_random_sample_is_the_textbook_one(tmp_path):
    survey, register = small(["A"] * 120 + ["B"] * 280, people=2000)
    found = impute(tmp_path, survey, register, SMALL | {"variance": {"replicates": 600}})
    textbook = 2000 * np.sqrt((1 - 400 / 2000) * 0.3 * 0.7 / 400)
    assert found.estimates.tables["overall"].standard_error[0] == pytest.approx(textbook, rel=0.07)


def test_a_class_missing_from_a_fold_keeps_its_column(tmp_path):
    survey, register = small(["A"] * 60 + ["B"] + ["C"] * 39)
    given = SMALL | {"methods": {"network": TINY}}
    own = {"logit": LogisticRegression()}
    found = impute(tmp_path, survey, register, given, own)
    assert len(found.comparison.methods) == 5
    assert np.isfinite(found.comparison.methods[["log_loss", "kl"]]).all(axis=None)
    assert list(found.comparison.contributions["class"].unique()) == ["A", "(rare level 1)", "C"]
    assert list(found.estimates.tables["overall"].y) == ["A", "B", "C"]


def test_only_a_structural_zero_has_no_error(tmp_path):
    survey, register = small(["A", "A", "A", "B", "A", "A"] * 50, people=6000)
    register["x"] = register.id % 3  # the survey finds B where x is 0, and nowhere else
    given = SMALL | {"domains": [["x"]], "structural_zeros": [{"where": "x = 2", "classes": ["B"]}]}
    table = impute(tmp_path, survey, register, given).estimates.tables["x"].set_index(["x", "y"])
    missed, rest = table.loc["1", "B"], table.loc["1", "A"]
    assert missed.estimate == missed.lower == 0 < missed.standard_error
    # None in 100 records leaves room for 3% of 1,900, by the rule of three.
    assert 0.75 * 57 < missed.upper < 2 * 57
    assert rest.standard_error >= missed.standard_error
    assert table.standard_error["2", "B"] == table.upper["2", "B"] == 0


def test_an_informative_design_shows_no_bias_among_the_imputed(tmp_path):
    survey, register = small(["A"] * 500 + ["B"] * 500, people=5000)
    survey["weight"] = np.where(survey.y == "A", 8.0, 2.0)
    whole = impute(tmp_path, survey, register, SMALL).confusions.tables[0]
    for side in ("true", "predicted"):
        found = whole.confusion.groupby(side).weight.sum()
        assert found.tolist() == pytest.approx([3500, 500], abs=2)
    assert whole.classified["count"].tolist() == pytest.approx([3500, 500], abs=2)


@pytest.mark.parametrize("classes", [np.int8([2, 10]), [1.0, 2.5], [True, False], ["01", "1"]])
def test_the_target_keeps_its_type(classes, tmp_path):
    survey, register = small(np.tile(classes, 50))
    frame = completed(impute(tmp_path, survey, register, SMALL))
    pd.testing.assert_series_equal(frame.y[:100], survey.y)


def test_levels_that_the_survey_lacks_are_counted(tmp_path):
    survey, register = small()
    register.loc[993:, "x"] = "other"
    account = impute(tmp_path, survey, register, SMALL).account
    assert account["register records with a level of x that the survey lacks"] == 7


def test_a_numeric_target_recoded_to_words_is_text(tmp_path):
    given = SMALL | {"variables": {"y": {"recode": {"1": "low"}}}}
    assert set(completed(impute(tmp_path, *small([1, 2] * 50), given)).y) == {"low", "2"}


def test_any_classifier_competes_and_the_tables_decide(tmp_path):
    random = np.random.default_rng(0)
    register = pd.DataFrame({"id": range(3000), "x": random.integers(2, size=3000)})
    register["z"] = random.integers(2, size=3000)
    y = (register.x != register.z) ^ (random.random(3000) < 0.1)
    survey = register[["id"]].assign(y=y, weight=random.uniform(1, 3, 3000))[:1000]
    own = {
        "neighbours": KNeighborsClassifier(60),
        "ridge": RidgeClassifier(),
        "pipeline": make_pipeline(OneHotEncoder(), LogisticRegression()),
    }
    given = SMALL | {"predictors": ["x", "z"], "domains": [["x", "z"]]}
    found = impute(tmp_path, survey, register, given, own)
    assert found.comparison.method == "neighbours"
    assert list(found.comparison.methods.tied) == [False, True, False, False]


def test_sources_join_subgroups_back_off_and_coverage_weights_count(tmp_path):
    survey, register = small(people=600)
    earlier = pd.DataFrame({"id": np.arange(50.0, 400), "before": ["A", "B"] * 175})
    earlier.loc[300:, "before"] = "other"
    weights = pd.DataFrame({"id": register.id.astype(str), "weight": 1.5})
    given = SMALL | {
        "predictors": ["x", "before"],
        "subgroup": "known",
        "variables": {"known": {"derive": "case when before is null then 'C' else 'B' end"}},
        "methods": {
            "use": "loglinear",
            "compare": ["hot_deck"],
            "loglinear": {"subgroups": {"B": "before"}},
        },
    }
    found = impute(tmp_path, survey, register, given, sources=earlier, coverage_weights=weights)
    assert list(completed(found).y[100:350]) == ["A", "B"] * 125
    assert found.completion.back_off.to_numpy().tolist() == [
        ["B", 0, "before", 250],
        ["B", 1, "weighted shares", 50],
        ["C", 0, "x + before", 200],
    ]
    table = found.estimates.tables["overall"]
    assert table.estimate.sum() == 900
    np.testing.assert_allclose(table.scatter_variance, 1.5**2 * 250 / 4, rtol=1e-3)


def test_gaps_in_the_survey_are_imputed_and_the_registers_own_values_stay(tmp_path):
    survey, register = small(["A", "B", None] * 30)
    register["y"] = [None] * 990 + ["C"] * 10
    frame = completed(impute(tmp_path, survey, register, SMALL))
    assert list(frame.imputed[:3]) == [False, False, True]
    assert frame.y.notna().all() and list(frame.y[~frame.imputed][-10:]) == ["C"] * 10


def test_folds_keep_clusters_whole(tmp_path):
    survey, register = small()
    register["home"] = register.id // 4
    given, folder = parameters(tmp_path, survey, register, SMALL | {"design": {"cluster": "home"}})
    sample = prepare_records(**inputs_of(given), folder=folder).sample
    folds = pd.Series(deal(sample, 5, 0))
    assert (
        folds.groupby(sample.bootstrap.cluster).agg(["nunique", "size"]).eq([1, 4]).all(axis=None)
    )
    assert list(folds.value_counts()) == [20] * 5


@pytest.mark.parametrize(
    ("file", "column", "value", "message"),
    [
        ("survey", "id", "5", r"survey.parquet: column `id` repeats an identifier in 4 rows"),
        ("register", "id", "5", r"register.parquet: column `id` repeats an identifier in 4 rows"),
        ("register", "id", None, r"`id` has a missing value in 3 rows"),
        ("survey", "id", ["Smith", "Smith1", "Smith2"], r"not in the register .* in 3 rows"),
        ("survey", "weight", -1.0, r"`weight` has a negative weight in 3 rows"),
        ("survey", "y", "Smith", r"`y` has a level that is not in .* in 3 rows"),
        ("register", "x", "Smith", r"register.parquet: column `x` has a level .* in 3 rows"),
        ("survey", "x", "Smith", r"survey.parquet: column `x` has a level .* in 3 rows"),
    ],
)
def test_bad_records_stop_the_run_with_cause_and_count(file, column, value, message, tmp_path):
    survey, register = (frame.astype({"id": str}).assign(x="same") for frame in small())
    {"survey": survey, "register": register}[file].loc[:2, column] = value
    declared = {"variables": {"x": {"levels": ["same"]}, "y": {"levels": ["A", "B"]}}}
    with pytest.raises(fc.DataError, match=message) as raised:
        impute(tmp_path, survey, register, SMALL | declared)
    assert "Smith" not in str(raised.value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"predictors": ["x", "id"]}, "is the identifier"),
        ({"domains": [["y"]]}, "is the target"),
        ({"variables": {"x": {"derive": "y = 'A'"}}}, "made from the target"),
        ({"structural_zeros": [{"where": "true", "classes": ["A", "B"]}]}, "every class for 1,000"),
        ({"structural_zeros": [{"where": "true", "classes": ["Z"]}]}, "not a class"),
        ({"methods": {"loglinear": {"terms": "x + age"}}}, "not among the predictors"),
        ({"methods": {"use": "forest"}}, "Use one of"),
    ],
)
def test_bad_parameters_are_refused(given, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        impute(tmp_path, *small(), SMALL | given)


def test_an_identifier_under_another_name_is_refused_as_a_predictor(tmp_path):
    survey, register = small(people=60_000)
    with pytest.raises(fc.DataError, match="`x` has at least 60,000 levels"):
        impute(tmp_path, survey, register.assign(x=register.id), SMALL)
