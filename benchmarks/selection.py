"""The waits at the command line on a simulated national survey, in seconds and in peer fits.

With --census, all eight stages run on a census of 60 million, which needs about 3 GB of disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import yaml
from fit import peers
from national import KEYS, MAIN, OTHERS, PAIRS, best_time, national_survey, show


def command(folder, *arguments, workers=None):
    """Run fullcount in a fresh process: its wall time, peak memory in GB and output."""
    settings = {"PREFECT_HOME": str(folder / "prefect")}
    settings |= {"FULLCOUNT_WORKERS": str(workers)} if workers else {}
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | settings,
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        assert status == 0, arguments
        output.seek(0)
        return seconds, usage.ru_maxrss / 2**20, output.read()


def stage_seconds(answer):
    """Each stage's task time. Parallel tasks overlap, so these add up to more than the wait."""
    record = json.loads(Path(json.loads(answer)["report"]).with_name("branch.json").read_text())
    totals = {}
    for name, stage in record["stages"].items():
        group = name[:7] if name.startswith("stage") else "checkpoints"
        totals[group] = round(totals.get(group, 0) + stage["seconds"], 1)
    return dict(sorted(totals.items()))


def survey_jobs(folder, survey):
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
        },
    }
    (folder / "select.yaml").write_text(yaml.safe_dump(parameters))
    select = ["select", "select.yaml", "--stages", "1-5", "--json"]
    return {
        "stages 1 to 5": (select, None),
        "the same, one worker": ([*select, "--workspace", "serial"], 1),
        "a rerun with nothing changed": (select, None),
        "a branch with another grid": (
            [*select, "--branch", "strict", "--set", "cross_validation.grid=[1e-5]"],
            None,
        ),
        "branches": (["branches"], None),
        "compare": (["compare", "person-undercoverage", "strict"], None),
        "pool": (["pool"], None),
        "--help": (["--help"], None),
    }


def census_jobs():
    select = ["select", "country/person-undercoverage.yaml", "--branch", "all", "--json"]
    return {
        "simulate 60 million": (["simulate", "country", "--people", "60000000"], None),
        "eight stages, 60 million": (select, None),
        "its rerun": (select, None),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--census", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    survey = national_survey()
    peer_fit = best_time(peers(survey, MAIN + PAIRS)["glum, sparse"])[0]
    print(f"A peer fit takes {peer_fit:.2f} s")
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        # This compiles the kernels and makes Prefect's database, which users wait for once.
        command(folder, "-m", "fullcount", "demo", "--people", "200000", "--workspace", "warm")
        jobs = census_jobs() if arguments.census else survey_jobs(folder, survey)
        for job, (words, workers) in jobs.items():
            seconds, memory, answer = command(folder, "-m", "fullcount", *words, workers=workers)
            lines.append(
                {"job": job, "seconds": seconds, "peer fits": seconds / peer_fit, "GB": memory}
            )
            if "stages" in job or workers:
                print(job, stage_seconds(answer), flush=True)
        lines.append({"job": "import", "seconds": command(folder, "-c", "import fullcount")[0]})
    show(lines)
