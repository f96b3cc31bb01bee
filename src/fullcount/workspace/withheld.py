"""Keep values from records out of messages. What is withheld goes to the workspace."""

import errno
import os
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fullcount.errors import DataError, FullcountError
from fullcount.workspace.folder import Workspace

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def guarded[Result](work: Callable[[], Result], what: str, root: Path | None) -> Result:
    """Return `work()`. Whatever it raises comes out as a `FullcountError` that is safe to log.

    A library's exception may quote a record, so its text is replaced, and no cause is chained.
    """
    try:
        return work()
    except FullcountError as fault:
        safe = fault
        if isinstance(fault, DataError) and fault.details is not None:
            details, fault.details = fault.details, None
            if file := _keep(root, "csv", lambda: _as_csv(details)):
                fault.args = (f"{fault} The details are in {file}.",)
    except Exception as fault:
        safe = FullcountError(_describe(fault, what, root))
    safe.__cause__ = safe.__context__ = None
    raise safe from None


def _as_csv(details: object) -> str:
    from fullcount.workspace.exports import as_csv

    return as_csv(details)


def _describe(fault: Exception, what: str, root: Path | None) -> str:
    if number := _system_fault(fault):
        file = getattr(fault, "filename", None)
        where = f" ({file})" if root and str(root) in str(file) else ""
        return (
            f"{what} stopped: {os.strerror(number)}{where}. "
            "Put that right and run again; finished stages are kept."
        )
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    message = (
        f"{what} failed with {type(fault).__name__} in {frame.name} "
        f"({Path(frame.filename).name}, line {frame.lineno}). Its text may quote a record, so it "
    )
    if any(kind.__module__ == "httpx" for kind in type(fault).__mro__):
        message = (
            f"{what} stopped: Prefect's server failed or has gone. Check that it runs, and that "
            "the disk of PREFECT_HOME has room; finished stages are kept. The traceback "
        )
    file = _keep(root, "txt", lambda: "".join(traceback.format_exception(fault)))
    return message + (f"is kept in {file}." if file else "is not shown.")


def _system_fault(fault: Exception) -> int | None:
    """DuckDB and XlsxWriter report a full disk in exceptions of their own, which quote it."""
    if isinstance(fault, OSError) and fault.errno:
        return fault.errno
    return next((number for number in _NO_ROOM if os.strerror(number) in str(fault)), None)


def _keep(root: Path | None, ending: str, text: Callable[[], str]) -> Path | None:
    if root is not None:
        with suppress(OSError, UnicodeError, FullcountError):
            workspace = Workspace.create(root)
            file = workspace.folder("withheld") / f"{uuid.uuid4().hex[:12]}.{ending}"
            workspace.write(file, text())
            return file
    return None
