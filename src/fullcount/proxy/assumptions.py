"""The checks of augmentation's two assumptions, overall and by stratum.

Common attribute: respondents are many, and their associates come from every stratum. Effective
information: most reports are accurate.
"""

import numpy as np
import pandas as pd

from fullcount.accuracy.matrices import ratio
from fullcount.arrays import Flags
from fullcount.errors import DataError
from fullcount.params.augmentation import Plan
from fullcount.proxy.grading import Grader
from fullcount.proxy.sample import Sample
from fullcount.proxy.weighting import Calibrator
from fullcount.tables.disclosure import MAX_NAMED, counted, may_name


def strata_table(
    sample: Sample, grader: Grader, kept: Flags, margins: Calibrator, plan: Plan
) -> pd.DataFrame:
    """Count each stratum's rows after filtering. Refuse strata that cannot be weighted."""
    counts = {
        "direct": kept & ~sample.proxy,
        "proxy": kept & sample.proxy,
        "checked": grader.checked,
        "agreement": grader.agrees,
    }
    attribute, tables = plan.columns.attribute, []
    for margin in margins.margins:
        sums = {
            name: margin.sums(margins.sums(1.0 * rows)).astype(int) for name, rows in counts.items()
        }
        table = pd.DataFrame({"stratum": margin.labels, "population": margin.totals, **sums})
        rows = table.direct + table.proxy
        table["agreement"] = ratio(table.agreement, table.checked)
        unnamed = (table.proxy == 0) & (attribute not in margin.columns)
        wrong = (table.checked >= plan.minimum_records) & (table.agreement <= 0.5)
        table["status"] = np.select(
            [rows < plan.minimum_records, unnamed, wrong],
            ["thin", "no associates", "inaccurate"],
            "",
        )
        _refuse(
            table[(rows > 0) & (table.population == 0)],
            rows,
            "Rows of the sample lie in {} with no population count",
            "Add the counts, or code the files alike.",
            plan,
        )
        _refuse(
            table[(rows == 0) & (table.population > 0)],
            table.population,
            "No respondent or accepted report comes from {} of the population",
            "Weighting cannot speak for them. Merge them with others in "
            "`variables.<name>.collapse`, or lower `grading.threshold`.",
            plan,
        )
        tables.append(table[table.population > 0])
    return pd.concat(tables, ignore_index=True)


def assumptions(sample: Sample, grader: Grader, strata: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """A row for each assumption, with a `status` of holds, doubtful, fails or unverified."""
    respondents, least = len(sample.respondents), plan.minimum_records
    named = np.bincount(sample.reporter[sample.proxy], None, respondents)
    weak = int(strata.status.isin(["thin", "no associates"]).sum())
    wrong = int((strata.status == "inaccurate").sum())
    accepted = grader.checked & (grader.grades >= plan.grading.threshold)
    overall, among = (
        float(ratio(grader.agrees[r].sum(), r.sum())) for r in (grader.checked, accepted)
    )
    if accepted.sum() < least:
        accuracy = "unverified", f"Fewer than {least} accepted reports could be checked."
    else:
        slack = 2 * np.sqrt(among * (1 - among) / accepted.sum())
        sound = overall > 0.5 and not wrong and among + slack >= plan.grading.threshold
        accuracy = (
            "holds" if sound else "doubtful" if among > 0.5 else "fails",
            f"Of the reports that could be checked, {overall:.0%} agree in every answer with the "
            f"subject's own; of those accepted, {among:.0%}."
            + (f" In {wrong} of {len(strata)} strata at most half agree." if wrong else ""),
        )
    lines = [
        (
            "each respondent reports on one associate",
            "holds" if (named == 1).mean() >= 0.8 else "doubtful",
            f"{(named == 1).mean():.0%} of respondents made one report, {(named == 0).mean():.0%} "
            f"none and {(named > 1).mean():.0%} several.",
        ),
        (
            "common attribute",
            "doubtful" if weak else "holds",
            f"{weak} of {len(strata)} strata have under {least} rows or no associate.",
        ),
        ("effective information", *accuracy),
    ]
    return pd.DataFrame(lines, columns=["assumption", "status", "evidence"])


def _refuse(strata: pd.DataFrame, sizes: pd.Series, cause: str, fix: str, plan: Plan) -> None:
    if strata.empty:
        return
    threshold = plan.disclosure_threshold
    named = [s for at, s in strata.stratum.items() if may_name(sizes[at], False, threshold)]
    shown = f" ({'; '.join(named[:MAX_NAMED])})" if named else ""
    number = counted(1, "stratum") if len(strata) == 1 else f"{len(strata):,} strata"
    error = DataError(f"{cause.format(number)}{shown}. {fix}")
    error.details = strata
    raise error
