"""The parameter file of `fullcount production`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from fullcount.errors import ParameterError
from fullcount.params.alternatives import read_selection
from fullcount.params.estimation import Estimate
from fullcount.params.imputation import Imputation
from fullcount.params.loading import load_parameters
from fullcount.params.running import Runner
from fullcount.params.section import Section
from fullcount.params.selection import Selection


class Exercises(Section):
    """The coverage exercises, each as the path of its parameter file or written out here."""

    undercoverage: Path | Selection | None = None
    """People whom the census missed."""
    overcoverage: Path | Selection | None = None
    """Erroneous records."""
    communal: Path | Selection | None = None
    """Residents of communal establishments."""
    households: Path | Selection | None = None
    """Households."""


class Population(Estimate):
    """The estimate. A branch that is named here is used as it is, in place of an exercise."""

    undercoverage: str | None = None  # type: ignore[assignment]
    """The branch that models who is missed. `name@2` is its second version."""


class Production(Section):
    """Run the exercises, the estimate, the imputation and its accuracy, and release the results."""

    name: str = Field("production", pattern=r"^\w([\w.=+-]{0,48}[\w=+-])?$")
    """The name of the releases, which are numbered: `production@3`."""
    models: Literal["reselected", "frozen"] = "reselected"
    """`frozen` keeps the last release's coverage models and imputation method."""
    exercises: Exercises = Exercises()
    estimate: Population = Population()
    imputation: Path | Imputation | None = None
    """The imputation, as the path of its parameter file or written out here."""
    trials: int = Field(0, ge=0, le=50)
    """How many of the revision pool's proposals each exercise may try, unless its own file says."""
    runner: Runner = "threads"

    @model_validator(mode="after")
    def _each_model_has_one_source(self) -> Self:
        for role, exercise in self.exercises:
            if exercise is not None and getattr(self.estimate, role):
                raise ValueError(f"`{role}` is in both `exercises` and `estimate`. Keep one.")
        begun = self.exercises != Exercises() or self.estimate != Population()
        if (begun or self.imputation is None) and not self.estimates:
            raise ValueError(
                "give `exercises.undercoverage` a parameter file, or `estimate.undercoverage` a "
                "branch. Only an imputation can be released without one."
            )
        return self

    @property
    def estimates(self) -> bool:
        """Whether there is a population to estimate."""
        return bool(self.exercises.undercoverage or self.estimate.undercoverage)


def read_production(file: Path, overrides: Sequence[str] = ()) -> Production:
    """Read a production file and the files that it names, so that a fault in any shows at once.

    An override may reach into a named file: `exercises.undercoverage.seed=2`.
    """
    keys = [*(f"exercises.{role}" for role in Exercises.model_fields), "imputation"]
    inner = {key: [o for o in overrides if o.startswith(f"{key}.")] for key in keys}
    outer = [override for override in overrides if not any(override in o for o in inner.values())]
    parameters = load_parameters(Production, file, outer)

    def whole(key: str, given: Path | Section | None) -> Section | None:
        changes = [override.removeprefix(f"{key}.") for override in inner[key]]
        if given is None:
            if changes:
                raise ParameterError(f"--set {inner[key][0]}: {file} has no `{key}`. Add it.")
            return None
        own, base = (given, None) if isinstance(given, Path) else (None, given.model_dump())
        if key == "imputation":
            return load_parameters(Imputation, own, changes, base)
        if own is None:
            exercise = load_parameters(Selection, None, changes, base)
        else:
            exercise, _ = read_selection(own, changes)  # alternatives are for comparing by hand
        trials = exercise.revision.trials or parameters.trials
        revision = exercise.revision.model_copy(update={"trials": trials})
        return exercise.model_copy(update={"revision": revision})

    exercises = {role: whole(f"exercises.{role}", given) for role, given in parameters.exercises}
    imputation = whole("imputation", parameters.imputation)
    return Production.model_validate(
        dict(parameters) | {"exercises": exercises, "imputation": imputation}
    )
