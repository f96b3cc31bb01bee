"""The one rule for codes that are probably one level spelt in two ways."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from fullcount.tables.disclosure import values_error

ALIKE = "has levels that differ only in letter case, spacing or punctuation"

# Signs and inner points stay: 65 is not 65+, and 1.1 is not 11.
_EVENED = (
    (r"[\p{Pd}\x{2212}]", "-"),
    (r"[\x{2018}\x{2019}`]", "'"),
    (r"\s+", " "),
    (r"[\p{Cc}\p{Cf}]", ""),
    (r" ?([^\pL\pN ]) ?", r"\1"),
    (r"(\pL)[-_](\pL)", r"\1 \2"),
    (r"([^.,;])[.,;]+$", r"\1"),
)


def _evened(codes: Iterable[str]) -> dict[str, str]:
    codes = list(codes)
    text = pa.array([normalize("NFKC", code).casefold() for code in codes], pa.string())
    for pattern, replacement in _EVENED:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return dict(zip(codes, text.to_pylist(), strict=True))


def lookalikes(codes: Collection[str], others: Collection[str] = ()) -> set[str]:
    """Return the codes that look like another of them, or like one of another file's `others`.

    `01` and `1` are two codes, unless each file has only one of them.
    """
    own, theirs = set(codes), set(others)
    even = _evened(own | theirs)
    uses = Counter(even.values())
    unmatched = {even[code].lstrip("0") for code in theirs - own}
    return {code for code in own if uses[even[code]] > 1} | {
        code for code in own - theirs if even[code].lstrip("0") in unmatched
    }


def refuse_lookalikes(
    where: str,
    column: str,
    rows: Mapping[str, int],
    fix: str,
    others: Collection[str] = (),
    *,
    declared: Collection[str] = (),
    threshold: int | None = None,
) -> None:
    """Stop at `lookalikes`. `rows` counts each code; the rest is as for `values_error`."""
    if alike := lookalikes(rows, others):
        cause = ALIKE
        if not lookalikes(alike):
            cause = (
                "has levels that the other data code differently, if only in letter case, "
                "spacing, punctuation or leading zeros,"
            )
        found = {code: rows[code] for code in alike}
        raise values_error(where, column, cause, fix, found, declared=declared, threshold=threshold)


def recode_or_declare(name: str) -> str:
    """The fix, in a command that has `variables`."""
    return (
        f"If they are one level, join them with `variables.{name}.recode`; if not, list them in "
        f"`variables.{name}.levels`."
    )
