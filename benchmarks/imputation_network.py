"""Time the network against scikit-learn's MLPClassifier on simulated records.

Both have two hidden layers of 128, take the survey weights and stop early. Each is timed from the
data frame to the fitted model; the network's time includes importing JAX and compiling.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fullcount as fc
from fullcount.simulation.register import PREDICTORS, RAW_PREDICTORS, simulate_register


def fit(rival, all_in, rows):
    """Return seconds, CPU seconds and the held-out loss, on a further quarter as many records."""
    simulated = simulate_register(rows + rows // 4)
    X = simulated.register[RAW_PREDICTORS if all_in else [*PREDICTORS, "subgroup"]]
    y, weight = simulated.truth.education.cat.codes.to_numpy(), 1 / simulated.inclusion
    weight /= weight.mean()
    model, keyword = fc.NetworkImputer(all_in=all_in, random_state=0), "sample_weight"
    if rival:
        encoder = OneHotEncoder(
            min_frequency=20 if all_in else None,
            handle_unknown="infrequent_if_exist",
            sparse_output=all_in,
            dtype=np.float32,
        )
        network = MLPClassifier((128, 128), early_stopping=True, random_state=0)
        model, keyword = make_pipeline(encoder, network), "mlpclassifier__sample_weight"
    wall, cpu = time.perf_counter(), time.process_time()
    model.fit(X[:rows], y[:rows], **{keyword: weight[:rows]})
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    chances = model.predict_proba(X[rows:])
    return wall, cpu, log_loss(y[rows:], chances, sample_weight=weight[rows:], labels=range(8))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=250_000)
    rows = parser.parse_args().rows
    print("| Predictors | Method | Seconds | CPU seconds | Held-out loss | Times sooner |")
    print("|---|---|---|---|---|---|")
    for all_in in (False, True):
        found = {}
        for name in ("MLPClassifier", "NetworkImputer"):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                found[name] = fresh.submit(fit, name == "MLPClassifier", all_in, rows).result()
            wall, cpu, loss = found[name]
            print(
                f"| {'all-in' if all_in else 'grouped'} | {name} | {wall:.1f} | {cpu:.1f} | "
                f"{loss:.4f} | {found['MLPClassifier'][0] / wall:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
