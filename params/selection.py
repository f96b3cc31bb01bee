"""The parameter file of `fullcount select`."""

from typing import Literal

from fullcount.params.data import Data, Design, Variable
from fullcount.params.search import Checks, CrossValidation, Interactions, MainEffects
from fullcount.params.section import Section
from fullcount.seeds import DEFAULT_SEED

Exercise = Literal[
    "person-undercoverage",
    "household-undercoverage",
    "communal-undercoverage",
    "overcoverage",
    "custom",
]


class Selection(Section):
    """Select a coverage model and estimate a population."""

    exercise: Exercise
    """What is being modelled."""
    data: Data
    design: Design = Design()
    variables: dict[str, Variable] = {}
    """How variables are made and coded, by name."""
    main_effects: MainEffects
    interactions: Interactions = Interactions()
    checks: Checks = Checks()
    cross_validation: CrossValidation = CrossValidation()
    domains: list[list[str]] = []
    """The tables of totals, each as a list of columns."""
    seed: int = DEFAULT_SEED
    """Decides the folds and the replicates."""
