"""Guessed roles as a commented parameter file. It holds column names, and no record's value."""

import json
import re
from collections.abc import Mapping
from typing import Any

from fullcount.tables.guessing import Guess

_DESIGN = {
    "cluster": "the sampled unit, on which the errors rest",
    "area": "gets a random intercept",
    "hard_to_count": "always a main effect",
    "weight": "the design weight",
    "household": "households tend to be missed whole",
}
_DATA = {
    "in_census": "1 if correctly in the census",
    "in_survey": "1 if in the survey",
    "outcome": "the 0/1 column to model; for overcoverage, 1 must mean correct",
    "id": "checked for repeats",
}


def unsettled(guess: Guess) -> list[str]:
    """The keys that must be filled in before the file can run."""
    flags = () if "outcome" in guess.data else ("in_census", "in_survey")
    outcome = [f"data.{key}" for key in flags if key not in guess.data]
    predictors = guess.forced or guess.candidates or guess.design.get("hard_to_count")
    return outcome + ([] if predictors else ["main_effects.forced"])


def parameter_file(
    guess: Guess, files: Mapping[str, str], format: Mapping[str, Any], schema: str
) -> str:
    """Return the file's text. `files` has the paths of `linked` and perhaps `census`."""
    lines = [
        f"# yaml-language-server: $schema={schema}",
        "# Read each GUESS, made from a column's name or shape. Then: fullcount check THIS_FILE",
        "",
        _line(0, "exercise", guess.exercise, "GUESS"),
        "data:",
    ]
    for key, path in files.items():
        lines.append(_line(1, key, path))
        lines += [f"  {key}_format: {json.dumps(format)}"] if format else []
    if "census" not in files:
        lines.append(_unset("census", "FILE", "without it there are no totals"))
    for key, meaning in _DATA.items():
        if key in guess.data:
            lines.append(_line(1, key, guess.data[key], f"GUESS: {meaning}"))
        elif f"data.{key}" in unsettled(guess):
            lines.append(_line(1, key, "FILL_IN", f"the column that is {meaning}"))
    if "data.in_survey" in unsettled(guess):
        lines.append(
            "  # If every row is a respondent, use `exercise: custom` and `outcome` instead."
        )
    lines.append(_unset("filter", "age >= 16", "who is in the population, as SQL"))
    lines.append("design:" if guess.design else "# design:")
    for key, meaning in _DESIGN.items():
        if key in guess.design:
            lines.append(_line(1, key, guess.design[key], f"GUESS: {meaning}"))
        elif (key, guess.exercise) != ("household", "household-undercoverage"):
            lines.append(_unset(key, "COLUMN", meaning))
    lines += [
        "main_effects:",
        "  # GUESS: the key variables, which are in every model.",
        _line(1, "forced", guess.forced),
        "  # GUESS: in the model if they earn it.",
        _line(1, "candidates", guess.candidates),
        "  # GUESS: numbers. Every other variable is categorical.",
        _line(1, "continuous", guess.continuous),
        _line(1, "rare_levels", "merge", "merge a level with one outcome only, and say so"),
        *(f"  # Left out: {_plain(name)}, since {why}." for name, why in guess.left_out.items()),
        "# Where levels have an order, say so, and only neighbours will be merged.",
        "variables:" if guess.gaps else "# variables:",
        *(
            f"  {_plain(name)}: {{missing: not stated}}  # GUESS: its gaps are a level of their own"
            for name in guess.gaps
        ),
        "  # COLUMN: {ordered: true, levels: [low, middle, high]}",
        "# One table of totals for each list of columns.",
        f"domains: [{_plain([guess.design['area']]) if 'area' in guess.design else ''}]",
    ]
    return "\n".join(lines) + "\n"


def _line(depth: int, key: str, value: str | list[str], comment: str = "") -> str:
    text = f"{'  ' * depth}{key}: {_plain(value)}"
    if isinstance(value, list) and len(text) > 100:
        return "\n".join([f"  {key}:", *(f"    - {_plain(x)}" for x in value)])
    return f"{text:<38}  # {comment}" if comment else text


def _unset(key: str, value: str, comment: str) -> str:
    return f"{f'  # {key}: {value}':<38}  # {comment}"


def _plain(value: str | list[str]) -> str:
    """Quote whatever YAML could read as anything but this text."""
    if isinstance(value, list):
        return f"[{', '.join(map(_plain, value))}]"
    word = re.fullmatch(r"(?i)null|true|false|yes|no|on|off", value)
    if re.fullmatch(r"([^\W\d]|\.*/)[\w./-]*", value) and not word:
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
