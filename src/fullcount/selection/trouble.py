"""Problem terms, as the revision pool and error messages describe them."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.arrays import Flags, Floats
from fullcount.errors import DataError
from fullcount.models.cells import occupied, outcome_table, shape_of
from fullcount.models.rows import Rows
from fullcount.models.terms import Term, name_of
from fullcount.selection.merging import as_merges, cure, faulty
from fullcount.selection.sample import Labels, Merges
from fullcount.tables.disclosure import RARE
from fullcount.tables.prepared import Survey

CELLS_KEPT = 50


@dataclass(frozen=True)
class Trouble:
    """A term that cannot be fitted safely.

    `cells` are the first of its `cell_count` faulty cells. `proposal` holds `merge` settings that
    leave none, or is empty; `advice` says the same without naming a rare level.
    """

    term: str
    cause: str
    cells: tuple[str, ...] = ()
    cell_count: int = 0
    proposal: Merges | None = None
    advice: str = ""


class Describer:
    """Describes trouble in the terms of one survey's rows."""

    def __init__(self, survey: Survey, rows: Rows, folds: list[Rows]) -> None:
        self.survey, self.rows, self.folds = survey, rows, folds
        self.labels = Labels(survey, rows.variables)

    def ordered(self, name: str) -> bool:
        return bool(self.survey.frame[name].cat.ordered)

    def fold_tables(self, term: Term) -> Floats:
        """The term's outcome table in each fold's training rows."""
        tables = np.array([outcome_table(rows, term) for rows in self.folds])
        return np.asarray(np.tensordot(1 - np.eye(len(tables)), tables, axes=1))

    def trouble(
        self, term: Term, cause: str, census: Flags | None = None, in_folds: bool = False
    ) -> Trouble:
        """Name the faulty cells, and find a merge under which every fold can fit the term too."""
        if not all(shape_of(self.rows, term)):
            return Trouble(name_of(term), cause)
        whole, tables = outcome_table(self.rows, term), self.fold_tables(term)
        needed = occupied(whole) if census is None else occupied(whole) | census
        needed |= len(term) == 1
        cells = np.argwhere(faulty(tables if in_folds else whole[None], needed))
        ordered = [self.ordered(name) for name in term]
        cured = cure(tables, needed, ordered, fewest=min(len(term), 2))
        proposal = as_merges(self.rows, term, cured) if cured else {}
        return Trouble(
            name_of(term),
            cause + (" in a fold" if in_folds else ""),
            tuple(self._cell(term, cell, whole[:, *cell]) for cell in cells[:CELLS_KEPT]),
            len(cells),
            proposal or None,
            self.labels.merges(proposal),
        )

    def _cell(self, term: Term, codes: np.ndarray, outcomes: Floats) -> str:
        variables = [self.rows.variables[name] for name in term]
        pairs = zip(variables, codes, strict=True)
        where = ", ".join(f"{v.name} = {self.labels.level(v, code)}" for v, code in pairs)
        if not outcomes.any():
            return f"{where} (empty in the survey)"
        return f"{where} ({'too thin' if outcomes.all() else 'one outcome only'})"


def stop(trouble: Trouble, role: str, other_fix: str) -> DataError:
    """The error for trouble in a term that the user has forced in."""
    message = f"The {role} `{trouble.term}` cannot be fitted: {trouble.cause}."
    if trouble.cells:
        more = f"; and {trouble.cell_count - 5} more" if trouble.cell_count > 5 else ""
        message += f" Cells: {'; '.join(trouble.cells[:5])}{more}."
    settings = {
        f"variables.{name}.merge": json.dumps(groups, ensure_ascii=False)
        for name, groups in (trouble.proposal or {}).items()
    }
    if settings and RARE not in trouble.advice:
        fix = " and ".join(f"`{key}: {value}`" for key, value in settings.items())
        message += f" Proposed collapse: set {fix}."
    elif settings:
        message += f" Proposed collapse, to set under `variables.<name>.merge`: {trouble.advice}."
    error = DataError(f"{message} {'Or ' if settings else 'To go on, '}{other_fix}.")
    if RARE in trouble.advice:
        error.details = pd.DataFrame(settings.items(), columns=["parameter", "proposed value"])
    return error
