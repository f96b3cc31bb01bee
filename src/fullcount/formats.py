"""The version that every stored file carries, and how older files are brought up to it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fullcount.errors import StorageError

FORMAT_VERSION = 1

Record = dict[str, Any]

UPGRADES: dict[tuple[str, int], Callable[[Record], Record]] = {}
"""By a stored class's name and a version: what turns its JSON into that of the next version."""


def check_format(version: int, where: Path) -> None:
    """Refuse what a newer release wrote."""
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{where} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade fullcount to open it."
        )


def upgraded(name: str, record: Record, version: int) -> Record:
    """Return the JSON of the class `name`, written at `version`, as this release would write it."""
    for step in range(version, FORMAT_VERSION):
        if upgrade := UPGRADES.get((name, step)):
            record = upgrade(record)
    return record
