"""From a user's files to the inputs of an augmentation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fullcount.errors import ParameterError
from fullcount.params.augmentation import Plan, ProxyFiles
from fullcount.params.data import Variable
from fullcount.proxy.sample import MOST_LEVELS, ProxySurvey, inherited
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_text, tally
from fullcount.tables.margins import refuse_margins
from fullcount.tables.reader import InputFile, folded
from fullcount.tables.recipe import MAX_DOMAIN_LEVELS, Coding, Derivations, Recipe, too_many_levels
from fullcount.tables.spellings import recode_or_declare, refuse_lookalikes
from fullcount.tables.survey import strata_of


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
    levels = _Levels(plan, variables)
    declared = {name: variable.levels or () for name, variable in variables.items()}
    declared["level"] = [level for name in plan.answers for level in declared.get(name, ())]

    def read(
        path: Path, needed: Sequence[str], wanted: Sequence[str | None], counts: bool = False
    ) -> pd.DataFrame:
        file = open_file(path, data, plan)
        if counts and file.has(names.count):
            refuse_margins(file, names.count, declared, apart="variable")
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
                frame[name] = levels.coded(name, values, file.cells)
            else:
                frame[name] = as_text(values).to_pandas()
            if counts or name in (*needed, *inherited(plan)):
                levels.check(name, frame[name], file.cells)
        return pd.DataFrame(frame)

    known = [*flags, *plan.described, *inherited(plan), plan.design.household]
    others = open_file(data.respondents, data, plan).columns
    respondents = read(data.respondents, needs[0], [*needs[0], *known, *others])
    reports = read(data.reports, needs[1], [*needs[1], *known, *plan.judged, *respondents])
    strata = [*plan.weighting.strata, names.attribute]
    population = [read(path, [names.count], strata, True) for path in _margins(data)]
    if data.benchmark is None:
        return ProxySurvey(respondents, reports, population)
    known_shares = read(data.benchmark, needs[-1], [], True)
    cells = open_file(data.benchmark, data, plan).cells
    for answer in plan.answers:
        rows = (known_shares["variable"] == answer) & known_shares["level"].notna()
        if answer in variables and rows.any():
            coded = levels.coded(answer, known_shares["level"][rows], cells)
            known_shares.loc[rows, "level"] = coded.astype("str")
        levels.check(answer, known_shares["level"][rows], cells)
    return ProxySurvey(respondents, reports, population, known_shares)


class _Levels:
    """Codes the categories of each file in turn, and holds them to those of the files before."""

    def __init__(self, plan: Plan, variables: dict[str, Variable]) -> None:
        self._variables, self._few = variables, {*plan.answers, *plan.grading.items}
        names = [*plan.described, *plan.grading.items, *strata_of(plan.design), plan.design.area]
        self._seen: dict[str, set[str]] = {name: set() for name in names if name}

    def coded(self, name: str, values: Any, cells: Cells) -> pd.Categorical:
        coding = Coding(name, self._variables[name], cells, MAX_DOMAIN_LEVELS)
        read, levels = coding.number(values), list(coding.finish())
        return pd.Categorical.from_codes(coding.positions(levels)[read], levels)

    def check(self, name: str, values: Any, cells: Cells) -> None:
        if name not in self._seen:
            return
        rows, seen, what = tally(values), self._seen[name], f"{cells.where}: column `{name}`"
        if name in self._few and len(rows) > MOST_LEVELS:
            raise too_many_levels(what, len(rows), MOST_LEVELS)
        if self._variables.get(name, Variable()).levels is None:
            fix = recode_or_declare(name)
            refuse_lookalikes(cells.where, name, rows, fix, seen, threshold=cells.threshold)
        seen.update(rows)


def _margins(data: ProxyFiles) -> list[Path]:
    return data.population if isinstance(data.population, list) else [data.population]
