"""Parameters of stages 7 and 8, and the parameter file of `fullcount estimate`."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from fullcount.params.data import DISCLOSURE_THRESHOLD, Code, FileFormat
from fullcount.params.running import Runner
from fullcount.params.section import Section
from fullcount.seeds import DEFAULT_SEED


class Variance(Section):
    """Stage 7: standard errors and intervals."""

    replicates: int = Field(200, ge=2, le=2_000)
    """The number of bootstrap replicates."""
    damping: float = Field(0.5, ge=0.1, le=0.9)
    """How far a replicate moves the clusters' weights. Below 1, no cell of the model empties."""
    overlap: bool = True
    """Take off the variance that is counted twice because the survey lies within the census."""


class LocalFit(Section):
    """Stage 8: areas that the model does not fit."""

    level: float = Field(0.01, gt=0, le=0.5)
    """The chance of flagging any area at all where the model is sound."""
    share: float | None = Field(None, gt=0, le=1)
    """The local model's weight in the composite. By default, more the larger the misfit is."""
    influence: float = Field(0.005, gt=0)
    """Select again without the flagged areas if they move another's total by over this share."""
    most_areas: int = Field(10, ge=0, le=100)
    """The most areas that get a local model. More misfits than that call for another main model."""


class Censuses(Section):
    """The census files. Each is by default the one that its branch was selected with."""

    census: Path | None = None
    """People in households."""
    communal_census: Path | None = None
    """Residents of communal establishments."""
    household_census: Path | None = None
    """Households."""
    id: str | None = None
    """The people's identifier, which is kept beside their weights. By default, the branch's."""
    household_id: str | None = None
    """The households' identifier. By default, the branch's."""
    census_format: FileFormat | None = None
    """How to read these files. By default, as their branches did."""
    disclosure_threshold: int = Field(DISCLOSURE_THRESHOLD, ge=1)
    """The report hides smaller counts. A branch's own threshold holds if it is higher."""


class Dependence(Section):
    """Allow for those whom the survey misses being likelier to be missed by the census too."""

    odds_ratio: float = Field(1.0, ge=0.1, le=100)
    """The odds that the census misses a non-respondent, over the odds for a respondent."""
    response_rate: float | None = Field(None, gt=0, le=1)
    """The share of counted people who answer the survey. By default, as in the linked file."""


class KnownTotal(Section):
    """A cell whose population is known."""

    cell: list[Code] = []
    """Its level in each column of `by`."""
    total: float = Field(gt=0)


class KnownRatio(Section):
    """A cell whose population is a known multiple of another's, such as men's of women's."""

    cell: list[Code]
    """The cell that is adjusted: its level in each column of `by`."""
    to: list[Code]
    """The cell that it is compared with."""
    ratio: float = Field(gt=0)


class Benchmark(Section):
    """Scale the weights in some cells to meet figures from another source."""

    by: list[str] = []
    """The columns that form the cells. With none, there is one cell: the nation."""
    totals: list[KnownTotal] = []
    ratios: list[KnownRatio] = []

    @model_validator(mode="after")
    def _cells_fit(self) -> Self:
        adjusted = [tuple(known.cell) for known in self.totals]
        adjusted += [tuple(known.cell) for known in self.ratios]
        compared = {tuple(known.to) for known in self.ratios}
        if not adjusted:
            raise ValueError("give some totals or ratios, or leave `benchmark` out")
        if any(len(cell) != len(set(self.by)) for cell in [*adjusted, *compared]):
            raise ValueError("each cell needs one level for each column of `by`")
        if len(set(adjusted)) < len(adjusted) or compared & set(adjusted):
            raise ValueError("a cell may be adjusted once, and then no ratio may be `to` it")
        return self


class Estimate(Section):
    """Estimate the population from chosen branches."""

    undercoverage: str
    """The branch that models who is missed. `name@2` is its second version."""
    overcoverage: str | None = None
    """The branch that models erroneous records. Without it, every record is taken as correct."""
    communal: str | None = None
    """The branch for residents of communal establishments, who are added to the population."""
    households: str | None = None
    """The branch for households, which get totals of their own."""
    data: Censuses = Censuses()
    domains: list[list[str]] = []
    """The tables of the population, each as a list of columns."""
    household_domains: list[list[str]] | None = None
    """The tables of households. By default, those of their branch."""
    dependence: Dependence = Dependence()
    benchmark: Benchmark | None = None
    variance: Variance = Variance()
    seed: int = DEFAULT_SEED
    """Decides the replicates."""
    runner: Runner = "threads"
