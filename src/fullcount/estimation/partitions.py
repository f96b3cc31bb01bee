"""The pass over the census in partitions, which any machine may score. They are added in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from fullcount import storage
from fullcount.arrays import Floats
from fullcount.estimation.composite import Composite
from fullcount.estimation.crossings import Crossing
from fullcount.estimation.domains import Targets
from fullcount.estimation.refits import Refits
from fullcount.estimation.rescoring import ReplicateTally
from fullcount.estimation.scoring import Coverage
from fullcount.estimation.tally import CellSums, Tally
from fullcount.estimation.weights import Spread, WeightSums, keep_weights
from fullcount.params.estimation import Benchmark
from fullcount.tables.prepared import Census

WEIGHTS = "weights.parquet"


@dataclass(frozen=True)
class Partition:
    """What some rows add to each crossing, and to the weights' spread."""

    cells: list[CellSums]
    weights: WeightSums


@dataclass(frozen=True, eq=False)
class Added:
    """The whole census's sums. `spread` and `file` have the weights after any benchmark."""

    tally: Tally
    targets: Targets | None
    spread: Spread
    file: Path | None


def score_partition(
    rows: tuple[int, int], weights: bool, folder: Path, by: list[str] | None = None, **scoring: Any
) -> Path:
    """Store the sums of these `rows`, and name their folder, so that they are loaded one by one.

    `scoring` is as for `_tally`. A benchmark, whose columns are `by`, needs the `weights` too.
    """
    tally, place = _tally(by=by or [], **scoring), folder / f"from-{rows[0]}"
    place.mkdir()
    file = place / WEIGHTS if weights or by is not None else None
    sums = keep_weights(tally.read(rows), None, file)
    storage.write(Partition(tally.sums(), sums), place)
    return place


def add_partitions(
    partitions: Sequence[Path] | None,
    folder: Path | None,
    benchmark: Benchmark | None = None,
    added: pd.DataFrame | None = None,
    **scoring: Any,
) -> Added:
    """Add up the partitions, or score them first if None. The weights go to `folder`, if any."""
    by, file = benchmark.by if benchmark else None, folder and folder / WEIGHTS
    tally = _tally(by=by or [], **scoring)
    census, sums = tally.census, []
    with TemporaryDirectory(dir=folder) as scratch:
        places = partitions or [
            score_partition(rows, bool(file), Path(scratch), by, **scoring)
            for rows in census.partitions()
        ]
        for place in places:
            partition = storage.read(Partition, place)
            tally.add_sums(partition.cells)
            sums.append(partition.weights)
        targets = Targets.of(tally, benchmark, added) if benchmark else None
        if file or targets:
            id = census.id if file else None
            sums = [keep_weights(_weights(census, places, targets, id), id, file)]
    return Added(tally, targets, reduce(WeightSums.plus, sums).spread(), file)


def _tally(
    composites: Sequence[Composite],
    censuses: Sequence[Census],
    overcoverage: Sequence[bool],
    thresholds: Sequence[int],
    domains: Sequence[Sequence[str]],
    by: Sequence[str],
    refits: Sequence[Sequence[Refits]] = (),
    dependence: float = 1.0,
) -> Tally:
    """An empty tally. The first four arguments and any `refits` have an entry for each side."""
    sides = list(map(Coverage, composites, censuses, overcoverage, thresholds, strict=True))
    crossed = [list(dict.fromkeys([*columns, *by])) for columns in [[], *domains]]
    if refits:
        return ReplicateTally(sides, refits, crossed, dependence)
    return Tally(sides, crossed, dependence)


def _weights(
    census: Census, places: Sequence[Path], targets: Targets | None, id: str | None
) -> Iterator[tuple[pd.DataFrame, Floats]]:
    """The partitions' weights beside their records' `id`, times any benchmark's factors."""
    cells = targets.cells if targets else pd.DataFrame()
    crossing = Crossing(list(cells), census.levels)
    types = {name: pd.CategoricalDtype(levels) for name, levels in crossing.levels.items()}
    known = pd.Index(crossing.occupied(cells.astype(types))[1])
    for place, rows in zip(places, census.partitions(), strict=True):
        left = pq.read_table(place / WEIGHTS)["weight"].to_numpy()
        for frame in census.batches([*filter(None, [id]), *types], rows):
            weights, left = left[: len(frame)], left[len(frame) :]
            if targets:
                numbers, keys = crossing.occupied(frame)
                weights = weights * targets.factors[known.get_indexer(keys)][numbers]
            yield frame, weights
