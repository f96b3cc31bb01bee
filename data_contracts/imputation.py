"""The checkpoints of an imputation. Each is a stage, so its result is stored and reused."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fullcount.data_contracts.checkpoint import Validation, checkpoint
from fullcount.data_contracts.coverage import check_columns
from fullcount.imputation.coding import Encoder
from fullcount.imputation.completion import Completion
from fullcount.imputation.preparation import coded_names, inputs_of
from fullcount.imputation.records import Records
from fullcount.imputation.variance import Estimates
from fullcount.params.data import Variable
from fullcount.params.imputation import Imputation, ImputationData
from fullcount.tables.codes import as_codes
from fullcount.tables.reader import InputFile
from fullcount.tables.recipe import Derivations, Recipe

BLOCK = 1 << 20


def file_checks(
    parameters: Imputation,
) -> dict[str, tuple[Callable[..., Validation], dict[str, Any]]]:
    """The checkpoints on the input files, with their arguments. They take seconds."""
    given = inputs_of(parameters)
    survey = {name: given[name] for name in ("data", "target", "variables", "disclosure_threshold")}
    names = coded_names(
        parameters.predictors, parameters.subgroup, parameters.raw_predictors, parameters.domains
    )
    encoder = Encoder(names, parameters.target, parameters.variables, parameters.structural_zeros)
    return {
        "survey-file": (check_survey_file, survey),
        "register-file": (
            check_register_file,
            {"data": parameters.data, "columns": encoder.sources},
        ),
    }


def check_survey_file(
    data: ImputationData, target: str, variables: dict[str, Variable], disclosure_threshold: int
) -> Validation:
    """Before the join: the survey's columns, identifiers and weights."""
    file = InputFile(
        data.survey,
        data.survey_format,
        setting="data.survey_format",
        threshold=disclosure_threshold,
    )
    answers = Derivations(Recipe(variables=variables)).sources([target])
    columns = [data.id, *answers, *filter(None, [data.weight])]
    if not all(map(file.has, columns)):
        return check_columns(file, columns)
    table = file.table(columns, identifiers=[data.id])
    frame = pd.DataFrame({name: as_codes(table[name]).to_pandas() for name in [data.id, *answers]})
    if data.weight:
        frame[data.weight] = file.cells.numbers(table[data.weight], data.weight, gaps=True)
    roles = {"columns": columns, "id": data.id, "weight": data.weight}
    return checkpoint("imputation-survey", frame, file.name, roles, threshold=None)


def check_register_file(data: ImputationData, columns: list[str]) -> Validation:
    """Before the join: the register's header. Its values are checked in the one pass over it."""
    register = InputFile(data.register_file, data.register_format, setting="data.register_format")
    sources = [
        InputFile(p, data.sources_format, setting="data.sources_format") for p in data.sources
    ]
    own = [name for name in columns if not any(source.has(name) for source in sources)]
    return check_columns(register, [data.id, *own])


def check_sample(records: Records) -> Validation:
    """After the join: the coded records that the methods are fitted on."""
    scheme, sample = records.scheme, records.sample
    levels = scheme.levels | {scheme.target: scheme.classes}
    frame = pd.DataFrame(dict(zip(levels, [*sample.codes.T[:-1], sample.target], strict=True)))
    frame["design weight"] = sample.design_weight
    roles = {"coded": list(levels), "weight": ["design weight"]}
    last = {name: len(known) - 1 for name, known in levels.items()}
    return checkpoint("imputation-sample", frame, "the coded survey", roles, {"last": last})


def check_completed_register(records: Records, completion: Completion) -> Validation:
    """The file that was written, read back against the register."""
    scheme, rules = records.scheme, f"c{len(records.scheme.levels)}"
    lines = []
    with pq.ParquetFile(records.register) as given, pq.ParquetFile(completion.file) as written:
        before = given.iter_batches(BLOCK, columns=["id", "observed", rules])
        for old, new in zip(before, written.iter_batches(BLOCK), strict=True):
            value = (
                pc.index_in(new[scheme.target], records.stored_classes()).fill_null(-1).to_numpy()
            )
            observed, imputed = old["observed"].to_numpy(), new["imputed"].to_numpy(False)
            allowed = scheme.allowed(old[rules].to_numpy()[:, None])[np.arange(len(new)), value]
            lines.append(
                {
                    "records": len(new),
                    "imputed": imputed.sum(),
                    "other identifier": pc.not_equal(old["id"], new[scheme.id]).true_count,
                    "no class": (value < 0).sum(),
                    "observed value changed": (
                        (observed >= 0) & (imputed | (value != observed))
                    ).sum(),
                    "structural zero imputed": (imputed & ~allowed).sum(),
                }
            )
    values = {"rows": records.rows, "imputed": records.rows - records.observed}
    where = "the summary of the completed register"
    return checkpoint("completed-register", pd.DataFrame(lines), where, {}, values, unit="block")


def check_tables(estimates: Estimates, completion: Completion) -> Validation:
    """Every table accounts for the whole register, and its limits enclose its estimates."""
    amounts = ["observed", "imputed", "estimate", "standard_error", "lower", "upper"]
    frame = pd.concat(
        [
            t[amounts].assign(**{"total of the table": t.estimate.sum()})
            for t in estimates.tables.values()
        ],
        ignore_index=True,
    )
    total = float(completion.observed.sum() + completion.expected.sum())
    values = {"least": total * (1 - 1e-9), "most": total * (1 + 1e-9)}
    return checkpoint("imputed-tables", frame, "the tables", {"amounts": amounts}, values)
