"""The checkpoints of `fullcount augment`. Each is a stage."""

from fullcount.data_contracts.accuracy import check_shares
from fullcount.data_contracts.checkpoint import Validation, checkpoint
from fullcount.data_contracts.coverage import check_columns
from fullcount.params.augmentation import Plan, ProxyFiles
from fullcount.params.data import Variable
from fullcount.proxy.augmentation import Augmented
from fullcount.proxy.files import needed_columns, open_file
from fullcount.proxy.sample import ProxySurvey, inherited


def check_proxy_files(
    data: ProxyFiles, plan: Plan, variables: dict[str, Variable]
) -> list[Validation]:
    """Before reading: each file's header."""
    needs = needed_columns(data, plan, variables)
    return [check_columns(open_file(path, data, plan), columns) for path, columns in needs]


def check_proxy_survey(survey: ProxySurvey, plan: Plan) -> list[Validation]:
    """After reading: the respondents and the reports."""
    names, respondents = plan.columns, survey.respondents
    if names.in_survey in respondents:
        respondents = respondents[respondents[names.in_survey] != 0]
    roles = dict.fromkeys(("id", "weight", "could_name", "score"))
    own = {
        "columns": [names.id, *names.key, *plan.described, *inherited(plan)],
        "id": names.id,
        "weight": plan.design.weight,
    }
    told = {
        "columns": [names.reporter, *(names.key or [names.subject]), *plan.described, *plan.judged],
        "could_name": names.could_name,
        "score": plan.grading.score,
    }
    return [
        checkpoint("proxy-survey", respondents, "the respondents", roles | own, threshold=None),
        checkpoint("proxy-survey", survey.reports, "the reports", roles | told, threshold=None),
    ]


def check_augmented(result: Augmented, survey: ProxySurvey, plan: Plan) -> list[Validation]:
    """Before publishing: the records and the shares."""
    people = float(survey.population[0][plan.columns.count].sum())
    roles = {"columns": ["source", "reporter", "augmented_weight"], "id": plan.columns.id}
    total = {"least": people * (1 - 1e-6), "most": people * (1 + 1e-6)}
    return [
        checkpoint("augmented-records", result.records, "the output", roles, total, threshold=None),
        check_shares(result.estimates.values(), "share", "the estimates"),
    ]
