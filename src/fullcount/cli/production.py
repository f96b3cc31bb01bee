"""`fullcount production`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fullcount.cli import frame
from fullcount.errors import FullcountError, ParameterError
from fullcount.flows import server

Reproduce = Annotated[
    bool,
    Parameter(help="PARAMS is a release's manifest.json: make its results again, and compare."),
]


def production(
    file: frame.ParameterFile,
    /,
    *,
    reproduce: Reproduce = False,
    overrides: frame.Overrides = (),
    options: frame.Options = frame.DEFAULTS,
) -> frame.Answer:
    """Run the exercises, the estimate, the imputation and its accuracy, and release the results."""
    if reproduce and overrides:
        raise ParameterError("--reproduce changes no parameter. Leave out --set.")
    server.start()
    if reproduce:
        return _reproduce(file, options.workspace)
    from fullcount.params.production import read_production

    read_production(file, overrides)  # a fault shows before the slow imports
    from fullcount.flows.production import production

    done = production(file.absolute(), options.workspace, overrides=list(overrides))
    release, found = done.release, done.release.summary
    lines = [("Release", release.label + ("" if done.new else " stands: nothing has changed"))]
    if found["total"] is not None:
        error = f"standard error {found['standard_error']:,.0f}"
        lines.append(("Population", f"{found['total']:,.0f}, {error}"))
    if done.new and found["moved"]["total"] is not None:
        lines.append(("Change", f"{round(found['moved']['total']):+,} since {found['previous']}"))
    if found["method"]:
        lines.append(("Imputed by", found["method"]))
    lines += [("Warning", warning) for warning in done.warnings]
    lines += [("Folder", str(release.folder)), ("Report", str(release.report))]
    more = {"new": done.new, "folder": release.folder, "warnings": done.warnings}
    return frame.Answer(release.answer() | more, [f"{name:<11} {text}" for name, text in lines])


def _reproduce(manifest: Path, workspace: Path) -> frame.Answer:
    from fullcount.flows.reproduction import reproduce

    done = reproduce(manifest.absolute(), workspace)
    if done.different:
        raise FullcountError(
            f"These differ from the release's: {', '.join(done.different)}. Compare the branches "
            f"{', '.join(done.branches.values())} with it, and install the manifest's versions."
        )
    return frame.Answer(asdict(done), [f"All {len(done.compared)} tables are the release's own."])
