"""The simulated national survey that the benchmarks share, and how they time and report."""

import os
import platform
import resource
import time

import numpy as np
import pandas as pd

from fullcount.params.simulation import NATIONAL_PEOPLE, Country
from fullcount.simulation.country import simulate_survey

KEYS = [
    "accommodation",
    "age_sex",
    "activity",
    "ethnicity",
    "household_size",
    "marital_status",
    "tenure",
]
OTHERS = [
    "born_uk",
    "student",
    "address_year_ago",
    "region",
    "settlement",
    "health",
    "birth_quarter",
]
MAIN = [*KEYS, "htc", *OTHERS, "return_rate"]
PAIRS = [
    "age_sex:tenure",
    "age_sex:ethnicity",
    "age_sex:htc",
    "accommodation:tenure",
    "ethnicity:tenure",
    "household_size:htc",
    "tenure:born_uk",
    "ethnicity:htc",
]


def national_survey(people=NATIONAL_PEOPLE):
    """By default about 755,000 respondents in 331 areas, with 16 predictors."""
    frame = simulate_survey(Country(people=people))
    frame = frame[frame["in_survey"] == 1].reset_index(drop=True)
    return frame.astype(dict.fromkeys(MAIN[:-1], "category"))


def best_time(work, repeats=3):
    """The least wall time of some runs, and the last result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result


def deviance(outcome, probability):
    return -2 * np.log(np.where(outcome == 1, probability, 1 - probability)).sum()


def show(lines):
    print(pd.DataFrame(lines).to_string(index=False, float_format="{:,.3f}".format))
    own, children = (
        resource.getrusage(who).ru_maxrss / 2**20
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; "
        f"peak memory {own:.1f} GB here and {children:.1f} GB in child processes\n"
    )
