"""The one way in which the benchmarks run a command, time it and take its peak memory.

Peak memory is the sum of the high-water marks of the processes alive at one time, so Prefect's
server counts. It is read from Linux's /proc, less and less often, down to four times a second.
"""

import os
import re
import secrets
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

FULLCOUNT = [sys.executable, "-m", "fullcount"]
LIMIT_SECONDS = 1800
LIMIT_GB = 0.85 * psutil.virtual_memory().total / 2**30


@dataclass
class Measured:
    """`log` has each line of output with the second at which it came. `fault` is empty if none."""

    seconds: float
    gigabytes: float
    log: list[tuple[float, str]]
    fault: str

    def __str__(self):
        return f"{self.seconds:8.2f} s {self.gigabytes:6.2f} GB" + f"  {self.fault}".rstrip()

    def checked(self):
        if self.fault:
            sys.exit(self.fault)
        return self

    def steps(self):
        """For each step that was not reused, the wall time during which one of its tasks ran."""
        running, seconds, last = set(), {}, 0
        for now, line in self.log:
            if found := re.match(r"(?: *\d+:\d\d +)?(\S+) +(started|ran in|written as)", line):
                for step in set(map(_step, running)):
                    seconds[step] = seconds.get(step, 0) + now - last
                (running.add if found[2] == "started" else running.discard)(found[1])
                last = now
        return seconds


def _step(task):
    """`stage-5-fold-2` belongs to `stage 5`, and `fold-2` to `fold`."""
    if task == "stage-6-lasso":
        return "lasso"
    return re.match(r"stage-\d|[^-]+", task)[0].replace("-", " ")


class Command:
    """A running command. Prefect's settings are only those given, so it meets no other server."""

    def __init__(self, words, folder=None, core=None, **settings):
        inherited = {key: value for key, value in os.environ.items() if "PREFECT" not in key}
        if core is not None:
            words = ["taskset", "-c", sorted(os.sched_getaffinity(0))[core], *words]
            settings["FULLCOUNT_WORKERS"] = 1
        self.log, self.began = [], time.perf_counter()
        self.process = psutil.Popen(
            list(map(str, words)),
            cwd=folder,
            env=inherited | {key: str(value) for key, value in settings.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.closed = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        for line in self.process.stdout:
            self.log.append((time.perf_counter() - self.began, line.rstrip()))
        self.closed.set()

    def tree(self):
        with suppress(psutil.NoSuchProcess):
            return {self.process, *self.process.children(recursive=True)}
        return set()

    def stop(self, patience=0):
        """End its processes, which have `patience` seconds to do so themselves."""
        tree = self.tree()
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            self.process.terminate()
            self.process.wait(patience)
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def outcome(self, pause):
        """Wait up to `pause`. None while it runs; then its fault, or an empty text."""
        if not self.closed.wait(pause):
            return None
        status = self.process.wait()
        return f"FAILED ({status}): {' '.join(line for _, line in self.log[-3:])}" if status else ""


def _high_water(process):
    with suppress(OSError, TypeError):  # it has ended
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
    return 0


def _watch(outcome, commands, began, limit):
    """Wait for an outcome, and take the memory of the commands' processes meanwhile."""
    peak, tree = 0, set()
    while (fault := outcome(min(0.25, (time.perf_counter() - began) / 20))) is None:
        # A process counts from its second sighting: until its exec, it shows its parent's memory.
        peak = max(peak, sum(map(_high_water, tree)) / 2**20)
        tree = set().union(*(command.tree() for command in commands))
        if time.perf_counter() - began > limit or peak > LIMIT_GB:
            fault = f"STOPPED: over {f'{LIMIT_GB:.0f} GB' if peak > LIMIT_GB else f'{limit:g} s'}"
            break
    return Measured(time.perf_counter() - began, peak, commands[0].log, fault)


def run(words, folder=None, limit=LIMIT_SECONDS, server=None, **settings):
    """Measure a command in a fresh process, perhaps beside a `Server`, whose memory counts."""
    if server:
        server.settle()
    command = Command(words, folder, **settings)
    try:
        commands = [command, server.command] if server else [command]
        return _watch(command.outcome, commands, command.began, limit)
    finally:
        command.stop()


class Server:
    """A running `fullcount serve`."""

    def __init__(self, command, password):
        while not any(line.startswith("Ready") for _, line in command.log):
            if (fault := command.outcome(0.1)) is not None:
                raise ChildProcessError(fault)
            if time.perf_counter() - command.began > 180:
                raise ChildProcessError("FAILED: `fullcount serve` was not ready in 180 s")
        api = next(line.split()[1] for _, line in command.log if line.startswith("UI")) + "/api"
        self.command = command
        login = tuple(password.split(":"))
        self.client = httpx.Client(base_url=api, auth=login, timeout=60, trust_env=False)

    def settle(self):
        """Wait, as a user would without noticing, until the next run's process is ready."""
        for _ in range(60):
            if psutil.cpu_percent(0.4) < 20:
                return

    def _ask(self, method, path, **options):
        return self.client.request(method, path, **options).raise_for_status().json()

    def run(self, deployment, limit=LIMIT_SECONDS, **parameters):
        """Measure a deployment's run, from asking for it to its completion."""
        self.settle()
        path = f"/deployments/{self._ask('GET', f'/deployments/name/{deployment}')['id']}"
        began = time.perf_counter()
        asked = self._ask("POST", f"{path}/create_flow_run", json={"parameters": parameters})

        def outcome(pause):
            time.sleep(pause)
            state = self._ask("GET", f"/flow_runs/{asked['id']}")["state"]
            if state["type"] in ("FAILED", "CRASHED", "CANCELLED"):
                return f"{state['type']}: {state['message']}"
            return "" if state["type"] == "COMPLETED" else None

        return _watch(outcome, [self.command], began, limit)


@contextmanager
def serving(folder, workspace, **settings):
    """Serve a folder on a free port."""
    password = f"benchmark:{secrets.token_urlsafe()}"
    words = [*FULLCOUNT, "serve", "--port", 0, "--workspace", workspace]
    command = Command(words, folder, PREFECT_SERVER_API_AUTH_STRING=password, **settings)
    try:
        yield Server(command, password)
    finally:
        command.stop(patience=60)


def warm_up(folder, **settings):
    """Compile the kernels and make Prefect's database, which users wait for only once."""
    words = [*FULLCOUNT, "demo", "--people", 200_000, "--workspace", "warm-up"]
    tell("warming up with the demo", run(words, folder, **settings))


def tell(job, *results):
    """Print a line at once."""
    print(f"{job:<52}", *results, flush=True)


def tell_steps(steps, unit="s"):
    if steps:
        print("   ", ", ".join(f"{name} {x:.1f} {unit}" for name, x in steps.items()), flush=True)
