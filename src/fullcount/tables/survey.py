"""Stage 2 for the survey: its variables, its clusters and its households."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.arrays import Integers
from fullcount.params.data import Design
from fullcount.tables.cells import FILL_GAPS, Cells
from fullcount.tables.codes import as_codes
from fullcount.tables.disclosure import gaps_error
from fullcount.tables.loading import LoadedSurvey
from fullcount.tables.prepared import Survey
from fullcount.tables.recipe import Coding, Derivations, Recipe


def strata_of(design: Design) -> list[str]:
    """Return the columns that form the strata."""
    columns = [design.area, design.hard_to_count] if design.strata is None else design.strata
    return list(dict.fromkeys(filter(None, columns)))


def recoded(codings: Iterable[Coding]) -> pd.DataFrame:
    """Tabulate the values that were changed."""
    changes = [change for coding in codings for change in coding.changes()]
    return pd.DataFrame(changes, columns=["variable", "value", "level", "rows"])


def prepare_survey(loaded: LoadedSurvey, recipe: Recipe, design: Design) -> Survey:
    """Make the variables. A domain column is kept if the survey has what it is made from."""
    cells, strata, derivations = deepcopy(loaded.cells), strata_of(design), Derivations(recipe)
    domains = [n for n in recipe.domains if set(derivations.sources([n])) <= set(loaded.frame)]
    variables = [*recipe.predictors, design.area, *strata, *domains]
    names = list(dict.fromkeys(filter(None, variables)))
    used = [*names, *filter(None, [design.weight, design.cluster, design.household])]
    table = pa.Table.from_pandas(loaded.frame, preserve_index=False)
    table = derivations.apply(table, used, cells)

    columns = {loaded.outcome: loaded.frame[loaded.outcome].to_numpy()}
    codings: dict[str, Coding] = {}
    for name in names:
        if name in recipe.continuous:
            columns[name] = cells.numbers(table[name], name)
            continue
        limit = recipe.limit(name, design.area)
        codings[name] = coding = Coding(name, recipe.variables.get(name), cells, limit)
        numbers, levels = coding.number(table[name]), list(coding.finish())
        codes = coding.positions(levels)[numbers]
        columns[name] = pd.Categorical.from_codes(codes, levels, coding.ordered)
    if design.weight:
        columns[design.weight] = cells.weights(table[design.weight], design.weight)

    roles: dict[str, object] = {"strata": strata}
    within, shared = [columns[name].codes for name in strata], 0
    for role, column in (("cluster", design.cluster), ("household", design.household)):
        if column:
            labels = columns[column].codes if column in codings else _ranks(table, column, cells)
            if design.strata is None and column == (design.cluster or design.household):
                roles["strata"] = strata = _unsplitting(labels, columns, design)
                within = [columns[name].codes for name in strata]
            units = _units([labels, *within])
            if role == "cluster":
                first = np.unique(units, return_index=True)[1]
                within, shared = [units], int((np.bincount(labels[first]) > 1).sum())
            roles[role] = name = f"{column} ({role})" if column in columns else column
            columns[name] = units

    involved = derivations.involved(used)
    return Survey(
        frame=pd.DataFrame(columns),
        outcome=loaded.outcome,
        design=design.model_copy(update=roles),
        merges={name: coding.merges for name, coding in codings.items() if coding.merges},
        declared=tuple(n for n in codings if n in recipe.variables and recipe.variables[n].levels),
        threshold=cells.threshold,
        recipe=Recipe(
            predictors=recipe.predictors,
            continuous=recipe.continuous,
            domains=tuple(domains),
            variables={name: v for name, v in recipe.variables.items() if name in involved},
        ),
        moments={
            name: (float(columns[name].mean()), float(columns[name].std(ddof=1)))
            for name in recipe.continuous
        },
        recoded=recoded(codings.values()),
        shared_cluster_labels=shared,
    )


def _unsplitting(labels: Integers, columns: dict[str, Any], design: Design) -> list[str]:
    """The default strata, less hard-to-count if it varies within an area's sampled units."""
    strata, areas = strata_of(design), [design.area] if design.area else []
    whole, split = (_units([labels, *(columns[n].codes for n in ns)]) for ns in (areas, strata))
    return strata if whole.max() == split.max() else areas


def _ranks(table: pa.Table, column: str, cells: Cells) -> Integers:
    """Rank each row's label. Shorter labels come first, so that 2 is before 10."""
    codes = as_codes(table[column])
    if codes.null_count:
        raise gaps_error(cells.where, column, codes.null_count, FILL_GAPS)
    labels = pa.table({"length": pc.utf8_length(codes.dictionary), "label": codes.dictionary})
    order = pc.sort_indices(labels, [("length", "ascending"), ("label", "ascending")])
    return np.asarray(np.argsort(order.to_numpy())[codes.indices.to_numpy()])


def _units(keys: list[Integers]) -> Integers:
    """Number the combinations of the keys from 0, in sorted order."""
    units = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        units = pd.factorize(units * (int(key.max()) + 1) + key, sort=True)[0]
    return units.astype(np.int32)
