"""The lists in pyproject.toml and the command list, held to the tree."""

import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

from fullcount.cli import COMMANDS

ROOT = Path(__file__).parents[1]
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FOLDERS = {
    ".".join([package, *file.parent.relative_to(ROOT / folder).parts]): file.parent
    for package, folder in SETUP["package-dir"].items()
    for file in (ROOT / folder).rglob("*")
    if file.is_file() and "__pycache__" not in file.parts
}


def test_every_package_is_listed():
    assert sorted(SETUP["packages"]) == sorted(FOLDERS)


def test_every_data_file_is_shipped():
    for folder in FOLDERS.values():
        shipped = {file for pattern in SETUP["package-data"]["*"] for file in folder.glob(pattern)}
        for file in folder.rglob("*"):
            is_data = file.is_file() and file.suffix != ".py" and "__pycache__" not in file.parts
            if is_data and not any(
                other != folder and other.is_relative_to(folder) and file.is_relative_to(other)
                for other in FOLDERS.values()
            ):
                assert file in shipped


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_exists(name):
    module, _, function = COMMANDS[name][0].partition(":")
    assert callable(getattr(import_module(module), function))


def test_the_package_and_its_commands_import_nothing_heavy():
    modules = ["fullcount", *(target.partition(":")[0] for target, _ in COMMANDS.values())]
    heavy = {"prefect", "great_expectations", "jax", "pandas", "numba", "matplotlib"}
    script = f"import sys, {', '.join(modules)}; print(*sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_the_module_runs_as_a_command():
    version = subprocess.check_output([sys.executable, "-m", "fullcount", "--version"], text=True)
    assert version[0].isdigit()
