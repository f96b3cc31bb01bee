"""`fullcount init`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fullcount.cli import frame
from fullcount.errors import DataError, ParameterError

SCHEMA = "fullcount-select.schema.json"

Format = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        help="How to read the files, such as `encoding=windows-1252`. Repeatable.",
        show_default=False,
    ),
]


def init(
    linked: Annotated[Path, Parameter(help="The coverage survey, linked to the census.")],
    census: Annotated[Path | None, Parameter(help="The whole census.")] = None,
    /,
    *,
    output: Annotated[
        Path | None, Parameter(help="The file to write. By default, EXERCISE.yaml here.")
    ] = None,
    overrides: Format = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Write a commented parameter file from your own files. Nothing is overwritten."""
    from fullcount.params.data import FileFormat
    from fullcount.params.reference import json_schema
    from fullcount.tables.guessed_file import parameter_file, unsettled
    from fullcount.tables.guessing import guess_roles

    format = frame.read_parameters(FileFormat, None, overrides, options)
    try:
        guess = guess_roles(linked, census, format)
    except DataError as fault:
        fault.args = (str(fault).replace("`format.", "`--set "),)
        raise
    file = output or Path(f"{guess.exercise}.yaml")
    home = file.resolve().parent
    given = {"linked": linked, "census": census}
    files = {key: _from(home, path.resolve()) for key, path in given.items() if path}
    text = parameter_file(guess, files, format.model_dump(exclude_defaults=True), SCHEMA)
    try:
        file.touch(exist_ok=False)
        with ExitStack() as undo:
            undo.callback(file.unlink)  # half a parameter file could pass for a whole one
            schema = json.dumps(json_schema("select"), indent=1)
            (home / SCHEMA).write_text(schema, encoding="utf-8")
            file.write_text(text, encoding="utf-8")
            undo.pop_all()
    except OSError as fault:
        raise ParameterError(
            f"{fault.filename or file} cannot be written: {fault.strerror}. "
            "Name a new file with --output."
        ) from None
    todo = unsettled(guess)
    lines = [
        f"Wrote {file} for {guess.exercise}, with {len(guess.forced)} forced variables and "
        f"{len(guess.candidates)} candidates.",
        *(f"Left out {name}, since {why}." for name, why in guess.left_out.items()),
        *(f"Fill in `{key}`." for key in todo),
        *(
            f"No column was taken for `design.{role}`. Set it if the survey has one."
            for role in ("cluster", "area", "weight")
            if role not in guess.design
        ),
        f"Read its guesses, then: fullcount check {file}",
    ]
    return frame.Answer({"parameters": file, **vars(guess), "fill_in": todo}, lines)


def _from(home: Path, path: Path) -> str:
    return (path.relative_to(home) if path.is_relative_to(home) else path).as_posix()
