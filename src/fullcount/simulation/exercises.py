"""What each exercise's files hold, and the parameter file that goes with them."""

from dataclasses import dataclass

from fullcount.params.simulation import Country
from fullcount.simulation.variables import LEVELS

_PLACE = ("region", "return_rate", "settlement")
_KEY = (
    *("accommodation", "age_sex", "activity", "ethnicity"),
    *("household_size", "marital_status", "tenure"),
)
_CANDIDATES = ("born_uk", "student", "address_year_ago", *_PLACE, "health", "birth_quarter")
_PERSON = ("person_id", "household_id", "output_area", "local_authority", "sex")


@dataclass(frozen=True)
class Exercise:
    """One exercise. `others` are the columns beside the predictors."""

    name: str
    title: str
    linked: str
    census: str
    forced: tuple[str, ...]
    candidates: tuple[str, ...]
    others: tuple[str, ...]
    domains: tuple[tuple[str, ...], ...]

    def columns(self, settings: Country) -> list[str]:
        """Return the columns that survey and census share."""
        index = ("htc",) if settings.design != "small" and self is not COMMUNAL else ()
        return [*self.others, *self.forced, *index, *self.candidates]


PERSONS = Exercise(
    "person-undercoverage",
    "People in households whom the census missed",
    "persons-linked.parquet",
    "persons-census.parquet",
    _KEY,
    _CANDIDATES,
    _PERSON,
    (("local_authority",), ("local_authority", "age_sex"), ("local_authority", "tenure")),
)
HOUSEHOLDS = Exercise(
    "household-undercoverage",
    "Households that the census missed. Personal variables are the reference person's",
    "households-linked.parquet",
    "households-census.parquet",
    ("accommodation", "age_group", "ethnicity", "household_size", "tenure"),
    ("activity", "marital_status", "born_uk", "address_year_ago", *_PLACE),
    ("household_id", "output_area", "local_authority"),
    (("local_authority",), ("local_authority", "tenure")),
)
COMMUNAL = Exercise(
    "communal-undercoverage",
    "Residents of communal establishments whom the census missed",
    "communal-linked.parquet",
    "communal-census.parquet",
    ("establishment_type", "sex"),
    ("born_uk", "birth_quarter"),
    ("person_id", "establishment_id", "local_authority", "region", "age_sex"),
    (("establishment_type",), ("local_authority",)),
)
OVERCOVERAGE = Exercise(
    "overcoverage",
    "Census records that are duplicates or in the wrong place",
    "overcoverage-linked.parquet",
    PERSONS.census,
    ("age_sex", "tenure"),
    # An erroneous record has the return rate of the place where it lies, which is mostly outside
    # the sample. In a small survey a model learns that, and takes unsampled places for erroneous.
    tuple(
        name for name in (*_KEY, *_CANDIDATES) if name not in ("age_sex", "tenure", "return_rate")
    ),
    _PERSON,
    (("local_authority",), ("local_authority", "age_sex")),
)
EXERCISES = (PERSONS, HOUSEHOLDS, COMMUNAL, OVERCOVERAGE)


def parameter_file(exercise: Exercise, settings: Country) -> str:
    """Return the text of the exercise's commented parameter file."""
    columns = exercise.columns(settings)
    lines = [
        (f"# {exercise.title}.", ""),
        (f"# The data are simulated. Run: fullcount select {exercise.name}.yaml", ""),
        (f"exercise: {exercise.name}", ""),
        ("data:", ""),
        (f"  linked: {exercise.linked}", "the survey, linked to the census"),
        (f"  census: {exercise.census}", "every census record"),
    ]
    if exercise is OVERCOVERAGE:
        lines.append(("  outcome: correct", "1 for a correct enumeration"))
    lines += [("design:", ""), *_design(exercise, columns)]
    if ordered := [name for name in ("age_group", "household_size", "htc") if name in columns]:
        lines.append(("variables:", "only neighbouring levels of these may merge"))
        lines += [(f"  {name}: {_ordered(name)}", "") for name in ordered]
    lines += [
        ("main_effects:", ""),
        ("  # In every model.", ""),
        (f"  forced: {_listed(exercise.forced)}", ""),
        ("  # In the model if they earn it.", ""),
        (f"  candidates: {_listed(exercise.candidates)}", ""),
    ]
    if "return_rate" in columns:
        lines.append(("  continuous: [return_rate]", "every other variable is categorical"))
    lines += [
        ("  rare_levels: merge", "merge a level with one outcome only, and say so"),
        ("domains:", "one table of totals for each"),
        *((f"  - {_listed(domain)}", "") for domain in exercise.domains),
    ]
    return _commented(lines)


def estimate_file(settings: Country) -> str:
    """Return the text of the file that combines the person and overcoverage exercises."""
    over = (f"overcoverage: {OVERCOVERAGE.name}", "")
    return _commented(
        [
            ("# The population, from the branches below. Select them first.", ""),
            (
                "# The data are simulated. Run: fullcount estimate estimate.yaml",
                "",
            ),
            (f"undercoverage: {PERSONS.name}", "a branch's name"),
            *([over] if settings.duplicate_rate > 0 else []),
            (f"# communal: {COMMUNAL.name}", "adds communal residents"),
            (f"# households: {HOUSEHOLDS.name}", "adds totals of households"),
            ("data:", ""),
            (f"  census: {PERSONS.census}", ""),
            ("  id: person_id", "kept beside each record's weight"),
            ("domains:", "one table of totals for each"),
            *((f"  - {_listed(domain)}", "") for domain in OVERCOVERAGE.domains),
        ]
    )


def _commented(lines: list[tuple[str, str]]) -> str:
    return "".join(f"{line:<40} # {note}\n" if note else f"{line}\n" for line, note in lines)


def _design(exercise: Exercise, columns: list[str]) -> list[tuple[str, str]]:
    weight = ("  weight: weight", "the design weight")
    if exercise is COMMUNAL:
        return [
            ("  cluster: establishment_id", "the sampled unit"),
            ("  strata: [establishment_type]", "establishments were drawn within these"),
            weight,
        ]
    lines = [
        ("  cluster: output_area", "the sampled unit"),
        ("  area: local_authority", "gets a random intercept"),
        ("  hard_to_count: htc", "always a main effect")
        if "htc" in columns
        else ("  strata: [region, settlement]", "output areas were drawn within these"),
        weight,
    ]
    if exercise is PERSONS:
        lines.append(("  household: household_id", "households tend to be missed whole"))
    return lines


def _ordered(name: str) -> str:
    return f"{{ordered: true, levels: {list(LEVELS[name])}}}"


def _listed(names: tuple[str, ...]) -> str:
    return f"[{', '.join(names)}]"
