"""Codes as text, spelt one way whatever type a file stored them in."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.arrays import Integers

NO_TEXT = pa.scalar(None, pa.string())

# How pandas, spreadsheets and R write a whole number or a truth value.
_RESPELT = r"^(-?(0|[1-9]\d*)[.,]00?|\d(\.\d+)?[eE]\+(0\d|1[0-5])|(?i:true|false))$"


def whole(values: Any) -> pa.Array:
    """Return an Arrow array from an array, a chunked array or a pandas column."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values, from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def split(values: Any) -> tuple[Integers, pa.Array]:
    """Return each row's position among the distinct values, and those values.

    All work on text is done on the distinct values. A missing row points at a null among them.
    """
    values = whole(values)
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    distinct, positions = values.dictionary, values.indices
    if positions.null_count:
        positions = positions.cast(pa.int32()).fill_null(len(distinct))
        distinct = pa.concat_arrays([distinct, pa.nulls(1, distinct.type)])
    return positions.to_numpy(), distinct


def as_text(values: Any) -> pa.Array:
    """Spell each value as a code: 1, 1.0 and "1.0" give "1", "01" stays, and a blank is null."""
    values = whole(values)
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_text(values.dictionary).take(values.indices)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return values.cast(pa.string())
    if pa.types.is_decimal(kind) and kind.scale <= 0:  # an identifier may outgrow a double
        return values.cast(pa.decimal256(76, 0)).cast(pa.string())
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = as_doubles(values)
        exact = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
        integers = pc.if_else(exact, numbers, 0.0).cast(pa.int64(), safe=False)
        return pc.if_else(exact, integers.cast(pa.string()), numbers.cast(pa.string()))
    if pa.types.is_timestamp(kind):
        values = pc.replace_substring_regex(values.cast(pa.string()), r"( 00:00:00)?\.0+$", "")
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    if pc.string_is_ascii(text).false_count:  # what looks the same is the same
        text = pc.replace_substring(pc.utf8_normalize(text, "NFC"), "\N{NO-BREAK SPACE}", " ")
    text = pc.if_else(pc.equal(text, ""), NO_TEXT, text)
    if pc.any(pc.ends_with(text, " 00:00:00")).as_py():
        text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")
    odd = pc.match_substring_regex(text, _RESPELT).fill_null(False)
    if not odd.true_count:
        return text
    plain = pc.replace_substring_regex(pc.ascii_lower(text.filter(odd)), r"[.,]0+$", "")
    if (powers := pc.match_substring(plain, "e+")).true_count:
        plain = pc.replace_with_mask(plain, powers, as_text(plain.filter(powers).cast("float64")))
    return pc.replace_with_mask(text, odd, plain)


def as_doubles(values: pa.Array) -> pa.Array:
    """Widen stored numbers to what their printed form means, with NaN as null."""
    if pa.types.is_float32(values.type) or pa.types.is_decimal(values.type):
        values = values.cast(pa.string())
    numbers = values.cast(pa.float64(), safe=False)
    return pc.if_else(pc.is_nan(numbers), None, numbers)


def as_codes(values: Any) -> pa.DictionaryArray:
    """Do as `as_text`, but give a dictionary array with no repeat or null in its dictionary."""
    positions, distinct = split(values)
    spelt = as_text(distinct).dictionary_encode()
    return pa.DictionaryArray.from_arrays(spelt.indices.take(positions), spelt.dictionary)


def spelling(labels: Iterable[str]) -> list[str]:
    """Spell labels from a parameter file as the same codes in a data file would be."""
    return [label or "" for label in as_text(pa.array(labels, pa.string())).to_pylist()]


def tally(values: Any) -> dict[str, int]:
    """Count the rows of each code. Missing values are left out."""
    positions, distinct = split(as_codes(values))
    rows = np.bincount(positions, minlength=len(distinct)).tolist()
    pairs = zip(distinct.to_pylist(), rows, strict=True)
    return {code: number for code, number in pairs if number and code is not None}
