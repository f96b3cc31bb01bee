"""Completing the register: one pass in the order of the cells to draw, and one to write."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fullcount.arrays import Floats, Integers
from fullcount.imputation.draws import UNDECIDED, draw_balanced, draw_independent, salt
from fullcount.imputation.model import ImputationModel
from fullcount.imputation.patterns import add_up, class_totals, distinct, locate
from fullcount.imputation.records import Records
from fullcount.threads import serial_blas, workers

BATCH = 1 << 18
MOST_PATTERNS = 200_000
FEWEST_IN_CELL = 30


@dataclass(frozen=True)
class Completion:
    """The completed register, and its sums over the cells that the published tables cross.

    `cells` has the codes of `Scheme.crossed`. The sums are cells by classes, under the coverage
    weights: `observed`; then, over imputed records, `expected`, `scatter` (the variance of one
    independent draw) and what each rule `drawn`, of which `draw` was used. Replicates score
    `patterns`, which stand for `pattern_weight` imputed records each.
    """

    file: Path
    draw: str
    cells: Integers
    observed: Floats
    expected: Floats
    scatter: Floats
    drawn: dict[str, Floats]
    patterns: Integers
    pattern_weight: Floats
    back_off: pd.DataFrame


def complete_register(
    records: Records, model: ImputationModel, draw: str, seed: int, folder: Path
) -> Completion:
    """Give every record without an observed class a drawn one, and write `imputed.parquet`."""
    scheme, classes = records.scheme, len(records.scheme.classes)
    crossed = scheme.columns(scheme.crossed)
    used = [*scheme.columns(model.variables), len(scheme.levels)]
    values = np.empty(records.rows, np.int16)
    with TemporaryDirectory(dir=folder) as spill, serial_blas():
        config: Any = {"memory_limit": "1GB", "temp_directory": spill, "threads": workers()}
        with duckdb.connect(config=config) as connection:
            register = _Register(connection, records.register, used, len(scheme.levels) + 1)
            cells, share = register.cells(crossed)
            shape = (len(cells), classes)
            observed, expected, scatter = np.zeros((3, *shape))
            drawn = {rule: np.zeros(shape) for rule in ("balanced", "independent", "mode")}
            steps = model.fit.back_off_counts(scheme, records.sample.codes[:0])
            patterns: list[tuple[Integers, Floats]] = []
            waiting: list[Any] = []
            for codes, row, key, known, weight, last in register.sorted(records.rows):
                cell, seen = locate(cells, codes[:, crossed]), known >= 0
                observed += class_totals(cell[seen], known[seen], weight[seen], shape)
                values[row[seen]] = known[seen]
                codes, row, key, weight, cell = (x[~seen] for x in (codes, row, key, weight, cell))
                chances = model.probabilities(codes)
                steps = steps + model.fit.back_off_counts(scheme, codes)
                expected += add_up(cell, weight[:, None] * chances, len(cells))
                scatter += add_up(cell, weight[:, None] ** 2 * chances * (1 - chances), len(cells))
                kept = key / 2.0**64 <= share[cell]
                patterns.append(_merged(codes[kept], weight[kept]))
                found = {
                    "independent": (
                        draw_independent(chances, key, salt(seed, 0)),
                        row,
                        weight,
                        cell,
                    ),
                    "mode": (chances.argmax(1), row, weight, cell),
                }
                fresh: list[Any] = [chances, weight, cell, key, row]
                if waiting:
                    fresh = [np.concatenate(pair) for pair in zip(waiting, fresh, strict=True)]
                chances, weight, cell, key, row = fresh
                mass = np.maximum(weight, 1e-9)
                picks = draw_balanced(chances, mass, cell, key, salt(seed, "balanced"), last)
                done = picks != UNDECIDED
                waiting = [part[~done] for part in fresh]
                found["balanced"] = (picks[done], row[done], weight[done], cell[done])
                for rule, (picks, row, weight, cell) in found.items():
                    drawn[rule] += class_totals(cell, picks, weight, shape)
                    if rule == draw:
                        values[row] = picks
    codes, weight = _merged(*(np.concatenate(part) for part in zip(*patterns, strict=True)))
    cell = locate(cells, codes[:, crossed])
    weight *= (expected.sum(1) / np.maximum(np.bincount(cell, weight, len(cells)), 1e-300))[cell]
    file = _write(records, values, folder / "imputed.parquet")
    back_off = _back_off(model, steps)
    return Completion(
        file, draw, cells, observed, expected, scatter, drawn, codes, weight, back_off
    )


def _merged(codes: Integers, weight: Floats) -> tuple[Integers, Floats]:
    patterns, place = distinct(codes)
    return patterns, np.bincount(place, weight, len(patterns)).astype(float)


class _Register:
    """The coded register in DuckDB, which sorts on disk if memory runs short."""

    def __init__(self, connection: Any, file: Path, used: list[int], width: int) -> None:
        self._connection, self._used, self._width = connection, used, width
        self._columns = ", ".join(f"c{place}" for place in used)
        connection.execute("SET enable_progress_bar = false")
        literal = glob.escape(str(file))
        connection.read_parquet(literal, file_row_number=True, hive_partitioning=False).to_view(
            "register"
        )

    def cells(self, crossed: list[int]) -> tuple[Integers, Floats]:
        """Return the cells, and the share of each one's records that replicates score.

        That is all of them, unless there are so many patterns that a sample has to serve.
        """
        names = "".join(f"c{place}, " for place in crossed)
        query = f"SELECT {names}count(*) AS size FROM register GROUP BY ALL ORDER BY ALL"
        *columns, size = self._connection.execute(query).fetchnumpy().values()
        cells = np.array(columns, np.int32).reshape(len(crossed), len(size)).T
        query = f"SELECT count(DISTINCT hash({self._columns})) FROM register"
        if self._connection.execute(query).fetchall()[0][0] <= MOST_PATTERNS:
            return cells, np.ones(len(cells))
        return cells, np.maximum(MOST_PATTERNS / size.sum(), FEWEST_IN_CELL / size)

    def sorted(self, rows: int) -> Iterator[tuple[Any, ...]]:
        """Yield batches by cell, pattern and key: an order that owes nothing to the user's file."""
        query = (
            f"SELECT {self._columns}, file_row_number, key, observed, weight FROM register "
            f"ORDER BY {self._columns}, key"
        )
        for batch in self._connection.sql(query).to_arrow_reader(BATCH):
            arrays = [column.to_numpy() for column in batch.columns]
            codes = np.zeros((len(batch), self._width), np.int32, order="F")
            for place, column in zip(self._used, arrays, strict=False):
                codes[:, place] = column
            rows -= len(batch)
            yield codes, *arrays[-4:], rows == 0


def _write(records: Records, values: Integers, file: Path) -> Path:
    """Write the identifier, the class and the flag, in the order of the user's register."""
    scheme, classes, first = records.scheme, records.stored_classes(), 0
    with pq.ParquetFile(records.register) as source:
        kinds = [source.schema_arrow.field("id").type, classes.type, pa.bool_()]
        schema = pa.schema(zip([scheme.id, scheme.target, "imputed"], kinds, strict=True))
        with pq.ParquetWriter(file, schema, use_dictionary=[scheme.target]) as writer:
            for batch in source.iter_batches(1 << 20, columns=["id", "observed"]):
                labels = classes.take(values[first : (first := first + len(batch))])
                flags = batch["observed"].to_numpy() < 0
                writer.write_table(pa.table([batch["id"], labels, flags], schema=schema))
    return file


def _back_off(model: ImputationModel, counts: Integers) -> pd.DataFrame:
    """List the steps of the back-off that were used, with their records."""
    groups, scheme = ["all"], model.scheme
    if name := scheme.subgroup:
        groups = [scheme.stand_ins(name).get(level, level) for level in scheme.levels[name]]
    steps = [
        (group, step, formula)
        for group, fit in zip(groups, model.fit.loglinear, strict=False)
        for step, formula in enumerate(fit.formulas)
    ]
    frame = pd.DataFrame(steps, columns=["subgroup", "step", "model"]).assign(records=counts)
    return frame[frame.records > 0].reset_index(drop=True)
