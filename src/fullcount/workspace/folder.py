"""The workspace folder. Everything in it is written under a temporary name and renamed."""

import errno
import json
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from fullcount.errors import DamagedError, ParameterError
from fullcount.formats import FORMAT_VERSION, check_format, upgraded
from fullcount.paths import exists

DEFAULT_WORKSPACE = Path("fullcount-workspace")

_MARKER = "workspace.json"
_ABANDONED_AFTER = 2 * 24 * 3600


@dataclass(frozen=True)
class Workspace:
    """A folder of stored results, branches and pool entries, closed to all but owner and group."""

    root: Path

    @classmethod
    def create(cls, root: Path) -> Self:
        """Open the workspace at `root`, making it if there is none."""
        workspace = cls(root.expanduser().resolve())
        if not (workspace.root / _MARKER).exists():
            try:
                workspace.root.mkdir(0o770, parents=True, exist_ok=True)
                if not any(workspace.root.iterdir()):
                    with suppress(PermissionError):  # a colleague's folder keeps its mode
                        _close_to_others(workspace.root)
                workspace.write_record(workspace.root / _MARKER, {})
            except OSError as fault:
                raise ParameterError(
                    f"No workspace can be made at {root}: {fault.strerror}. "
                    "Give --workspace a folder that you can write to."
                ) from None
        workspace._sweep()
        return cls.open(root)

    @classmethod
    def open(cls, root: Path) -> Self:
        """Open a workspace that exists."""
        workspace = cls(root.expanduser().resolve())
        if not exists(workspace.root / _MARKER):
            raise ParameterError(
                f"There is no workspace at {root}. Give --workspace the folder of an earlier run."
            )
        with suppress(json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            marker = json.loads((workspace.root / _MARKER).read_bytes())
            check_format(marker["format"], workspace.root)
        return workspace

    def folder(self, *names: str) -> Path:
        """Return a folder in the workspace, made if need be."""
        path = self.root
        for name in names:
            path /= name
            path.mkdir(0o770, exist_ok=True)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a new folder, which is removed afterwards unless `settle` has moved it."""
        path = self.folder("scratch", uuid.uuid4().hex)
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def write(self, file: Path, content: str | bytes) -> None:
        """Write `file` whole or not at all."""
        with self.scratch() as scratch:
            data = content.encode() if isinstance(content, str) else content
            (scratch / file.name).write_bytes(data)
            sync(scratch / file.name)
            _close_to_others(scratch / file.name)
            (scratch / file.name).replace(file)

    def write_record(self, file: Path, record: Mapping[str, Any]) -> None:
        """Write a small JSON record with the format version."""
        self.write(file, json.dumps({"format": FORMAT_VERSION, **plain(record)}, indent=1))

    def _sweep(self) -> None:
        """Remove what killed runs left behind."""
        for folder in self.root.glob("scratch/" + "[0-9a-f]" * 32):
            with suppress(OSError):
                touched = max(path.stat().st_mtime for path in (folder, *folder.rglob("*")))
                if time.time() - touched > _ABANDONED_AFTER:
                    shutil.rmtree(folder)


def settle(scratch: Path, target: Path) -> bool:
    """Rename a finished folder to `target`. Return False if that name is taken."""
    for path in scratch.rglob("*"):
        _close_to_others(path)
    try:
        scratch.rename(target)
    except OSError as fault:
        if fault.errno in (errno.EEXIST, errno.ENOTEMPTY):
            return False
        raise
    return True


def sync(*paths: Path) -> None:
    """Put files and folders on the disk, so that a power cut cannot empty them."""
    for path in paths:
        with suppress(PermissionError):  # Windows opens no folder
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as fault:
                if fault.errno not in (errno.EINVAL, errno.EBADF):  # not every disk can be asked
                    raise
            finally:
                os.close(descriptor)


def read_record(file: Path, name: str) -> dict[str, Any]:
    """Read what `Workspace.write_record` wrote. `name` finds the upgrades of an older format."""
    try:
        record: dict[str, Any] = json.loads(file.read_bytes())
        version = int(record.pop("format"))
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        raise DamagedError(
            f"{file} is damaged or cannot be read. Restore it, or run the branch again."
        ) from None
    check_format(version, file)
    return upgraded(name, record, version)


def plain(value: Any) -> Any:
    """Return `value` as strict JSON holds it: paths absolute, NaN and infinity as None."""
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Path):
        return str(value.absolute())
    if isinstance(value, float) and value - value != 0:
        return None
    return value


def now() -> str:
    """Return the time in UTC, as text that sorts."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _close_to_others(path: Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~stat.S_IRWXO)
