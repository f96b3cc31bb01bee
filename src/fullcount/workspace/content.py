"""Versions of the code, which decide with the inputs what can be reused."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

from fullcount.digests import digest, path_digest

_PACKAGES = ("", ".flows", ".tasks", ".params", ".data_contracts")
_SOURCES = (".py", ".json", ".html", ".css")
_LIBRARIES = (
    "duckdb formulaic great-expectations jax jaxlib matplotlib numba numpy optax pandas pyarrow "
    "pyreadstat python-calamine scikit-learn scipy statsmodels"
)


@cache
def library_versions() -> dict[str, str]:
    """Return the versions of fullcount and of the libraries that can move a result."""
    versions = {}
    for name in ("fullcount", *_LIBRARIES.split()):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def code_version() -> str:
    """Return a digest of fullcount's source and of those versions, fixed for the process."""
    sources = {}
    for package in _PACKAGES:
        spec = util.find_spec(f"fullcount{package}")
        assert spec and spec.origin
        home = Path(spec.origin).parent
        for file in home.rglob("*"):
            if file.suffix in _SOURCES:
                sources[Path(package[1:], file.relative_to(home)).as_posix()] = path_digest(file)
    return digest([sorted(sources.items()), library_versions()])


@cache
def function_version(function: Callable[..., Any]) -> list[str]:
    """Name a stage and its code. One from outside fullcount adds the file that defines it."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or "<" in function.__qualname__:
        raise TypeError("A stage is a function at the top level of its module.")
    version = [function.__module__, function.__qualname__, code_version()]
    if not function.__module__.startswith("fullcount."):
        file = Path(function.__code__.co_filename)
        version.append(path_digest(file) if file.is_file() else inspect.getsource(function))
    return version
