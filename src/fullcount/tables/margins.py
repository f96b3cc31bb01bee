"""Rows of totals inside a table of counts. They are refused, and never dropped."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.errors import DataError
from fullcount.tables.codes import as_codes, spelling
from fullcount.tables.reader import TOTAL, InputFile, folded

_MARGIN = rf"(?i)\b({TOTAL}|subtotal|all|both sexes|overall)\b|^(?-i:_?T)$"
_ORDINARY = r"(?i)\b(at all|all other|lump.sum)"
ROUNDING = 0.005


def refuse_margins(
    file: InputFile,
    count: str,
    declared: Mapping[str, Collection[str] | None] | None = None,
    apart: str | None = None,
) -> None:
    """Refuse a table of counts that holds its own margins, even in a column that is not used.

    It takes both the label (a word for a total, or none) and the arithmetic: 50, 30 and 20 are
    ordinary counts, and `total` may be an ordinary level. A level that is `declared` for its
    column is no margin, and nothing is ever summed over the column `apart`.
    """
    levels = {folded(name): spelling(listed or ()) for name, listed in (declared or {}).items()}
    counts = np.nan_to_num(file.cells.numbers(file.table([count])[count], count, gaps=True))
    if np.isin(counts, (0, 1)).all():
        return
    for name in filter(None, file.columns):
        codes = None
        with suppress(DataError):  # a column that is needed is refused where it is read
            codes = as_codes(file.table([name])[name])
        if codes is None or folded(name) == folded(apart or ""):
            continue
        labels, real = codes.dictionary, pa.array(levels.get(folded(name), []), pa.string())
        words = pc.match_substring_regex(pc.replace_substring_regex(labels, _ORDINARY, ""), _MARGIN)
        words = pc.and_not(words, pc.is_in(labels, real))
        if words.false_count < 2:  # T and F, or two classifiers, may well have equal counts
            continue
        named = words.take(codes.indices)
        # Subtotals and a grand total count everyone once more each.
        kinds = [(named, [1, 2, 3], ROUNDING)]
        if 2 * named.null_count < len(named):  # a margin has fewer rows than it sums
            kinds.append((named.is_null(), [1], 1e-9))
        for marked, times, slack in kinds:
            margins = counts[marked.fill_null(False).to_numpy(False)].sum()
            rest = counts.sum() - margins
            if margins and np.isclose(margins, rest * np.array(times), slack, 0).any():
                raise DataError(
                    f"{file.name}: column `{name}` marks rows of totals, whose `{count}` is the "
                    "sum of the other rows. Remove them, or everyone is counted twice. If they "
                    "are an ordinary level, declare it or give it another name."
                )
