"""Small surveys and censuses made by hand, for the tests of estimation."""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from scipy.special import expit

import fullcount as fc
from fullcount.estimation.refits import batches_of, refit, survey_bootstrap
from fullcount.estimation.variance import estimate_errors
from fullcount.params.estimation import Variance
from fullcount.params.selection import Selection
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import load_survey
from fullcount.tables.survey import prepare_survey

DESIGN = {"cluster": "cluster", "area": "area"}


def people(size, areas=8, seed=0, sigma=0.4):
    """People in clusters of 40, with `counted` and `correct` drawn from logistic models."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(size) // 40
    area = cluster % areas
    tenure, age, x = rng.integers(3, size=size), rng.integers(4, size=size), rng.normal(size=size)
    eta = 2.2 - 0.5 * tenure + 0.2 * age + 0.3 * x + rng.normal(0, sigma, areas)[area]
    return pd.DataFrame(
        {
            "id": np.arange(size),
            "cluster": cluster,
            "area": [f"A{number}" for number in area],
            "tenure": np.array(["own", "rent", "social"])[tenure],
            "age": np.array(["child", "young", "middle", "old"])[age],
            "x": x,
            "counted": (rng.random(size) < expit(eta)).astype(int),
            "correct": (rng.random(size) < expit(3 - 0.4 * tenure)).astype(int),
        }
    )


def prepared(folder, survey, census, domains=(), outcome="counted", design=DESIGN, id=None):
    """Stages 1 and 2, with every column of the survey but the design's as a forced variable."""
    folder = Path(mkdtemp(dir=folder))
    survey.to_parquet(folder / "linked.parquet")
    census.to_parquet(folder / "whole.parquet")
    forced = [name for name in ("tenure", "age", "x") if name in survey]
    files = {"linked": folder / "linked.parquet", "census": folder / "whole.parquet"}
    given = stage_arguments(
        Selection(
            exercise="custom",
            data={**files, "outcome": outcome, "id": id},
            design=design,
            main_effects={"forced": forced, "continuous": forced[2:]},
            domains=domains,
        )
    )
    ready = prepare_survey(load_survey(given.linked), given.recipe, given.design)
    return ready, prepare_census(given.census, ready, folder)


def fitted(survey, terms="tenure * age + tenure * x", mixed=True):
    area = survey.design.area if mixed else None
    return fc.fit(survey.frame, f"{survey.outcome} ~ {terms}", random_intercept=area)


def errors_of(composite, survey, census, domains=(), replicates=40, overlap=True, **more):
    """Stage 7 for an undercoverage model."""
    bootstrap, settings = survey_bootstrap(survey, 1, 0.5), Variance(overlap=overlap)
    refits = [refit(composite, survey, bootstrap, *batch) for batch in batches_of(replicates)]
    sides = [composite], [False], [census], [survey], [bootstrap], [refits]
    return estimate_errors(*sides, domains, settings, **more)
