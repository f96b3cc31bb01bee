"""Parameters of stage 6: diagnostics, and the other routes to a model."""

from typing import Annotated

from pydantic import Field

from fullcount.params.section import Section

Terms = Annotated[list[str], Field(max_length=500)] | Annotated[str, Field(min_length=1)]


class Diagnostics(Section):
    """Stage 6: how well the best models fit."""

    domains: list[list[str]] = Field([], max_length=50)
    """Further domains in which to compare observed and fitted rates, made of the survey's
    variables. The area and the domains of the totals are always compared."""
    false_discovery_rate: float = Field(0.05, gt=0, lt=1)
    """The share of the flags in a domain table that may be false alarms."""


class Routes(Section):
    """Stage 6: other models to set beside the selected one. None of them scores the census."""

    prespecified: Terms | Annotated[dict[str, Terms], Field(max_length=10)] | None = None
    """A model as a list of terms or a formula's right-hand side, or several models by name.
    Parents and forced variables are added."""
    fullest: bool = False
    """Fit every permitted two-way term that leaves the model numerically stable. It is slow."""
    lasso: bool = True
    """Run the group LASSO on the stable interactions."""
