"""The version that every stored file carries."""

from pathlib import Path

from fullcount.errors import StorageError

FORMAT_VERSION = 1


def check_format(version: int, where: Path) -> None:
    """Refuse what a newer release wrote."""
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{where} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade fullcount to open it."
        )
