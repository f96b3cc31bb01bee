"""A run's process, started before there is a run so that the imports are out of the way.

It reads the run's own variables from its input, and ends if the input does first. It then does
what `python -m prefect.engine` does, or becomes that command if any code has changed meanwhile.
"""

import json
import os
import runpy
import select
import sys
from importlib import import_module, invalidate_caches, util
from pathlib import Path

from fullcount import process

ENGINE = "prefect.engine"

_AHEAD = (
    "fullcount.flows.select",
    "fullcount.flows.production",
    "fullcount.flows.accuracy",
    "fullcount.flows.augment",
    "great_expectations",
    "numba",
    "fullcount.reports.drawing",
)


def _loaded_files() -> list[Path]:
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    return [Path(spec.origin) for spec in specs if spec and spec.has_location]


def _stamps(files: list[Path]) -> list[tuple[int, int]] | None:
    """When each file last changed, and which file its name leads to. None if one has gone."""
    try:
        return [(status.st_ctime_ns, status.st_ino) for status in map(Path.stat, files)]
    except OSError:
        return None


def main() -> None:
    """Import until the run comes. The argument is the time just before this process began."""
    began_ns = int(sys.argv.pop())
    process.claim()
    first = _stamps([Path(__file__)])  # a link may be moved during the imports
    for name in _AHEAD:
        if not select.select([sys.stdin], [], [], 0)[0]:
            import_module(name)
    stamps = _stamps(files := [Path(__file__), *_loaded_files()])
    if not (line := sys.stdin.readline()):
        os._exit(0)
    os.environ.update(json.loads(line))
    if not stamps or stamps[:1] != first or max(stamps)[0] >= began_ns or _stamps(files) != stamps:
        os.execv(sys.executable, [sys.executable, "-m", ENGINE])
    invalidate_caches()
    engine = util.find_spec(ENGINE)
    assert engine and engine.origin
    runpy.run_path(engine.origin, run_name="__main__")


if __name__ == "__main__":
    main()
