"""Parameters of a simulated country."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fullcount.params.section import Section
from fullcount.seeds import DEFAULT_SEED

NATIONAL_PEOPLE = 60_000_000
NATIONAL_AUTHORITIES = 331
NATIONAL_SURVEY = 755_000
SMALLEST_AUTHORITY = 500
LARGEST_FRACTION = 0.5


class Country(Section):
    """A simulated country, its census and its coverage survey."""

    people: int = Field(1_000_000, ge=2_000, le=200_000_000)
    """The true number of people in households. Communal residents come on top."""
    seed: int = DEFAULT_SEED
    """Decides every draw."""
    local_authorities: int | None = Field(None, ge=2, le=20_000)
    """By default 33 for a million people and 331 for 60 million; 150 with a small survey."""
    sampling_fraction: float | None = Field(None, gt=0, le=LARGEST_FRACTION)
    """Survey respondents as a share of `people`. Give this or `survey_size`, or neither."""
    survey_size: int | None = Field(None, ge=100)
    """Survey respondents. By default 75,500 for a million people and 755,000 for 60 million."""
    design: Literal["stratified", "small"] = "stratified"
    """`stratified` samples every authority by hard-to-count. `small` has no such index and draws
    `clusters` output areas by region and settlement, which may hold less than the survey's size."""
    clusters: int = Field(200, ge=10)
    """The output areas in a `small` survey."""
    duplicate_rate: float = Field(0.008, ge=0, le=0.05)
    """Roughly the share of people counted twice. A quarter as many are counted only in the wrong
    place. At 0 there is neither, and no overcoverage exercise."""
    area_sd: float = Field(0.2, ge=0, le=2)
    """The standard deviation of the authorities' effects on the log odds of being counted."""
    failed_authority: int | None = Field(None, ge=1)
    """The number of an authority whose census loses a third of its renting households."""

    @property
    def authorities(self) -> int:
        """The number of local authorities, with the default filled in."""
        if self.local_authorities is not None:
            return self.local_authorities
        if self.design == "small":
            return min(150, self.people // SMALLEST_AUTHORITY)
        return max(4, round(NATIONAL_AUTHORITIES * self._scale))

    @property
    def respondents(self) -> float:
        """The size that the survey aims at, with the default filled in."""
        if self.sampling_fraction is not None:
            return self.sampling_fraction * self.people
        return self.survey_size or min(NATIONAL_SURVEY * self._scale, 0.2 * self.people)

    @property
    def _scale(self) -> float:
        """A sixtieth of the national population gets a tenth of its authorities and survey."""
        return float((self.people / NATIONAL_PEOPLE) ** 0.5624)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.sampling_fraction is not None and self.survey_size is not None:
            raise ValueError("give sampling_fraction or survey_size, not both")
        if not 100 <= self.respondents <= LARGEST_FRACTION * self.people:
            raise ValueError(
                f"the survey must have from 100 respondents to half of the {self.people:,} people; "
                "change people, sampling_fraction or survey_size"
            )
        if self.authorities * SMALLEST_AUTHORITY > self.people:
            raise ValueError(
                f"{self.people:,} people fill at most {self.people // SMALLEST_AUTHORITY:,} "
                "authorities; lower local_authorities or raise people"
            )
        if (self.failed_authority or 0) > self.authorities:
            raise ValueError(f"failed_authority must be from 1 to {self.authorities}")
        return self
