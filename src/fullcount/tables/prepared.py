"""The survey and the census as stage 2 leaves them, which is all that later stages see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fullcount.arrays import Integers
from fullcount.errors import ParameterError
from fullcount.params.data import DISCLOSURE_THRESHOLD, Design
from fullcount.tables import formats
from fullcount.tables.recipe import Recipe

PARTITION_ROWS = 16 * formats.BATCH_ROWS


@dataclass(frozen=True)
class Survey:
    """The rows to model, with no missing value.

    In `frame` the outcome is int8, continuous variables and the design weight are float64 in the
    user's units, and every other column is a pandas Categorical of text whose categories are in
    level order, with `ordered` as declared. Cluster and household columns are instead int32
    numbers from 0, given in the sorted order of their labels. `design.strata` is filled in.
    `merges` holds each variable's `merge` setting; `declared` names the variables whose levels
    the user wrote down, which a message may therefore show however rare they are.

    A cluster is its label within its stratum, and a household its label within its cluster.
    Where such a column has a second role, `design` names a numbered copy of it.
    `shared_cluster_labels` counts the labels that occur in several strata. `threshold` is the
    disclosure threshold, `moments` has each continuous variable's mean and standard deviation,
    and `recoded` has `variable`, `value`, `level` and `rows` for each value that was changed.
    """

    frame: pd.DataFrame
    outcome: str
    design: Design
    merges: dict[str, list[list[str]]]
    declared: tuple[str, ...]
    threshold: int = DISCLOSURE_THRESHOLD
    recipe: Recipe = field(default_factory=Recipe)
    moments: dict[str, tuple[float, float]] = field(default_factory=dict)
    recoded: pd.DataFrame | None = None
    shared_cluster_labels: int = 0


@dataclass(frozen=True)
class Census:
    """The filtered and recoded census, stored as Parquet and read in batches.

    A predictor's `levels` are the survey's categories. Those of an area or a domain column may
    be more. `counts` has the rows of each level. The file holds a number for each value, and
    `positions[column][number]` is its place in `levels[column]`. `id` and `household` name the
    columns that are kept as they were: whole numbers, or else text. `account` and `recoded` are
    as for the survey.
    """

    file: Path
    rows: int
    levels: dict[str, list[str]]
    counts: dict[str, Integers] = field(default_factory=dict)
    positions: dict[str, Integers] = field(default_factory=dict)
    ordered: tuple[str, ...] = ()
    continuous: tuple[str, ...] = ()
    id: str | None = None
    household: str | None = None
    account: pd.DataFrame | None = None
    recoded: pd.DataFrame | None = None

    def partitions(self) -> list[tuple[int, int]]:
        """Each partition's first row and its stop. Only the number of rows decides them."""
        return _cut(0, self.rows, PARTITION_ROWS)

    def batches(
        self, columns: Sequence[str], rows: tuple[int, int] | None = None
    ) -> Iterator[pd.DataFrame]:
        """Yield all rows, or a partition's, in order. Categories are `levels[column]`."""
        names = list(dict.fromkeys(columns))
        types = {
            name: pd.CategoricalDtype(self.levels[name], name in self.ordered)
            for name in names
            if name in self.levels
        }
        # In pandas' own width for codes, so that it need not copy them.
        positions = {
            name: pd.Categorical.from_codes(self.positions[name], dtype=kind).codes
            for name, kind in types.items()
        }
        with pq.ParquetFile(self.file, pre_buffer=False) as parquet:
            if absent := sorted(set(names) - set(parquet.schema_arrow.names)):
                raise ParameterError(
                    f"The prepared census has no column `{absent[0]}`. Add it to `domains`."
                )
            for size, batch in _read(parquet, names, *(rows or (0, self.rows))):
                frame = {name: batch[name].to_pandas() for name in names if name not in types}
                for name, kind in types.items():
                    codes = positions[name].take(batch[name].to_numpy())
                    frame[name] = pd.Categorical.from_codes(codes, dtype=kind, validate=False)
                ordered = {name: frame[name] for name in names}
                yield pd.DataFrame(ordered, index=pd.RangeIndex(size), copy=False)


def _cut(first: int, stop: int, size: int) -> list[tuple[int, int]]:
    return [(low, min(low + size, stop)) for low in range(first, stop, size)]


def _read(
    parquet: pq.ParquetFile, names: list[str], first: int, stop: int
) -> Iterator[tuple[int, pa.Table]]:
    """Batches with their sizes. Row groups do not move them, so two codings of a census align."""
    groups = range(parquet.num_row_groups)
    starts = np.cumsum([0, *(parquet.metadata.row_group(group).num_rows for group in groups)])
    group = int(np.searchsorted(starts, first, "right")) - 1
    reader = parquet.iter_batches(formats.BATCH_ROWS, list(groups[group:]), names)
    held, at = parquet.schema_arrow.empty_table().select(names), int(starts[group])
    for low, high in _cut(first, stop, formats.BATCH_ROWS):
        while names and at + len(held) < high:
            held = pa.concat_tables([held, pa.table(next(reader)).select(names)])
        yield high - low, held.slice(low - at, high - low)
        held, at = held.slice(high - at), high
