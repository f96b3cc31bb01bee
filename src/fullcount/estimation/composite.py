"""A main model with the local models that correct it, if there are any."""

from dataclasses import dataclass

from fullcount.arrays import Floats
from fullcount.models.model import Model


@dataclass(frozen=True)
class LocalModel:
    """One area's own model. Its probability has weight `share`, and the main model's the rest."""

    area: str
    model: Model
    share: float


@dataclass(frozen=True, eq=False)
class Composite:
    """All that gives a record its probability. `area` is the column that names the areas.

    `weights` has the main fit's weight for each row of the survey, unless they are all 1. It is 0
    in an area that the main model was fitted without.
    """

    main: Model
    area: str | None = None
    weights: Floats | None = None
    local: tuple[LocalModel, ...] = ()

    @classmethod
    def of(cls, model: Model) -> Composite:
        return cls(model, model.area.column if model.area else None)

    @property
    def models(self) -> list[Model]:
        """The main model, then the local ones."""
        return [self.main, *(local.model for local in self.local)]

    @property
    def columns(self) -> list[str]:
        """The columns that scoring reads."""
        names = [name for model in self.models for name in model.columns]
        return list(dict.fromkeys(filter(None, [*names, self.area])))


def main_composite(model: Model, area: str | None, weights: Floats | None) -> Composite:
    """The chosen model alone, with the survey's area column and the weights of its fit."""
    return Composite(model, area, weights)
