"""The survey and the census as stage 2 leaves them, which is all that later stages see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fullcount.params.data import Design


@dataclass(frozen=True)
class Survey:
    """The rows to model, with no missing value.

    In `frame` the outcome is int8, continuous variables and the design weight are float64 in the
    user's units, and every other column is a pandas Categorical of text whose categories are in
    level order, with `ordered` as declared. Cluster and household columns are instead int32
    numbers from 0, given in the sorted order of their labels. `design.strata` is filled in.
    `merges` holds each variable's `merge` setting; `declared` names the variables whose levels
    the user wrote down, which a message may therefore show however rare they are.
    """

    frame: pd.DataFrame
    outcome: str
    design: Design
    merges: dict[str, list[list[str]]]
    declared: tuple[str, ...]


@dataclass(frozen=True)
class Census:
    """The filtered and recoded census, stored as Parquet and read in batches."""

    file: Path
    rows: int
    levels: dict[str, list[str]]

    def batches(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Yield the rows in order. A categorical column's categories are `levels[column]`."""
        raise NotImplementedError
