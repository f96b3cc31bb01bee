"""A selection's parameter file, which may list alternatives to its own parameters."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from fullcount.errors import ParameterError
from fullcount.params.loading import load_parameters, read_tree
from fullcount.params.selection import Selection

MAX_ALTERNATIVES = 50


class SelectionFile(Selection):
    """Select a coverage model and estimate a population."""

    alternatives: Annotated[list[dict[str, Any]], Field(max_length=MAX_ALTERNATIVES)] = []
    """Child branches to run and compare. Each has a `name`, and the parameters that it changes."""


def read_selection(
    file: Path,
    overrides: Sequence[str | Mapping[str, Any]] = (),
    base: Mapping[str, Any] | None = None,
) -> tuple[Selection, dict[str, Selection]]:
    """Return the file's own parameters and each alternative's, which win over the overrides."""

    def load(*changes: Mapping[str, Any]) -> tuple[Selection, list[dict[str, Any]]]:
        read = dict(load_parameters(SelectionFile, file, [*overrides, *changes], base))
        listed = read.pop("alternatives")
        return Selection(**read), listed

    parameters, listed = load()
    # Read again as typed, so that each value takes the type of the parameter that it changes.
    typed = read_tree(file).get("alternatives")
    if listed and not (isinstance(typed, list) and len(typed) == len(listed)):
        raise ParameterError(f"List the `alternatives` in {file}, and not with --set.")
    alternatives: dict[str, Selection] = {}
    for place, tree in enumerate(typed if listed and isinstance(typed, list) else ()):
        given, where = tree.pop("name", ""), f"{file}: alternative {place + 1}"
        name = str(getattr(given, "text", given))
        if not re.fullmatch(r"[\w=+-]([\w.=+-]*[\w=+-])?", name):
            raise ParameterError(f"{where} needs a `name` of letters, digits and `_ - . = +`.")
        if name.casefold() in {"trial", *map(str.casefold, alternatives)}:
            raise ParameterError(f"{where} is named `{name}`, which is taken. Use another name.")
        if "alternatives" in tree:
            raise ParameterError(f"{where} has `alternatives` of its own. List them all together.")
        try:
            alternatives[name] = load(tree)[0]
        except ParameterError as fault:
            causes = re.sub(rf"(?m)^(--set|{re.escape(str(file))}): ", "", str(fault))
            raise ParameterError(f"{where}, `{name}`: {causes}") from None
    return parameters, alternatives
