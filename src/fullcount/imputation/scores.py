"""Accuracy, log loss and Kullback-Leibler divergence on a test fold. KL is in bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from fullcount.arrays import Floats, Integers
from fullcount.imputation.draws import Keys, draw_independent, salt
from fullcount.imputation.patterns import add_up, class_totals, distinct
from fullcount.imputation.records import Scheme

# A probability or expected share of 0 for something observed counts as this, to keep losses finite.
SMALLEST = 1e-6


def kl_contributions(observed: Floats, imputed: Floats) -> Floats:
    """Each class's part of KL(observed, imputed), from shares. The parts may be negative."""
    return np.asarray(rel_entr(observed, imputed) / np.log(2))


def noise_floor(classes: Integers | int, records: Floats | float) -> Floats:
    """The KL that a perfect method shows from the test sample's noise alone."""
    return np.asarray((classes - 1) / (2 * records * np.log(2)))


@dataclass(frozen=True)
class HeldOut:
    """The test records of a fold."""

    codes: Integers
    target: Integers
    weight: Floats
    keys: Keys


def score(
    scheme: Scheme, test: HeldOut, probabilities: Floats, draws: int, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Score each domain of each table, and return that with each class's contribution to KL.

    `kl` and the accuracies are means over independent draws. A draw that leaves out an observed
    class has infinite KL: `infinite_draws` is their share, and `kl` the mean of the rest, or
    `kl_expected` if there is none.
    """
    drawn = [draw_independent(probabilities, test.keys, salt(seed, n)) for n in range(draws)]
    hits = sum(each == test.target for each in drawn) / draws
    chance, mode = probabilities[np.arange(len(test.target)), test.target], probabilities.argmax(1)
    by_record = {
        "log_loss": -np.log(np.maximum(chance, SMALLEST)),
        "accuracy": hits,
        "mode_accuracy": mode == test.target,
    }
    names = [scheme.stand_ins(scheme.target).get(name, name) for name in scheme.classes]
    scores, parts = [], []
    for table, by in scheme.tables.items():
        domains, place = distinct(test.codes[:, scheme.columns(by)])
        shape = (len(domains), len(scheme.classes))
        size, records = np.bincount(place, test.weight), np.bincount(place)
        share = test.weight / size[place]
        observed = class_totals(place, test.target, share, shape)
        expected = add_up(place, probabilities * share[:, None], len(domains))
        smooth = kl_contributions(observed, np.maximum(expected, SMALLEST))
        modal = np.maximum(class_totals(place, mode, share, shape), SMALLEST)
        total, finite = np.zeros(shape), np.zeros((len(domains), 1))
        for each in drawn:
            found = kl_contributions(observed, class_totals(place, each, share, shape))
            usable = np.isfinite(found).all(1, keepdims=True)
            total, finite = total + np.where(usable, found, 0), finite + usable
        mean = np.where(finite > 0, total / np.maximum(finite, 1), smooth)
        shown = scheme.discreet(scheme.labels(by, domains))
        labels = [", ".join(row) or "all" for row in shown.to_numpy()]
        figures: dict[str, Any] = {
            name: np.bincount(place, share * value) for name, value in by_record.items()
        }
        figures |= {
            "accuracy_unweighted": np.bincount(place, hits) / records,
            "zero_probabilities": np.bincount(place, chance == 0),
            "kl": mean.sum(1),
            "kl_expected": smooth.sum(1),
            "kl_mode": kl_contributions(observed, modal).sum(1),
            "mean_absolute_contribution": np.abs(mean).mean(1),
            "infinite_draws": 1 - finite[:, 0] / draws,
            "noise_floor": noise_floor((observed > 0).sum(1), 1 / np.bincount(place, share**2)),
        }
        known = {"table": table, "domain": labels, "records": records, "share": size / size.sum()}
        scores.append(pd.DataFrame(known | figures))
        classes = {"domain": np.repeat(labels, shape[1]), "class": names * len(domains)}
        values = {
            "records": class_totals(place, test.target, None, shape).ravel(),
            "observed_share": observed.ravel(),
            "expected_share": expected.ravel(),
            "contribution": mean.ravel(),
        }
        parts.append(pd.DataFrame({"table": table} | classes | values))
    return pd.concat(scores, ignore_index=True), pd.concat(parts, ignore_index=True)
