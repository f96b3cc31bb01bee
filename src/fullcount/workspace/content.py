"""Digests of files, values and the code, which decide what can be reused."""

import hashlib
import inspect
import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

_PACKAGES = ("", ".flows", ".tasks", ".params", ".data_contracts")
_SOURCES = (".py", ".json", ".html", ".css")
_LIBRARIES = (
    "duckdb formulaic great-expectations jax jaxlib matplotlib numba numpy optax pandas pyarrow "
    "pyreadstat python-calamine scikit-learn scipy statsmodels"
)
_CHUNK_BYTES = 2**23  # each waits for the interpreter lock, which an import holds for long
_CLOCK_TICK_NS = 3 * 10**9  # more than the coarsest time stamp of any file system


def digest(value: Any) -> str:
    """Return the digest of a JSON value. The order of keys counts."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def path_digest(path: Path) -> str:
    """Return the SHA-256 of a file, or a digest of the names and contents below a folder."""
    if path.is_dir():
        return digest({file.relative_to(path).as_posix(): _file(file) for file in files(path)})
    return _file(path)


def files(path: Path) -> list[Path]:
    """Return the file itself, or all the files below a folder, through links, in order."""
    if not path.is_dir():
        return [path]
    walk = os.walk(path, followlinks=True)
    return sorted(Path(folder, name) for folder, _, names in walk for name in names)


def _file(file: Path) -> str:
    """A process reads a file once, unless it changed or is too new for its time stamp to tell."""
    status = file.stat()
    if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _CLOCK_TICK_NS:
        return _read.__wrapped__(file)
    with _reader_of(file):
        return _read(file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=10_000)
def _reader_of(file: Path) -> threading.Lock:
    """Waiting for a thread that is partway through a file is quicker than starting again."""
    return threading.Lock()


@lru_cache(maxsize=10_000)
def _read(file: Path, *stamp: int) -> str:
    content = hashlib.sha256()
    with file.open("rb", buffering=0) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            content.update(chunk)
    return content.hexdigest()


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
        for file in files(home):
            if file.suffix in _SOURCES:
                sources[Path(package[1:], file.relative_to(home)).as_posix()] = _file(file)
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
        version.append(_file(file) if file.is_file() else inspect.getsource(function))
    return version
