"""The population from chosen branches: g / p for people, communal residents, and households."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fullcount.data_contracts import coverage as contracts
from fullcount.diagnostics.local_models import LocalRemedy
from fullcount.errors import ParameterError
from fullcount.estimation.classical import estimate_classically
from fullcount.estimation.composite import Composite
from fullcount.estimation.population import Published, dependence_factor, publish_totals
from fullcount.estimation.refits import shared_bootstraps
from fullcount.estimation.sources import available, census_source, with_domain_recipes
from fullcount.estimation.variance import Errors
from fullcount.flows.frame import Run, flow
from fullcount.flows.preparation import Checkpoints
from fullcount.flows.totals import MAIN, REMEDY, check_totals, find_errors, submit_refits
from fullcount.params.estimation import Estimate
from fullcount.params.selection import Selection
from fullcount.reports.estimate import Source, estimate_blocks
from fullcount.reports.local_models import local_areas
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import LoadedSurvey
from fullcount.tables.prepared import Census, Survey
from fullcount.workspace.branches import Branch, find_branch
from fullcount.workspace.folder import DEFAULT_WORKSPACE
from fullcount.workspace.stored import Stored

_EXERCISES = {
    "undercoverage": ("person-undercoverage", "household-undercoverage", "communal-undercoverage"),
    "overcoverage": ("overcoverage",),
    "communal": ("communal-undercoverage",),
    "households": ("household-undercoverage",),
}


@dataclass(frozen=True)
class Frozen:
    """A branch's model and survey as they were stored, and the `role` that it has here."""

    role: str
    label: str
    selection: Selection
    loaded: Stored[LoadedSurvey]
    survey: Stored[Survey]
    composite: Stored[Composite]


@flow
def estimate(
    parameters: Estimate,
    workspace: Path = DEFAULT_WORKSPACE,
    branch: str = "estimate",
    parent: str | None = None,
) -> Branch:
    """Estimate the population from chosen branches."""
    with Run("estimate", parameters, workspace, branch, parent) as run:
        steps, data, benchmark = _Steps(run, parameters), parameters.data, parameters.benchmark
        frozen, by = steps.frozen, benchmark.by if benchmark else []
        persons, domains = frozen["undercoverage"], [[], *parameters.domains]
        factor = dependence_factor(parameters.dependence, persons.loaded.load())

        # Every census is read, and so checked, before any model is refitted.
        sides = [persons]
        steps.prepare(persons, data.census, data.id, [*domains, by])
        if over := frozen.get("overcoverage"):
            steps.prepare(over, data.census or persons.selection.data.census, None, [])
            sides.append(over)
        if residents := frozen.get("communal"):
            selection = with_domain_recipes(residents.selection, persons.selection)
            whole = census_source(selection, data.communal_census, data.census_format, None, [])
            *own, own_by = (available(selection, whole, names) for names in [*domains, by])
            id = next(iter(available(selection, whole, [data.id] if data.id else [])), None)
            steps.prepare(residents, data.communal_census, id, [*own, own_by], selection)
        if homes := frozen.get("households"):
            given = parameters.household_domains
            home_domains = [[], *(homes.selection.domains if given is None else given)]
            steps.prepare(homes, data.household_census, data.household_id, home_domains)

        communal = added = households = None
        if residents:
            communal = steps.errors([residents], [*own, own_by])
            if benchmark and own_by == by:
                added = communal.field("totals", "tables", ",".join(by))
        people = steps.errors(sides, domains, dependence=factor, benchmark=benchmark, added=added)
        population = steps.publish(sides, people, communal)
        if homes:
            households = steps.publish([homes], steps.errors([homes], home_domains), None)
        return _publish(steps, factor, population, households)


class _Steps:
    """The stages of an estimate. What they store is kept by the role of its branch."""

    def __init__(self, run: Run, parameters: Estimate) -> None:
        self.run, self.parameters, self.check = run, parameters, Checkpoints(run)
        labels = {role: getattr(parameters, role) for role in _EXERCISES}
        self.frozen = {role: _freeze(run, role, label) for role, label in labels.items() if label}
        self.censuses: dict[str, Stored[Census]] = {}
        self.bootstraps: dict[str, Stored[Any]] = {}
        self.results: dict[str, Stored[Errors]] = {}
        data = {role: one.selection.data for role, one in self.frozen.items()}
        people = [data[role] for role in ("undercoverage", "overcoverage") if role in data]
        if len({" ".join((own.filter or "").split()) for own in people}) > 1:
            raise ParameterError(
                "The `undercoverage` and `overcoverage` branches differ in `data.filter`, so they "
                "describe different populations. Select one of them again with the other's."
            )

    def prepare(
        self,
        frozen: Frozen,
        file: Path | None,
        id: str | None,
        domains: Sequence[Sequence[str]],
        selection: Selection | None = None,
    ) -> None:
        """Code a census by the branch's stored recipe, between its checkpoints."""
        role, format = frozen.role, self.parameters.data.census_format
        source = census_source(selection or frozen.selection, file, format, id, domains)
        required = source.model_copy(update={"columns": (*source.columns, *filter(None, [id]))})
        self.check(f"{role}-census-file", contracts.check_census_file, source=required)
        survey = frozen.survey
        census = self.run.stage(f"{role}-census", prepare_census, source=source, survey=survey)
        self.check(f"{role}-census", contracts.check_prepared_census, census=census, survey=survey)
        self.censuses[role] = census

    def errors(
        self, sides: list[Frozen], domains: Sequence[Sequence[str]], **adjustments: Any
    ) -> Stored[Errors]:
        """Refit the models under shared replicates, and weight the census."""
        run, settings, role = self.run, self.parameters.variance, sides[0].role
        surveys = [side.survey for side in sides]
        design = run.stage(
            f"{role}-design",
            shared_bootstraps,
            surveys=surveys,
            loaded=[side.loaded for side in sides],
            seed=self.parameters.seed,
            damping=settings.damping,
        )
        self.bootstraps[role] = design
        refits = [
            submit_refits(run, side.role, side.composite, side.survey, design.field(n), settings)
            for n, side in enumerate(sides)
        ]
        errors = self.results[role] = find_errors(
            run,
            role,
            composites=[side.composite for side in sides],
            overcoverage=[side.role == "overcoverage" for side in sides],
            censuses=[self.censuses[side.role] for side in sides],
            surveys=surveys,
            bootstraps=design,
            refits=refits,
            domains=domains,
            settings=settings,
            weights=True,
            **adjustments,
        )
        # As a path, the file would count as an input, and be missed once the workspace is moved.
        file, rows = errors.field("totals", "weights"), errors.load().totals.census
        weights = {"file": file, "column": "weight", "census_rows": rows}
        self.check(f"{role}-weights", contracts.check_census_weights, **weights)
        return errors

    def publish(
        self, sides: list[Frozen], errors: Stored[Errors], communal: Stored[Errors] | None
    ) -> Published:
        """Set the classical estimate and the rates beside the totals."""
        role = sides[0].role
        classical = self.run.stage(
            f"{role}-classical",
            estimate_classically,
            totals=errors.field("totals"),
            surveys=[side.survey for side in sides],
            overcoverage=[side.role == "overcoverage" for side in sides],
            bootstraps=self.bootstraps[role],
            settings=self.parameters.variance,
        )
        published = self.run.stage(
            f"{role}-tables", publish_totals, errors=errors, classical=classical, communal=communal
        )
        check_totals(self.check, f"{role}-totals", published.field("totals"))
        return published.load()


def _freeze(run: Run, role: str, label: str) -> Frozen:
    branch = find_branch(run.workspace, label, "select")
    selection = Selection.model_validate(branch.parameters)
    if selection.exercise not in (*_EXERCISES[role], "custom"):
        raise ParameterError(
            f"`{role}` names branch `{label}`, whose exercise is {selection.exercise}. Name one "
            f"whose exercise is {_EXERCISES[role][0]}."
        )
    composite = run.earlier(branch, MAIN, Composite)
    if branch.summary.get("local_models"):
        composite = run.earlier(branch, REMEDY, LocalRemedy).field("composite")
    loaded = run.earlier(branch, "stage-1-load", LoadedSurvey)
    survey = run.earlier(branch, "stage-2-survey", Survey)
    return Frozen(role, branch.label, selection, loaded, survey, composite)


def _publish(
    steps: _Steps, factor: float, population: Published, households: Published | None
) -> Branch:
    results = {role: stored.load() for role, stored in steps.results.items()}
    threshold = steps.run.threshold
    sources = [
        Source(
            role,
            one.label,
            one.composite.load(),
            steps.censuses[role].load().id,
            local_areas(one.composite.load(), one.survey.load(), threshold),
        )
        for role, one in steps.frozen.items()
    ]
    tables = {name or "(nation)": table for name, table in population.totals.tables.items()}
    summary: dict[str, Any] = population.totals.summary() | population.nation
    summary["branches"] = {source.role: source.label for source in sources}
    summary["communal"] = results["communal"].totals.summary() if "communal" in results else None
    summary["households"] = households and households.totals.summary() | households.nation
    if households:
        own = households.totals.tables
        tables |= {f"households:{name or '(nation)'}": table for name, table in own.items()}
    names = {"undercoverage": "weights", "households": "household_weights"}
    files = {
        names.get(role, "communal_weights"): errors.totals.weights
        for role, errors in results.items()
        if errors.totals.weights
    }
    blocks = estimate_blocks(population, households, results, sources, factor, threshold)
    return steps.run.publish("Population", [*blocks, steps.check.section()], summary, tables, files)
