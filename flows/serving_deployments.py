"""What `fullcount serve` deploys: prefect.yaml's entries, and a form for each parameter file."""

import inspect
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from prefect.deployments.runner import RunnerDeployment
from prefect.flows import Flow, load_flow_from_entrypoint
from prefect.schedules import Schedule
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import ParameterSchema
from pydantic import BaseModel, TypeAdapter

from fullcount.errors import ParameterError
from fullcount.params.kinds import kind_of, read_any
from fullcount.workspace.folder import plain

# A wheel holds it beside `flows`, as the checkout does.
SHIPPED = Path(__file__).parent.resolve().parent / "prefect.yaml"

_log = logging.getLogger(__name__)


class Entry(BaseModel):
    """The part of a deployment in prefect.yaml that applies where there is no work pool."""

    name: str
    entrypoint: str
    description: str | None = None
    tags: list[str] = []
    parameters: dict[str, Any] = {}
    schedules: list[dict[str, Any]] = []


@dataclass
class Deployments:
    """The deployments of a served folder, whose runs keep their results in `workspace`."""

    folder: Path
    workspace: Path
    _listed: dict[tuple[str, str], Entry] = field(default_factory=dict)
    _seen: dict[Path, tuple[int, int]] = field(default_factory=dict)

    def listed(self) -> list[RunnerDeployment]:
        """Those of the folder's own prefect.yaml, or else of the one that comes with fullcount."""
        own = self.folder / SHIPPED.name
        file = own if own.is_file() and b"fullcount.flows." in own.read_bytes() else SHIPPED
        try:
            tree = yaml.safe_load(file.read_bytes())
            entries = TypeAdapter(list[Entry]).validate_python(tree["deployments"])
            self._listed = {(entry.entrypoint, entry.name): entry for entry in entries}
            return [self._deployment(entry) for entry in entries]
        except Exception as fault:
            raise ParameterError(
                f"{file} cannot be deployed. Correct it, or remove it to use fullcount's own.\n"
                f"{type(fault).__name__}: {fault}"
            ) from None

    def changed(self) -> list[RunnerDeployment]:
        """One for each parameter file, here or a folder down, that is new since the last call."""
        found = []
        for file in sorted([*self.folder.glob("*.y*ml"), *self.folder.glob("[!.]*/*.y*ml")]):
            try:
                stamp = (file.stat().st_mtime_ns, file.stat().st_size)
                if file.is_file() and file.name != SHIPPED.name and self._seen.get(file) != stamp:
                    self._seen[file] = stamp
                    if entry := self._filled_in(file):
                        found.append(self._deployment(entry))
            except OSError:
                continue
            except ParameterError as fault:
                _log.warning("%s fills in no form. %s", file.name, str(fault).splitlines()[0])
        return found

    def _filled_in(self, file: Path) -> Entry | None:
        if (command := kind_of(file)) == "simulate":
            return None
        parameters, _ = read_any(command, file)
        where = file.relative_to(self.folder)
        name = re.sub(r"[^\w.=+-]+", "-", where.with_suffix("").as_posix())
        entry = Entry(name=name, entrypoint=f"fullcount.flows.{command}.{command}")
        entry = self._listed.get((entry.entrypoint, name), entry)
        given: dict[str, Any] = {"parameters": plain(parameters)}
        if command == "production":
            given = {"file": str(file)}
        about = f"Filled in from `{where}`, and again whenever that file is saved."
        return entry.model_copy(
            update={"parameters": given | entry.parameters, "description": about}
        )

    def _deployment(self, entry: Entry) -> RunnerDeployment:
        flow: Flow[..., Any] = load_flow_from_entrypoint(
            entry.entrypoint, use_placeholder_flow=False
        )
        kept = {"workspace": str(self.workspace)}
        deployment = RunnerDeployment.from_flow(
            flow,
            entry.name,
            description=entry.description,
            tags=entry.tags,
            parameters=(kept if "workspace" in inspect.signature(flow.fn).parameters else {})
            | entry.parameters,
            schedules=TypeAdapter(list[Schedule]).validate_python(entry.schedules),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.entrypoint = entry.entrypoint
        _arrange(deployment._parameter_openapi_schema)
        return deployment


def _arrange(form: ParameterSchema) -> None:
    """Label each field with its key in a parameter file, and ask for the branch's name first."""
    for section in form.definitions.values():
        for place, (key, entry) in enumerate(section.get("properties", {}).items()):
            entry.update(title=key, position=place)
    order = sorted(form.properties, key=lambda key: key in ("parameters", "workspace"))
    for place, key in enumerate(order):
        form.properties[key]["position"] = place
