"""R's fixest and lme4 as peers: their settings, and how they are timed."""

import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import run

SCRIPT = Path(__file__).with_name("fit.R")
LOADING_SECONDS = 8


def fixest_calls(frame, terms):
    """Every term as columns, the terms of over 20 cells absorbed, and all of them absorbed."""
    parts = {term: set(term.split(":")) for term in terms if term != "return_rate"}
    cells = {term: frame.groupby(list(names)).ngroups for term, names in parts.items()}

    def call(least, tolerances=""):
        large = sorted((term for term in parts if cells[term] > least), key=cells.get, reverse=True)
        absorbed = [one for one in large if not any(parts[one] < parts[two] for two in large)]
        rest = [term for term in parts if not any(parts[term] <= parts[one] for one in absorbed)]
        effects = f" | {' + '.join(absorbed).replace(':', '^')}" if absorbed else ""
        formula = f"in_census ~ {' + '.join(['return_rate', *rest])}{effects}"
        options = f"nthreads = 2, vcov = 'iid', lean = TRUE, notes = FALSE{tolerances}"
        return f"feglm({formula}, survey, 'logit', {options})"

    return {
        "all absorbed, loose": call(0, ", glm.tol = 1e-5, fixef.tol = 1e-3"),
        "all absorbed": call(0),
        "large terms absorbed": call(20, ", glm.tol = 1e-6"),
        "plain": call(len(frame), ", glm.tol = 1e-6"),
    }


def lme4_calls(terms):
    """Laplace's likelihood, and the shortcut that leaves the fixed effects out of its search."""
    formula = f"in_census ~ {' + '.join(terms)} + (1 | local_authority)"
    control = "glmerControl('nloptwrap', calc.derivs = FALSE, check.rankX = 'ignore')"
    return {
        name: f"glmer({formula}, survey, binomial, {control}, nAGQ = {nodes})"
        for name, nodes in (("nAGQ = 0, loose", 0), ("Laplace", 1))
    }


@cache
def installed(package):
    loading = ["Rscript", "-e", f"library(data.table); library({package})"]
    if shutil.which("Rscript") and not run(loading).fault:
        return True
    print(f"{package} is skipped: it needs Rscript on PATH, with {package} and data.table.")
    return False


def time_in_r(package, calls, frame, repeats, limit):
    """Yield each call's name, seconds and deviance. One that was stopped has no deviance."""
    if not installed(package):
        return
    with TemporaryDirectory() as folder:
        frame.to_csv(file := Path(folder) / "survey.csv", index=False)
        for name, call in calls.items():
            words = ["Rscript", SCRIPT, file, package, call, repeats]
            done = run(words, limit=limit + LOADING_SECONDS)
            if not done.fault.startswith("STOPPED"):
                done.checked()
            ready = next((when for when, line in done.log if line == "ready"), done.seconds)
            fits = [line.split()[1:] for _, line in done.log if line.startswith("fitted ")]
            best = min(
                (tuple(map(float, fit)) for fit in fits), default=(done.seconds - ready, None)
            )
            yield f"{package}, {name}", *best
