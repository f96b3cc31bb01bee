"""`fullcount serve`."""

import os
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from fullcount.cli import frame
from fullcount.flows import server, serving

Port = Annotated[
    int,
    Parameter(
        help="The port on 127.0.0.1. 0 takes any that is free.",
        validator=validators.Number(gte=0, lte=65535),
    ),
]
Runs = Annotated[
    int, Parameter(help="The most runs at one time.", validator=validators.Number(gte=1))
]
Join = Annotated[bool, Parameter(help="Start no server: work for the one in PREFECT_API_URL.")]
Template = Annotated[bool, Parameter(help="Print prefect.yaml, to keep and edit, and stop.")]


def serve(
    *,
    port: Port = 4200,
    runs: Runs = 2,
    join: Join = False,
    template: Template = False,
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Start Prefect's server, its UI and a worker, with a form for each parameter file here."""
    if template:
        from fullcount.flows.serving_deployments import SHIPPED

        text = SHIPPED.read_text(encoding="utf-8")
        return frame.Answer({"template": text}, text.splitlines())
    served: dict[str, Any] = {"workspace": options.workspace}

    def ready(api: str, deployments: list[str]) -> None:
        served.update(api=api, deployments=deployments)
        lines = [("Server", api)] if join else [("UI", api.removesuffix("/api")), _password()]
        lines += [("Folder", str(Path.cwd())), ("Workspace", str(options.workspace.absolute()))]
        lines += [("" if place else "Deployments", name) for place, name in enumerate(deployments)]
        print(*(f"{label:<12} {text}" for label, text in lines), sep="\n")
        print("Ready. Ctrl-C stops it.", flush=True)

    serving.serve(None if join else port, options.workspace, runs, ready)
    return frame.Answer(served, ["Stopped."])


def _password() -> tuple[str, str]:
    if os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        return "Password", "the value of PREFECT_SERVER_API_AUTH_STRING"
    return "Password", f"the line in {server.prefect_home() / 'fullcount-password'}"
