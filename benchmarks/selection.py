"""The waits at the command line on a simulated national survey, in seconds and in peer fits.

With --census, all eight stages run on a census of 60 million, which needs about 3 GB of disk.
Two cores are set against one for stage 5, or with --census for stage 7. The stage is timed from
its tasks' own lines of progress, in a workspace that holds the stages before it. The two sides take
turns three times, stage 5 with a new seed each time, since its folds' lengths depend on that.
Last, two separate one-core runs at once show what the machine itself can give.
"""

import argparse
import shutil
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from fit import compare_logistic
from measure import FULLCOUNT, run, serving, tell, tell_steps, warm_up
from national import KEYS, MAIN, OTHERS, PAIRS, national_survey

from fullcount.seeds import DEFAULT_SEED

PARTS = ("peers", "first-run", "serve", "cores")
PEER_LIMIT_SECONDS = 10
SEEDS = [DEFAULT_SEED + n for n in range(3)]


class Bench:
    """Runs `select` on one parameter file in a folder, and prints each wait."""

    def __init__(self, folder, file, stages, peer_fit):
        self.folder, self.file, self.stages, self.peer_fit = folder, file, stages, peer_fit
        self.home = {"PREFECT_HOME": folder / "prefect"}

    def tell(self, job, done):
        fits = [f"{done.seconds / self.peer_fit:6.1f} peer fits"] if self.peer_fit else []
        tell(job, done.checked(), *fits)
        tell_steps(done.steps())
        return done

    def command(self, job, *words, **settings):
        return self.tell(job, run([*FULLCOUNT, *words], self.folder, **self.home | settings))

    def select(self, job, *words, stages=None, **settings):
        stages = stages or self.stages
        return self.command(job, "select", self.file, "--stages", stages, *words, **settings)

    def first_run(self):
        fresh = {"NUMBA_CACHE_DIR": self.folder / "numba", "PREFECT_HOME": self.folder / "new"}
        self.select("the very first run, with nothing compiled", "--workspace", "first", **fresh)
        shutil.rmtree(self.folder / "first")

    def served_reruns(self):
        name = Path(self.file).with_suffix("").as_posix().replace("/", "-")
        with serving(self.folder, "fullcount-workspace", **self.home) as server:
            for _ in range(3):
                self.select("a rerun beside `serve`", server=server)
            self.tell("a rerun from its form", server.run(f"select/{name}", stages=self.stages))

    def cores(self, stage, before, seeds):
        def alone(job, core, seeded):
            name = f"alone-{core}"
            shutil.copytree(self.folder / "before", self.folder / name)
            words = f"then stage {stage} {job}", "--workspace", name, *seeded
            done = self.select(*words, stages=f"{before},{stage}", core=core)
            shutil.rmtree(self.folder / name)
            return done.steps()[f"stage {stage}"]

        turns = []
        for seed in seeds:
            seeded = ["--set", f"seed={seed}"]
            self.select(f"stages {before}", "--workspace", "before", *seeded, stages=before)
            turns.append((alone("on one core", 0, seeded), alone("on two cores", None, seeded)))
        with ThreadPoolExecutor(2) as pool:
            jobs = ["on one core, beside another run"] * 2
            beside = list(pool.map(alone, jobs, (0, 1), [seeded] * 2))
        one, two = (sum(side) / len(side) for side in zip(*turns, strict=True))
        tell(
            f"stage {stage} alone",
            f"{one:8.2f} s on one core, {two:.2f} s on two: {one / two:.2f} times",
            f"({', '.join(f'{a / b:.2f}' for a, b in turns)};",
            f"two separate runs: {sum(turns[-1][0] / seconds for seconds in beside):.2f})",
        )

    def short_commands(self):
        strict = "--branch", "strict", "--set", "cross_validation.grid=[1e-5]"
        self.select("a branch with another grid", *strict)
        self.command("compare", "compare", "person-undercoverage", "strict")
        for word in ("branches", "pool", "--help"):
            self.command(word, word)
        self.tell("import fullcount", run([sys.executable, "-c", "import fullcount"]))


def write_survey(folder, survey):
    survey.to_parquet(folder / "linked.parquet")
    design = {"cluster": "output_area", "area": "local_authority", "hard_to_count": "htc"}
    parameters = {
        "exercise": "person-undercoverage",
        "data": {"linked": "linked.parquet"},
        "design": design | {"weight": "weight"},
        # Every variable stays in, so that there are 120 pairs beside the 56 triples.
        "main_effects": {
            "forced": KEYS,
            "candidates": [*OTHERS, "return_rate"],
            "continuous": ["return_rate"],
            "screen": 1,
            "stay": 1,
            "rare_levels": "merge",
        },
    }
    (folder / "select.yaml").write_text(yaml.safe_dump(parameters))


def main(folder, given):
    peer_fit = None
    if "peers" not in given.skip:
        peer_fit = compare_logistic(national_survey(), MAIN + PAIRS, 2, PEER_LIMIT_SECONDS)
    if given.census:
        bench = Bench(folder, "country/person-undercoverage.yaml", "1-8", peer_fit)
        bench.command(f"simulate {given.people:,}", "simulate", "country", "--people", given.people)
    else:
        bench = Bench(folder, "select.yaml", "1-5", peer_fit)
        write_survey(folder, national_survey(given.people))
    warm_up(folder, **bench.home)
    bench.select(f"stages {bench.stages}")
    if "first-run" not in given.skip:
        bench.first_run()
    bench.select("a rerun with nothing changed")
    if "serve" not in given.skip:
        bench.served_reruns()
    if "cores" not in given.skip:
        bench.cores(*((7, "1-5,8", SEEDS[:1] * 3) if given.census else (5, "1-4", SEEDS)))
    if not given.census:
        bench.short_commands()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--census", action="store_true")
    parser.add_argument("--people", type=int, default=60_000_000, help="the country's size")
    parser.add_argument("--skip", nargs="+", choices=PARTS, default=[])
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), parser.parse_args())
