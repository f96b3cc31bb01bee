"""The checkpoints of `fullcount accuracy`. Each is a stage."""

from collections.abc import Iterable

import pandas as pd

from fullcount.accuracy.assessment import Assessment
from fullcount.accuracy.files import Tables, needed_columns, open_file
from fullcount.data_contracts.checkpoint import Validation, checkpoint
from fullcount.data_contracts.coverage import check_columns
from fullcount.params.accuracy import Evidence


def check_accuracy_files(data: Evidence, domains: list[str]) -> list[Validation]:
    """Before reading: each file's header."""
    needs = needed_columns(data, domains)
    return [check_columns(open_file(path, data), columns) for path, columns in needs]


def check_tables(tables: Tables) -> list[Validation]:
    """After reading: the sums that the assessment starts from."""
    test = {"columns": ["true", "predicted", "weight"], "amounts": "weight", "true": "true"}
    counted = {"columns": ["predicted", "count"], "amounts": "count", "true": None}
    return [
        checkpoint("classified-counts", tables.confusion, "the test sample", test, unit="cell"),
        checkpoint("classified-counts", tables.classified, "the population", counted, unit="cell"),
    ]


def check_assessment(assessment: Assessment) -> Validation:
    """Before publishing."""
    return check_shares(
        (found.estimators for found in assessment.findings.values()), "estimate", "the estimates"
    )


def check_shares(tables: Iterable[pd.DataFrame], share: str, where: str) -> Validation:
    """Tables of shares, with their standard errors and limits."""
    shares = [share, "lower", "upper"]
    columns = [*shares, "standard_error"]
    frame = pd.concat([table[columns] for table in tables], ignore_index=True)
    roles = {"columns": columns, "shares": shares, "errors": "standard_error"}
    return checkpoint("published-shares", frame, where, roles, unit="share")
