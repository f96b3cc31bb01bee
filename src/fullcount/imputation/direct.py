"""The whole imputation in one call from Python, without Prefect or a workspace."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fullcount.errors import ParameterError
from fullcount.imputation.comparison import Comparison, choose, compare_on_fold, out_of_fold
from fullcount.imputation.completion import Completion, complete_register
from fullcount.imputation.confusion import Confusions, confusion_matrices
from fullcount.imputation.methods import Classifiers
from fullcount.imputation.model import ImputationModel, fit_model
from fullcount.imputation.preparation import inputs_of, prepare_records
from fullcount.imputation.variance import PARTS, Estimates, estimate_tables, refit
from fullcount.params.imputation import Imputation


@dataclass(frozen=True)
class Imputed:
    """Every stage's result. The completed register is `completion.file`."""

    account: dict[str, int]
    comparison: Comparison
    model: ImputationModel
    completion: Completion
    estimates: Estimates
    confusions: Confusions


def impute(
    parameters: Imputation | Mapping[str, Any], folder: str | Path, classifiers: Classifiers = None
) -> Imputed:
    """Run the stages of `fullcount impute`, and write the completed register into `folder`.

    `classifiers` adds scikit-learn classifiers to the comparison, by name.
    """
    given, folder = Imputation.model_validate(parameters), Path(folder)
    if (folder / "imputed.parquet").exists():
        raise ParameterError(f"{folder} already holds a completed register. Name another folder.")
    folder.mkdir(mode=0o770, parents=True, exist_ok=True)
    methods, alignment, seed = given.methods, given.alignment, given.seed
    with TemporaryDirectory(dir=folder) as scratch:
        records = prepare_records(**inputs_of(given), folder=Path(scratch))
        plan = given.cross_validation
        folds = [
            compare_on_fold(records, methods, plan, alignment, seed, fold, classifiers)
            for fold in range(plan.folds)
        ]
        comparison = choose(records, folds, methods.use)
        predicted = out_of_fold(folds, comparison.method)
        model = fit_model(
            records, comparison.method, predicted, methods, alignment, seed, classifiers
        )
        completion = complete_register(records, model, given.draw, seed, folder)
    settings = (predicted, methods, alignment, given.variance, seed)
    refits = [refit(records, model, completion, *settings, p, classifiers) for p in range(PARTS)]
    estimates = estimate_tables(records, model, completion, predicted, refits)
    confusions = confusion_matrices(records, predicted, completion)
    return Imputed(records.account, comparison, model, completion, estimates, confusions)
