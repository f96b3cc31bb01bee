"""Time `fullcount impute`, with every default, on a simulated register of 10 million."""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from fullcount.simulation.register import write_register


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000_000)
    parser.add_argument("--survey", type=int, default=312_000)
    options, more = parser.parse_known_args()  # the rest, such as --set, goes to the command
    with TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # its memory does not count
            size = (options.people, options.survey / options.people)
            file = fresh.submit(write_register, Path(folder), *size).result()
        program = Path(sys.executable).with_name("fullcount")
        command = [program, "impute", file, "--workspace", f"{folder}/workspace", "--json", *more]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
            answer = run.stdout.read()
            _, status, usage = os.wait4(run.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        sys.exit("The run failed.")
    print(f"Method       {json.loads(answer)['method']}")
    print(f"Seconds      {seconds:.0f} ({usage.ru_utime + usage.ru_stime:.0f} of CPU)")
    print(f"Peak memory  {usage.ru_maxrss / 2**20:.2f} GiB, without Prefect's server")


if __name__ == "__main__":
    main()
