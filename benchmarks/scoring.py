"""Time stage 7 on a simulated census: the refits, then the one pass for all replicates.

    python benchmarks/scoring.py scoring-data --people 60000000

The country is simulated and prepared once, in a process of its own, and kept in the folder. So
the peak memory is that of the refits and the scoring.
"""

import argparse
import multiprocessing
from pathlib import Path
from tempfile import TemporaryDirectory

from national import MAIN, PAIRS, best_time, show

import fullcount as fc
from fullcount import storage
from fullcount.estimation.composite import Composite
from fullcount.estimation.refits import refit, survey_bootstrap
from fullcount.estimation.totals import estimate_totals
from fullcount.estimation.variance import estimate_errors
from fullcount.params.estimation import Variance
from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection
from fullcount.params.simulation import Country
from fullcount.simulation.country import simulate_country
from fullcount.tables.arguments import stage_arguments
from fullcount.tables.census import prepare_census
from fullcount.tables.loading import load_survey
from fullcount.tables.prepared import Census, Survey
from fullcount.tables.survey import prepare_survey

DOMAINS = [["local_authority"], ["local_authority", "age_sex"]]


def prepare(people, folder):
    """Stages 1 and 2, and a mixed model of about 560 columns."""
    for name in ("survey", "census"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        settings = Country(
            people=people, local_authorities=331, survey_size=min(755_000, people // 2)
        )
        file = simulate_country(settings, Path(scratch)).parameters["person-undercoverage"]
        given = stage_arguments(load_parameters(Selection, file, [{"domains": DOMAINS}]))
        survey = prepare_survey(load_survey(given.linked), given.recipe, given.design)
        storage.write(survey, folder / "survey")
        storage.write(prepare_census(given.census, survey, folder / "census"), folder / "census")
    formula = f"in_census ~ {' + '.join([*MAIN, *PAIRS])}"
    fc.fit(survey.frame, formula, random_intercept="local_authority").save(folder / "model.zip")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the prepared country is kept")
    parser.add_argument("--people", type=int, default=60_000_000)
    parser.add_argument("--replicates", type=int, default=200)
    given = parser.parse_args()
    folder, settings = given.folder / str(given.people), Variance(replicates=given.replicates)
    if not (folder / "model.zip").exists():
        child = multiprocessing.get_context("spawn").Process(
            None, prepare, args=(given.people, folder)
        )
        child.start()
        child.join()
    survey, census = (
        storage.read(Survey, folder / "survey"),
        storage.read(Census, folder / "census"),
    )
    composite = Composite.of(fc.load(folder / "model.zip"))
    bootstrap = survey_bootstrap(survey, 1, settings.damping)

    alone, totals = best_time(lambda: estimate_totals(composite, census, DOMAINS, False), 1)
    fits, refits = best_time(lambda: refit(composite, survey, bootstrap, 0, given.replicates), 1)
    sides = [composite], [False], [census], [survey], [bootstrap], [[refits]]
    scoring, errors = best_time(lambda: estimate_errors(*sides, DOMAINS, settings), 1)
    print(
        f"{census.rows:,} records, {sum(map(len, totals.tables.values())):,} domains, "
        f"{len(survey.frame):,} respondents, rank {composite.main.rank}, {errors.replicates} "
        f"replicates, standard error {errors.totals.standard_error:,.0f}"
    )
    steps = {"totals alone": alone, "refits": fits, "scoring with errors": scoring}
    show([{"step": step, "seconds": seconds} for step, seconds in steps.items()])


if __name__ == "__main__":
    main()
