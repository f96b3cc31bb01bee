"""A tiny simulated office, its watched processes, and a browser."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from fullcount.params.simulation import Country
from fullcount.simulation.country import simulate_country
from fullcount.simulation.register import write_register

PATIENCE_SECONDS = 240
SEARCH = """
design: {cluster: output_area, area: local_authority, weight: weight}
cross_validation: {folds: 2, grid: [0.05]}
routes: {lasso: false}
variance: {replicates: 16}
domains: [[local_authority]]
"""
FILES = {
    "under.yaml": """
exercise: person-undercoverage
data: {linked: persons-linked.parquet, census: persons-census.parquet}
main_effects: {forced: [tenure, born_uk], candidates: [health], rare_levels: merge}
"""
    + SEARCH,
    "over.yaml": """
exercise: overcoverage
data: {linked: overcoverage-linked.parquet, census: persons-census.parquet, outcome: correct}
main_effects: {forced: [born_uk], rare_levels: merge}
"""
    + SEARCH,
    "imputation.yaml": """
data: {survey: register_survey.parquet, register: register.parquet, id: person_id, weight: weight}
target: education
predictors: [sex, age_class]
methods: {compare: [loglinear, hot_deck]}
cross_validation: {folds: 2, draws: 5}
variance: {replicates: 8}
accuracy: {replicates: 50, imputations: 2}
""",
    "production.yaml": """
exercises: {undercoverage: under.yaml, overcoverage: over.yaml}
estimate: {domains: [[local_authority]], variance: {replicates: 16}}
imputation: imputation.yaml
""",
}


class Office:
    """A folder of data and parameter files, and the processes that a test starts in it."""

    def __init__(self, folder):
        self.folder, self.workspace = folder, folder / "fullcount-workspace"
        self._logs, self._started = folder.parent, []
        paths = [
            str(Path(__file__).parent / "watch"),
            str(Path(__file__).parents[1]),
            os.environ.get("PYTHONPATH"),
        ]
        self.environment = {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "WATCH_LOG": str(self._logs / "addresses"),
        }

    def start(self, module, *arguments, **environment):
        """Run `python -m module` in a process group of its own, as a terminal does."""
        log = self._logs / f"{len(self._started)}.log"
        with log.open("w") as stream:
            process = psutil.Popen(
                [sys.executable, "-m", module, *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        process.said = log.read_text
        self._started.append(process)
        return process

    def run(self, *arguments, status=0, **environment):
        process = self.start(*arguments, **environment)
        assert process.wait(PATIENCE_SECONDS) == status, process.said()
        return process.said()

    def hear(self, process, words):
        self.until(lambda: words in process.said() or process.poll() is not None)
        assert words in process.said(), process.said()

    def addresses(self):
        """Return (process id, what it did, host) for each use of the network so far."""
        lines = Path(self.environment["WATCH_LOG"]).read_text().splitlines()
        return {(int(pid), event, host) for pid, event, host in (x.split(" ") for x in lines)}

    def beyond_loopback(self):
        return {use for use in self.addresses() if use[2] not in ("127.0.0.1", "::1", "localhost")}

    def end(self):
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
                process.wait()

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.1)
        return found

    @staticmethod
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    @staticmethod
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operations") / "office"
    simulate_country(Country(people=12_000, duplicate_rate=0.05), folder)
    write_register(folder, 4000, fraction=0.3)
    for file in folder.glob("*.yaml"):
        file.unlink()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    made = Office(folder)
    yield made
    made.end()


@pytest.fixture
def browse():
    """Open a page in headless Chromium. Its `requests` are the addresses that it has asked for."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not on the PATH.")
    from playwright.sync_api import sync_playwright

    @contextmanager
    def opened():
        closed = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with (
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=program, args=closed) as browser,
        ):
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            page.set_default_timeout(PATIENCE_SECONDS * 250)
            page.requests = []
            page.on("request", lambda request: page.requests.append(request.url))
            yield page

    return opened
