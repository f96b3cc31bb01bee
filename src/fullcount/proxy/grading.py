"""Grading reports by their predicted agreement with the subject's own answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fullcount.accuracy.tallies import group_numbers, joint_codes
from fullcount.arrays import Flags, Floats
from fullcount.errors import DataError, ParameterError
from fullcount.models.design import Design
from fullcount.models.layout import Layout
from fullcount.models.logistic import Fit, fit_logistic
from fullcount.models.rows import Rows
from fullcount.models.variables import categorical
from fullcount.params.augmentation import Plan
from fullcount.proxy.sample import MOST_LEVELS, Sample, column
from fullcount.seeds import stream
from fullcount.tables.cells import Cells
from fullcount.tables.codes import spelling, tally
from fullcount.tables.disclosure import counted


class Grader:
    """Grades over the sample's rows; a respondent's is 1.

    A report is `checked` if its subject also answered, and `agrees` if every answer is the same.
    `method` is "model", "score" or "none".
    """

    def __init__(self, sample: Sample, plan: Plan) -> None:
        self.proxy, grading = sample.proxy, plan.grading
        self.checked = self.proxy & (sample.own >= 0)
        answers = np.stack([sample.people[name].array.codes for name in plan.answers])
        self.agrees = self.checked & (answers == answers[:, sample.own]).all(0)
        self.grades = np.ones(len(self.proxy))
        scored = bool(grading.score or grading.scores)
        if self.checked.sum() >= plan.minimum_records and (grading.items or not scored):
            self.method = "model"
            self._model(sample, plan)
        elif scored or not grading.threshold:
            self.method = "score" if scored else "none"
            self.grades[self.proxy] = _scores(sample.reports, plan)
        else:
            raise ParameterError(
                f"Fewer than {plan.minimum_records} reports describe someone who also answered, "
                "too few to learn which are accurate. Give `grading.score` or `grading.scores`, "
                "or set `grading.threshold: 0` to accept every report."
            )
        order = np.lexsort((-self.grades, ~self.proxy, sample.subject))
        self.best: Flags = np.zeros(len(order), bool)
        self.best[order] = np.diff(sample.subject[order], prepend=-1) > 0
        self.best &= self.proxy

    def regrade(self, multipliers: Floats) -> Floats:
        """The grades in a bootstrap replicate: each moves as far as its fitted logit does."""
        if self.method != "model":
            return self.grades
        grades = self.grades.copy()
        moved = self._logits(multipliers, self._fit)[0] - self._fitted
        grades[self.proxy] = expit(logit(grades[self.proxy]) + moved[self._cell])
        return grades

    def _model(self, sample: Sample, plan: Plan) -> None:
        """Fit the items' main effects. A checked report is graded without its own fold."""
        items = {
            n: joint_codes(n, column(sample.reports, n, "reports")) for n in plan.grading.items
        }
        for name, (levels, _) in items.items():
            if len(levels) > MOST_LEVELS:
                raise DataError(
                    f"The grading item `{name}` has {len(levels):,} levels, and the limit is "
                    f"{MOST_LEVELS}. Group it."
                )
        self._cell, first = group_numbers([c[0] for _, c in items.values()], len(sample.reports))
        cells = pd.DataFrame({name: np.tile(c[0][first], 2) for name, (_, c) in items.items()})
        coded = {name: categorical(cells, name) for name in items}
        # Half a success and half a failure in each level keep every grade inside 0 to 1.
        widest = max((len(levels) for levels, _ in items.values()), default=1)
        self._rows = Rows(
            {name: variable for name, (variable, _) in coded.items()},
            {name: codes for name, (_, codes) in coded.items()},
            np.repeat([0.0, 1.0], len(first)),
            np.full(2 * len(first), 0.5 * widest / len(first)),
        )
        self._layout = Layout(self._rows.variables, [(name,) for name in items])
        self._fitted, self._fit = self._logits(np.ones(len(self.proxy)), None)
        self.grades[self.proxy] = expit(self._fitted[self._cell])
        clusters = sample.bootstrap.cluster
        folds = stream(plan.seed, "grading").permutation(clusters.max() + 1) % plan.grading.folds
        fold = folds[clusters[sample.reporter]]
        for number in range(plan.grading.folds):
            held = self.checked & (fold == number)
            logits = self._logits(1.0 * ~held, self._fit)[0]
            self.grades[held] = expit(logits[self._cell[held[self.proxy]]])

    def _logits(self, multipliers: Floats, start: Fit | None) -> tuple[Floats, Fit]:
        cells = len(self._rows) // 2
        place = self._cell + cells * self.agrees[self.proxy]
        counts = np.bincount(place, (multipliers * self.checked)[self.proxy], 2 * cells)
        design = Design(replace(self._rows, weights=self._rows.weights + counts), self._layout)
        fitted = fit_logistic(design, start)
        return design.predictor(fitted.beta)[:cells], fitted


def _scores(reports: pd.DataFrame, plan: Plan) -> Floats:
    cells, grading = Cells("The reports", threshold=plan.disclosure_threshold), plan.grading
    grades = np.ones(len(reports))
    if grading.score:
        grades = cells.numbers(column(reports, grading.score, "reports"), grading.score)
        if outside := int(((grades < 0) | (grades > 1)).sum()):
            raise DataError(
                f"The reports: column `{grading.score}` is outside 0 to 1 in {counted(outside)}. "
                "Give the chance that the report is right."
            )
    for name, scores in grading.scores.items():
        values = cells.codes(column(reports, name, "reports"))
        given = pd.Series(list(scores.values()), spelling(scores)).reindex(values.categories)
        found = given.to_numpy()[values.codes]
        if np.isnan(found).any():
            fix = f"Add it to `grading.scores.{name}`."
            raise cells.error(
                name, "has a level with no score", fix, tally(values[np.isnan(found)])
            )
        grades = grades * found
    return grades
