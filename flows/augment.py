"""Augment a survey with its respondents' reports on people whom it did not reach."""

from pathlib import Path

from fullcount.data_contracts.augmentation import (
    check_augmented,
    check_proxy_files,
    check_proxy_survey,
)
from fullcount.flows.frame import Run, flow
from fullcount.params.augmentation import Augmentation
from fullcount.proxy.augmentation import augment_survey
from fullcount.proxy.files import read_survey
from fullcount.proxy.records import write_records
from fullcount.reports.proxy import augmentation_blocks
from fullcount.tables.reader import parsed_once
from fullcount.workspace.branches import Branch
from fullcount.workspace.folder import DEFAULT_WORKSPACE


@flow
def augment(
    parameters: Augmentation,
    workspace: Path = DEFAULT_WORKSPACE,
    branch: str = "augment",
    parent: str | None = None,
) -> Branch:
    """Add proxy reports to a survey; compare direct, augmented and corrected estimates."""
    plan = parameters.plan
    files = {"data": parameters.data, "plan": plan, "variables": parameters.variables}
    with Run("augment", parameters, workspace, branch, parent) as run:
        with parsed_once():
            run.stage("checkpoint-files", check_proxy_files, None, **files)
            survey = run.stage("read", read_survey, None, **files)
        run.stage("checkpoint-survey", check_proxy_survey, survey=survey, plan=plan)
        stored = run.stage("augment", augment_survey, augmentation_blocks, survey=survey, plan=plan)
        run.stage("checkpoint-results", check_augmented, result=stored, survey=survey, plan=plan)
        records = run.stage("records", write_records, records=stored.field("records")).load()
        result = stored.load()
        rates = result.coverage.match_rates.set_index("source") if result.coverage else None
        summary = {
            "rows": result.account.set_index("rows")["count"].to_dict(),
            "assumptions": result.assumptions.set_index("assumption").status.to_dict(),
            "grading": result.grading,
            "effective_sizes": result.effective_sizes,
            "match_rates": None if rates is None else rates.match_rate.to_dict(),
        }
        return run.publish(
            "Proxy reports",
            run.evidence(),
            summary,
            tables=result.tables,
            files={"linked" if result.coverage else "records": records},
        )
