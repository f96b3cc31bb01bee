"""The simulated variables. Records are columns of codes until they are labelled for a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fullcount.arrays import Flags, Integers

Records = dict[str, NDArray[Any]]

_AGE_BANDS = (*(f"{age}-{age + 4}" for age in range(5, 85, 5)), "85+")

LEVELS = {
    "accommodation": ("detached", "semi-detached", "terraced", "flat", "converted flat"),
    "age_sex": ("0-4", *(f"{sex} {band}" for sex in ("female", "male") for band in _AGE_BANDS)),
    "activity": ("employed", "self-employed", "unemployed", "retired", "inactive"),
    "ethnicity": ("white British", "other white", "mixed", "Asian", "black", "other"),
    "household_size": ("1", "2", "3", "4", "5+"),
    "marital_status": ("single", "married", "divorced", "widowed"),
    "tenure": ("owned", "mortgaged", "social rent", "private rent"),
    "htc": ("1", "2", "3", "4", "5"),
    "born_uk": ("yes", "no"),
    "student": ("no", "yes"),
    "address_year_ago": ("same", "elsewhere in UK", "abroad"),
    "region": (
        *("Capital", "North", "South", "East", "West", "Midlands"),
        *("North East", "North West", "South East", "South West"),
    ),
    "settlement": ("rural", "urban"),
    "health": ("good", "fair", "bad"),
    "birth_quarter": ("Q1", "Q2", "Q3", "Q4"),
    "sex": ("female", "male"),
    "age_group": ("under 35", "35-49", "50-64", "65+"),
    "establishment_type": ("care home", "student hall", "hostel"),
}
SOCIAL_RENT = LEVELS["tenure"].index("social rent")

# Places are numbered from 0, and labelled from 1 after a prefix.
_NUMBERED = {
    "local_authority": ("LA", 3),
    "output_area": ("OA", 7),
    "census_output_area": ("OA", 7),
}


def age_codes(age: Integers, sex: Integers) -> Records:
    """Return the variables that follow from age in years and sex."""
    band = np.minimum(age // 5, len(_AGE_BANDS))
    return {
        "sex": sex.astype(np.int8),
        "age_sex": np.where(band == 0, 0, band + len(_AGE_BANDS) * sex).astype(np.int8),
        "age_group": np.clip((age - 20) // 15, 0, 3).astype(np.int8),
    }


def take(records: Records, rows: Flags | Integers) -> Records:
    """Return some of the records."""
    positions = np.flatnonzero(rows) if rows.dtype == bool else rows
    return {name: values[positions] for name, values in records.items()}


def labelled(records: Records, columns: Sequence[str]) -> pa.Table:
    """Return the named columns with labels in place of codes, and flags as 0 and 1."""
    return pa.table({name: _labels(name, records[name]) for name in columns})


def _labels(name: str, values: NDArray[Any]) -> pa.Array:
    if name in LEVELS:
        return pa.DictionaryArray.from_arrays(values.astype(np.int8), pa.array(LEVELS[name]))
    if name in _NUMBERED:
        prefix, digits = _NUMBERED[name]
        places = pa.array(values + 1).dictionary_encode()
        numbers = pc.utf8_lpad(places.dictionary.cast(pa.string()), digits, "0")
        labels = pc.binary_join_element_wise(prefix, numbers, "")
        return pa.DictionaryArray.from_arrays(places.indices, labels)
    return pa.array(values.astype(np.int8) if values.dtype == bool else values)
