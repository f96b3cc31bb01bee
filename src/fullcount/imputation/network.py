"""The network: two hidden layers with dropout, trained on survey-weighted cross-entropy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from fullcount.arrays import Floats, Integers
from fullcount.errors import ConvergenceError
from fullcount.imputation.patterns import Counts, copies, pool_levels, pooled
from fullcount.imputation.scaling import match_shares
from fullcount.params.imputation import Network
from fullcount.seeds import stream
from fullcount.threads import each

BATCH = 512
ROUND = 16  # batches in one compiled call
CHECK_EVERY = 4  # rounds between looks at the held-out loss, or an epoch if that is shorter
PATIENCE = 3
GAIN = 1e-4
# With too few records to hold any out, long training would learn many patterns by heart.
ROUNDS_WITHOUT_HOLD_OUT, PATTERN_ROUNDS = 8, 64
SHRINKAGE = 30.0  # the precision of a normal prior on the embedding, which calms rare levels
MOST_SHRINKAGE = 1e-3
SPREAD = 8000
GROUPED_LEVELS = 100  # outside the all-in network, only a variable with more has levels pooled


@dataclass(frozen=True)
class Tuning:
    """One point of the grid, with the rounds of batches after which its held-out loss was least."""

    width: int
    dropout: float
    learning_rate: float
    rounds: int = 0
    epochs: float = 0.0
    held_out_loss: float | None = None


@dataclass(frozen=True)
class NetworkFit:
    """`rows` maps each variable's codes to embedding rows. `grid` lists the best point first."""

    rows: list[Integers]
    layers: list[NDArray[np.float32]]
    offset: Floats
    grid: list[Tuning]

    def probabilities(self, codes: Integers) -> Floats:
        from fullcount.imputation.layers import logits

        return np.asarray(softmax(logits(self.layers, pooled(self.rows, codes)) + self.offset, 1))


def fit_network(
    counts: Counts,
    settings: Network,
    seed: int,
    all_in: bool = False,
    like: NetworkFit | None = None,
) -> NetworkFit:
    """Search the grid on a held-out tenth of `counts`, and keep the best network.

    With `like`, train once with its tuning and number of steps. The start, the batches and the
    dropout depend on the seed and the records alone, never on their weights.
    """
    kept, aside = counts.hold_out(seed)
    levels = pool_levels(kept, settings.min_records, 0 if all_in else GROUPED_LEVELS)
    first = np.cumsum([0, *(level.max() + 1 for level in levels)])
    rows = [level + int(start) for level, start in zip(levels, first, strict=False)]
    kept = kept.recoded(pooled(rows, kept.patterns))
    if aside is None:  # every batch then holds all the patterns, so none needs cutting up
        kept = replace(kept, records=np.sign(kept.records))
    if like:
        fits = [_train(kept, None, first, like.grid[0], like.grid[0].rounds, seed)]
    else:
        grid = [
            Tuning(*p) for p in product(settings.width, settings.dropout, settings.learning_rate)
        ]
        if aside is None:
            rounds = min(ROUNDS_WITHOUT_HOLD_OUT, max(PATTERN_ROUNDS // len(kept.patterns), 1))
            fits = [_train(kept, None, first, grid[0], rounds, seed)]
        else:
            aside = aside.recoded(pooled(rows, aside.patterns))
            most = settings.max_epochs * _rounds_in_epoch(kept)
            fits = each(lambda point: _train(kept, aside, first, point, most, seed), grid)
            fits.sort(key=lambda fit: fit[0].held_out_loss or 0.0)
    layers = [np.array(layer) for layer in fits[0][1]]
    if not all(np.isfinite(layer).all() for layer in layers):
        raise ConvergenceError("The network diverged. Lower its learning rate.")
    for pool, column in zip(first, kept.patterns.T, strict=False):
        if pool not in column:  # nothing was pooled, so an unknown level gets the average level
            used = np.bincount(column, kept.weight.sum(1), len(layers[0]))
            layers[0][pool] = used @ layers[0] / used.sum()
    fit = NetworkFit(rows, layers, np.zeros(len(layers[-1])), [point for point, _ in fits])
    return replace(fit, offset=match_shares(fit.probabilities(counts.patterns), counts.weight))


def _rounds_in_epoch(counts: Counts) -> int:
    return -(-int(copies(counts.records.sum(1), SPREAD).sum()) // (BATCH * ROUND))


def _train(
    kept: Counts, aside: Counts | None, first: Integers, point: Tuning, rounds: int, seed: int
) -> tuple[Tuning, Sequence[Any]]:
    """Train for `rounds`, or until the loss on `aside` stops falling."""
    from fullcount.imputation import layers

    state = layers.begin(_initial(first, point.width, kept.shares(), seed))
    shrinkage = min(SHRINKAGE / kept.records.sum(), MOST_SHRINKAGE)
    rates = np.array([point.dropout, point.learning_rate, shrinkage], np.float32)
    epoch = _rounds_in_epoch(kept)
    best, best_round, best_layers, stalled = np.inf, rounds, None, 0
    for done, batches in zip(range(1, rounds + 1), _batches(kept, seed), strict=False):
        state = layers.train(state, batches, *rates)
        if aside is None or (done % min(epoch, CHECK_EVERY) and done < rounds):
            continue
        fitted = log_softmax(layers.logits(state[1], aside.patterns), 1)
        loss = -float((aside.weight * fitted).sum() / aside.weight.sum())
        stalled = 0 if loss < best - GAIN else stalled + 1
        if loss < best:
            best, best_round, best_layers = loss, done, state[1]
        if stalled == PATIENCE:
            break
    held_out = None if aside is None else best
    point = replace(point, rounds=best_round, epochs=best_round / epoch, held_out_loss=held_out)
    return point, best_layers or state[1]


def _initial(first: Integers, width: int, shares: Floats, seed: int) -> list[Any]:
    """Start near the weighted shares. A variable with many levels starts with little say."""
    generator, sizes = stream(seed, "network", "start"), np.diff(first)
    embedding = np.zeros((-(-first[-1] // 64) * 64, width))  # rounded, so that folds share shapes
    spread = np.repeat(1 / np.sqrt(sizes * len(sizes)), sizes)
    embedding[: first[-1]] = generator.normal(size=(first[-1], width)) * spread[:, None]
    layers = [
        embedding,
        np.zeros(width),
        generator.normal(0, np.sqrt(2 / width), (width, width)),
        np.zeros(width),
        np.zeros((width, len(shares))),
        np.log(np.maximum(shares, 1e-9)),
    ]
    return [layer.astype(np.float32) for layer in layers]


def _batches(counts: Counts, seed: int) -> Iterator[tuple[Any, Any, Any]]:
    """Yield rounds of batches without end, from one shuffle of the rows after another."""
    generator = stream(seed, "network", "batches")
    pieces = copies(counts.records.sum(1), SPREAD)
    rows = np.repeat(np.arange(len(pieces)), pieces)
    # The weights are scaled once, so that a batch's expected total is 1.
    scale = len(rows) / (counts.weight.sum() * BATCH)
    weight = (counts.weight * scale / pieces[:, None]).astype(np.float32)
    patterns, queue = counts.patterns.astype(np.int32), rows[:0]
    while True:
        if len(queue) < BATCH * ROUND:
            shuffles = np.tile(rows, (-(-BATCH * ROUND // len(rows)), 1))
            queue = np.append(queue, generator.permuted(shuffles, axis=1))
        chosen, queue = queue[: BATCH * ROUND].reshape(ROUND, BATCH), queue[BATCH * ROUND :]
        salts = generator.integers(2**32, size=(ROUND, 2), dtype=np.uint32)
        yield patterns[chosen], weight[chosen], salts
