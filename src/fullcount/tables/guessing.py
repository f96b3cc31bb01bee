"""The role of each column of a linked file, guessed from its name and the shape of its values."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from fullcount.errors import DataError
from fullcount.params.data import FileFormat
from fullcount.tables.codes import tally
from fullcount.tables.reader import InputFile, folded
from fullcount.tables.spellings import lookalikes

MAX_LEVELS = 60
MANY_NUMBERS = 20

# For each role, the names that it usually has, the likeliest first.
_FLAGS = {
    "in_census": ["in_?census", "(found_|counted_)?(in_)?census(_flag|_found)?", "counted"],
    "in_survey": ["in_?survey", "(in_)?(survey|ccs|pes)(_flag|_respondent)?", "respond(ed|ent)"],
    "outcome": ["correct(ly)?(_enumerat(ed|ion))?", "outcome|y"],
}
_DESIGN = {
    "cluster": [
        "cluster(_id)?|psu(_id)?",
        "output_area|oa(\\d\\dcd)?",
        "enumeration_area|ea(_id)?",
    ],
    "area": ["local_authority|lad?(\\d\\dcd)?", "area|district|municipality|county", "province"],
    "hard_to_count": ["htc(_index)?|hard_to_count(_index)?"],
    "weight": ["(design|survey|sampling|sample)_(weight|wt)", "weight|wt|wgt"],
    "household": ["(household|hh)_?(id|no|number)"],
}
_KEY = [
    "accommodation(_type)?",
    "age_?sex(_group)?",
    "age_(group|band|class)",
    "age",
    "sex|gender",
    "(economic_)?activity",
    "ethnic(ity|_group)",
    "(household|hh)_size",
    "marital(_status)?",
    "tenure",
    "establishment_type",
]
_IDENTIFIER = r"(.*_)?(id|uprn|postcode|name|surname|address)"


@dataclass
class Guess:
    """Columns by role. `left_out` gives the reason for each column that has none."""

    exercise: str
    data: dict[str, str]
    design: dict[str, str] = field(default_factory=dict)
    forced: list[str] = field(default_factory=list)
    candidates: list[str] = field(default_factory=list)
    continuous: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)


def guess_roles(linked: Path, census: Path | None, format: FileFormat | None = None) -> Guess:
    """Read both files. A variable that would stop a run is left out. No value is kept."""
    file = InputFile(linked, format, setting="format")
    whole = InputFile(census, format, setting="format") if census else None
    table = file.table([name for name in file.columns if name])
    _require_header(file, table)
    guess = _exercise(file, table)
    if in_survey := guess.data.get("in_survey"):
        table = table.filter(file.cells.read_flags(table[in_survey], in_survey) == 1)
    counts = {name: tally(table[name]) for name in table.column_names}
    gaps = {name for name in counts if sum(counts[name].values()) < len(table)}
    free = [name for name in counts if name not in guess.data.values()]
    unique = [name for name in free if len(counts[name]) == len(table)]
    if id := _named(unique, ["(person|record|resident)_?id|id", ".*_id"]):
        guess.data["id"] = id
        free.remove(id)
        if guess.exercise == "person-undercoverage" and _named([id], _DESIGN["household"]):
            guess.exercise = "household-undercoverage"
    roles = dict(_DESIGN)
    if guess.exercise == "person-undercoverage" and _named(free, ["establishment_id"]):
        guess.exercise, roles["cluster"] = "communal-undercoverage", ["establishment_id"]
    for role, patterns in roles.items():
        if name := _named(free, patterns):
            guess.design[role] = name
            free.remove(name)

    numeric = [name for name in free if _is_quantity(file, table, name, counts[name])]
    for name in free:
        if reason := _unfit(name, counts[name], name in numeric, name in gaps):
            guess.left_out[name] = reason
        elif whole is not None and not whole.has(name):
            guess.left_out[name] = "the census has no such column"
    if whole is not None:
        kept = {name: counts[name] for name in free if name not in guess.left_out}
        guess.left_out |= _unscorable(whole, kept, numeric, gaps)
    usable = [name for name in free if name not in guess.left_out]
    guess.forced = _key_variables(usable)
    guess.candidates = [name for name in usable if name not in guess.forced]
    guess.continuous = [name for name in usable if name in numeric]
    guess.gaps = [name for name in usable if name in gaps]
    return guess


def _named(columns: Iterable[str], patterns: list[str]) -> str | None:
    columns = list(columns)
    fitting = (c for pattern in patterns for c in columns if re.fullmatch(pattern, folded(c)))
    return next(fitting, None)


def _require_header(file: InputFile, table: pa.Table) -> None:
    """A first row that is a record must not be copied out as column names."""
    for name in table.column_names:
        if re.fullmatch(r"[-+]?[\d.,]+", name) or name in tally(table[name][:1000]):
            raise DataError(
                f"{file.name} has a value for a column's name, so it may lack a header. "
                "Give every column a name, or say where the names are with --set header_row=N."
            )


def _exercise(file: InputFile, table: pa.Table) -> Guess:
    def flag(role: str) -> str | None:
        named = [name for name in table.column_names if _named([name], _FLAGS[role])]
        sound = [name for name in named if not (file.cells.read_flags(table[name], name) < 0).any()]
        return _named(sound or named, _FLAGS[role])

    in_census, in_survey, outcome = map(flag, _FLAGS)
    if in_census and in_survey:
        return Guess("person-undercoverage", {"in_census": in_census, "in_survey": in_survey})
    if outcome and folded(outcome).startswith("correct"):
        return Guess("overcoverage", {"outcome": outcome})
    if outcome and not in_census and not in_survey:
        return Guess("custom", {"outcome": outcome})
    # Rows of the census alone would shrink the population, so neither flag is taken for granted.
    found = {"in_census": in_census, "in_survey": in_survey}
    return Guess("person-undercoverage", {key: name for key, name in found.items() if name})


def _is_quantity(file: InputFile, table: pa.Table, name: str, counts: dict[str, int]) -> bool:
    """Many whole numbers may as well be codes, so they count only under a quantity's name."""
    if len(counts) > MANY_NUMBERS:
        with suppress(DataError):
            numbers = file.cells.numbers(table[name], name, gaps=True)
            measured = re.search(r"(^|_)(age|rate|income|years?|percent|share)(_|$)", folded(name))
            return bool(measured or np.nanmax(numbers % 1) > 0)
    return False


def _unfit(name: str, counts: dict[str, int], numeric: bool, gaps: bool) -> str:
    if re.fullmatch(_IDENTIFIER, folded(name)):
        return "it looks like an identifier"
    if re.search(r"[:*]", name):
        return "its name reads as an interaction: rename it with `data.rename`"
    if len(counts) < 2:
        return "it does not vary"
    if numeric:
        return "it has gaps: fill them with `derive`" if gaps else ""
    if len(counts) > MAX_LEVELS:
        return f"it has over {MAX_LEVELS} levels: collapse it, or list it as continuous"
    if lookalikes(counts):
        return "some levels differ only in letter case or punctuation: join them with `recode`"
    return ""


def _unscorable(
    census: InputFile, levels: dict[str, dict[str, int]], numeric: list[str], gaps: set[str]
) -> dict[str, str]:
    reasons = {}
    for batch in census.batches(list(levels)) if levels else ():
        for name in levels:
            counts = tally(batch[name])
            if sum(counts.values()) < len(batch) and name not in gaps:
                reasons[name] = "it has gaps in the census alone: give them a level with `missing`"
            elif name not in numeric and counts.keys() - levels[name].keys():
                reasons[name] = "the census has a level that the survey lacks: `collapse` it"
    return reasons


def _key_variables(usable: list[str]) -> list[str]:
    """The usual key variables. One that crosses age with sex stands for both."""
    found = {pattern: name for pattern in _KEY if (name := _named(usable, [pattern]))}
    crossed, grouped, age, sex = _KEY[1:5]
    covered = (grouped, age, sex) if crossed in found else (age,) if grouped in found else ()
    return [name for pattern, name in found.items() if pattern not in covered]
