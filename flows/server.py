"""The Prefect server of a run: the one that the user has set, or `serve`'s, or a private one.

`start` does not import Prefect, so a command calls it first and a private server warms up on
another core while the command does its own imports.
"""

import atexit
import os
import re
import secrets
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from zlib import crc32

from fullcount.errors import FullcountError, ParameterError
from fullcount.tasks import NO_TELEMETRY

HOST = "127.0.0.1"
STAYING = "staying for guests"

_PATIENCE_SECONDS = 90
_GREETING_SECONDS = 3
_lock = threading.RLock()
_private: PrivateServer | Guest | None = None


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


def _door(home: Path) -> Path:
    """Return the socket at which `serve` admits commands with its installation and its database."""
    chosen = [x for x in os.environ.items() if re.match("PREFECT_.*(DATABASE|PROFILE)", x[0])]
    mark = crc32(repr([sys.prefix, __file__, sorted(chosen)]).encode())
    profiles = os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"
    for file in map(Path, (".env", "prefect.toml", "pyproject.toml", profiles)):  # Prefect's others
        with suppress(OSError):
            mark = crc32(file.read_bytes(), mark) if file.is_file() else mark
    return home / f"fullcount-{mark:08x}"


class Guest:
    """A port on the server of `fullcount serve`, which stays open for as long as the `line`."""

    def __init__(self, line: socket.socket, address: str, password: str) -> None:
        self._line, self._address, self.password = line, address, password

    @classmethod
    def admitted(cls, home: Path) -> Guest | None:
        """Knock, and return None if no server answers."""
        if not hasattr(socket, "AF_UNIX"):
            return None
        line = socket.socket(socket.AF_UNIX)
        line.settimeout(_GREETING_SECONDS)
        with suppress(OSError), line.makefile(encoding="utf-8") as heard:
            line.connect(str(_door(home)))
            if greeting := heard.readline():
                return cls(line, *greeting.removesuffix("\n").split(" ", 1))
        line.close()
        return None

    def url(self) -> str:
        return self._address

    def ended(self) -> bool:
        return _readable(self._line)

    def stop(self) -> None:
        """Send the last records, and leave."""
        _send_records()
        with self._line, suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)  # a forked child may hold it too


class PrivateServer:
    """A server in a child process, which ends when told to or when this process dies.

    Given a `port`, it is the whole of Prefect, with its UI and its scheduler.
    """

    def __init__(self, home: Path, port: int | None = None) -> None:
        self.home = home
        self.password = password(home)
        self._url: str | None = None
        self._hosts, self._staying = port is not None and os.name == "posix", False
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fullcount.flows.server_process"]
            + ([] if port is None else [str(port), str(_door(home))]),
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

    def starting(self) -> bool:
        """Whether `url` would have to wait. Windows cannot tell."""
        assert self.process.stdout
        return self._url is None and os.name == "posix" and not _readable(self.process.stdout)

    def ended(self) -> bool:
        """Whether it has gone, or has closed its own port and stays only for guests."""
        assert self.process.stdout
        if self._hosts and not self._staying and _readable(self.process.stdout):
            self._staying = self.process.stdout.readline() == f"{STAYING}\n"
        return self._staying or self.process.poll() is not None

    def stop(self) -> None:
        """Send the last records, and wait until the server has written them and ended."""
        if self._url is not None:
            _send_records()
        assert self.process.stdin and self.process.stdout
        with suppress(OSError), self.process.stdin:
            self.process.stdin.write("stop\n")
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with self._log, self.process.stdout:
            while not self.ended():
                if time.monotonic() > deadline:
                    self.process.kill()
                time.sleep(0.005)


def _readable(stream: socket.socket | IO[str]) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(stream, selectors.EVENT_READ)
        return bool(selector.select(0))


def _send_records() -> None:
    if "prefect.events.worker" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        for worker in (EventsWorker, APILogWorker):
            worker.drain_all(timeout=_PATIENCE_SECONDS)


def start(guest: bool = True) -> None:
    """Join `serve`'s server or start a private one, unless PREFECT_API_URL names another.

    A process that may stay for weeks should be no `guest`, or it would keep the scheduler going.
    """
    if not os.environ.get("PREFECT_API_URL"):
        private(guest)


def starting() -> bool:
    """Whether a run would have to wait for the private server."""
    return isinstance(_private, PrivateServer) and _private.starting()


def private(guest: bool = False) -> PrivateServer | Guest:
    """Return this process's own server or port, started if need be. It is stopped at exit."""
    global _private
    with _lock:
        if _private is None or _private.ended():
            stop()
            home = prefect_home()
            _private = (Guest.admitted(home) if guest else None) or PrivateServer(home)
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
