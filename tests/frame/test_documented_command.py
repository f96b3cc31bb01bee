"""The files that docs/architecture.md shows are loaded as modules, and its test is run."""

import importlib.util
import re
import sys
from pathlib import Path

from fullcount.cli import COMMANDS

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def test_the_example_of_a_command_runs(cli, task_runs, tmp_path, monkeypatch):
    section = PAGE.read_text(encoding="utf-8").partition("## Adding a command")[2]
    for path, source in re.findall(r"```python\n# (\S+)\.py\n(.*?)```", section, re.DOTALL):
        name = "fullcount." + path.removeprefix("src/fullcount/").replace("/", ".")
        file = tmp_path / f"{name}.py"
        file.write_text(source)
        spec = importlib.util.spec_from_file_location(name, file)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
    monkeypatch.setitem(COMMANDS, "tally", ("fullcount.cli.tally:tally", ""))
    module.test_people_are_counted_by_area(cli, task_runs, tmp_path)
