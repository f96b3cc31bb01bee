"""The parameter file of `fullcount select`."""

import re
from difflib import get_close_matches
from typing import Literal, Self

from pydantic import model_validator

from fullcount.errors import ParameterError
from fullcount.params.data import Data, Design, Variable
from fullcount.params.diagnostics import Diagnostics, Routes
from fullcount.params.estimation import LocalFit, Variance
from fullcount.params.revision import Revision
from fullcount.params.running import Runner
from fullcount.params.search import (
    Checks,
    CrossValidation,
    Interactions,
    MainEffects,
    Setting,
    split_term,
)
from fullcount.params.section import Section
from fullcount.seeds import DEFAULT_SEED

Exercise = Literal[
    "person-undercoverage",
    "household-undercoverage",
    "communal-undercoverage",
    "overcoverage",
    "custom",
]
LAST_STAGE = 8


class Selection(Section):
    """Select a coverage model and estimate a population."""

    exercise: Exercise
    """What is being modelled."""
    data: Data
    design: Design = Design()
    variables: dict[str, Variable] = {}
    """How variables are made and coded, by name."""
    main_effects: MainEffects = MainEffects()
    interactions: Interactions = Interactions()
    checks: Checks = Checks()
    cross_validation: CrossValidation = CrossValidation()
    revision: Revision = Revision()
    diagnostics: Diagnostics = Diagnostics()
    routes: Routes = Routes()
    variance: Variance = Variance()
    local_fit: LocalFit = LocalFit()
    weights: bool | None = None
    """Write a file with each census record's weight. By default, up to 5 million records."""
    domains: list[list[str]] = []
    """The tables of totals, each as a list of columns."""
    seed: int = DEFAULT_SEED
    """Decides the folds and the replicates."""
    runner: Runner = "threads"

    @model_validator(mode="after")
    def _terms_make_sense(self) -> Self:
        effects, search = self.main_effects, self.interactions
        keys = [*effects.forced, *filter(None, [self.design.hard_to_count])]
        known = [*keys, *effects.candidates]
        for name in known:
            if len(split_term(name)) > 1:
                raise ValueError(
                    f"main_effects names `{name}`, which reads as an interaction. List it under "
                    "`interactions`, or give the column another name with `data.rename`."
                )
        lists = {f"interactions.{key}": terms for key, terms in search if isinstance(terms, list)}
        for place, setting in enumerate(self.cross_validation.grid):
            if isinstance(setting, Setting):
                lists[f"cross_validation.grid.{place}.forced"] = setting.forced
                lists[f"cross_validation.grid.{place}.excluded"] = setting.excluded
        out = [set(split_term(text)) for text in search.excluded]
        for key, terms in lists.items():
            for text in terms:
                _check_term(key, text, known)
                names = set(split_term(text))
                if key.endswith("forced") and not names <= set(keys):
                    raise ValueError(
                        f"{key} has `{text}`, so its variables must be in `main_effects.forced`."
                    )
                if key.endswith("forced") and any(part <= names for part in out):
                    raise ValueError(
                        f"{key} has `{text}`, which `interactions.excluded` rules out."
                    )
        if self.cross_validation.model == "mixed" and self.design.area is None:
            raise ValueError("cross_validation.model is `mixed`, so `design.area` must be set.")
        return self


def _check_term(key: str, text: str, known: list[str]) -> None:
    names = split_term(text)
    orders = {"pairs": [2], "triples": [3]}.get(key.rpartition(".")[2], [2, 3])
    if len(set(names)) != len(names) or len(names) not in orders:
        count = " or ".join(map(str, orders))
        raise ValueError(f"{key} has `{text}`. Write {count} different variables, joined by `:`.")
    for name in names:
        if name not in known:
            near = "".join(f" Did you mean `{one}`?" for one in get_close_matches(name, known, 1))
            raise ValueError(f"{key} has `{text}`, but `{name}` is not in `main_effects`.{near}")


def parse_stages(text: str) -> set[int]:
    """Read `1-5`, `3` or `1-5,7`. Each of stages 1 to 5 brings those before it."""
    stages: set[int] = set()
    for part in text.split(","):
        span = re.fullmatch(rf"\s*([1-{LAST_STAGE}])\s*(?:-\s*([1-{LAST_STAGE}])\s*)?", part)
        if span is None or span[1] > (span[2] or span[1]):
            raise ParameterError(
                f"`{text}` is not a list of stages. Give numbers from 1 to {LAST_STAGE}, such as "
                "`--stages 1-5` or `--stages 1-5,7`."
            )
        stages.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return stages.union(range(1, min(max(stages), 5) + 1))
