"""The setting that any command's parameters may have, as `runner: Runner = "threads"`."""

from typing import Annotated

from pydantic import AfterValidator, Field


def _check_runner(runner: str) -> str:
    if runner != "threads" and not runner.startswith(("tcp://", "tls://")):
        raise ValueError("give `threads`, or a Dask scheduler's address such as tcp://host:8786.")
    return runner


Runner = Annotated[
    str,
    AfterValidator(_check_runner),
    Field(description="Where parallel work runs: `threads`, or a Dask scheduler's address."),
]
