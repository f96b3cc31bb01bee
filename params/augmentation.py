"""The parameter file of `fullcount augment`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from fullcount.params.data import DISCLOSURE_THRESHOLD, Code, Design, FileFormat, Variable
from fullcount.params.section import Section
from fullcount.seeds import DEFAULT_SEED

Chance = Annotated[float, Field(ge=0, le=1)]


class ProxyFiles(Section):
    """The input files."""

    respondents: Path
    """The people who answered for themselves."""
    reports: Path
    """What respondents said about other people."""
    population: Path | Annotated[list[Path], Field(min_length=1, max_length=20)]
    """Population counts by stratum. One file post-stratifies; several are margins to rake to."""
    benchmark: Path | None = None
    """Known distributions of answers, with the columns `variable`, `level` and the count."""
    format: FileFormat = FileFormat()
    """How to read the files."""


class Roles(Section):
    """The names of columns."""

    id: str = "id"
    """The respondent's identifier."""
    reporter: str = "reporter"
    """In the reports, the identifier of the respondent who made the report."""
    subject: str = "subject"
    """In the reports, the identifier of the person described."""
    key: list[str] = []
    """Columns of both files that together identify a person, to use in place of `subject`."""
    could_name: str | None = None
    """In the reports, how many respondents could have named this person."""
    attribute: str = "reachable"
    """The 0/1 column that is 1 for people whom the survey can reach, in any file that has it."""
    count: str = "count"
    """The number of people, in the population and benchmark files."""
    in_census: str | None = "in_census"
    """In a coverage survey, the 0/1 column that is 1 for a person who matched the census."""
    in_survey: str = "in_survey"
    """If the respondents' file has this 0/1 column, its rows with 0 are not respondents."""


class Grading(Section):
    """Which reports to accept."""

    items: list[str] = Field([], max_length=20)
    """Columns that predict a report's accuracy, such as relationship or stated confidence."""
    score: str | None = None
    """A column from 0 to 1, to grade by when too few subjects also answered themselves."""
    scores: dict[str, dict[Code, Chance]] = {}
    """Or a score for each level of some columns. A report's scores are multiplied."""
    threshold: Chance = 0.8
    """The lowest predicted agreement that is accepted."""
    alternatives: list[Chance] = Field([0, 0.5, 0.7, 0.9], max_length=20)
    """Other thresholds, whose results are shown beside it."""
    folds: int = Field(5, ge=2, le=20)
    """Folds for the grades of the reports that could be checked."""


class Weighting(Section):
    """How the augmented sample is made to stand for the population."""

    strata: list[str] = Field(min_length=1, max_length=20)
    """The columns that the population counts are given by."""
    subsample: bool = False
    """Also draw the largest proportionally allocated subsample, and estimate from it."""


class Plan(Section):
    """How to augment a survey with proxy reports."""

    answers: list[str] = Field(min_length=1, max_length=50)
    """The categorical answers to estimate, which both files hold."""
    weighting: Weighting
    columns: Roles = Roles()
    design: Design = Design()
    grading: Grading = Grading()
    domains: list[list[str]] = Field([], max_length=20)
    """The tables to estimate besides the whole population, each as a list of columns."""
    same_errors_across: list[str] = []
    """Domain columns across which proxies are known to err alike, so that one matrix serves."""
    minimum_records: int = Field(30, ge=1)
    """Fewer records make a stratum thin, and fewer checked reports of a level stop a correction."""
    replicates: int = Field(200, ge=20, le=2_000)
    """Bootstrap replicates."""
    disclosure_threshold: int = Field(DISCLOSURE_THRESHOLD, ge=1)
    """Reports hide smaller counts, and messages name no rarer level."""
    seed: int = DEFAULT_SEED
    """Decides the folds, the subsample and the replicates."""

    @property
    def judged(self) -> list[str]:
        """The columns that decide whether a report is accepted."""
        grading = self.grading
        return [*grading.items, *grading.scores, *filter(None, [grading.score]), *self.answers]

    @property
    def described(self) -> list[str]:
        """The categorical columns that respondents and reports both need."""
        domains = (column for table in self.domains for column in table)
        return list(dict.fromkeys([*self.answers, *self.weighting.strata, *domains]))

    @model_validator(mode="after")
    def _columns_keep_their_roles(self) -> Self:
        matched = (self.columns.in_census or "in_census").casefold()
        if matched in {name.casefold() for name in self.judged}:
            raise ValueError(
                f"`{matched}` cannot be an answer or grade a report: accepting reports by whether "
                "they matched the census selects on the outcome"
            )
        if ["all"] in self.domains or any(len(set(by)) < len(by) for by in self.domains):
            raise ValueError("a table of domains cannot repeat a column, or be called `all`")
        if self.columns.attribute in self.weighting.strata:
            raise ValueError(
                f"take `{self.columns.attribute}` out of weighting.strata: it is used wherever a "
                "population file has it"
            )
        return self


class Augmentation(Plan):
    """Augment a survey with respondents' reports on people whom it did not reach."""

    data: ProxyFiles
    variables: dict[str, Variable] = {}
    """How variables are coded or collapsed, by name, in every file alike."""

    @property
    def plan(self) -> Plan:
        return Plan(**{name: getattr(self, name) for name in Plan.model_fields})
