"""Past a limit, a job is refused before its memory is allocated."""

import tracemalloc
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from selection_runs import Stages, small_parameters, small_survey

import fullcount as fc
from fullcount.accuracy.files import read_tables
from fullcount.params.accuracy import Accuracy, Evidence
from fullcount.params.augmentation import Augmentation
from fullcount.params.imputation import Imputation
from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection
from fullcount.proxy.augmentation import augment_survey
from fullcount.proxy.files import read_survey

ROWS = 20_000


@contextmanager
def refused(said):
    tracemalloc.start()
    try:
        with pytest.raises((fc.DataError, fc.ParameterError), match=said):
            yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def survey():
    random = np.random.default_rng(0)
    wide = {f"w{n}": random.integers(150, size=ROWS).astype(str) for n in range(45)}
    return small_survey(ROWS).assign(person=np.arange(ROWS).astype(str), **wide)


@pytest.mark.parametrize(
    ("formula", "said"), [("y ~ a + person", "`person`"), ("y ~ w0 * w1", "limit is 6,000")]
)
def test_a_fit(survey, formula, said):
    fit = fc.fit
    with refused(said):
        fit(survey, formula)


@pytest.mark.parametrize(
    ("effects", "said"),
    [
        ({"forced": ["a", "person"]}, "`person`"),
        ({"candidates": ["x", "person"]}, "`person`"),
        ({"forced": [f"w{n}" for n in range(45)]}, "limit is 6,000"),
    ],
)
def test_main_effects(survey, tmp_path, effects, said):
    stages = Stages.of(tmp_path, survey, main_effects=effects)
    with refused(said):
        _ = stages.effects


def test_candidate_interactions(tmp_path):
    random = np.random.default_rng(0)
    forced = {f"v{n}": random.integers(2, size=2000) for n in range(35)}
    effects = {"forced": list(forced), "candidates": [], "continuous": []}
    stages = Stages.of(tmp_path, small_survey(2000).assign(**forced), main_effects=effects)
    assert stages.effects
    with refused("candidate interactions, and the limit is 5,000"):
        _ = stages.screened


@pytest.mark.parametrize(
    "setting",
    [
        "variance.replicates=1000000",
        "cross_validation.folds=1000",
        f"cross_validation.grid={[1 / n for n in range(2, 500)]}",
        f"main_effects.candidates={['x', *(f'v{n}' for n in range(500))]}",
    ],
    ids=lambda setting: setting.partition("=")[0],
)
def test_parameters(setting):
    with pytest.raises(fc.ParameterError, match=setting.partition(".")[0]):
        load_parameters(Selection, None, [small_parameters(), setting])


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"target": "person"}, "`person`"),
        ({"predictors": ["person"]}, "`person`"),
        ({"subgroup": "person"}, "`person`"),
        ({"raw_predictors": ["person"]}, "`person`"),
        ({"domains": [["person"]]}, "`person`"),
    ],
)
def test_an_imputation(survey, tmp_path, changes, said):
    target = changes.get("target", "a")
    frame = pd.concat([survey[["a", "b", "person"]], pd.Series(range(ROWS), name="id")], axis=1)
    frame[["id", target]].to_parquet(tmp_path / "survey.parquet")
    frame.drop(columns=target).to_parquet(tmp_path / "register.parquet")
    data = {name: tmp_path / f"{name}.parquet" for name in ("survey", "register")} | {"id": "id"}
    given = {
        "data": data,
        "target": "a",
        "predictors": ["b"],
        "methods": {"compare": ["loglinear"]},
    }
    impute, parameters = fc.impute, Imputation.model_validate(given | changes)
    with refused(said):
        impute(parameters, tmp_path / "out")


@pytest.mark.parametrize("role", ["true", "predicted", "period", "classifier", "domain"])
@pytest.mark.parametrize("population", [None, 1e6])
def test_an_assessment(survey, tmp_path, role, population):
    survey[["a", "b", "person"]].to_parquet(file := tmp_path / "people.parquet")
    given = {"labelled": file, "true": "a", "predicted": "a", role: "person"}
    given |= {"population": population} if population else {"classified": file}
    domains = [given.pop("domain")] if "domain" in given else []
    with refused("`person`"):
        read_tables(Evidence(**given), domains, None, None)


@pytest.mark.parametrize(
    "changes",
    [
        {"answers": ["person"]},
        {"domains": [["person"]]},
        {"weighting": {"strata": ["person"]}},
        {"grading": {"items": ["person"]}},
    ],
    ids=str,
)
def test_an_augmentation(survey, tmp_path, changes):
    people = survey[["a", "b", "person"]].assign(id=range(ROWS))
    frames = {
        "respondents": people,
        "reports": people.assign(reporter=np.roll(people.id, 1), subject=people.id),
        "population": people.value_counts("b").reset_index(),
    }
    for name, frame in frames.items():
        frame.to_parquet(tmp_path / f"{name}.parquet")
    data = {name: tmp_path / f"{name}.parquet" for name in frames}
    given = Augmentation(data=data, **{"answers": ["a"], "weighting": {"strata": ["b"]}} | changes)
    with refused("`person` has at least 20,000 levels"):
        augment_survey(read_survey(given.data, given.plan, {}), given.plan)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        (Imputation, "variance.replicates"),
        (Accuracy, "standards.replicates"),
        (Augmentation, "replicates"),
    ],
)
def test_replicates(kind, setting):
    example = {Imputation: "impute", Accuracy: "accuracy", Augmentation: "augment"}[kind]
    file = Path(str(files("fullcount.params") / "examples" / f"{example}.yaml"))
    with pytest.raises(fc.ParameterError, match=setting):
        load_parameters(kind, file, [f"{setting}=1000000"])
