"""A stored branch in Python: its model, its tables, and single tasks on its survey."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from fullcount.errors import ParameterError
from fullcount.models.model import Model, load
from fullcount.params.selection import Selection
from fullcount.selection.candidates import CensusCells
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.sample import deal_folds, first_coding, key_variables
from fullcount.selection.workbench import Workbench
from fullcount.tables.prepared import Survey
from fullcount.workspace.branches import Branch, find_branch
from fullcount.workspace.comparison import Comparison, compare_branches
from fullcount.workspace.folder import DEFAULT_WORKSPACE, Workspace
from fullcount.workspace.pairing import EFFECTS, SURVEY
from fullcount.workspace.parts import read_table
from fullcount.workspace.stored import Stored

CELLS = "stage-4-census-cells"


class OpenBranch:
    """One version of a branch. `record` has its parameters, inputs and stages."""

    def __init__(self, workspace: Workspace, record: Branch) -> None:
        self.workspace, self.record = workspace, record

    def __repr__(self) -> str:
        return f"<Branch {self.record.label} of fullcount {self.record.command}>"

    @property
    def summary(self) -> dict[str, Any]:
        """What its command prints with `--json`."""
        return self.record.answer()

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Its tables by name, with nothing hidden."""
        return {name: read_table(self.record, name) for name in self.record.tables}

    @cached_property
    def model(self) -> Any:
        """A selection's `Model`, or an imputation's `ImputationModel`."""
        if self.record.command == "impute":
            from fullcount.imputation.model import ImputationModel

            return self._load("model", ImputationModel)
        if "model_file" not in self.record.files:
            raise ParameterError(
                f"Branch `{self.record.name}` has no model. Name a selection that reached stage 5, "
                "or an imputation."
            )
        model: Model = load(self.record.folder / self.record.files["model_file"])
        return model

    @cached_property
    def workbench(self) -> Workbench:
        """Single tasks on a selection. Before stage 3, its main effects are the forced ones."""
        find_branch(self.workspace, self.record.label, "select")
        parameters = Selection.model_validate(self.record.parameters)
        survey = self._load(SURVEY, Survey)
        if EFFECTS in self.record.stages:
            effects = self._load(EFFECTS, ChosenEffects)
        else:
            forced = tuple(key_variables(survey, parameters.main_effects))
            coding = replace(first_coding(survey, parameters.main_effects), names=forced)
            folds = deal_folds(survey, parameters.cross_validation.folds, parameters.seed)
            effects = ChosenEffects(coding, forced, folds, pd.DataFrame(), (), ())
        cells = self._load(CELLS, CensusCells) if CELLS in self.record.stages else None
        return Workbench(survey, effects, cells, parameters.checks)

    def compare(self, *others: OpenBranch) -> Comparison:
        """Compare other branches of the same workspace with this one."""
        return compare_branches(self.workspace, [branch.record for branch in (self, *others)])

    def _load[Result](self, stage: str, kind: type[Result]) -> Result:
        return Stored[Result](self.workspace, self.record.result_id(stage), kind).load()


def open_branch(name: str, workspace: str | os.PathLike[str] = DEFAULT_WORKSPACE) -> OpenBranch:
    """Open the latest version of the branch `name`, or `name@version`."""
    home = Workspace.open(Path(workspace))
    return OpenBranch(home, find_branch(home, name))
