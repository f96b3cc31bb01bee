"""Parameters of stages 1 and 2: the files, the survey's design and the variables."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fullcount.params.section import Section

DISCLOSURE_THRESHOLD = 10


def _quoted(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("YAML reads a bare yes, no, true or false as a switch: put it in quotes")
    return value


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("this is not an encoding: try windows-1252 or utf-16") from None
    return name


Code = Annotated[str, BeforeValidator(_quoted)]
Rule = Annotated[str, Field(min_length=1, max_length=20_000)]


class FileFormat(Section):
    """The settings that settle a file which could be read in more than one way."""

    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """Such as `windows-1252`. By default UTF-8, or what a SAS, SPSS or Stata file says."""
    separator: str | None = Field(None, pattern=r"^[\t -~]$")
    """The character between the fields of a text file. By default it is found."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Once it is set, the other mark may separate thousands."""
    header_row: int | None = Field(None, ge=1, le=1000)
    """The row with the column names. By default, the first that is more than half full."""
    sheet: str | None = None
    """The sheet of a workbook that has several."""
    missing_values: list[Code] = []
    """Values that mean missing, such as `NA`. By default only an empty field does."""
    value_labels: bool = True
    """Read an SPSS or Stata code as its label, where it has one."""


class Geography(Section):
    """A lookup file that brings the records' areas to one geography."""

    lookup: Path
    """The lookup file, with one row for each code."""
    match: str
    """The column of the records that is looked up."""
    key: str | None = None
    """The lookup's column that holds the same codes. By default it has the name in `match`."""
    take: dict[str, str] = Field(min_length=1)
    """Column to add or replace: the lookup's column that fills it."""
    unmatched: Literal["stop", "keep"] = "stop"
    """`keep` leaves a record as it is if the lookup lacks its code."""
    applies_to: Literal["both", "survey", "census"] = "both"
    """The files whose areas are looked up."""
    format: FileFormat = FileFormat()
    """How to read the lookup file."""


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
    wrong_place: str | None = None
    """A 0/1 column that is 1 where the census counted the record elsewhere. Its outcome is 0."""
    id: str | None = None
    """The record's identifier, which is checked for repeats and kept beside the census weights."""
    filter: Rule | None = None
    """Who is in the population, as an SQL condition on survey and census alike."""
    survey_filter: Rule | None = None
    """An SQL condition on the survey alone."""
    rename: dict[str, str] = {}
    """A column's name in either file: the name that the other parameters use."""
    geography: Geography | None = None
    """A lookup from the records' areas to the areas wanted."""
    linked_format: FileFormat = FileFormat()
    """How to read the linked survey."""
    census_format: FileFormat = FileFormat()
    """How to read the census."""
    disclosure_threshold: int = Field(DISCLOSURE_THRESHOLD, ge=1)
    """Reports hide smaller counts, and messages name no undeclared level that is rarer."""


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
    """The columns that form the strata. By default, area by hard-to-count, or area alone if that
    would split a cluster."""
    household: str | None = None
    """The household's identifier, since households tend to be missed whole."""
    weighted: bool | None = None
    """Weight the fit. By default, by the part of the weights that forced variables do not carry."""


class Variable(Section):
    """How one variable is made and coded."""

    levels: list[Code] | None = None
    """Its levels, in order. Undeclared levels sort naturally: 2 before 10."""
    ordered: bool = False
    """Whether only neighbouring levels may be merged."""
    missing: Code | None = None
    """The level that an empty value takes."""
    recode: dict[Code, Code] = {}
    """A value in the files: the level that it stands for. Other values stay as they are."""
    collapse: dict[Code, list[Code]] = {}
    """New level: the old levels that it replaces, in the model and in the tables."""
    merge: list[list[Code]] = []
    """Sets of levels that share their coefficients but stay apart in the tables."""
    derive: Rule | None = None
    """An SQL expression that makes the variable from other columns."""
