"""The augmented records, which `fullcount select` can take as its linked file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fullcount.arrays import Flags, Floats
from fullcount.errors import DataError
from fullcount.params.augmentation import Plan
from fullcount.proxy.sample import ADDED, Sample
from fullcount.tables.codes import as_text


def augmented_records(
    sample: Sample,
    kept: Flags,
    grades: Floats,
    weights: Floats,
    subsample: Floats | None,
    plan: Plan,
) -> pd.DataFrame:
    """Stack respondents and accepted reports on the respondents' columns.

    A proxy has its reporter's cluster, and its reporter's design weight over the number who could
    have named it. Linkage keys, which may be names, are left out.
    """
    names, design, respondents = plan.columns, plan.design, sample.respondents
    if clash := [name for name in ADDED if name in respondents]:
        raise DataError(
            f"The respondents have a column `{clash[0]}`, as the output does. Rename it."
        )
    reports = sample.reports[kept[sample.proxy]]
    made = pd.Series(sample.subject[kept & sample.proxy]).astype(str).radd("proxy-").array
    own = {names.id: made if names.key else reports[names.subject]}
    if design.household and design.household not in reports:
        own[design.household] = made
    if names.attribute in respondents:
        own[names.attribute] = sample.people[names.attribute][kept & sample.proxy].array
    reports = reports.assign(**own)

    def stacked(name: str) -> pd.Series:
        direct = respondents[name]
        proxy = (
            reports[name]
            if name in reports
            else pd.Series(None, reports.index, direct.dtype if direct.dtype.kind == "f" else "str")
        )
        if direct.dtype.kind in "iuf" and proxy.dtype.kind in "iuf":
            return pd.concat([direct, proxy], ignore_index=True)
        return pa.concat_arrays([as_text(direct), as_text(proxy)]).to_pandas()

    private = set(names.key) - {*plan.described, names.id}
    records = pd.DataFrame({name: stacked(name) for name in respondents if name not in private})
    added = {
        "source": np.where(sample.proxy, "proxy", "direct"),
        "reporter": as_text(respondents[names.id]).take(sample.reporter).to_pandas().array,
        "grade": grades,
        "augmented_weight": weights,
    }
    if design.weight:
        added[design.weight] = sample.start
    if subsample is not None:
        added["subsample"] = subsample > 0
    if sample.in_census is not None and names.in_census:
        added[names.in_census] = sample.in_census
    if sample.in_census is not None or names.in_survey in respondents:
        added[names.in_survey] = np.ones(len(kept), np.int8)
    return records.assign(**{name: values[kept] for name, values in added.items()})


def write_records(records: pd.DataFrame, folder: Path) -> Path:
    """Write the records as one Parquet file."""
    records.to_parquet(file := folder / "records.parquet", index=False)
    return file
