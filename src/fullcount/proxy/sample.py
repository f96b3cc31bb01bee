"""Respondents and their reports, checked and stacked as one coded sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fullcount.accuracy.tallies import group_numbers, joint_codes
from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError
from fullcount.estimation.replicates import Bootstrap, design_bootstrap
from fullcount.params.augmentation import Plan
from fullcount.tables.cells import Cells
from fullcount.tables.codes import as_text
from fullcount.tables.disclosure import counted, gaps_error
from fullcount.tables.recipe import refuse_identifier
from fullcount.tables.survey import strata_of

DAMPING = 0.9
"""Enough to keep every stratum occupied. More would magnify a report's crossing the threshold."""
MOST_LEVELS = 200
ADDED = ("source", "reporter", "grade", "augmented_weight", "subsample")


@dataclass(frozen=True)
class ProxySurvey:
    """The inputs. `population` has a frame of counts for each margin."""

    respondents: pd.DataFrame
    reports: pd.DataFrame
    population: list[pd.DataFrame]
    benchmark: pd.DataFrame | None = None


@dataclass(frozen=True)
class Sample:
    """Rows are the respondents in order of identifier, then the reports in order of subject.

    `people` has the described columns and the attribute. For each row, `reporter` is the row of
    the respondent who spoke, `subject` numbers the person described, `own` is the row of that
    person's own answers or -1, and `start` is the weight before calibration.
    """

    respondents: pd.DataFrame
    reports: pd.DataFrame
    people: pd.DataFrame
    reporter: Integers
    subject: Integers
    own: Integers
    start: Floats
    in_census: Integers | None
    bootstrap: Bootstrap
    set_aside: int

    @property
    def proxy(self) -> Any:
        return np.arange(len(self.people)) >= len(self.respondents)

    def multipliers(self, replicate: int) -> Floats:
        """A report is resampled with its reporter."""
        return self.bootstrap.multipliers(replicate)[self.reporter]


def inherited(plan: Plan) -> list[str]:
    """The design columns, which a report takes from its reporter if it has none of its own."""
    design = plan.design
    named = [design.cluster, design.area, design.hard_to_count, *strata_of(design)]
    return list(dict.fromkeys(filter(None, named)))


def column(frame: pd.DataFrame, name: str, where: str) -> pd.Series:
    """Return a column that has no gap."""
    if name not in frame:
        raise DataError(f"The {where} have no column `{name}`. Add it, or correct its name.")
    if gaps := int(frame[name].isna().sum()):
        fix = (
            f"Fill the gaps or, for a category, give them a level with `variables.{name}.missing`."
        )
        raise gaps_error(f"The {where}", name, gaps, fix)
    return frame[name]


def assemble(survey: ProxySurvey, plan: Plan) -> Sample:
    """Link each report to its reporter and, where there is one, to its subject's own answers."""
    names, design, respondents = plan.columns, plan.design, survey.respondents
    own_cells, report_cells = Cells("The respondents"), Cells("The reports")
    if names.in_survey in respondents:
        respondents = respondents[
            own_cells.flags(respondents[names.in_survey], names.in_survey) > 0
        ]
    if respondents.empty or survey.reports.empty:
        raise DataError("There must be both respondents and reports, and one table has no rows.")
    respondents, reports, reporter, subject, own = _link(respondents, survey.reports, plan)
    size = len(respondents)

    for name in inherited(plan):
        if name == design.cluster or name not in reports:
            reports[name] = column(respondents, name, "respondents").array.take(reporter)
    start = np.ones(size)
    if design.weight:
        start = own_cells.weights(column(respondents, design.weight, "respondents"), design.weight)
    namers = np.ones(len(reports))
    if names.could_name:
        namers = report_cells.numbers(
            column(reports, names.could_name, "reports"), names.could_name
        )
        if few := int((namers < 1).sum()):
            raise DataError(
                f"The reports: column `{names.could_name}` is below 1 in {counted(few)}. Count "
                "the reporter among those who could have named the person."
            )

    people = {}
    for name in plan.described:
        both = column(respondents, name, "respondents"), column(reports, name, "reports")
        levels, codes = joint_codes(name, *both)
        if name in plan.answers and not 2 <= len(levels) <= MOST_LEVELS:
            raise DataError(
                f"The answer `{name}` has {len(levels):,} levels; it needs 2 to {MOST_LEVELS}."
            )
        refuse_identifier(f"Column `{name}`", len(levels), max(size, len(reports)))
        if name in plan.answers and not np.isin(*codes).any():
            raise DataError(
                f"In column `{name}` of the respondents and the reports, no level is shared. Code "
                f"the two alike, or use `variables.{name}.recode`."
            )
        people[name] = pd.Categorical.from_codes(np.concatenate(codes), levels)
    reachable = np.zeros(len(reports), np.int8)
    if names.attribute in reports:
        reachable = report_cells.flags(reports[names.attribute], names.attribute)  # type: ignore[assignment]
    people[names.attribute] = pd.Categorical.from_codes(
        np.r_[np.ones(size, int), reachable], ["0", "1"]
    )

    units = pd.DataFrame(
        {n: own_cells.codes(column(respondents, n, "respondents")) for n in inherited(plan)},
        index=range(size),
    ).assign(**{names.id: np.arange(size)})
    return Sample(
        respondents=respondents,
        reports=reports,
        people=pd.DataFrame(people),
        reporter=np.r_[np.arange(size), reporter],
        subject=subject,
        own=own,
        start=np.r_[start, start[reporter] / namers],
        in_census=_matches(respondents, reports, names.in_census),
        bootstrap=design_bootstrap(
            units,
            design.cluster or names.id,
            strata_of(design),
            design.hard_to_count,
            plan.seed,
            DAMPING,
        ),
        set_aside=len(survey.respondents) - size,
    )


def _link(respondents: pd.DataFrame, reports: pd.DataFrame, plan: Plan) -> tuple[Any, ...]:
    names = plan.columns

    def text(frame: pd.DataFrame, name: str, where: str) -> pd.Series:
        return column(as_text(column(frame, name, where)).to_pandas().to_frame(name), name, where)

    ids = text(respondents, names.id, "respondents")
    Cells("The respondents").unique(ids, names.id)
    order = ids.argsort().to_numpy()
    respondents = respondents.take(order).reset_index(drop=True)
    reporter = pd.Index(ids.take(order)).get_indexer(text(reports, names.reporter, "reports"))
    if unknown := int((reporter < 0).sum()):
        raise DataError(
            f"The reports: column `{names.reporter}` names no respondent in {counted(unknown)}. "
            f"Code it like `{names.id}`, or remove those reports."
        )
    keys = list(zip(names.key or [names.id], names.key or [names.subject], strict=True))
    parts = [
        pd.concat([text(respondents, mine, "respondents"), text(reports, theirs, "reports")])
        for mine, theirs in keys
    ]
    person, first = group_numbers([part.factorize(sort=True)[0] for part in parts], len(parts[0]))
    size = len(respondents)
    order = np.lexsort((reporter, person[size:]))
    reporter, person = reporter[order], np.r_[person[:size], person[size:][order]]
    own = np.where(first < size, first, -1)[person]
    faults = {
        "respondents share their key with another": own[:size] != np.arange(size),
        "reports describe their own reporter": own[size:] == reporter,
        "reports repeat a reporter and a subject": (np.diff(person[size:]) == 0)
        & (np.diff(reporter) == 0),
    }
    for fault, rows in faults.items():
        if rows.any():
            listed = ", ".join(f"`{theirs}`" for _, theirs in keys)
            raise DataError(f"By {listed}, {rows.sum():,} {fault}. Correct or remove them.")
    return respondents, reports.take(order).reset_index(drop=True), reporter, person, own


def _matches(respondents: pd.DataFrame, reports: pd.DataFrame, name: str | None) -> Integers | None:
    if name is None or (name not in respondents and name not in reports):
        return None
    files = {"respondents": respondents, "reports": reports}
    for where, frame in files.items():
        if name not in frame:
            raise DataError(
                f"The {where} have no column `{name}`, though the other file has. Link both to "
                "the census, or set `columns.in_census: null`."
            )
    return np.concatenate(
        [Cells(f"The {w}").flags(frame[name], name) for w, frame in files.items()]
    )
