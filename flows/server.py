"""The Prefect server of a run: the one that the user has set, or else a private one.

`start` does not import Prefect, so a command calls it first and the server warms up on another
core while the command does its own imports.
"""

import atexit
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fullcount.errors import FullcountError, ParameterError
from fullcount.tasks import NO_TELEMETRY

HOST = "127.0.0.1"

_PATIENCE_SECONDS = 90
_lock = threading.RLock()
_private: "PrivateServer | None" = None


def prefect_home() -> Path:
    """Return the folder of Prefect's database, which `prefect server start` also uses."""
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser().absolute()


def password(home: Path) -> str:
    """Return `user:password` for a server in `home`. It is made once, for the owner's eyes only."""
    if given := os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        return given
    file = home / "fullcount-password"
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_usable(file):
            from filelock import FileLock

            with FileLock(home / "fullcount-password.lock"):
                if not _is_usable(file):
                    with tempfile.NamedTemporaryFile("w", dir=home, delete=False) as draft:
                        draft.write(f"fullcount:{secrets.token_urlsafe(24)}\n")
                    Path(draft.name).replace(file)
        return file.read_text().strip()
    except OSError as fault:
        raise ParameterError(
            f"Prefect's folder {home} cannot be used: {fault.strerror}. "
            "Set PREFECT_HOME to a folder of your own."
        ) from None


def _is_usable(file: Path) -> bool:
    """A password that others could have read is replaced."""
    if not file.exists() or (os.name == "posix" and file.stat().st_mode & 0o077):
        return False
    return bool(file.read_text().strip())


class PrivateServer:
    """A server in a child process, which ends when told to or when this process dies.

    Given a `port`, it is the whole of Prefect, with its UI and its scheduler.
    """

    def __init__(self, home: Path, port: int | None = None) -> None:
        self.home = home
        self.password = password(home)
        self._url: str | None = None
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fullcount.flows.server_process"]
            + ([] if port is None else [str(port)]),
            env={
                **os.environ,
                "PREFECT_HOME": str(home),
                "PREFECT_SERVER_API_AUTH_STRING": self.password,
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            start_new_session=True,  # it must outlast Ctrl-C, to record how the run ended
        )

    def url(self) -> str:
        """Wait until the server listens, and return the address of its API."""
        if self._url is None:
            assert self.process.stdout
            self._url = next((line for line in self.process.stdout if line[:5] == "http:"), None)
        if self._url is None:
            self._log.seek(0)
            faults = re.findall(r"^[\w.]+: .*", self._log.read(), re.MULTILINE)
            cause = faults[-1] if faults else "no message"
            raise FullcountError(
                f"Prefect's server did not start on the database in {self.home} ({cause}). "
                "Set PREFECT_HOME to a new folder, or PREFECT_API_URL to a running server."
            )
        return self._url.strip()

    def stop(self) -> None:
        """Send the last records, and wait until the server has written them and gone."""
        if self._url is not None and "prefect.events.worker" in sys.modules:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            for worker in (EventsWorker, APILogWorker):
                worker.drain_all(timeout=_PATIENCE_SECONDS)
        try:
            self.process.communicate("stop\n", timeout=_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._log.close()


def start() -> None:
    """Start the private server in the background, unless PREFECT_API_URL names another."""
    if not os.environ.get("PREFECT_API_URL"):
        private()


def private() -> PrivateServer:
    """Return this process's private server, started if need be. It is stopped at exit."""
    global _private
    with _lock:
        if _private is None or _private.process.poll() is not None:
            stop()
            _private = PrivateServer(prefect_home())
            atexit.register(stop)
        return _private


def stop() -> None:
    """Stop the private server, if there is one."""
    global _private
    with _lock:
        server, _private = _private, None
        if server is not None:
            atexit.unregister(stop)
            server.stop()


@contextmanager
def connected(own: PrivateServer | None = None) -> Iterator[None]:
    """Point Prefect's client at a server (`own`, if given), with telemetry off, in this block."""
    from prefect import settings
    from prefect.context import FlowRunContext

    updates: dict[str, object] = dict(NO_TELEMETRY)
    if FlowRunContext.get() is None:
        if own is None and settings.get_current_settings().api.url:
            _check_reachable()
        else:
            with _lock:
                server = own or private()
                updates |= {
                    "PREFECT_API_URL": server.url(),
                    "PREFECT_API_AUTH_STRING": server.password,
                    "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": False,
                    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False,
                }
            _bypass_proxies()
    with settings.temporary_settings({getattr(settings, k): v for k, v in updates.items()}):
        yield


def _check_reachable() -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        try:
            client.hello()
        except Exception as fault:
            status = getattr(getattr(fault, "response", None), "status_code", None)
            fix = (
                "refuses the password. Set PREFECT_API_AUTH_STRING to the server's."
                if status in (401, 403)
                else "does not answer. Start it, or unset PREFECT_API_URL to run without one."
            )
            where = client.api_url.copy_with(userinfo=b"")
            raise ParameterError(f"The Prefect server at {where} {fix}") from None


def _bypass_proxies() -> None:
    """An office's web proxy must see neither the password nor the run."""
    listed = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if listed != "*" and HOST not in listed.split(","):
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), f"{listed},{HOST}".strip(",")))
