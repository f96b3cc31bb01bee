"""Looking for users' files. pathlib takes what it may not read for something that is not there."""

import errno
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
        if not is_hidden(Path(fault.filename).relative_to(path)):
            raise fault

    if not path.is_dir():
        return [path]
    found = []
    for folder, inner, names in os.walk(path, onerror=refuse, followlinks=True):
        if inner and (here := Path(folder)) != path and _loops(here, path):
            inner.clear()
            refuse(OSError(errno.ELOOP, os.strerror(errno.ELOOP), folder))
        else:
            found += [Path(folder, name) for name in names]
    return sorted(found)


def is_hidden(below: Path) -> bool:
    """Whether a path within a folder of data is a tool's own, such as `_SUCCESS` or `.Trash`."""
    return any(step.startswith(("_", ".")) for step in below.parts)


def _loops(folder: Path, top: Path) -> bool:
    above = folder.relative_to(top).parents
    return folder.resolve() in {(top / steps).resolve() for steps in above}


def unreadable(path: Path, fault: OSError) -> DataError:
    """The fault of a path, or of something below it, that the system will not open."""
    return DataError(
        f"{fault.filename or path} cannot be read: {fault.strerror}. Check the path and "
        "its permissions."
    )
