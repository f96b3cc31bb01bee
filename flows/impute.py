"""The flow of `fullcount impute`."""

from functools import partial
from pathlib import Path
from typing import Any

from fullcount.accuracy.imputed import assess_imputation
from fullcount.data_contracts import imputation as contracts
from fullcount.flows.frame import Run, flow
from fullcount.flows.preparation import Checkpoints
from fullcount.imputation.comparison import Comparison, choose, compare_on_fold, out_of_fold
from fullcount.imputation.completion import complete_register
from fullcount.imputation.confusion import confusion_matrices
from fullcount.imputation.methods import candidates
from fullcount.imputation.model import fit_model
from fullcount.imputation.preparation import inputs_of, prepare_records
from fullcount.imputation.records import WHOLE
from fullcount.imputation.variance import PARTS, estimate_tables, refit
from fullcount.params.imputation import Imputation
from fullcount.reports import imputation as sections
from fullcount.reports.accuracy import imputation_accuracy_section
from fullcount.reports.imputation_methods import comparison_section
from fullcount.tables.reader import parsed_once
from fullcount.workspace.branches import Branch
from fullcount.workspace.folder import DEFAULT_WORKSPACE


@flow
def impute(
    parameters: Imputation,
    workspace: Path = DEFAULT_WORKSPACE,
    branch: str = "imputation",
    parent: str | None = None,
) -> Branch:
    """Complete a register from a weighted survey, and say how good the result is."""
    with Run("impute", parameters, workspace, branch, parent) as run:
        check = Checkpoints(run)
        with parsed_once():
            for name, (contract, arguments) in contracts.file_checks(parameters).items():
                check(name, contract, **arguments)
            records = run.stage(
                "records", prepare_records, sections.records_section, **inputs_of(parameters)
            )
        check("sample", contracts.check_sample, records=records)
        scheme, plan, seed = records.load().scheme, parameters.cross_validation, parameters.seed
        # Naming the method to use does not change the folds, unless it adds a candidate.
        compared = {"compare": candidates(scheme, parameters.methods), "use": None}
        shared: dict[str, Any] = {
            "records": records,
            "methods": parameters.methods.model_copy(update=compared),
            "alignment": parameters.alignment,
            "seed": seed,
        }
        folds = [
            run.submit(f"fold-{fold + 1}", compare_on_fold, **shared, folds=plan, fold=fold)
            for fold in range(plan.folds)
        ]
        use = parameters.methods.use
        comparison = run.stage(
            "choice", choose, comparison_section, records=records, folds=folds, use=use
        )
        method = comparison.load().method
        predicted = run.stage("predictions", out_of_fold, folds=folds, method=method)
        model = run.stage("model", fit_model, **shared, method=method, predicted=predicted)
        completion = run.stage(
            "completion",
            complete_register,
            sections.completion_section,
            records=records,
            model=model,
            draw=parameters.draw,
            seed=seed,
        )
        done: dict[str, Any] = {"records": records, "completion": completion}
        refits = [
            run.submit(
                f"replicates-{part + 1}",
                refit,
                **shared | done,
                model=model,
                predicted=predicted,
                variance=parameters.variance,
                part=part,
            )
            for part in range(PARTS)
        ]
        check("completed-register", contracts.check_completed_register, **done)
        confusions = run.stage("confusion", confusion_matrices, **done, predicted=predicted)
        estimates = run.stage(
            "tables",
            estimate_tables,
            partial(sections.tables_section, scheme=scheme, threshold=run.threshold),
            **done,
            model=model,
            predicted=predicted,
            refits=refits,
        )
        run.stage(
            "accuracy",
            assess_imputation,
            partial(imputation_accuracy_section, threshold=run.threshold),
            confusions=confusions,
            standards=parameters.accuracy,
            seed=seed,
        )
        check("tables", contracts.check_tables, estimates=estimates, completion=completion)
        found, tables = estimates.load(), estimates.load().tables
        head = sections.headline(records.load(), comparison.load(), found)
        summary = {
            "records": records.load().rows,
            "imputed_records": records.load().rows - records.load().observed,
            **_methods(comparison.load()),
            "distribution": tables[WHOLE]
            .set_index(scheme.target)[["estimate", "standard_error"]]
            .rename(index=scheme.stand_ins(scheme.target))
            .to_dict("index"),
            "warnings": found.warnings,
        }
        return run.publish(
            f"Imputation of {scheme.target}",
            [*head, *run.evidence(), check.section()],
            summary,
            tables={name: t for name, t in tables.items() if name != WHOLE or not scheme.domains},
            files={"imputed": completion.load().file, "model": model.folder},
        )


def _methods(comparison: Comparison) -> dict[str, Any]:
    shown = ["log_loss", "accuracy", "kl", "kl_expected", "noise_floor", "tied"]
    return {
        "method": comparison.method,
        "methods": comparison.methods.set_index("method")[shown].to_dict("index"),
        "kl_unit": "bits",
    }
