"""Digests of values, files and folders."""

import hashlib
import json
import threading
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

from fullcount.paths import files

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
