from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fullcount.params.data import Design
from fullcount.params.search import Checks, CrossValidation, Interactions, MainEffects
from fullcount.selection.candidates import find_census_cells
from fullcount.selection.choice import choose_model
from fullcount.selection.cross_validation import run_fold
from fullcount.selection.interactions import screen_interactions
from fullcount.selection.main_effects import select_main_effects
from fullcount.tables.prepared import Survey


@pytest.fixture(scope="session")
def people():
    """A true a:b; a cell of b:noise whose two zeros share a cluster; a cell of a:c with no zero."""
    rng, rows = np.random.default_rng(5), 4_000
    a, b, c, noise = (rng.integers(levels, size=rows) for levels in (3, 2, 3, 2))
    cluster, x = rng.integers(200, size=rows), rng.normal(size=rows)
    area = cluster // 20
    eta = 0.4 * a + 0.3 * b + 0.2 * c + 0.5 * x - 1.2 * (a == 2) * b + rng.normal(0, 0.5, 10)[area]
    y = (rng.random(rows) < expit(eta)).astype(np.int8)
    y[(a == 0) & (c == 2)] = 1
    rare = np.flatnonzero(noise * b)
    noise[rare[10:]] = 0
    y[rare[:10]], cluster[rare[:2]], area[rare[:2]] = 1, 0, 0
    y[rare[:2]], a[rare[:2]] = 0, 1
    levels = {"a": a, "b": b, "c": c, "noise": noise, "area": area}
    frame = pd.DataFrame(
        {name: pd.Categorical(codes.astype(str)) for name, codes in levels.items()}
    )
    return frame.assign(y=y, x=x, cluster=cluster.astype(np.int32))


@pytest.fixture(scope="session")
def stages(people):
    """Stages 3 to 5 on those people."""
    survey = Survey(people, "y", Design(cluster="cluster", area="area"), {}, ())
    settings = MainEffects(forced=["a", "b", "c", "noise"], candidates=["x"], continuous=["x"])
    search, checks = Interactions(triples="none"), Checks()
    grid = CrossValidation(grid=[0.01, 1e-3], model="mixed")
    effects = select_main_effects(survey, settings, checks, 5, 1)
    cells = find_census_cells(None, effects, search)
    screened = screen_interactions(survey, effects, cells, search, checks)
    folds = [run_fold(survey, effects, screened, grid, checks, 1, n) for n in range(1, 6)]
    choice = choose_model(survey, effects, screened, folds, grid, checks)
    return SimpleNamespace(
        survey=survey, effects=effects, screened=screened, grid=grid, checks=checks, choice=choice
    )
