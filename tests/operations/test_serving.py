"""One real `fullcount serve`, used as an office would. The last tests stop it."""

import os
import signal
import sqlite3
import threading
import time
from contextlib import closing, suppress

import httpx
import pandas as pd
import psutil
import pytest
from filelock import FileLock
from marked_records import MARK, SELECTION, leaks, write_marked

from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace

pytestmark = [
    pytest.mark.xdist_group("operations-serving"),
    pytest.mark.skipif(os.name != "posix", reason="needs signals"),
]

STANDBY = "fullcount.flows.standby_process"


class Served:
    def __init__(self, office):
        self.office, self.home = office, office.folder.parent / "prefect"
        office.environment["PREFECT_HOME"] = str(self.home)
        office.run("fullcount", "select", "under.yaml", "--branch", "earlier")
        self.earlier_addresses = office.addresses()
        (office.folder / "production.yaml").write_text("imputation: imputation.yaml")
        self.port = office.free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = office.start("fullcount", "serve", "--port", self.port)
        office.hear(self.process, "Ready.")
        self.password = (self.home / "fullcount-password").read_text().strip()
        self.api = httpx.Client(
            base_url=f"{self.url}/api",
            auth=tuple(self.password.split(":")),
            trust_env=False,
            timeout=60,
        )

    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}")

    def submit(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, parameters=parameters)["id"]

    def state(self, run):
        return self.get(f"/flow_runs/{run}")["state"]

    def finish(self, run):
        self.office.until(lambda: self.state(run)["type"] in ("COMPLETED", "FAILED", "CRASHED"))
        assert self.state(run)["type"] == "COMPLETED", self.state(run)["message"]

    def waiting(self):
        """The process that stands by for the next run."""

        def found():
            with suppress(psutil.Error):
                return [one for one in self.process.children() if STANDBY in one.cmdline()]

        (process,) = self.office.until(found)
        return process

    def branch(self, name):
        return find_branch(Workspace.open(self.office.workspace), name)


@pytest.fixture(scope="module")
def served(office):
    made = Served(office)
    with made.api:
        yield made


def ran(branch):
    return {name for name, stage in branch.stages.items() if not stage["reused"]}


def test_a_run_and_its_private_server_use_only_loopback(served):
    seen = served.earlier_addresses
    assert {host for _, _, host in seen} <= {"127.0.0.1", "::1"}
    assert {"socket.bind", "socket.connect"} <= {event for _, event, _ in seen}
    assert len({process for process, _, _ in seen}) >= 2


def test_a_run_made_earlier_is_shown_with_its_stages_and_artifacts(served):
    earlier = served.branch("earlier")
    run = served.get(f"/flow_runs/{earlier.flow_run}")
    assert (run["name"], run["state_type"]) == ("earlier", "COMPLETED")
    assert {"branch:earlier", "exercise:person-undercoverage"} <= set(run["tags"])
    chosen = {"flow_runs": {"id": {"any_": [earlier.flow_run]}}}
    assert {task["name"] for task in served.post("/task_runs/filter", **chosen)} == {
        *earlier.stages
    }
    keys = [artifact["key"] for artifact in served.post("/artifacts/filter", **chosen)]
    for stage in range(1, 9):
        assert any(key.startswith(f"earlier-stage-{stage}-") for key in keys), stage


def test_every_flow_is_deployed_with_help_for_each_argument(served):
    for name in ("production", "select", "estimate", "impute", "accuracy", "augment", "demo"):
        deployment = served.deployment(f"{name}/{name}")
        assert deployment["parameters"]["workspace"] == str(served.office.workspace)
        fields = deployment["parameter_openapi_schema"]["properties"]
        assert all(field.get("description") for field in fields.values()), name
        assert len(deployment["schedules"]) == (name == "production")
    assert "people" in fields


def test_the_server_wants_its_password_and_its_own_origin(served):
    api = served.api
    assert api.post("/flows/filter", auth=None).status_code == 401
    assert (served.home / "fullcount-password").stat().st_mode & 0o777 == 0o600
    assert served.password not in served.process.said()
    assert api.post("/flows/filter", headers={"Origin": served.url}).status_code == 200
    tunnel = {"Origin": "http://localhost:9", "Host": "localhost:9"}
    assert api.post("/flows/filter", headers=tunnel).status_code == 200
    rebound = {"Origin": "http://page.invalid", "Host": "page.invalid"}
    for headers in [rebound, {"Origin": "http://localhost:9"}, {"Origin": "null"}]:
        assert api.post("/flows/filter", headers=headers).status_code == 403


def test_a_form_is_taken_while_the_database_is_busy(served):
    path = f"/deployments/{served.deployment('demo/demo')['id']}/create_flow_run"
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
    file = served.home / "prefect.db"
    with closing(sqlite3.connect(file, timeout=60, check_same_thread=False)) as other:
        other.execute("begin immediate")
        release = threading.Timer(0.5, other.commit)
        release.start()
        run = served.post(path, parameters={"people": 5000}, state=later)
        release.join()
    assert run["parameters"]["people"] == 5000
    assert len(served.post("/flow_runs/filter", deployments={"name": {"any_": ["demo"]}})) == 1


def test_a_second_server_is_refused(served):
    run = served.office.run
    assert "Give another --port" in run("fullcount", "serve", "--port", served.port, status=2)
    assert "set PREFECT_HOME" in run("fullcount", "serve", "--port", 0, status=2)


def test_a_form_follows_its_file_and_keeps_what_was_set_in_the_ui(served):
    path = f"/deployments/{served.deployment('select/over')['id']}"
    served.post(f"{path}/pause_deployment")
    served.api.post(f"{path}/schedules", json=[{"schedule": {"cron": "0 0 1 1 *"}}])
    file = served.office.folder / "over.yaml"
    assert served.deployment("select/over")["parameters"]["parameters"]["seed"] != 7
    text = file.read_text()
    file.write_text(text + "sede: 7\n")
    served.office.hear(served.process, "Did you mean `seed`?")
    file.write_text(text + "seed: 7\n")
    served.office.until(
        lambda: served.deployment("select/over")["parameters"]["parameters"]["seed"] == 7
    )
    assert (served.get(path)["paused"], len(served.get(path)["schedules"])) == (True, 1)


def test_a_rerun_with_a_changed_parameter_reuses_the_earlier_stages(served):
    parameters = served.deployment("select/under")["parameters"]["parameters"]
    parameters["cross_validation"]["grid"] = [0.001]
    parameters["data"]["linked"] = "persons-linked.parquet"  # from the served folder
    served.finish(served.submit("select/under", parameters=parameters, branch="strict", stages="5"))
    strict = served.branch("strict")
    assert strict.parameters["cross_validation"]["grid"] == [0.001]
    assert "stage-5-fold-1" in ran(strict)
    assert not [name for name in ran(strict) if name[:7] in [f"stage-{n}" for n in range(1, 5)]]


def test_a_run_takes_the_waiting_process_or_a_fresh_one_if_that_has_died(served):
    def pids():
        return {pid for pid, _, _ in served.office.addresses()}

    first = served.waiting()
    served.finish(served.submit("select/under", branch="warm", stages="1"))
    assert first.pid in pids()
    served.office.until(lambda: not served.office.alive(first))
    second = served.waiting()
    second.kill()
    served.office.until(lambda: not second.is_running())
    served.finish(served.submit("select/under", branch="cold", stages="1"))
    assert second.pid not in pids()
    assert not ran(served.branch("cold"))
    assert served.waiting().pid not in (first.pid, second.pid)


def test_a_rerun_starts_from_the_form_in_a_browser(served, browse):
    with browse() as page:
        page.goto(served.url)
        page.locator("input[type=password]").fill(served.password)
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        form = f"/v2/deployments/deployment/{served.deployment('select/under')['id']}/run"
        page.goto(served.url + form)
        page.get_by_text("Stage 4 fits a triple only if").wait_for()
        page.get_by_role("textbox", name="stages").fill("1-5")
        page.get_by_role("spinbutton", name="triple_screen").fill("0.5")
        page.wait_for_timeout(500)
        with page.expect_response("**/create_flow_run") as answer:
            page.get_by_role("button", name="Submit").click()
        run = answer.value.json()["id"]
        assert not [
            url for url in page.requests if not url.startswith((served.url, "data:", "blob:"))
        ]
    served.finish(run)
    rerun, earlier = served.branch("person-undercoverage"), served.branch("earlier")
    changed = earlier.parameters["interactions"] | {"triple_screen": 0.5}
    assert rerun.parameters == earlier.parameters | {"interactions": changed}
    assert "stage-4-interactions" in ran(rerun)
    assert not {"stage-1-load", "stage-2-survey", "stage-3-main-effects"} & ran(rerun)


def test_a_marker_reaches_neither_the_terminal_nor_prefect(served, tmp_path):
    census = write_marked(tmp_path) / "census.csv"
    pd.read_csv(census).assign(x=lambda f: f["id"]).to_csv(census, index=False)
    data = SELECTION["data"] | {"linked": str(tmp_path / "linked.csv"), "census": str(census)}
    run = served.submit("select/select", parameters=SELECTION | {"data": data}, branch="marked")
    served.office.until(lambda: served.state(run)["type"] in ("COMPLETED", "FAILED", "CRASHED"))
    assert "`x` is not a finite number" in served.state(run)["message"]
    served.office.hear(served.process, "`x` is not a finite number")
    with closing(sqlite3.connect(served.home / "prefect.db", timeout=60)) as database:
        assert not leaks("\n".join([served.process.said(), *database.iterdump()]))
    (withheld,) = served.office.workspace.glob("withheld/*.csv")
    assert MARK in withheld.read_text()


def test_the_schedule_fires_and_makes_a_release(served):
    id = served.deployment("production/production")["id"]
    chosen = {"deployments": {"id": {"any_": [id]}}}

    def scheduled_soon():
        """A busy scheduler may not look before the moment has passed, so this may be repeated."""
        soon = time.time() + 7
        start = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(soon))
        once = {"rrule": f"DTSTART:{start}\nRRULE:FREQ=DAILY;COUNT=1"}
        change = {"schedules": [{"schedule": once, "slug": "nightly"}]}
        served.api.patch(f"/deployments/{id}", json=change).raise_for_status()
        time.sleep(max(0, soon - time.time()))
        return served.post("/flow_runs/filter", **chosen)

    (run,) = served.office.until(scheduled_soon)
    assert run["auto_scheduled"]
    served.finish(run["id"])
    release = served.branch("production")
    assert release.flow_run == run["id"]
    assert (release.folder / "imputation" / "imputed.parquet").is_file()


def servers_of(process):
    return [one for one in process.children() if "server_process" in str(one.cmdline())]


def test_a_command_shares_the_server_which_closes_its_run_if_it_is_killed(served):
    office, running = served.office, {"state": {"type": {"any_": ["RUNNING"]}}}
    with FileLock(Workspace.create(office.workspace).folder("locks") / "production"):
        command = office.start("fullcount", "production", "production.yaml")
        office.hear(command, "This one waits for it.")
        assert not servers_of(command)
        (run,) = served.post("/flow_runs/filter", flow_runs=running)
        command.kill()
        office.until(lambda: served.state(run["id"])["type"] == "CRASHED")


@pytest.mark.parametrize("source", ["variable", "file"])
def test_a_command_with_another_database_keeps_out(served, tmp_path, request, source):
    url, file = f"sqlite+aiosqlite:///{tmp_path}/other.db", served.office.folder / "prefect.toml"
    other = {"PREFECT_SERVER_DATABASE_CONNECTION_URL": url} if source == "variable" else {}
    if source == "file":
        file.write_text(f"server.database.connection_url = '{url}'")
        request.addfinalizer(file.unlink)
    served.office.run("fullcount", "select", "under.yaml", "--stages=1", "--branch=apart", **other)
    assert (tmp_path / "other.db").exists()
    assert served.api.get(f"/flow_runs/{served.branch('apart').flow_run}").status_code == 404


def test_ctrl_c_ends_the_server_the_worker_and_a_run_in_progress(served):
    office = served.office
    with FileLock(Workspace.create(office.workspace).folder("locks") / "production"):
        run = served.submit("production/production")
        office.hear(served.process, "This one waits for it.")
        earlier = len(served.process.said())  # Prefect prints the traceback of a run that fails
        family = served.process.children(recursive=True)
        assert len(family) >= 2
        os.killpg(served.process.pid, signal.SIGINT)
        assert served.process.wait(120) == 0, served.process.said()
        assert not [member for member in family if office.alive(member)]
    assert "Traceback" not in served.process.said()[earlier:]
    with closing(sqlite3.connect(served.home / "prefect.db")) as database:
        states = database.execute("select state_type from flow_run where id = ?", [run])
        assert states.fetchall() == [("CANCELLED",)]
    assert not office.beyond_loopback()


def test_commands_outlast_a_stopped_and_a_killed_serve_and_then_nothing_is_left(served):
    office, commands, shared = served.office, [], []
    with FileLock(Workspace.create(office.workspace).folder("locks") / "production"):
        for stop in (signal.SIGTERM, signal.SIGKILL):
            process = office.start("fullcount", "serve", "--port", served.port)
            office.hear(process, "Ready.")
            shared += servers_of(process)
            commands.append(command := office.start("fullcount", "production", "production.yaml"))
            office.hear(command, "This one waits for it.")
            process.send_signal(stop)
            assert process.wait(120) == (0 if stop == signal.SIGTERM else -stop), process.said()
            office.until(lambda: not list(served.home.glob("fullcount-" + "[0-9a-f]" * 8)))
            with pytest.raises(httpx.TransportError):
                served.get("/health")
            assert all(map(office.alive, shared)) and not servers_of(command)
    for command in commands:
        assert command.wait(120) == 0, command.said()
    office.until(lambda: not any(map(office.alive, shared)))
    with closing(sqlite3.connect(served.home / "prefect.db")) as database:
        runs = "select state_type from flow_run where name = 'production' order by created desc"
        assert database.execute(runs).fetchmany(2) == [("COMPLETED",)] * 2
