"""prefect.yaml on a server that fullcount did not start for it, with Prefect's own worker."""

import os

import pytest

from fullcount.workspace.branches import find_branch
from fullcount.workspace.folder import Workspace

pytestmark = pytest.mark.xdist_group("operations-cluster")


def test_deploy_all_gives_runs_whose_results_outlast_the_worker(
    office, cli, prefect_server, prefect_client
):
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    from fullcount.tasks import NO_TELEMETRY

    office.environment = prefect_server.environment | NO_TELEMETRY | office.environment
    (office.folder / "prefect.yaml").write_text(cli("serve", "--template").stdout)
    template = ProcessWorker.get_default_base_job_template()
    pool = WorkPoolCreate(name="fullcount", type="process", base_job_template=template)
    prefect_client.create_work_pool(pool)
    office.run("prefect", "--no-prompt", "deploy", "--all")
    deployed = {each.name: each for each in prefect_client.read_deployments()}
    assert {"select", "estimate", "impute", "accuracy", "augment", "demo"} <= deployed.keys()
    assert deployed["production"].schedules[0].schedule.cron == "0 2 * * *"
    assert (
        NO_TELEMETRY.items()
        <= {
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            **deployed["select"].job_variables["env"],
        }.items()
    )

    parameters = {
        "exercise": "person-undercoverage",
        "data": {"linked": "persons-linked.parquet"},
        "main_effects": {"forced": ["tenure"]},
    }
    run = prefect_client.create_flow_run_from_deployment(
        deployed["select"].id, parameters={"parameters": parameters, "stages": "1"}
    )
    worker = ["worker", "start", "--pool", "fullcount", "--install-policy", "never", "--run-once"]
    said = office.run("prefect", *worker)
    assert prefect_client.read_flow_run(run.id).state.is_completed(), said
    branch = find_branch(Workspace.open(office.workspace), "person-undercoverage")
    assert branch.flow_run == str(run.id)
    assert not office.beyond_loopback()


def test_serve_can_join_it_and_fill_in_the_forms(office, prefect_server, prefect_client):
    assert "Set PREFECT_API_URL" in office.run(
        "fullcount", "serve", "--join", status=2, PREFECT_API_URL=""
    )
    process = office.start("fullcount", "serve", "--join", **prefect_server.environment)
    office.hear(process, "Ready.")
    assert not [one for one in process.children() if "server_process" in str(one.cmdline())]
    form = prefect_client.read_deployment_by_name("impute/imputation").parameters["parameters"]
    assert form["data"]["register"] == str(office.folder / "register.parquet")
    process.terminate()
    assert process.wait(60) == 0 or os.name != "posix"
