"""The demo: a simulated country taken through every stage, and set beside its truth."""

from pathlib import Path

import pandas as pd

from fullcount.flows.frame import Run, flow
from fullcount.flows.impute import impute
from fullcount.flows.select import select
from fullcount.params.imputation import Imputation
from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection
from fullcount.params.simulation import Country
from fullcount.reports.demo import demo_blocks
from fullcount.simulation.examples import true_education, write_examples
from fullcount.workspace.branches import Branch
from fullcount.workspace.folder import DEFAULT_WORKSPACE

AREAS = "local_authority"


@flow
def demo(people: int = 1_000_000, workspace: Path = DEFAULT_WORKSPACE) -> Branch:
    """Simulate a country, run every stage, and compare with the truth.

    Args:
        people: The simulated country's true population.
        workspace: The folder of results.
    """
    settings = load_parameters(Country, None, [{"people": people, "duplicate_rate": 0}])
    with Run("demo", settings, workspace, "demo") as run:
        country = run.stage("simulate", write_examples, settings=settings, quick=True).load()
        files = country.parameters
        selection = load_parameters(Selection, files["person-undercoverage"])
        persons = select(selection, workspace, "demo-persons")
        register = impute(
            load_parameters(Imputation, files["imputation"]), workspace, "demo-register"
        )
        areas = country.truth.beside(pd.read_parquet(persons.answer()["tables"][AREAS]))
        education = pd.DataFrame(register.summary["distribution"]).T
        education["truth"] = true_education(files["imputation"].parent)
        summary = {
            **{key: persons.summary[key] for key in ("census", "total", "standard_error", "terms")},
            "truth": int(areas["truth"].sum()),
            "data": str(files["imputation"].parent),
            "selection_report": str(persons.report),
            "imputation_report": str(register.report),
        }
        tables = {AREAS: areas, "education": education.rename_axis("education").reset_index()}
        blocks = demo_blocks(summary, tables[AREAS], tables["education"])
        return run.publish("A simulated country and its truth", blocks, summary, tables)
