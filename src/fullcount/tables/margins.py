"""Rows of totals inside a table of counts. They are refused, and never dropped."""

from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from fullcount.errors import DataError
from fullcount.tables.codes import as_codes
from fullcount.tables.reader import TOTAL, InputFile

_MARGIN = rf"(?i)\b({TOTAL}|subtotal|all|both sexes|overall)\b|^(?-i:_?T)$"
ROUNDING = 0.005


def refuse_margins(file: InputFile, count: str) -> None:
    """Refuse a table of counts that holds its own margins, even in a column that is not used.

    It takes both the label (a word for a total, or none) and the arithmetic: 50, 30 and 20 are
    ordinary counts, and `total` may be an ordinary level.
    """
    counts = np.nan_to_num(file.cells.numbers(file.table([count])[count], count, gaps=True))
    if np.isin(counts, (0, 1)).all():
        return
    for name in filter(None, file.columns):
        codes = None
        with suppress(DataError):  # a column that is needed is refused where it is read
            codes = as_codes(file.table([name])[name])
        if codes is None:
            continue
        words = pc.match_substring_regex(codes.dictionary, _MARGIN)
        if words.false_count < 2:  # T and F, or two classifiers, may well have equal counts
            continue
        named = words.take(codes.indices)
        # Subtotals and a grand total count everyone once more each.
        for marked, times, slack in ((named, (1, 2, 3), ROUNDING), (named.is_null(), (1,), 1e-9)):
            margins = counts[marked.fill_null(False).to_numpy(False)].sum()
            rest = counts.sum() - margins
            if margins and np.isclose(margins, rest * np.array(times), slack, 0).any():
                raise DataError(
                    f"{file.name}: column `{name}` marks rows of totals, whose `{count}` is the "
                    "sum of the other rows. Remove them, or everyone is counted twice."
                )
