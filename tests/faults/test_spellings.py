"""Labels that look the same are one level, whichever program saved them."""

import pandas as pd

from fullcount.tables.codes import spelling
from fullcount.tables.reader import InputFile


def test_accents_and_spaces_as_other_systems_store_them(tmp_path):
    plain = "Ynys M\N{LATIN SMALL LETTER O WITH CIRCUMFLEX}n"
    others = ["Ynys Mo\N{COMBINING CIRCUMFLEX ACCENT}n", plain.replace(" ", "\N{NO-BREAK SPACE}")]
    frame = pd.DataFrame({"area": [plain, *others, "Ynys Mon", None], "n": 1})
    frame.to_csv(file := tmp_path / "areas.csv", index=False)
    areas = InputFile(file).frame(["area"])["area"]
    assert areas.value_counts().to_dict() == {plain: 3, "Ynys Mon": 1}
    assert spelling(others) == [plain, plain]
