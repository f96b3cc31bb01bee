"""Measure the bias and variance of figures counted from a classifier or an imputer."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fullcount.accuracy.assessment import Assessment, assess
from fullcount.accuracy.files import read_tables
from fullcount.accuracy.imputed import assess_imputation
from fullcount.data_contracts.accuracy import check_accuracy_files, check_assessment, check_tables
from fullcount.errors import DataError
from fullcount.flows.frame import Run, flow
from fullcount.imputation.confusion import Confusions
from fullcount.params.accuracy import Accuracy
from fullcount.reports.accuracy import accuracy_blocks, imputation_accuracy_section
from fullcount.tables.reader import parsed_once
from fullcount.workspace.branches import Branch, find_branch
from fullcount.workspace.folder import DEFAULT_WORKSPACE
from fullcount.workspace.stored import Stored

CONFUSION_STAGE = "confusion"
"""The stage of an imputation branch that holds its out-of-fold matrices."""


@flow
def accuracy(
    parameters: Accuracy,
    workspace: Path = DEFAULT_WORKSPACE,
    branch: str = "accuracy",
    parent: str | None = None,
) -> Branch:
    """Assess counted shares, differences and growth rates, and say what to do about their bias."""
    with Run("accuracy", parameters, workspace, branch, parent) as run:
        stored = (_from_branch if parameters.data.imputation else _from_files)(run, parameters)
        run.stage("checkpoint-results", check_assessment, assessment=stored)
        assessment = stored.load()
        verdicts = pd.concat(found.shares.verdict for found in assessment.findings.values())
        if set(verdicts) == {"not identifiable"}:
            raise DataError(
                "The correction is not identifiable: the labels do not tell the true classes apart "
                "beyond chance, and the test sample is not from this population. Improve the "
                "classifier, merge the classes that it confuses, or label a sample from here."
            )
        summary = {
            "recommendation": assessment.recommendation,
            "verdicts": verdicts.value_counts(sort=False).to_dict(),
        }
        title = "Accuracy under classification errors"
        return run.publish(title, run.evidence(), summary, tables=assessment.tables)


def _from_files(run: Run, parameters: Accuracy) -> Stored[Assessment]:
    columns = list(dict.fromkeys(column for table in parameters.domains for column in table))
    files: dict[str, Any] = {"data": parameters.data, "domains": columns}
    with parsed_once():
        run.stage("checkpoint-files", check_accuracy_files, **files)
        tables = run.stage(
            "read", read_tables, classes=parameters.classes, periods=parameters.periods, **files
        )
    run.stage("checkpoint-tables", check_tables, tables=tables)
    return run.stage(
        "accuracy",
        assess,
        report=partial(accuracy_blocks, threshold=run.threshold),
        confusion=tables.field("confusion"),
        classified=tables.field("classified"),
        domains=parameters.domains,
        standards=parameters.standards,
        seed=parameters.seed,
    )


def _from_branch(run: Run, parameters: Accuracy) -> Stored[Assessment]:
    imputation = find_branch(run.workspace, str(parameters.data.imputation), "impute")
    confusions = run.earlier(imputation, CONFUSION_STAGE, Confusions)
    return run.stage(
        "accuracy",
        assess_imputation,
        report=partial(imputation_accuracy_section, threshold=run.threshold),
        confusions=confusions,
        standards=parameters.standards,
        seed=parameters.seed,
    )
