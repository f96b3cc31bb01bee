"""Looking for users' files. pathlib takes what it may not read for something that is not there."""

import os
from pathlib import Path

from fullcount.errors import DataError


def exists(path: Path) -> bool:
    """Whether there is such a file or folder. Being kept out is a fault."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    except OSError as fault:
        raise unreadable(path, fault) from None
    return True


def require(path: Path) -> None:
    """Refuse a path that leads nowhere."""
    if not exists(path):
        raise DataError(f"{path} does not exist. Correct the path.")


def files(path: Path) -> list[Path]:
    """Return the file itself, or all the files below a folder, through links, in order."""

    def refuse(fault: OSError) -> None:
        raise fault

    if not path.is_dir():
        return [path]
    walk = os.walk(path, onerror=refuse, followlinks=True)
    return sorted(Path(folder, name) for folder, _, names in walk for name in names)


def unreadable(path: Path, fault: OSError) -> DataError:
    """The fault of a path, or of something below it, that the system will not open."""
    return DataError(
        f"{fault.filename or path} cannot be read: {fault.strerror}. Check the path and "
        "its permissions."
    )
