"""`fullcount simulate`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fullcount.cli import frame

People = Annotated[int | None, Parameter(help="The true number of people. By default a million.")]


def simulate(
    folder: Annotated[Path, Parameter(name="dir", help="Where to write. Nothing is overwritten.")],
    /,
    *,
    people: People = None,
    overrides: frame.Overrides = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Write a simulated country: its data, its truth and a parameter file for each exercise."""
    from fullcount.params.simulation import Country
    from fullcount.simulation.examples import write_examples

    size = [] if people is None else [f"people={people}"]
    settings = frame.read_parameters(Country, None, [*size, *overrides], options)
    made = write_examples(settings, folder.absolute())
    files = {name: str(file) for name, file in made.parameters.items()}
    data = {"people": settings.people, "respondents": made.respondents, "parameters": files}
    lines = [
        f"Simulated {settings.people:,} people and a survey of {made.respondents:,}.",
        *(f"{name:<24} {file}" for name, file in files.items()),
        f"Try: fullcount select {folder / 'person-undercoverage.yaml'}",
    ]
    return frame.Answer(data | {"truth": str(folder.absolute() / "truth")}, lines)
