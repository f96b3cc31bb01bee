"""How often the 95% intervals cover the truth, over many simulated countries.

    python benchmarks/coverage_study.py coverage-study --people 1000000 --fraction 0.015

Each country goes through stages 1 to 5, 8 and 7 with default settings, for undercoverage and
overcoverage, as `fullcount select` and `fullcount estimate` would take it. Country n has seed n.
Finished countries are kept in the folder, so a stopped study goes on where it was; empty the
folder after changing the code.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pandas as pd

from fullcount.diagnostics.local_fit import find_misfits
from fullcount.diagnostics.local_models import remedy_misfits, select_without
from fullcount.estimation.classical import estimate_classically
from fullcount.estimation.refits import refit, shared_bootstraps
from fullcount.estimation.variance import estimate_errors
from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection
from fullcount.params.simulation import Country
from fullcount.simulation.country import simulate_country
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import load_survey
from fullcount.tables.survey import prepare_survey

DOMAINS = [[], ["local_authority"], ["local_authority", "age_sex"], ["local_authority", "tenure"]]
NAMES = ["nation", "authority", "authority by age-sex", "authority by tenure"]


def select(parameters, folder):
    """One exercise's loaded and prepared survey, its census, and its composite."""
    given, p = stage_arguments(parameters), parameters
    loaded = load_survey(given.linked)
    survey = prepare_survey(loaded, given.recipe, given.design)
    census = prepare_census(given.census, survey, Path(mkdtemp(dir=folder)))
    search = p.main_effects, p.interactions, p.cross_validation, p.checks, p.seed
    main = select_without(survey, census, [], *search)
    misfits = find_misfits(main, survey, p.local_fit, p.checks, p.exercise == "overcoverage")
    remedy = remedy_misfits(main, misfits, survey, census, p.local_fit, *search)
    return loaded, survey, census, remedy.composite


def one_country(settings, overrides=()):
    """Every domain's estimates beside the truth."""
    with TemporaryDirectory() as folder:
        country = simulate_country(settings, Path(folder))
        parameters = [
            load_parameters(Selection, file, [{"domains": DOMAINS[1:]}, *overrides])
            for name, file in country.parameters.items()
            if name in ("person-undercoverage", "overcoverage")
        ]
        exercises = [select(own, folder) for own in parameters]
        loaded, surveys, censuses, composites = map(list, zip(*exercises, strict=True))
        variance, over = parameters[0].variance, [False, True][: len(surveys)]
        bootstraps = shared_bootstraps(surveys, loaded, parameters[0].seed, variance.damping)
        sides = zip(composites, surveys, bootstraps, strict=True)
        refits = [[refit(*side, 0, variance.replicates)] for side in sides]
        totals = estimate_errors(
            composites, over, censuses, surveys, bootstraps, refits, DOMAINS, variance
        ).totals
    classical = estimate_classically(totals, surveys, over, bootstraps, variance).tables
    tables = [
        country.truth.beside(table.join(classical[key])).assign(table=name)
        for name, (key, table) in zip(NAMES, totals.tables.items(), strict=True)
    ]
    local = " ".join(one.area for composite in composites for one in composite.local)
    return pd.concat(tables, ignore_index=True).assign(seed=settings.seed, local_models=local)


def summarise(results):
    """Bias and root mean square error as shares of the mean true total, and coverage.

    The classical estimator is judged where it has an estimate, or an error for its interval.
    """
    lines = {}
    for name, table in results.groupby("table", sort=False):
        size, classical = table.truth.mean(), table.classical - table.truth
        covered = (table.lower <= table.truth) & (table.truth <= table.upper)
        judged = table.classical_standard_error.notna()
        within = classical.abs() <= 1.96 * table.classical_standard_error
        lines[name] = {
            "bias": table.error.mean() / size,
            "error": np.sqrt((table.error**2).mean()) / size,
            "stated error": np.sqrt((table.standard_error**2).mean()) / size,
            "coverage": covered.mean(),
            "+/-": covered.groupby(table.seed).mean().sem(),
            "classical bias": classical.mean() / size,
            "classical error": np.sqrt((classical**2).mean()) / size,
            "classical coverage": within[judged].mean(),
            "has an estimate": classical.notna().mean(),
            "has an interval": judged.mean(),
        }
    return pd.DataFrame(lines).T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where finished countries are kept")
    parser.add_argument("--countries", type=int, default=200)
    parser.add_argument("--people", type=int, default=1_000_000)
    parser.add_argument("--fraction", type=float, default=0.015, help="the sampling fraction")
    parser.add_argument("--authorities", type=int, default=12)
    parser.add_argument("--design", choices=["stratified", "small"], default="stratified")
    parser.add_argument("--duplicates", type=float, default=Country().duplicate_rate)
    parser.add_argument("--failed", type=int, help="an authority that loses a third of its renters")
    given = parser.parse_args()
    settings = {
        "people": given.people,
        "sampling_fraction": given.fraction,
        "local_authorities": given.authorities,
        "design": given.design,
        "duplicate_rate": given.duplicates,
        "failed_authority": given.failed,
    }
    folder = given.folder / "-".join(map(str, settings.values()))
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{seed}.parquet" for seed in range(1, given.countries + 1)]
    for seed, file in enumerate(files, start=1):
        if not file.exists():
            one_country(Country(**settings, seed=seed)).to_parquet(draft := folder / "draft")
            draft.rename(file)
            print(f"country {seed} of {given.countries}", file=sys.stderr)
    results = pd.concat(map(pd.read_parquet, files), ignore_index=True)
    print(summarise(results).to_string(float_format="{:.2%}".format))
    local = results.groupby("seed").local_models.first()
    print(f"Countries with a local model: {(local != '').sum()} of {len(local)}")
    if given.failed:
        found = local.str.contains(f"LA{given.failed:03d}").sum()
        print(f"Countries in which the failed authority has one: {found}")


if __name__ == "__main__":
    main()
