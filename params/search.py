"""Parameters of stages 3 to 5: the search for a model."""

from typing import Annotated, Literal

from pydantic import Field

from fullcount.params.section import Section

MAX_VARIABLES = 100

Level = Annotated[float, Field(gt=0, le=1)]


def split_term(text: str) -> tuple[str, ...]:
    """The variables of a term written `a:b` or `a*b`."""
    return tuple(part.strip() for part in text.replace("*", ":").split(":"))


class MainEffects(Section):
    """Stage 3: purposeful selection of the main effects."""

    forced: list[str] = Field([], max_length=MAX_VARIABLES)
    """The key variables, which are in every model."""
    candidates: list[str] = Field([], max_length=MAX_VARIABLES)
    """Variables that enter if they earn it."""
    continuous: list[str] = []
    """The variables that are numbers. Every other is categorical, whatever it looks like."""
    screen: Level = 0.25
    """A candidate starts in the model if its p-value on its own is below this."""
    stay: Level = 0.05
    """A candidate leaves if its p-value in the model is above this."""
    confounding: float = Field(0.20, gt=0)
    """A candidate stays as a confounder if its removal moves a slope by more than this share."""
    sensitivity: list[Level] = Field([0.01, 0.001], max_length=10)
    """Other values of `stay`, whose selections are shown for review."""
    rare_levels: Literal["merge-for-folds", "merge", "stop"] = "merge-for-folds"
    """What to do with a level that has one outcome only. `merge-for-folds` merges it where that
    is so in a fold alone, and stops with a proposal where it is so in the whole survey."""


class Interactions(Section):
    """Stage 4: the terms that the search may try. Write a term as `a:b`."""

    pairs: Literal["all", "none"] | list[str] = "all"
    """The two-way terms to try."""
    triples: Literal["forced", "all", "none"] | list[str] = "forced"
    """The three-way terms to try. `forced` means those of the forced variables."""
    forced: list[str] = []
    """Terms that are in every model, with their parents."""
    excluded: list[str] = []
    """Terms that are meaningless or forced out. Terms that contain them are out too."""
    triple_screen: Level = 0.05
    """Stage 4 fits a triple only if its score test's p-value is at most this. 1 fits them all."""


class Checks(Section):
    """The numerical checks that every accepted model passes."""

    max_standard_error: float = Field(5.0, gt=0)
    """The largest standard error allowed, with continuous variables standardised."""
    max_coefficient: float = Field(10.0, gt=0)
    """The largest coefficient allowed, in absolute value."""
    fitter_tolerance: float = Field(1e-4, gt=0)
    """How far the two fitting procedures' losses may differ, as a share of the loss."""


class Setting(Section):
    """One point of the grid."""

    enter: Level
    """A term enters if its score test's p-value is at most this."""
    stay: Level | None = None
    """A term leaves if its Wald test's p-value is above this. By default, `enter`."""
    forced: list[str] = []
    """Further terms forced in under this setting."""
    excluded: list[str] = []
    """Further terms forced out under this setting."""
    checks: Checks | None = None
    """Other limits for the numerical checks under this setting."""

    @property
    def label(self) -> str:
        """A name that tells this setting from any other."""
        parts = [f"enter {self.enter:g}"]
        if self.stay not in (None, self.enter):
            parts.append(f"stay {self.stay:g}")
        parts += [f"with {term}" for term in self.forced]
        parts += [f"without {term}" for term in self.excluded]
        limits = self.checks.model_dump().items() if self.checks else ()
        return ", ".join(parts + [f"{name} {limit:g}" for name, limit in limits])


class CrossValidation(Section):
    """Stage 5: cross-validation of the interaction search."""

    folds: int = Field(5, ge=2, le=20)
    """The number of folds."""
    grid: list[Level | Setting] = Field(
        [0.05, 0.01, 1e-3, 1e-4, 1e-6, 1e-9], min_length=1, max_length=50
    )
    """The settings to compare. A bare number is both the entry and the stay level."""
    model: Literal["best", "logistic", "mixed"] = "best"
    """The kind of model to choose."""
    finalists: int = Field(3, ge=1, le=20)
    """How many of the best settings are rerun on all the data."""
    marginal_loss: Literal["quadrature", "simulation"] = "quadrature"
    """How the area effect is integrated out: at 15 adaptive nodes, or over 3,000 draws."""
