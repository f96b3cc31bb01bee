"""The checkpoints on a command's inputs, run by themselves: no server, and nothing is kept."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fullcount import paths
from fullcount.data_contracts import coverage
from fullcount.data_contracts.checkpoint import Validation
from fullcount.params.accuracy import Accuracy
from fullcount.params.augmentation import Augmentation
from fullcount.params.estimation import Estimate
from fullcount.params.imputation import Imputation
from fullcount.params.production import Production
from fullcount.params.selection import Selection
from fullcount.selection.routes import prespecified_models
from fullcount.tables.arguments import StageArguments, stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import load_survey
from fullcount.tables.reader import parsed_once
from fullcount.tables.survey import prepare_survey
from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace
from fullcount.workspace.merges import with_merges
from fullcount.workspace.store import map_leaves

_ROLES = ("undercoverage", "overcoverage", "communal", "households")


def preflight(parts: list[BaseModel], workspace: Path) -> list[Validation]:
    """Check the inputs of these parameters, and raise the first fault."""
    map_leaves(parts, _exists)
    passed: list[Validation] = []
    seen: list[StageArguments] = []
    with tempfile.TemporaryDirectory(prefix="fullcount-check-") as scratch:
        for part in (inner for outer in parts for inner in _unfolded(outer)):
            with parsed_once():
                if isinstance(part, Selection):
                    if (given := _arguments(part, workspace)) not in seen:
                        seen.append(given)
                        passed += _selection(given, Path(scratch))
                elif check := _OTHERS.get(type(part)):
                    passed += check(part, Path(scratch))
            for name, command in _branches(part):
                find_branch(Workspace.open(workspace), name, command)
    return passed


def _exists(value: Any) -> Any:
    if isinstance(value, Path):
        paths.require(value)
    return value


def _unfolded(part: BaseModel) -> list[BaseModel]:
    if not isinstance(part, Production):
        return [part]
    inner = [*dict(part.exercises).values(), part.estimate, part.imputation]
    return [one for one in inner if isinstance(one, BaseModel)]


def _branches(part: BaseModel) -> list[tuple[str, str]]:
    """The branches that the parameters name, each with the command that must have made it."""
    if isinstance(part, Estimate):
        return [(getattr(part, role), "select") for role in _ROLES if getattr(part, role)]
    if isinstance(part, Accuracy) and part.data.imputation:
        return [(part.data.imputation, "impute")]
    return []


def _arguments(parameters: Selection, workspace: Path) -> StageArguments:
    if parameters.revision.merges:
        parameters = with_merges(Workspace.open(workspace), parameters)
    given = stage_arguments(parameters)
    prespecified_models(parameters.routes, given.recipe.predictors, given.recipe.continuous)
    return given


def _selection(given: StageArguments, scratch: Path) -> Iterator[Validation]:
    yield coverage.check_linked_file(given.linked)
    if given.census is not None:
        yield coverage.check_census_file(given.census)
    loaded = load_survey(given.linked)
    yield coverage.check_loaded_survey(loaded, given.linked)
    survey = prepare_survey(loaded, given.recipe, given.design)
    yield coverage.check_prepared_survey(survey, loaded)
    if given.census is not None:
        yield coverage.check_prepared_census(prepare_census(given.census, survey, scratch), survey)


def _imputation(parameters: Imputation, scratch: Path) -> Iterator[Validation]:
    from fullcount.data_contracts.imputation import check_sample, file_checks
    from fullcount.imputation.preparation import inputs_of, prepare_records

    for contract, arguments in file_checks(parameters).values():
        yield contract(**arguments)
    yield check_sample(prepare_records(**inputs_of(parameters), folder=scratch))


def _accuracy(parameters: Accuracy, scratch: Path) -> Iterator[Validation]:
    from fullcount.accuracy.files import read_tables
    from fullcount.data_contracts.accuracy import check_accuracy_files, check_tables

    if not parameters.data.imputation:
        columns = list(dict.fromkeys(column for table in parameters.domains for column in table))
        files: dict[str, Any] = {"data": parameters.data, "domains": columns}
        yield from check_accuracy_files(**files)
        tables = read_tables(classes=parameters.classes, periods=parameters.periods, **files)
        yield from check_tables(tables)


def _augmentation(parameters: Augmentation, scratch: Path) -> Iterator[Validation]:
    from fullcount.data_contracts.augmentation import check_proxy_files, check_proxy_survey
    from fullcount.proxy.files import read_survey
    from fullcount.proxy.sample import assemble
    from fullcount.proxy.weighting import calibrator

    files = parameters.data, parameters.plan, parameters.variables
    yield from check_proxy_files(*files)
    survey = read_survey(*files)
    yield from check_proxy_survey(survey, parameters.plan)
    calibrator(assemble(survey, parameters.plan).people, survey.population, parameters.plan, True)


_OTHERS: dict[type, Callable[[Any, Path], Iterator[Validation]]] = {
    Imputation: _imputation,
    Accuracy: _accuracy,
    Augmentation: _augmentation,
}
