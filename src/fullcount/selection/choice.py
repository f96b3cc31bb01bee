"""Stage 5's end: the best settings rerun on all the data, and the model that is chosen."""

from dataclasses import dataclass

import pandas as pd

from fullcount.errors import DataError
from fullcount.models.model import Model, NotEstimableError
from fullcount.models.regression import path_table
from fullcount.models.terms import name_of
from fullcount.params.search import Checks, CrossValidation
from fullcount.selection.candidates import terms_among
from fullcount.selection.cross_validation import Fold, compare_settings
from fullcount.selection.extrapolation import extrapolated
from fullcount.selection.interactions import ScreenedInteractions
from fullcount.selection.main_effects import ChosenEffects
from fullcount.selection.sample import code_survey
from fullcount.selection.selector import BASELINE, Selector, settings_of
from fullcount.tables.prepared import Census, Survey
from fullcount.threads import serial_blas


@dataclass(frozen=True)
class Finalist:
    """A setting's best sub-branch, selected and fitted on all the data."""

    setting: str
    kind: str
    pruned: bool
    prediction_error: float
    model: Model
    steps: pd.DataFrame


@dataclass(frozen=True)
class Choice:
    """The chosen model, the runners-up, and the cross-validation behind them.

    `baseline_error` is the best prediction error without a search. `stability` counts the folds
    that kept each interaction under the chosen setting. `failed` lists what passed in the folds
    but not on all the data, and `excluded` the terms that could not be scored in the census.
    """

    model: Model
    finalists: tuple[Finalist, ...]
    comparison: pd.DataFrame
    baseline_error: float | None
    stability: pd.DataFrame
    fold_steps: pd.DataFrame
    failed: tuple[str, ...]
    excluded: tuple[str, ...]

    @property
    def best(self) -> Finalist:
        return self.finalists[0]


def choose_model(
    survey: Survey,
    effects: ChosenEffects,
    screened: ScreenedInteractions,
    folds: list[Fold],
    grid: CrossValidation,
    checks: Checks,
    excluded: tuple[str, ...] = (),
) -> Choice:
    """Rerun settings in order of prediction error until enough have passed every check."""
    comparison, settings = compare_settings(folds, grid.model), settings_of(grid)
    eligible = comparison[comparison["eligible"]]
    finalists: dict[str, Finalist] = {}
    failed = []
    with serial_blas():
        rows = code_survey(survey, effects.coding).rows
        selector = Selector(rows, None, screened, checks, grid.model != "logistic")
        banned = terms_among(excluded, effects.coding.names)
        for line in eligible.itertuples():
            if line.setting in finalists or len(finalists) == grid.finalists:
                continue
            selected = selector.select(settings[line.setting], banned)
            if fit := selected.fits.get((line.model, line.pruned)):
                steps = [step for step in selected.steps if line.pruned or step.action != "prune"]
                finalists[line.setting] = Finalist(
                    line.setting,
                    line.model,
                    line.pruned,
                    line.prediction_error,
                    Model.from_fit(
                        survey.outcome, fit, rows.area if line.model == "mixed" else None
                    ),
                    path_table(steps),
                )
            else:
                failed.append(f"{line.setting}, {line.model}: {selected.rejected}")
    if not finalists:
        causes = sorted({*filter(None, comparison["rejected"]), *failed})
        raise DataError(
            f"No model passed the numerical checks ({'; '.join(causes)}). Force fewer terms, or "
            "merge rare levels under `variables.<name>.merge`."
        )
    best, baseline = next(iter(finalists.values())), eligible[eligible["setting"] == BASELINE]
    return Choice(
        best.model,
        tuple(finalists.values()),
        comparison,
        float(baseline["prediction_error"].min()) if len(baseline) else None,
        _stability(best, folds),
        pd.concat([fold.steps for fold in folds], ignore_index=True),
        tuple(failed),
        excluded,
    )


def confirm_choice(
    choice: Choice,
    census: Census | None,
    survey: Survey,
    effects: ChosenEffects,
    screened: ScreenedInteractions,
    folds: list[Fold],
    grid: CrossValidation,
    checks: Checks,
) -> Choice:
    """Choose again without any interaction under which census records cannot be predicted.

    The survey may confound two terms that the census does not, or fit a cell's slope on few
    of its values. The cell screen sees neither, so only the census records can show them.
    """
    optional = {name_of(term) for term in screened.candidates}
    while census is not None:
        model, removable = choice.model, optional - set(choice.excluded)
        culprit = _not_estimable(model, removable, census)
        culprit = culprit or _extrapolated(model, removable, census, survey, effects)
        if culprit is None:
            break
        excluded = (*choice.excluded, culprit)
        choice = choose_model(survey, effects, screened, folds, grid, checks, excluded)
    return choice


def _not_estimable(model: Model, removable: set[str], census: Census) -> str | None:
    if not model.probe.any():
        return None
    try:
        for batch in census.batches(list(model.variables)):
            model.design(batch)
    except NotEstimableError as fault:
        if culprits := [term for term in fault.terms if term in removable]:
            return culprits[-1]
        raise
    return None


def _extrapolated(
    model: Model, removable: set[str], census: Census, survey: Survey, effects: ChosenEffects
) -> str | None:
    slopes = [
        term
        for term in model.model_terms
        if name_of(term) in removable and not all(model.variables[name].levels for name in term)
    ]
    if not slopes:
        return None
    with serial_blas():
        term = extrapolated(model, slopes, code_survey(survey, effects.coding), survey, census)
    return None if term is None else name_of(term)


def _stability(best: Finalist, folds: list[Fold]) -> pd.DataFrame:
    chosen = [term for term in best.model.terms if ":" in term]
    counts = dict.fromkeys(chosen, 0)
    for fold in folds:
        lines = fold.losses.set_index(["setting", "model", "pruned"])["interactions"].to_dict()
        for term in filter(None, lines[best.setting, best.kind, best.pruned].split(" + ")):
            counts[term] = counts.get(term, 0) + 1
    table = pd.DataFrame(counts.items(), columns=["term", "folds"])
    table["chosen"] = table["term"].isin(chosen)
    return table.sort_values(["chosen", "folds"], ascending=False, kind="stable", ignore_index=True)
