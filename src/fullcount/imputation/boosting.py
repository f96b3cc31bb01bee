"""scikit-learn's histogram gradient boosting, with its trees kept as plain arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba import njit
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from fullcount.arrays import Floats, Integers
from fullcount.errors import FullcountError
from fullcount.imputation.patterns import Counts, copies, pool_levels, pooled
from fullcount.imputation.scaling import match_shares

MOST_LEVELS = 254  # with the pooled rest, as many as scikit-learn takes
SPREAD = 5000
ITERATIONS = 200
ITERATIONS_WITHOUT_HOLD_OUT = 30


@dataclass(frozen=True)
class BoostedFit:
    """The trees, laid end to end.

    A row of `trees` is a tree's first node and its class. A row of `nodes` is the variable that
    it splits (-1 for a leaf) and its two children; `goes_left` has a bit for each level.
    """

    levels: list[Integers]
    trees: Integers
    nodes: Integers
    goes_left: Integers
    values: Floats
    offset: Floats
    iterations: int

    def probabilities(self, codes: Integers) -> Floats:
        logits = np.tile(self.offset, (len(codes), 1))
        levels = pooled(self.levels, codes)
        _add_leaves(logits, levels, self.trees, self.nodes, self.goes_left, self.values)
        return np.asarray(softmax(logits, 1))


@njit(nogil=True, cache=True)
def _add_leaves(
    logits: Floats,
    levels: Integers,
    trees: Integers,
    nodes: Integers,
    goes_left: Integers,
    values: Floats,
) -> None:
    for first in range(0, len(levels), 1024):
        for tree in range(len(trees)):
            for i in range(first, min(first + 1024, len(levels))):
                node = trees[tree, 0]
                while nodes[node, 0] >= 0:
                    level = levels[i, nodes[node, 0]]
                    node = nodes[node, 2 - (goes_left[node, level >> 3] >> (level & 7) & 1)]
                logits[i, trees[tree, 1]] += values[node]


def fit_boosting(
    counts: Counts, min_records: int, seed: int, like: BoostedFit | None = None
) -> BoostedFit:
    """Boost until the loss on a held-out tenth stops falling, or for as long as `like` did."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    kept, aside = counts.hold_out(seed)
    levels = pool_levels(kept, min_records, spare=100, most=MOST_LEVELS)
    codes, target, weight = _rows(kept.recoded(pooled(levels, kept.patterns)), SPREAD)
    iterations = like.iterations if like else ITERATIONS if aside else ITERATIONS_WITHOUT_HOLD_OUT
    held_out = {}
    if aside and not like:
        rows = _rows(aside.recoded(pooled(levels, aside.patterns)), 1)
        if (known := np.isin(rows[1], target)).any():
            names = ("X_val", "y_val", "sample_weight_val")
            held_out = {name: part[known] for name, part in zip(names, rows, strict=True)}
    start = np.log(np.maximum(kept.shares(), 1e-9))
    none = np.zeros((0, 3), np.int32)
    fit = BoostedFit(levels, none, none, none.astype(np.uint8), np.zeros(0), start, 0)
    if iterations and len(np.unique(target)) > 1:
        booster = HistGradientBoostingClassifier(
            learning_rate=0.2,
            max_iter=iterations,
            max_leaf_nodes=12,
            min_samples_leaf=5,
            l2_regularization=10.0,
            categorical_features=np.ones(codes.shape[1], bool),
            early_stopping=bool(held_out),
            n_iter_no_change=5,
            tol=1e-4,
            random_state=0,
        )
        with threadpool_limits(1, "openmp"):  # the folds and replicates already fill the cores
            booster.fit(codes, target, weight, **held_out)
            fit = _export(booster, fit, codes)
    probabilities = fit.probabilities(counts.patterns)
    return replace(fit, offset=fit.offset + match_shares(probabilities, counts.weight))


def _rows(counts: Counts, spread: int) -> tuple[Integers, Integers, Floats]:
    """A row for each pattern and class, with the heaviest cut up: the trees count rows."""
    pattern, target = np.nonzero(counts.records)
    pieces = copies(counts.records[pattern, target], spread)
    weight = counts.weight[pattern, target] / pieces
    return counts.patterns[pattern.repeat(pieces)], target.repeat(pieces), weight.repeat(pieces)


def _export(booster: Any, empty: BoostedFit, codes: Integers) -> BoostedFit:
    """Copy the trees out of scikit-learn, which has no public way to store them but pickle."""
    classes = booster.classes_[-booster.n_trees_per_iteration_ :]
    seen = [np.unique(column) for column in codes.T]
    nodes: list[tuple[int, int, int]] = []
    trees, goes_left, values = [], [], []
    for iteration in booster._predictors:
        for column, tree in zip(classes, iteration, strict=True):
            first = len(nodes)
            trees.append((first, column))
            bits = np.unpackbits(tree.raw_left_cat_bitsets.view(np.uint8), 1, bitorder="little")
            for node in tree.nodes:
                left = np.full(256, node["missing_go_to_left"], np.uint8)
                variable = -1 if node["is_leaf"] else node["feature_idx"]
                if variable >= 0:
                    left[seen[variable]] = bits[node["bitset_idx"], : len(seen[variable])]
                nodes.append((variable, first + node["left"], first + node["right"]))
                goes_left.append(left)
                values.append(node["value"])
    offset = np.full(len(empty.offset), -20.0)
    offset[booster.classes_[0]] = 0
    offset[classes] = booster._baseline_prediction.ravel()
    packed = np.packbits(goes_left, 1, bitorder="little")
    arrays = np.array(trees, np.int32), np.array(nodes, np.int32), packed, np.array(values)
    sample = codes[:: len(codes) // 100 + 1]
    logits = np.tile(offset, (len(sample), 1))
    _add_leaves(logits, sample, *arrays)
    if not np.allclose(softmax(logits[:, booster.classes_], 1), booster.predict_proba(sample)):
        raise FullcountError(
            "This version of scikit-learn keeps its trees in a form that fullcount cannot store. "
            "Leave `boosting` out of `methods.compare`."
        )
    return BoostedFit(empty.levels, *arrays, offset, booster.n_iter_)
