"""The parameters' JSON Schemas and reference page, made from their models.

`python -m fullcount.params.reference docs/parameters.md` writes the page.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fullcount.params.kinds import KINDS, model_of

_OPENING = """\
# Parameters

Every key of every parameter file. [The workspace](workspace.md#parameters) says how a file, `--set`
and `--from` combine. `fullcount check FILE` checks a file, and `fullcount schema KIND` prints its
JSON Schema for an editor.

This page is made from the models in `params/`, by
`python -m fullcount.params.reference docs/parameters.md`.
"""
_TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false"}
_LIMITS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to"}
_LIMITS["exclusiveMaximum"] = "below"


def json_schema(kind: str) -> dict[str, Any]:
    """Return the schema of a command's parameter file, as YAML editors read such a file."""
    schema = model_of(kind).model_json_schema()
    if "alternatives" in schema["properties"]:
        changes = {key: True for key in schema["properties"] if key != "alternatives"}
        schema["properties"]["alternatives"]["items"] = {
            "type": "object",
            "properties": {"name": {"type": "string"}, **changes},
            "required": ["name"],
            "additionalProperties": False,
        }
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {**draft, **_lenient(schema), "title": f"fullcount {kind}"}


def reference() -> str:
    """Return the reference page. A section that several commands share is described once."""
    lines, places = [_OPENING], dict[str, str]()
    for kind in KINDS:
        schema = model_of(kind).model_json_schema()
        places[schema["title"].removesuffix("File")] = f"fullcount {kind}"
        lines += [f"## fullcount {kind}\n", *_section(schema, "", kind, schema, places)]
    return "\n".join(lines)


def _lenient(node: Any) -> Any:
    """An editor reads the level `1` as a number, where fullcount takes it as text."""
    if isinstance(node, list):
        return [_lenient(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("type") == "string" and not {"enum", "const", "format"} & node.keys():
        return node | {"type": ["string", "number"]}
    return {key: item if key == "default" else _lenient(item) for key, item in node.items()}


def _section(
    section: dict[str, Any], prefix: str, kind: str, schema: dict[str, Any], places: dict[str, str]
) -> Iterator[str]:
    rows, later = [], []

    def describe(node: dict[str, Any], key: str) -> str:
        if name := node.get("$ref", "").rpartition("/")[2]:
            if name not in places:
                places[name] = f"{kind}: {key}"
                later.append((name, key))
            anchor = "".join(x for x in places[name].replace(" ", "-") if x.isalnum() or x in "-_")
            return f"[section](#{anchor.lower()})"
        if "anyOf" in node:
            kinds = [describe(one, key) for one in node["anyOf"] if one.get("type") != "null"]
            return ", or ".join(kinds)
        if words := node.get("enum") or ("const" in node and [node["const"]]):
            return ", ".join(f"`{word}`" for word in words)
        if "items" in node:
            return f"list of {describe(node['items'], f'{key}.N')}"
        if isinstance(inner := node.get("additionalProperties"), dict):
            return f"name: {describe(inner, f'{key}.NAME')}"
        limits = [f"{word} {node[limit]:,}" for limit, word in _LIMITS.items() if limit in node]
        plain = node.get("format") or _TYPES.get(node.get("type", ""), node.get("type", "any"))
        return " ".join([plain.replace("object", "section"), *limits])

    for name, node in section["properties"].items():
        inner = schema.get("$defs", {}).get(node.get("$ref", "").rpartition("/")[2], {})
        default = node.get("default")
        shown = "" if default in (None, [], {}) or inner else f"`{json.dumps(default)}`"
        if name in section.get("required", ()):
            shown = "required"
        meaning = node.get("description") or inner.get("description", "")
        cells = [f"`{name}`", describe(node, prefix + name), shown.replace('"', ""), meaning]
        rows.append("| " + " | ".join(_one_line(c).replace("|", "\\|") for c in cells) + " |")
    yield _one_line(section.get("description", "")) + "\n"
    yield "\n".join(["| Key | Takes | Default | Meaning |", "|---|---|---|---|", *rows, ""])
    for name, key in later:
        yield f"### {places[name]}\n"
        yield from _section(schema["$defs"][name], f"{key}.", kind, schema, places)


def _one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(), encoding="utf-8")
