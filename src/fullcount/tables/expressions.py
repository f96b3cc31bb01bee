"""What a rule's syntax tree says about its columns.

A CSV file has no types, so a file's own types must not matter. Each mention of a column is instead
read as its place in the rule asks: `age >= 16` reads numbers, and `area = '01'` reads text.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import duckdb

from fullcount.tables.codes import spelling

TEXT, NUMBER, FLAG, DATE = "text", "number", "flag", "date"
ISO_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"

Node = dict[str, Any]

_LITERALS = {"STRING": TEXT, "BOOLEAN": FLAG, "NULL_LITERAL": None}
_CHOICES = {"least": NUMBER, "greatest": NUMBER, "nullif": TEXT, "ifnull": TEXT}
_TYPES = {
    TEXT: "VARCHAR|TEXT|STRING",
    DATE: "DATE|TIMESTAMP.*|INTERVAL",
    NUMBER: "U?(TINY|SMALL|BIG|HUGE)?INT.*|DOUBLE|FLOAT|DECIMAL|NUMERIC|REAL",
    FLAG: "BOOL.*",
}


class Unsupported(Exception):
    """Something that does not work on one record at a time, or not the same way twice."""


@cache
def _functions() -> dict[str, list[tuple[list[str], str]]]:
    """The argument and result types of each function that depends on its arguments alone."""
    found: dict[str, list[tuple[list[str], str]]] = {"split_part": [(["VARCHAR"], "VARCHAR")]}
    with duckdb.connect() as connection:
        for name, arguments, result in connection.execute(
            "SELECT function_name, parameter_types, return_type FROM duckdb_functions() "
            "WHERE function_type = 'scalar' AND stability = 'CONSISTENT'"
        ).fetchall():
            found.setdefault(name, []).append((arguments, result))
    return found


def _kind_of_types(types: Sequence[str]) -> str | None:
    for kind, pattern in _TYPES.items():
        if any(re.fullmatch(pattern, name.upper()) for name in types):
            return kind
    return None


def _arguments(node: Node) -> list[Node]:
    return [argument["expression"] for argument in node["arguments"]]


def _choice(node: Node) -> tuple[list[Node], list[Node]] | None:
    """The conditions and the alternatives of an expression that picks one of several values."""
    name = node.get("function_name", "").lower()
    if node["class"] == "CASE":
        checks = node["case_checks"]
        results = [*(check["then_expr"] for check in checks), node["else_expr"]]
        return [check["when_expr"] for check in checks], results
    if node["type"] == "OPERATOR_COALESCE":
        return [], node["children"]
    if node["class"] == "FUNCTION" and name in (*_CHOICES, "if"):
        conditions = int(name == "if")
        return _arguments(node)[:conditions], _arguments(node)[conditions:]
    return None


def _kind(node: Node) -> str | None:
    """The kind of value that a node gives, unless only its surroundings can say."""
    if choice := _choice(node):
        return _shared(choice[1])
    match node["class"]:
        case "COLUMN_REF":
            return None
        case "CONSTANT":
            return _LITERALS.get(node["literal"]["kind"], NUMBER)
        case "CAST":
            return _kind_of_types([node["type_expr"]["type_name"]])
        case "FUNCTION" if node["function_name"] in ("+", "-"):
            return DATE if _shared(_arguments(node)) == DATE else NUMBER
        case "FUNCTION":
            overloads = _functions().get(node["function_name"].lower(), [])
            return _kind_of_types([result for _, result in overloads])
    return FLAG


def _shared(nodes: Sequence[Node]) -> str | None:
    kinds = [_kind(node) for node in nodes]
    return next((kind for kind in (DATE, NUMBER, FLAG, TEXT) if kind in kinds), None)


def _compared(node: Node) -> list[tuple[Node, str]]:
    sides = node.get("children") or [
        node[side] for side in ("left", "right", "input", "lower", "upper") if side in node
    ]
    ordering = bool(re.search("THAN|BETWEEN", node["type"]))
    kind = _shared(sides) or (NUMBER if ordering else TEXT)
    literals = [s["literal"] for s in sides if s.get("literal", {}).get("kind") == "STRING"]
    if kind == TEXT and literals and sides[0]["class"] != "FUNCTION":
        texts = [literal["text"] for literal in literals]
        if all(re.fullmatch(ISO_DATE, text) for text in texts):
            kind = DATE
        elif ordering and all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in texts):
            kind = NUMBER
        elif any(side["class"] == "COLUMN_REF" for side in sides):
            for literal, text in zip(literals, spelling(texts), strict=True):
                literal["text"] = text
    return [(side, kind) for side in sides]


def _called(node: Node) -> list[tuple[Node, str]]:
    name, arguments = node["function_name"].lower(), _arguments(node)
    if name not in _functions():
        raise Unsupported(f"`{name}`")
    if name == "age" and len(arguments) == 1:  # DuckDB lists it as consistent
        raise Unsupported("`age` with one date, which reads the clock")
    if name == "//":  # DuckDB does not round the quotient of two doubles
        inner = {"name": "", **node["arguments"][0], "expression": dict(node)}
        node |= {"function_name": "trunc", "is_operator": False, "arguments": [inner]}
        node["qualified_name"] = {**node["qualified_name"], "path": ["trunc"]}
    if name in ("+", "-", "*", "/", "//"):
        kind = DATE if name in "+-" and _kind(node) == DATE else NUMBER
        return [(argument, kind) for argument in arguments]
    return [
        (argument, _kind_of_types([t[at] for t, _ in _functions()[name] if len(t) > at]) or TEXT)
        for at, argument in enumerate(arguments)
    ]


def _children(node: Node, wanted: str | None) -> Sequence[tuple[Node, str | None]]:
    if choice := _choice(node):
        usual = _CHOICES.get(node.get("function_name", "").lower(), TEXT)
        kind = _shared(choice[1]) or (usual if usual == NUMBER else wanted)
        return [(child, FLAG) for child in choice[0]] + [(child, kind) for child in choice[1]]
    if node["class"] == "CONSTANT":
        return []
    if node["class"] == "CAST":
        return [(node["child"], TEXT if node["try_cast"] else _kind(node))]
    if node["class"] == "FUNCTION":
        return _called(node)
    if node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
        return [(child, FLAG) for child in node["children"]]
    if node["type"] in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
        return [(child, TEXT) for child in node["children"]]
    if node["type"].startswith("COMPARE_"):
        return _compared(node)
    raise Unsupported(f"a {node['class'].lower()} expression")


def type_columns(node: Node, wanted: str | None) -> dict[str, tuple[str, str]]:
    """Point each mention of a column at an alias, and return each alias's column and kind."""
    if node["class"] == "COLUMN_REF":
        column, kind = ".".join(node["column_names"]), wanted or TEXT
        # SQL ignores letter case, and two columns may differ in nothing else.
        node["column_names"] = [alias := f"{column.encode().hex()}_{kind}"]
        return {alias: (column, kind)}
    aliases: dict[str, tuple[str, str]] = {}
    for child, child_kind in _children(node, wanted):
        aliases |= type_columns(child, child_kind)
    return aliases
