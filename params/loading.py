"""Parameter files, `--set` and `--from`, with errors that name the file, key, cause and fix.

YAML would read the codes `01` and `NO` as 1 and false. So a value stays the text that was typed
until the parameter's own type says what it is.
"""

import difflib
import os
import re
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fullcount.errors import ParameterError

MAX_FILE_BYTES = 2**20
MAX_VALUES = 200_000
MAX_FAULTS_SHOWN = 10

Key = tuple[str | int, ...]

_DEFAULT = object()
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class _Unquoted:
    text: str


def load_parameters[Model: BaseModel](
    model: type[Model],
    file: Path | None,
    overrides: Sequence[str | Mapping[str, Any]] = (),
    base: Mapping[str, Any] | None = None,
) -> Model:
    """Lay `file` over `base` (a parent branch's parameters), then each override over that.

    An override is `dotted.key=value` or a nested mapping. Sections merge key by key, a list
    replaces a list, and `null` restores the default.
    """
    here = Path.cwd()
    home = here if file is None else file.absolute().parent
    layers: list[tuple[str, Any, list[Path]]] = [("the parent branch", base or {}, [here])]
    if file is not None:
        layers.append((str(file), read_tree(file), [home]))
    for override in overrides:
        tree = _assignment(override) if isinstance(override, str) else override
        layers.append(("--set", tree, [home, here]))

    merged: dict[str, Any] = {}
    known: dict[Key, list[str]] = {}
    shaped = [(source, _shape(tree, model, (), homes, known)) for source, tree, homes in layers]
    for _, tree in shaped:
        merged = _merge(merged, tree)
    try:
        return model.model_validate(merged)
    except ValidationError as invalid:
        faults = _faults(invalid.errors(), merged, known)
    lines = []
    for key, fault in list(faults.items())[:MAX_FAULTS_SHOWN]:
        sources = [source for source, tree in shaped if key and _within(key, tree) == key]
        where = f"`{'.'.join(map(str, key))}` " if key else ""
        lines.append(f"{sources[-1] if sources else file or 'parameters'}: {where}{fault}")
    if len(faults) > len(lines):
        lines.append(f"There are {len(faults) - len(lines)} more faults.")
    raise ParameterError("\n".join(lines))


def read_tree(file: Path) -> dict[str, Any]:
    """A parameter file's keys and values, before any type has been applied."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as fault:
        raise ParameterError(
            f"{file} cannot be read: {fault.strerror}. Give the path of a parameter file."
        ) from None
    if len(content) > MAX_FILE_BYTES:
        raise ParameterError(
            f"{file} is over {MAX_FILE_BYTES // 2**20} MiB, the limit for a parameter file. "
            "Give the YAML file of parameters, which names the data."
        )
    tree = _parse(content, str(file))
    if tree == _Unquoted(""):
        return {}
    if not isinstance(tree, dict):
        raise ParameterError(f"{file} is not a parameter file. Write it as `key: value` lines.")
    return tree


def _assignment(override: str) -> Any:
    dotted, equals, value = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise ParameterError(f"--set {override}: write it as --set dotted.key=value.")
    tree = _parse(value, f"--set {dotted}")
    for key in reversed(keys):
        tree = {key: tree}
    return tree


def _parse(content: bytes | str, source: str) -> Any:
    values = count()

    def build(node: yaml.Node) -> Any:
        line = f"{source}, line {node.start_mark.line + 1}"
        if next(values) > MAX_VALUES:
            raise ParameterError(f"{source} expands to over {MAX_VALUES:,} values. Use fewer.")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _Unquoted(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        mapping = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ParameterError(f"{line}: a key must be a single name. Put it in quotes.")
            if key.value in mapping:
                raise ParameterError(
                    f"{source}, line {key.start_mark.line + 1}: `{key.value}` is given twice. "
                    "Keep one, or join the two."
                )
            mapping[key.value] = build(item)
        return mapping

    try:
        root = yaml.compose(content, yaml.BaseLoader)
        return _Unquoted("") if root is None else build(root)
    except yaml.MarkedYAMLError as fault:
        line = f", line {fault.problem_mark.line + 1}" if fault.problem_mark else ""
        raise ParameterError(
            f"{source}{line} is not valid YAML: {fault.problem}. Indent with spaces, close each "
            "bracket, and put quotes round a value that holds `: ` or starts with a symbol."
        ) from None
    except yaml.YAMLError:
        raise ParameterError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ParameterError(f"{source} is nested too deeply, or refers to itself.") from None


def _choices(kind: Any) -> Iterator[Any]:
    """Yield the members of a union, without their constraints."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        yield from _choices(parts[0])
    elif origin in (typing.Union, types.UnionType):
        for part in parts:
            yield from _choices(part)
    else:
        yield kind


def _shape(value: Any, kind: Any, key: Key, homes: list[Path], known: dict[Key, list[str]]) -> Any:
    """Read `value` as the type `kind` asks, and note in `known` each section's keys."""
    choices = list(_choices(kind))
    parts = {typing.get_origin(choice): typing.get_args(choice) for choice in choices}
    if isinstance(value, Mapping):
        kinds: dict[str, Any] = {}
        other = (parts.get(dict) or (str, Any))[1]
        for choice in choices:
            if isinstance(choice, type) and issubclass(choice, BaseModel):
                kinds |= {f.alias or name: f.annotation for name, f in choice.model_fields.items()}
        known[key] = list(kinds)
        return {
            name: _shape(item, kinds.get(name, other), (*key, name), homes, known)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        listed = parts.get(list) or parts.get(tuple) or (Any,)
        listed = tuple(part for part in listed if part is not Ellipsis)
        return [
            _shape(item, listed[min(place, len(listed) - 1)], (*key, place), homes, known)
            for place, item in enumerate(value)
        ]
    if isinstance(value, _Unquoted):
        # In a list or a mapping of codes, even `NULL` is a code.
        is_code = choices == [str] and value.text and key[-1] not in known.get(key[:-1], ())
        is_word = value.text in parts.get(typing.Literal, ())
        value = value.text if is_code or is_word else _typed(value.text, choices)
    if value is None and types.NoneType not in choices and not isinstance(key[-1], int):
        return _DEFAULT
    if Path in choices and isinstance(value, str | Path):
        return _locate(Path(value), homes, key)
    return value


def _typed(text: str, choices: list[Any]) -> Any:
    wants_text = str in choices or Path in choices
    if text in _NULLS:
        return None
    if text.lower() in _BOOLEANS and (bool in choices or Any in choices):
        return _BOOLEANS[text.lower()]
    if not wants_text or int in choices or float in choices:
        if re.fullmatch(r"[-+]?\d{1,100}", text):
            return int(text)
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
            return float(text)
    return text


def _locate(path: Path, homes: list[Path], key: Key) -> Path:
    """A path in `--set` may start from the parameter file or from the current folder."""
    places = list(dict.fromkeys(home / os.path.expanduser(path) for home in homes))  # noqa: PTH111
    found = [place for place in places if os.path.exists(place)]  # noqa: PTH110
    if len(found) > 1 and not found[0].samefile(found[1]):
        raise ParameterError(
            f"--set {'.'.join(map(str, key))}: {path} could be {found[0]} or {found[1]}. "
            "Give the full path."
        )
    return (found or places)[0]


def _merge(lower: Any, upper: Any) -> Any:
    if isinstance(upper, list):
        return [_merge(None, item) for item in upper]
    if not isinstance(upper, dict):
        return upper
    merged = dict(lower) if isinstance(lower, dict) else {}
    for key, item in upper.items():
        if item is _DEFAULT:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), item)
    return merged


def _within(location: Key, tree: Any) -> Key:
    """Return the steps of `location` that are in `tree`. Pydantic adds names of types."""
    key: list[str | int] = []
    for step in location:
        steps = range(len(tree)) if isinstance(tree, list) else tree
        if isinstance(tree, dict | list) and step in steps:
            key.append(step)
            tree = tree[typing.cast(Any, step)]
    return tuple(key)


def _faults(errors: list[ErrorDetails], tree: Any, known: dict[Key, list[str]]) -> dict[Key, str]:
    """Word each fault. Of a union's complaints, keep those about the form that was meant."""
    grouped: dict[Key, list[ErrorDetails]] = {}
    for error in errors:
        key = _within(error["loc"], tree)
        if error["type"] == "missing":
            key = (*_within(error["loc"][:-1], tree), error["loc"][-1])
        grouped.setdefault(key, []).append(error)
    inner = {key[:length] for key in grouped for length in range(len(key))}
    faults = {key: _word(key, group, known) for key, group in grouped.items() if key not in inner}
    return dict(sorted(faults.items(), key=lambda pair: "missing" in pair[1]))


def _word(key: Key, errors: list[ErrorDetails], known: dict[Key, list[str]]) -> str:
    errors = [error for error in errors if error["type"] != "model_type"] or errors
    kind, given = errors[0]["type"], errors[0]["input"]
    if kind == "missing":
        return "is missing. Add it."
    if kind == "extra_forbidden":
        names = known.get(key[:-1], [])
        return "is not a parameter. " + (
            _suggest(key[-1], names) or f"The parameters here are: {', '.join(names)}."
        )
    if kind in ("value_error", "assertion_error"):
        return ("is wrong: " if key else "") + errors[0]["msg"].partition(", ")[2]
    forms = {
        "model_type": "should be a section of `key: value` lines",
        "dict_type": "should be a section of `key: value` lines",
        "list_type": "should be a list, such as [a, b]",
        "path_type": "should be the path of a file",
    }
    wants = [forms.get(e["type"], re.sub(r"^\w+ (?=should)", "", e["msg"])) for e in errors]
    fault = ", or ".join(dict.fromkeys(wants))
    if not isinstance(given, dict | list):
        fault += f", but is {repr(given)[:60]}"
    words = re.findall("'([^']*)'", errors[0]["msg"]) if kind == "literal_error" else []
    return f"{fault}. {_suggest(given, words)}".strip()


def _suggest(given: object, names: list[str]) -> str:
    close = difflib.get_close_matches(str(given).lower(), names, 1)
    return f"Did you mean `{close[0]}`?" if close else ""
