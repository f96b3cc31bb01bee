"""From a user's files to the inputs of an augmentation."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fullcount.errors import ParameterError
from fullcount.params.augmentation import Plan, ProxyFiles
from fullcount.params.data import Variable
from fullcount.proxy.sample import ProxySurvey, inherited
from fullcount.tables.codes import as_text
from fullcount.tables.reader import InputFile, folded
from fullcount.tables.recipe import MAX_DOMAIN_LEVELS, Coding, Derivations, Recipe


def open_file(path: Path, data: ProxyFiles, plan: Plan) -> InputFile:
    return InputFile(path, data.format, setting="data.format", threshold=plan.disclosure_threshold)


def needed_columns(
    data: ProxyFiles, plan: Plan, variables: dict[str, Variable]
) -> list[tuple[Path, list[str]]]:
    """The columns that each file must have, or be able to derive."""
    names, design = plan.columns, plan.design
    own = [names.id, *names.key, *plan.described, *inherited(plan), design.weight]
    told = [names.reporter, *(names.key or [names.subject]), *plan.described, *plan.judged]
    needs = [(data.respondents, own), (data.reports, [*told, names.could_name])]
    needs += [(path, [names.count]) for path in _margins(data)]
    if data.benchmark:
        needs.append((data.benchmark, ["variable", "level", names.count]))
    derived = {name for name, variable in variables.items() if variable.derive}
    return [(path, [n for n in columns if n and n not in derived]) for path, columns in needs]


def read_survey(data: ProxyFiles, plan: Plan, variables: dict[str, Variable]) -> ProxySurvey:
    """Read every file, with `variables` applied to each that has them."""
    names, rules = plan.columns, Derivations(Recipe(variables=variables))
    if folded(names.in_census or "in_census") in map(folded, rules.sources(plan.judged)):
        raise ParameterError(
            "An answer or a grading item is derived from whether the person matched the census. "
            "Accepting reports by that selects on the outcome. Derive it from other columns."
        )
    needs = [columns for _, columns in needed_columns(data, plan, variables)]
    numbers = [plan.design.weight, names.could_name, plan.grading.score, names.count]
    flags = [names.in_census, names.in_survey, names.attribute]
    identifiers = [names.id, names.reporter, names.subject, *names.key]

    def read(path: Path, needed: Sequence[str], wanted: Sequence[str | None]) -> pd.DataFrame:
        file = open_file(path, data, plan)
        present = [
            n for n in wanted if n and (file.has(n) or all(map(file.has, rules.sources([n]))))
        ]
        columns = list({folded(name): name for name in [*present, *needed][::-1]}.values())[::-1]
        made = [name for name in columns if all(map(file.has, rules.sources([name])))]
        table = file.table(
            [*rules.sources(made), *(n for n in columns if n not in made)], identifiers=identifiers
        )
        table, frame = rules.apply(table, made, file.cells), {}
        for name in columns:
            values = table[name]
            if name in numbers and name in (*needed, *variables):
                frame[name] = file.cells.numbers(values, name, gaps=True)
            elif name in flags:
                frame[name] = file.cells.flags_with_gaps(values, name)
            elif name in variables:
                coding = Coding(name, variables[name], file.cells, MAX_DOMAIN_LEVELS)
                read, levels = coding.number(values), list(coding.finish())
                frame[name] = pd.Categorical.from_codes(coding.positions(levels)[read], levels)
            else:
                frame[name] = as_text(values).to_pandas()
        return pd.DataFrame(frame)

    known = [*flags, *plan.described, *inherited(plan), plan.design.household]
    others = open_file(data.respondents, data, plan).columns
    respondents = read(data.respondents, needs[0], [*needs[0], *known, *others])
    reports = read(data.reports, needs[1], [*needs[1], *known, *plan.judged, *respondents])
    strata = [*plan.weighting.strata, names.attribute]
    return ProxySurvey(
        respondents,
        reports,
        [read(path, [names.count], strata) for path in _margins(data)],
        data.benchmark and read(data.benchmark, needs[-1], []),
    )


def _margins(data: ProxyFiles) -> list[Path]:
    return data.population if isinstance(data.population, list) else [data.population]
