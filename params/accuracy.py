"""The parameter file of `fullcount accuracy`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from fullcount.params.data import DISCLOSURE_THRESHOLD, Code, FileFormat
from fullcount.params.section import Section
from fullcount.seeds import DEFAULT_SEED

# The columns of the tidy tables that the files become, and two names of tables.
RESERVED = (
    *("true", "predicted", "period", "classifier"),
    *("count", "weight", "squares", "records", "expected", "all", "matrices"),
)


class Evidence(Section):
    """The test sample, the classified population, and the names of their columns."""

    confusion: Path | None = None
    """The test sample as a table: true class, predicted class and the number of records."""
    labelled: Path | None = None
    """The test sample as records, each with its true and its predicted class."""
    imputation: str | None = None
    """An imputation branch, which brings its own matrices, counts and domains."""
    classified: Path | None = None
    """The classified population: records, or counts if the file has the count column."""
    population: float | None = Field(None, gt=0)
    """Without `classified`: the population's size. Its mix is then that of the test sample."""
    true: str = "true"
    """The column of the true class."""
    predicted: str = "predicted"
    """The column of the class that the classifier gave."""
    count: str = "count"
    """The column that says how many records a row stands for."""
    weight: str | None = None
    """The design weight of a labelled record."""
    period: str | None = None
    """The column of the period. Each period is compared with the one before."""
    classifier: str | None = None
    """The column that names the classifier, to compare several."""
    probabilities: dict[Code, str] = {}
    """For each class, the column of its predicted probability."""
    format: FileFormat = FileFormat()
    """How to read the files."""
    disclosure_threshold: int = Field(DISCLOSURE_THRESHOLD, ge=1)
    """Reports hide smaller counts, and messages name no undeclared level that is rarer."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (
            sum(given is not None for given in (self.confusion, self.labelled, self.imputation))
            != 1
        ):
            raise ValueError("give exactly one of confusion, labelled and imputation")
        sizes = sum(given is not None for given in (self.classified, self.population))
        if self.imputation is None and sizes != 1:
            raise ValueError("give either classified or population")
        if self.imputation is not None and sizes:
            raise ValueError("an imputation branch has its own counts; remove the other counts")
        if self.weight and self.labelled is None:
            raise ValueError("weight needs a labelled sample")
        return self


class Standards(Section):
    """What counts as accurate enough, and how it is judged."""

    bias_limit: float = Field(0.01, gt=0, lt=1)
    """The largest acceptable bias of a share: 0.01 is one percentage point."""
    error_limit: float = Field(0.01, gt=0, lt=1)
    """The largest acceptable standard error of a share."""
    basis: Literal["auto", "calibration", "inverse"] = "auto"
    """The estimator of the true shares. By default, calibration where the test sample is from the
    same domain and period and has the population's mix of labels, and the inverse elsewhere.
    `calibration` first reweights the sample to that mix."""
    same_errors_across: list[str] = []
    """Domain columns across which the error rates are known to be equal, so that one matrix may
    serve all their levels."""
    minimum_records: int = Field(30, ge=1)
    """A class with fewer test records is left unassessed."""
    design_effect: float = Field(1.0, gt=0)
    """How much clustering inflates the test sample's variances, beyond what its weights do."""
    replicates: int = Field(200, ge=50, le=10_000)
    """Bootstrap replicates of the test sample."""
    imputations: int = Field(20, ge=2, le=1_000)
    """Rounds of the correction by multiple imputation."""


class Accuracy(Section):
    """Measure the bias and variance of figures counted from a classifier or an imputer."""

    data: Evidence
    classes: list[Code] | None = None
    """The classes, in order. The plots start with the first. By default they sort naturally."""
    periods: list[Code] | None = None
    """The periods, earliest first. By default they sort naturally."""
    domains: list[list[str]] = Field([], max_length=50)
    """The tables to assess besides the whole population, each as a list of columns."""
    standards: Standards = Standards()
    seed: int = DEFAULT_SEED
    """Decides the replicates and the imputations."""

    @model_validator(mode="after")
    def _domains_are_columns_of_their_own(self) -> Self:
        data = self.data
        if data.imputation and (self.domains or self.classes or self.periods):
            raise ValueError("an imputation branch has its own classes and domains; remove these")
        roles = [data.true, data.predicted, data.count, data.weight, data.period, data.classifier]
        for table in self.domains:
            if len(set(table)) < len(table):
                raise ValueError(f"a column is repeated in {table}")
            if taken := [name for name in table if name in (*roles, *RESERVED)]:
                raise ValueError(f"`{taken[0]}` has another role, so it cannot be a domain")
        return self
