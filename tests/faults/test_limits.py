"""Past a limit, a job is refused before its memory is allocated."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from selection_runs import Stages, small_parameters, small_survey

import fullcount as fc
from fullcount.params.imputation import Imputation
from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection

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
