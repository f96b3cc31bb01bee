"""The survey and the register as the first stage leaves them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fullcount.arrays import Flags, Floats, Integers
from fullcount.estimation.replicates import Bootstrap
from fullcount.imputation.draws import Keys
from fullcount.imputation.patterns import distinct
from fullcount.params.data import Variable
from fullcount.params.imputation import StructuralZero

WHOLE = "overall"


@dataclass(frozen=True)
class Scheme:
    """What the codes mean.

    A matrix of codes has a column for each variable of `levels`, and then one whose bits say
    which structural zeros apply. `ruled_out` has a row of classes for each structural zero.
    `withheld` lists the levels and classes that are too rare to be named in a report.
    """

    id: str
    target: str
    classes: list[str]
    levels: dict[str, list[str]]
    predictors: list[str]
    raw_predictors: list[str]
    subgroup: str | None
    domains: list[list[str]]
    ruled_out: Flags
    structural_zeros: list[StructuralZero]
    variables: dict[str, Variable]
    withheld: dict[str, list[str]]

    @property
    def tables(self) -> dict[str, list[str]]:
        """The whole population, and then each published table, by name."""
        return {",".join(by) or WHOLE: by for by in [[], *self.domains]}

    @property
    def crossed(self) -> list[str]:
        """The variables whose combinations are the cells that every table is a sum of."""
        return list(dict.fromkeys(name for by in self.domains for name in by))

    def columns(self, names: list[str]) -> list[int]:
        return [list(self.levels).index(name) for name in names]

    def allowed(self, codes: Integers) -> Flags:
        """For each record, the classes that no structural zero rules out."""
        rules, place = distinct(codes[:, -1:])
        applies = (rules >> np.arange(len(self.ruled_out))) & 1
        return np.asarray((applies @ self.ruled_out == 0)[place])

    def labels(self, names: list[str], codes: Integers) -> pd.DataFrame:
        """Turn codes, a column for each of `names`, back into levels."""
        levels = self.levels | {self.target: self.classes}
        columns = {
            name: pd.Categorical.from_codes(column, levels[name])
            for name, column in zip(names, codes.T, strict=True)
        }
        return pd.DataFrame(columns, index=range(len(codes)))

    def stand_ins(self, name: str) -> dict[str, str]:
        """What a report calls each withheld level. A stray value may be somebody's name."""
        return {level: f"(rare level {n})" for n, level in enumerate(self.withheld[name], 1)}

    def discreet(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a frame from `labels` as a report may show it."""
        names = [name for name in frame if name in self.withheld]
        return frame.assign(**{n: frame[n].cat.rename_categories(self.stand_ins(n)) for n in names})


@dataclass(frozen=True)
class Sample:
    """The survey records to fit on, in the order of their keys, which are hashed identifiers."""

    codes: Integers
    target: Integers
    design_weight: Floats
    coverage_weight: Floats
    keys: Keys
    bootstrap: Bootstrap
    clustered: bool


@dataclass(frozen=True)
class Records:
    """Everything that later stages see.

    `register` holds, in the order of the user's file, `id` as it was stored, `key`, `observed`
    (a class, or -1), `weight` (the coverage weight, or 1) and the codes as `c0`, `c1` and so on.
    `account` counts what was read, set aside or decided, and `recoded` the values that changed.
    `class_type` is the Arrow type in which the completed register holds the target.
    """

    scheme: Scheme
    sample: Sample
    register: Path
    rows: int
    observed: int
    coverage_weighted: bool
    account: dict[str, int]
    recoded: pd.DataFrame
    class_type: str = "string"

    def stored_classes(self) -> pa.Array:
        return pa.array(self.scheme.classes).cast(self.class_type)
