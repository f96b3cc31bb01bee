"""Time `fullcount impute`, with every default, on a simulated register of 10 million."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import FULLCOUNT, run, tell, tell_steps

from fullcount.simulation.register import write_register


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000_000)
    parser.add_argument("--survey", type=int, default=312_000)
    options, more = parser.parse_known_args()  # the rest, such as --set, goes to the command
    with TemporaryDirectory() as folder:
        file = write_register(Path(folder), options.people, options.survey / options.people)
        done = run([*FULLCOUNT, "impute", file, *more], folder, PREFECT_HOME=f"{folder}/prefect")
    tell(f"impute a register of {options.people:,}", done.checked())
    tell_steps(done.steps())


if __name__ == "__main__":
    main()
