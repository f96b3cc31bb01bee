"""`fullcount schema`."""

import json
from typing import Annotated

from cyclopts import Parameter

from fullcount.cli.frame import DEFAULTS, Answer, Options


def schema(
    kind: Annotated[str, Parameter(help="The command, such as select or impute.")] = "select",
    /,
    *,
    options: Options = DEFAULTS,
) -> Answer:
    """Print the JSON Schema of a command's parameter file, for an editor."""
    from fullcount.params.reference import json_schema

    found = json_schema(kind)
    return Answer(found, [json.dumps(found, indent=2)])
