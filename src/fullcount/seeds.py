"""Random streams that come from names, never from the order in which work is scheduled."""

import hashlib
import json

import numpy as np

DEFAULT_SEED = 20210321


def stream(seed: int, *names: str | int) -> np.random.Generator:
    """Return the generator for one purpose, such as `stream(seed, "replicate", 17)`."""
    label = json.dumps([str(part) for part in (seed, *names)])
    return np.random.default_rng(int.from_bytes(hashlib.sha256(label.encode()).digest()))
