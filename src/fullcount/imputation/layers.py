"""The network's arithmetic, in JAX, which runs on a GPU where there is one.

Every call has a fixed shape. So each function is compiled once for all folds and replicates, and
a record's result does not depend on the records beside it.
"""

import os
from typing import Any

# Folds share one device, so no process may claim most of its memory at the start.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fullcount.arrays import Floats, Integers

CHUNK = 1024
AVERAGING = 0.99

_adam = optax.scale_by_adam()


def _keep(shape: tuple[int, ...], salt: Any, dropout: Any) -> Any:
    """A dropout mask from an integer hash, at a fraction of the cost of JAX's generator."""
    bits = jnp.arange(shape[0] * shape[1], dtype=jnp.uint32).reshape(shape) + salt
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return ((bits >> 8).astype(jnp.float32) >= dropout * 2**24) / (1 - dropout)


def _logits(layers: Any, rows: Any, salts: Any = None, dropout: Any = 0.0) -> Any:
    """The first layer is a sum of embedding rows, which is what a one-hot product comes to."""
    embedding, first_bias, hidden, hidden_bias, output, output_bias = layers
    # Added one by one: on a CPU, XLA's sum along an axis takes most of a step.
    units = sum(jnp.unstack(embedding.at[rows.T].get(mode="promise_in_bounds")), first_bias)
    for number, (matrix, bias) in enumerate([(hidden, hidden_bias), (output, output_bias)]):
        units = jax.nn.relu(units)
        if salts is not None:
            units = units * _keep(units.shape, salts[number], dropout)
        units = units @ matrix + bias
    return units


_chunk_logits = jax.jit(_logits)


def logits(layers: Any, rows: Integers) -> Floats:
    """The output layer for any number of records, without dropout."""
    layers = jax.device_put(list(layers))
    padded = np.pad(rows.astype(np.int32), ((0, -len(rows) % CHUNK), (0, 0)))
    result = np.empty((len(padded), len(layers[-1])))
    for first in range(0, len(padded), CHUNK):
        result[first : first + CHUNK] = _chunk_logits(layers, padded[first : first + CHUNK])
    return result[: len(rows)]


def begin(layers: list[Any]) -> Any:
    """The state of training: the layers, their running average and Adam's moments."""
    zeros = [np.zeros_like(layer) for layer in layers]
    return jax.device_put((layers, layers, optax.ScaleByAdamState(np.int32(0), zeros, zeros)))


@jax.jit
def train(state: Any, batches: Any, dropout: Any, learning_rate: Any, shrinkage: Any) -> Any:
    """Take one Adam step on the weighted cross-entropy of each batch of (rows, weights, salts)."""

    def loss(layers: Any, rows: Any, weight: Any, salts: Any) -> Any:
        log_probability = jax.nn.log_softmax(_logits(layers, rows, salts, dropout))
        return -(weight * log_probability).sum() + shrinkage * (layers[0] ** 2).sum() / 2

    def step(state: Any, batch: Any) -> tuple[Any, None]:
        layers, average, moments = state
        moves, moments = _adam.update(jax.grad(loss)(layers, *batch), moments)
        layers = jax.tree.map(lambda layer, move: layer - learning_rate * move, layers, moves)
        pace = jnp.maximum(1 - AVERAGING, 5 / (4 + moments.count))
        return (layers, optax.incremental_update(layers, average, pace), moments), None

    return jax.lax.scan(step, state, batches)[0]
