"""Parse the arguments, run the command, print its answer and choose the exit status."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from fullcount.errors import FullcountError, InputError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def run(tokens: Sequence[str], commands: Mapping[str, tuple[str, str]]) -> int:
    """Run one command line and return its exit status. No fault prints a traceback."""
    as_json = "--json" in tokens
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            answer = _answer(tokens, commands)
    except CycloptsError as fault:
        name = f" {tokens[0]}" if tokens and tokens[0] in commands else ""
        return _fail(f"{str(fault).strip()}\nSee `fullcount{name} --help`.", BAD_INPUT, as_json)
    except FullcountError as fault:
        return _fail(str(fault), BAD_INPUT if isinstance(fault, InputError) else FAILED, as_json)
    except KeyboardInterrupt:
        return _fail("Interrupted. Finished stages are kept.", INTERRUPTED, as_json)
    if as_json:
        from fullcount.workspace.folder import plain

        print(json.dumps(plain(answer.data) if answer else {}, indent=2, allow_nan=False))
    elif answer:
        from rich.console import Console

        console = Console(markup=False, emoji=False, highlight=False)
        for line in answer.lines:
            console.print(line, soft_wrap=isinstance(line, str))
    return DONE


def _answer(tokens: Sequence[str], commands: Mapping[str, tuple[str, str]]) -> Any:
    app = App(
        name="fullcount",
        help="Census figures fit to publish, with honest errors.",
        version=_version,
        default_parameter=Parameter(negative=()),
    )
    for place, (name, (target, summary)) in enumerate(commands.items()):
        app.command(target, name=name, help=summary, sort_key=place)
    command, given, _ = app.parse_args(
        tokens, print_error=False, exit_on_error=False, verbose=False
    )
    if isinstance(getattr(command, "__self__", None), App):  # --help or --version
        return command(*given.args, **given.kwargs)

    from fullcount.cli.progress import showing_progress
    from fullcount.workspace.withheld import guarded

    given.apply_defaults()
    root = getattr(given.arguments.get("options"), "workspace", None)
    with showing_progress():
        return guarded(lambda: command(*given.args, **given.kwargs), tokens[0], root)


def _version() -> str:
    from importlib.metadata import version

    return version("fullcount")


def _fail(message: str, status: int, as_json: bool) -> int:
    print(message if status == INTERRUPTED else f"Error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message, "status": status}))
    return status
