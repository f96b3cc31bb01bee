"""Proxy reports in a coverage survey: match rates by source, and what the reported items add."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from fullcount.accuracy.matrices import ratio
from fullcount.accuracy.tallies import group_numbers, joint_codes
from fullcount.arrays import Flags, Floats
from fullcount.errors import ConvergenceError, SeparationError
from fullcount.params.augmentation import Plan
from fullcount.proxy.added import MOST_CELLS, PERMUTATIONS, Units
from fullcount.proxy.expansion import compare_fits
from fullcount.proxy.sample import Sample, column
from fullcount.seeds import stream


@dataclass(frozen=True)
class Coverage:
    """How proxies differ from respondents in matching the census.

    `match_rates` ends with the accepted proxies' rate less the direct one. `added_value` has R for
    each reported item among the accepted proxies, given the weighting strata. `fits` checks the
    random-intercept model of matching on source by EM; it is None without an area, or if that
    model has no finite estimate. `elsewhere` counts subjects outside their reporter's area.
    """

    match_rates: pd.DataFrame
    added_value: pd.DataFrame | None
    fits: pd.DataFrame | None
    elsewhere: int


def coverage(sample: Sample, kept: Flags, rejected: Flags, plan: Plan) -> Coverage | None:
    """Compare the sources, if the files are linked to the census."""
    if (matched := sample.in_census) is None:
        return None
    accepted = kept & sample.proxy
    sources = {"direct": kept & ~accepted, "proxy": accepted, "rejected proxy": rejected}
    members = np.array(list(sources.values())) * sample.start

    def rates(multipliers: Floats) -> Floats:
        found = ratio(members @ (multipliers * matched), members @ multipliers)
        return np.append(found, found[1] - found[0])

    replicates = np.array([rates(sample.multipliers(number)) for number in range(plan.replicates)])
    match_rates = pd.DataFrame(
        {
            "source": [*sources, "proxy less direct"],
            "records": [*(rows.sum() for rows in sources.values()), np.nan],
            "matched": [*(matched[rows].sum() for rows in sources.values()), np.nan],
            "match_rate": rates(np.ones(len(kept))),
            "standard_error": np.sqrt(sample.bootstrap.variance(replicates)),
        }
    )
    fits, elsewhere = None, 0
    if area := plan.design.area:
        both = (
            column(sample.respondents, area, "respondents"),
            column(sample.reports, area, "reports"),
        )
        areas = np.concatenate(joint_codes(area, *both)[1])
        elsewhere = int((areas != areas[sample.reporter])[kept].sum())
        frame = pd.DataFrame({"matched": matched, "proxy": accepted.astype(int), "area": areas})
        try:
            formula = "matched ~ C(proxy)" if accepted.any() else "matched ~ 1"
            fits = compare_fits(frame[kept], formula, None, "area", max_steps=1_000)
        except SeparationError, ConvergenceError:
            fits = None
    return Coverage(match_rates, _added_value(sample, accepted, plan), fits, elsewhere)


def _added_value(sample: Sample, rows: Flags, plan: Plan) -> pd.DataFrame | None:
    assert sample.in_census is not None
    matched, people, lines = sample.in_census[rows], sample.people[rows], []
    if len(np.unique(matched)) < 2:
        return None
    strata = [people[name].array.codes.astype(int) for name in plan.weighting.strata]
    band, first = group_numbers(strata, len(people))
    reports, household = sample.reports[rows[sample.proxy]], plan.design.household
    households = reports[household].factorize()[0] if household in reports else None
    if households is not None and (households < 0).any():
        households = None
    units = Units(band, matched, sample.start[rows], households)
    for name in dict.fromkeys([*plan.answers, *plan.grading.items]):
        levels, (codes,) = joint_codes(name, column(reports, name, "reports"))
        if len(first) * len(levels) <= MOST_CELLS:
            found = units.test(codes, PERMUTATIONS, stream(plan.seed, "permutations", name))
            lines.append({"variable": name, **asdict(found)})
    return pd.DataFrame(lines) if lines else None
