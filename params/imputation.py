"""The parameter file of `fullcount impute`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fullcount.params.accuracy import Standards
from fullcount.params.data import DISCLOSURE_THRESHOLD, Code, FileFormat, Rule, Variable
from fullcount.params.running import Runner
from fullcount.params.section import Section
from fullcount.seeds import DEFAULT_SEED

Method = Literal["loglinear", "hot_deck", "network", "all_in", "boosting"]

# The columns that the results add beside the user's own.
RESERVED = (
    "imputed",
    "observed",
    "estimate",
    "standard_error",
    "lower",
    "upper",
    "expected",
    "model_variance",
    "scatter_variance",
    "draw_variance",
    "seed_spread",
    "survey_records",
    "misfit_variance",
    "aligned",
    "overall",
    "true",
    "predicted",
    "count",
    "weight",
    "squares",
    "records",
    "effective_records",
)


class ImputationData(Section):
    """The input files, which the identifier joins."""

    survey: Path
    """The sample: the identifier, the target and the survey weight."""
    register_file: Path = Field(alias="register")
    """Everyone in the population: the identifier and the predictors."""
    id: str
    """The identifier, unique in each file."""
    weight: str | None = None
    """The survey weight. Without it every survey record counts the same."""
    sources: list[Path] = []
    """Further files of predictors, such as a previous census. They need not cover everyone."""
    coverage_weights: Path | None = None
    """The identifier and `weight` from `fullcount estimate`, for tables of the population."""
    survey_format: FileFormat = FileFormat()
    """How to read the survey."""
    register_format: FileFormat = FileFormat()
    """How to read the register."""
    sources_format: FileFormat = FileFormat()
    """How to read the further files."""

    model_config = Section.model_config | {"serialize_by_alias": True}


class SurveyDesign(Section):
    """How the survey was drawn."""

    cluster: str | None = None
    """The sampled unit or household, which folds and replicates keep whole."""
    strata: list[str] = []
    """The columns that form the strata."""


class StructuralZero(Section):
    """Classes that some records cannot have."""

    where: Rule
    """An SQL condition on the register, such as `age < 23`."""
    classes: list[Code] = Field(min_length=1)
    """The classes that get probability 0 there."""


class LogLinear(Section):
    """The log-linear model. Each of its terms is crossed with the target."""

    terms: str | None = None
    """A formula such as `sex * age_class + province`. By default, each predictor alone."""
    subgroups: dict[Code, str] = {}
    """A formula for each subgroup that needs its own."""
    back_off: list[str] = []
    """The terms to drop first, in order, for a record that the model cannot estimate."""


class Network(Section):
    """The networks. Every combination of the three lists is tried inside each training fold."""

    width: list[Annotated[int, Field(ge=2, le=1024)]] = Field([64, 128], min_length=1, max_length=5)
    """Units in each of the two hidden layers."""
    dropout: list[Annotated[float, Field(ge=0, le=0.9)]] = Field(
        [0.05, 0.2], min_length=1, max_length=5
    )
    """The share of units dropped after each hidden layer."""
    learning_rate: list[Annotated[float, Field(gt=0, le=1)]] = Field(
        [0.003, 0.01], min_length=1, max_length=5
    )
    """Adam's step size."""
    max_epochs: int = Field(100, ge=1, le=10_000)
    """The most passes over the data. Training stops earlier once held-out loss stops falling."""
    min_records: int = Field(20, ge=1)
    """Rarer levels are pooled: in the all-in network, and in any variable of over 100 levels."""


class Methods(Section):
    """The candidate methods."""

    compare: list[Method] | None = Field(None, min_length=1)
    """The methods to compare. By default all, with `all_in` if there are `raw_predictors`."""
    use: str | None = None
    """The method that completes the register. By default the comparison chooses."""
    loglinear: LogLinear = LogLinear()
    network: Network = Network()


class Folds(Section):
    """The comparison by cross-validation."""

    folds: int = Field(5, ge=2, le=20)
    """The number of folds, the same for every method."""
    draws: int = Field(100, ge=1, le=1000)
    """The number of draws over which each fold's indicators are averaged."""


class Alignment(Section):
    """Rescaling the chosen method's probabilities so that they agree with the survey's tables."""

    enabled: bool = True
    """Without it the tables carry the method's own bias, which no standard error shows."""
    min_records: int = Field(50, ge=1)
    """A table's domains with fewer survey records are aligned together."""


class ImputationVariance(Section):
    """The standard errors."""

    replicates: int | None = Field(None, ge=2, le=2000)
    """Refits on bootstrap replicates: by default 200, or 30 for a network or boosting."""
    seeds: int = Field(3, ge=0, le=20)
    """Refits of a network from other seeds, whose spread is reported beside the error."""


class Imputation(Section):
    """Complete a register from a weighted survey."""

    data: ImputationData
    target: str
    """The categorical variable to impute."""
    predictors: list[str] = Field(min_length=1, max_length=100)
    """Columns of the register. All are categorical, and an empty value is a level."""
    raw_predictors: list[str] = Field([], max_length=100)
    """Ungrouped columns for the all-in network, such as age in years or municipality."""
    subgroup: str | None = None
    """The column that says what is known of a record. Each subgroup has its log-linear model."""
    domains: list[list[str]] = Field([], max_length=50)
    """The tables to publish, each as a list of columns."""
    variables: dict[str, Variable] = {}
    """How variables are made and coded, by name."""
    structural_zeros: list[StructuralZero] = Field([], max_length=30)
    """Combinations that cannot occur."""
    design: SurveyDesign = SurveyDesign()
    methods: Methods = Methods()
    cross_validation: Folds = Folds()
    alignment: Alignment = Alignment()
    draw: Literal["balanced", "independent", "mode"] = "balanced"
    """How a class is taken from a record's probabilities. The mode distorts the distribution."""
    variance: ImputationVariance = ImputationVariance()
    accuracy: Standards = Standards()
    """The limits against which the bias from classification errors is judged."""
    disclosure_threshold: int = Field(DISCLOSURE_THRESHOLD, ge=1)
    """Reports hide smaller counts, and messages name no undeclared level that is rarer."""
    runner: Runner = "threads"
    seed: int = DEFAULT_SEED
    """Decides the folds, the networks, the draws and the replicates."""

    @model_validator(mode="after")
    def _columns_keep_their_roles(self) -> Self:
        published = [column for table in self.domains for column in table]
        used = [*self.predictors, *self.raw_predictors, self.subgroup, *published]
        roles = {"identifier": self.data.id, "target": self.target, "weight": self.data.weight}
        for role, column in roles.items():
            if column and column.casefold() in {name.casefold() for name in used if name}:
                raise ValueError(f"`{column}` is the {role}, so it cannot be a predictor or domain")
        for column in [*published, self.target, self.data.id]:
            if column in RESERVED:
                raise ValueError(f"the results have their own column `{column}`: rename yours")
        for columns in [self.predictors, self.raw_predictors, *self.domains]:
            if len(set(columns)) < len(columns):
                raise ValueError(f"a column is repeated in {columns}")
        if (
            "all_in" in [*(self.methods.compare or []), self.methods.use]
            and not self.raw_predictors
        ):
            raise ValueError("the all-in network needs `raw_predictors`")
        if self.methods.loglinear.subgroups and not self.subgroup:
            raise ValueError("`methods.loglinear.subgroups` needs the `subgroup` column")
        if any(variable.merge for variable in self.variables.values()):
            raise ValueError("imputation does not take `merge`: use `collapse`")
        return self
