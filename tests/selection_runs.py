"""Stages 1 to 5 as library calls, on small simulated surveys."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from fullcount.params.selection import Selection
from fullcount.selection.candidates import find_census_cells
from fullcount.selection.choice import choose_model, confirm_choice
from fullcount.selection.cross_validation import run_fold
from fullcount.selection.interactions import screen_interactions
from fullcount.selection.main_effects import select_main_effects
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import load_survey
from fullcount.tables.survey import prepare_survey


def small_survey(rows=8000, seed=0):
    """True terms: a, b, c, x, a:b and an area effect. `noise` has no effect."""
    rng = np.random.default_rng(seed)
    cluster = rng.integers(0, rows // 40, rows)
    frame = pd.DataFrame(
        {
            "a": rng.choice(["own", "rent", "social"], rows),
            "b": rng.choice(["young", "middle", "old"], rows),
            "c": rng.choice(["p", "q"], rows),
            "noise": rng.choice(["u", "v", "w"], rows),
            "x": rng.normal(50, 10, rows),
            "cluster": cluster,
            "area": [f"A{number % 20:02d}" for number in cluster],
            "htc": cluster // 20 % 2 + 1,
        }
    )
    eta = (
        1.2 + rng.normal(0, 0.4, 20)[cluster % 20] - 0.3 * frame["htc"] + 0.5 * (frame["c"] == "q")
    )
    eta += 0.03 * (frame["x"] - 50) - 1.2 * (frame["a"] == "rent") * (frame["b"] == "young")
    return frame.assign(y=(rng.random(rows) < expit(eta)).astype(int))


def small_parameters(**changes):
    return {
        "exercise": "custom",
        "data": {"linked": "linked.parquet", "outcome": "y"},
        "design": {"cluster": "cluster", "area": "area", "hard_to_count": "htc"},
        "main_effects": {
            "forced": ["a", "b"],
            "candidates": ["c", "noise", "x"],
            "continuous": ["x"],
        },
    } | changes


class Stages:
    """Each stage runs when it is first asked for."""

    def __init__(self, folder, parameters):
        self.folder, self.parameters = folder, parameters
        self.given = stage_arguments(parameters)

    @classmethod
    def of(cls, folder, frame, census=None, **changes):
        settings = small_parameters()
        for key, value in changes.items():
            settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
        for name, table in (("linked", frame), ("census", census)):
            if table is not None:
                settings["data"][name] = folder / f"{name}.parquet"
                table.to_parquet(settings["data"][name])
        return cls(folder, Selection(**settings))

    @cached_property
    def survey(self):
        return prepare_survey(load_survey(self.given.linked), self.given.recipe, self.given.design)

    @cached_property
    def census(self):
        (folder := self.folder / "prepared").mkdir(exist_ok=True)
        return self.given.census and prepare_census(self.given.census, self.survey, folder)

    @cached_property
    def effects(self):
        p = self.parameters
        return select_main_effects(
            self.survey, p.main_effects, p.checks, p.cross_validation.folds, p.seed
        )

    @cached_property
    def screened(self):
        p = self.parameters
        cells = find_census_cells(self.census, self.effects, p.interactions)
        return screen_interactions(self.survey, self.effects, cells, p.interactions, p.checks)

    @cached_property
    def folds(self):
        p, earlier = self.parameters, (self.survey, self.effects, self.screened)
        numbers = range(1, p.cross_validation.folds + 1)
        return [run_fold(*earlier, p.cross_validation, p.checks, p.seed, n) for n in numbers]

    @cached_property
    def choice(self):
        p = self.parameters
        earlier = self.survey, self.effects, self.screened, self.folds, p.cross_validation, p.checks
        return confirm_choice(choose_model(*earlier), self.census, *earlier)
