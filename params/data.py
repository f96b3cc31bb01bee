"""Parameters of stages 1 and 2: the files, the survey's design and the variables."""

from pathlib import Path

from fullcount.params.section import Section


class Data(Section):
    """The input files, and who in them is in the population."""

    linked: Path
    """The coverage survey, linked to the census."""
    census: Path | None = None
    """The whole census. Without it there are no totals."""
    in_census: str = "in_census"
    """The 0/1 column that says whether a linked record is correctly in the census."""
    in_survey: str = "in_survey"
    """The 0/1 column that says whether a linked record is in the survey."""
    outcome: str | None = None
    """For `custom`, any 0/1 column; for `overcoverage`, the one that is 1 for a correct record."""
    filter: str | None = None
    """Who is in the population, as an SQL condition on survey and census alike."""
    survey_filter: str | None = None
    """An SQL condition on the survey alone."""


class Design(Section):
    """How the survey was drawn."""

    cluster: str | None = None
    """The sampled unit, which folds and replicates keep whole. Without it, rows are the units."""
    area: str | None = None
    """The area that gets a random intercept. Without it there is no mixed model."""
    hard_to_count: str | None = None
    """The hard-to-count index, always a main effect."""
    weight: str | None = None
    """The design weight."""
    strata: list[str] | None = None
    """The columns that form the strata. By default, area by hard-to-count."""
    household: str | None = None
    """The household's identifier, since households tend to be missed whole."""
    weighted: bool | None = None
    """Weight the fit. By default, only if the forced variables do not carry the weights."""


class Variable(Section):
    """How one variable is made and coded."""

    levels: list[str] | None = None
    """Its levels, in order. Undeclared levels sort naturally: 2 before 10."""
    ordered: bool = False
    """Whether only neighbouring levels may be merged."""
    missing: str | None = None
    """The level that an empty value takes."""
    collapse: dict[str, list[str]] = {}
    """New level: the old levels that it replaces, in the model and in the tables."""
    merge: list[list[str]] = []
    """Sets of levels that share their coefficients but stay apart in the tables."""
    derive: str | None = None
    """An SQL expression that makes the variable from other columns."""
