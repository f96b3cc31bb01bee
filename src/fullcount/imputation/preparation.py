"""The first stage: read, join, check and code the survey and the register."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fullcount.arrays import Floats, Integers
from fullcount.errors import DataError, ParameterError
from fullcount.estimation.replicates import design_bootstrap
from fullcount.imputation.coding import MISSING, MOST_LEVELS, Encoder, LevelCoding
from fullcount.imputation.joining import Identified, Joined, identify
from fullcount.imputation.patterns import distinct
from fullcount.imputation.records import Records, Sample, Scheme
from fullcount.params.data import Variable
from fullcount.params.imputation import Imputation, ImputationData, StructuralZero, SurveyDesign
from fullcount.tables.codes import as_text, spelling, tally
from fullcount.tables.disclosure import counted, gaps_error, may_name
from fullcount.tables.reader import InputFile
from fullcount.tables.recipe import refuse_identifier, too_many_levels
from fullcount.tables.spellings import recode_or_declare, refuse_lookalikes
from fullcount.tables.survey import recoded

MOST_CLASSES = 100
MOST_SUBGROUPS = 500
MOST_TABLE_ROWS = 500_000
SURELY_SAMPLED = 20
"""A level whose share of the survey would be this many clusters is not missed by chance."""


def inputs_of(parameters: Imputation) -> dict[str, Any]:
    """The arguments of `prepare_records`, which are all that decides its result."""
    names = "data target predictors raw_predictors subgroup domains variables structural_zeros"
    return {
        name: getattr(parameters, name)
        for name in (*names.split(), "design", "seed", "disclosure_threshold")
    }


def coded_names(
    predictors: list[str], subgroup: str | None, raw_predictors: list[str], domains: list[list[str]]
) -> list[str]:
    """Every variable that gets a column of codes, once."""
    listed = [*predictors, subgroup, *raw_predictors, *(name for by in domains for name in by)]
    return list(dict.fromkeys(filter(None, listed)))


def prepare_records(
    data: ImputationData,
    target: str,
    predictors: list[str],
    raw_predictors: list[str],
    subgroup: str | None,
    domains: list[list[str]],
    variables: dict[str, Variable],
    structural_zeros: list[StructuralZero],
    design: SurveyDesign,
    seed: int,
    disclosure_threshold: int,
    folder: Path,
) -> Records:
    """Join the files and code them. Predictors come from the register, for the survey too."""

    def opened(path: Path, setting: str) -> InputFile:
        format, where = getattr(data, setting), f"data.{setting}"
        return InputFile(path, format, setting=where, threshold=disclosure_threshold)

    names = coded_names(predictors, subgroup, raw_predictors, domains)
    encoder = Encoder(names, target, variables, structural_zeros)
    survey = identify(opened(data.survey, "survey_format"), data.id)
    design_weight = _weights(survey.file, data.weight, len(survey.text))
    register = identify(opened(data.register_file, "register_format"), data.id)
    home = _homes(survey, register, data.id)
    account = {"register records": len(register.text), "survey records": len(home)}
    classes, answer, observed = _target(survey, register, home, target, variables, encoder, account)
    declared = LevelCoding(target, variables.get(target), survey.file.cells, MOST_CLASSES).declared
    counts = np.bincount(observed[observed >= 0], minlength=len(classes))
    sizes = zip(classes, counts.tolist(), strict=True)
    rare = [name for name, n in sizes if not may_name(n, name in declared, disclosure_threshold)]
    coverage = np.ones(len(observed))
    if data.coverage_weights:
        file = InputFile(data.coverage_weights, threshold=disclosure_threshold)
        coverage = _coverage(register, identify(file, data.id), account)

    units = list(dict.fromkeys(filter(None, [design.cluster, *design.strata])))
    borrowed = [name for name in units if not survey.file.has(name)]
    sources = [opened(path, "sources_format") for path in data.sources]
    columns = sorted({*encoder.sources, *encoder.derivations.sources(borrowed)})
    joined = Joined(register, sources, data.id, columns)
    surveyed = np.zeros(len(observed), bool)
    surveyed[home] = True
    numbers, parts, first = [], [], 0
    for batch in joined.batches():
        numbers.append(encoder.number(batch, joined.cells, register.file.cells))
        part = batch.filter(surveyed[first : first + len(batch)])
        parts.append(
            encoder.derivations.apply(part, borrowed, register.file.cells).select(borrowed)
        )
        first += len(batch)
    scheme = Scheme(
        data.id,
        target,
        classes,
        encoder.levels(),
        predictors,
        raw_predictors,
        subgroup,
        [by for by in map(list, dict.fromkeys(map(tuple, domains))) if by],
        _ruled_out(structural_zeros, classes, target),
        structural_zeros,
        variables,
        encoder.withheld() | {target: rare},
    )
    _refuse_identifiers(scheme, register)
    file_columns = {"id": register.stored, "key": register.keys, "observed": observed}
    path = folder / "register.parquet"
    rank = np.argsort(np.argsort(home))
    file_columns["weight"] = coverage
    codes, undecided = _write(path, scheme, encoder, numbers, file_columns, surveyed)
    codes = codes[rank]
    account |= joined.account | _disagreements(survey.file, scheme, codes)

    possible = scheme.allowed(codes)[np.arange(len(answer)), answer]
    account["survey records with no target, which are imputed"] = int((observed[home] < 0).sum())
    account["survey records in a structural zero, kept but not fitted"] = int(
        (~possible & (answer >= 0)).sum()
    )
    account["survey records of weight 0, kept but not fitted"] = int((design_weight == 0).sum())
    rows = np.flatnonzero((answer >= 0) & possible & (design_weight > 0))
    if len(rows) < 2:
        raise DataError(
            f"{survey.file.name}: {counted(len(rows))} can be fitted, with a value of `{target}` "
            "and a weight above 0. Check the target, the weight and the structural zeros."
        )
    rows = rows[np.argsort(survey.keys[rows], kind="stable")]
    frame = pd.DataFrame({" key": survey.keys[rows]})
    for name in units:
        if name in borrowed:
            values = pa.concat_tables(parts)[name].take(rank)
        else:
            values = survey.file.table([name])[name]
        frame[name] = survey.file.cells.codes(values.take(rows))
        if name in design.strata:
            frame[name] = _strata(frame[name], name, variables.get(name), survey.file)
        if gaps := int(frame[name].isna().sum()):
            raise gaps_error(survey.file.name, name, gaps, "Give every survey record its design.")
    sample = Sample(
        codes[rows],
        answer[rows],
        design_weight[rows],
        coverage[home[rows]],
        survey.keys[rows],
        design_bootstrap(frame, design.cluster, design.strata, seed=seed),
        design.cluster is not None,
    )
    _refuse_unsampled(scheme, sample, encoder, undecided, len(observed))
    for name, column in zip(predictors, sample.codes.T, strict=False):
        lacking = np.delete(list(encoder.codings[name].finish().values()), column)
        account[f"register records with a level of {name} that the survey lacks"] = int(
            sum(lacking)
        )
    known, changes = int((observed >= 0).sum()), recoded(encoder.codings.values())
    account |= {"records fitted": len(rows), "records to impute": len(observed) - known}
    weighted = data.coverage_weights is not None
    kind = _class_type(survey.file, target, classes)
    return Records(scheme, sample, path, len(observed), known, weighted, account, changes, kind)


def _class_type(survey: InputFile, target: str, classes: list[str]) -> str:
    """The survey's own type for a target stored as numbers or flags, if it holds every class."""
    kind = survey.table([target])[target].type if survey.has(target) else pa.string()
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        with suppress(pa.ArrowInvalid):
            if as_text(pa.array(classes).cast(kind)).to_pylist() == classes:
                return str(kind)
    return "string"


def _refuse_identifiers(scheme: Scheme, register: Identified) -> None:
    """In a small register, an identifier has fewer levels than any variable may have."""
    for name, levels in scheme.levels.items():
        what = f"{register.file.name}: column `{name}`"
        if name == scheme.subgroup and len(levels) > MOST_SUBGROUPS:
            raise too_many_levels(what, len(levels), MOST_SUBGROUPS)
        refuse_identifier(what, len(levels), len(register.text))


def _refuse_unsampled(
    scheme: Scheme, sample: Sample, encoder: Encoder, undecided: dict[str, Integers], people: int
) -> None:
    """A large group with no survey record is miscoded, or lies outside the survey's frame."""
    fraction = (sample.bootstrap.cluster.max() + 1) / people
    for (name, rows), place in zip(undecided.items(), scheme.columns(list(undecided)), strict=True):
        missed = np.setdiff1d(
            np.flatnonzero(rows * fraction >= SURELY_SAMPLED), sample.codes[:, place]
        )
        if len(missed) and scheme.variables.get(name, Variable()).levels is None:
            fix = (
                "It is too common to be missed by chance, and no standard error would show the "
                f"bias. Join it to a like level with `variables.{name}.recode`, take its records "
                f"out, or list every level in `variables.{name}.levels` to impute it from the rest."
            )
            found = {scheme.levels[name][at]: int(rows[at]) for at in missed}
            raise encoder.codings[name].error("has a level that the survey lacks", fix, found)


def _strata(values: pd.Series, name: str, variable: Variable | None, file: InputFile) -> Any:
    """Correct a stratum's spellings. A `collapse` is for the model, and leaves the design alone."""
    variable = variable or Variable()
    recode = dict(zip(spelling(variable.recode), spelling(variable.recode.values()), strict=True))
    codes = file.cells.codes(values.astype("str").replace(recode))
    if variable.levels is None:
        fix, threshold = recode_or_declare(name), file.cells.threshold
        refuse_lookalikes(file.name, name, tally(codes), fix, threshold=threshold)
    return codes


def _weights(file: InputFile, column: str | None, rows: int) -> Floats:
    return file.cells.weights(file.table([column])[column], column) if column else np.ones(rows)


def _homes(survey: Identified, register: Identified, id: str) -> Integers:
    """Each survey record's row in the register."""
    found = register.rows_in(survey).fill_null(-1).to_numpy()
    home = np.full(len(survey.text), -1)
    home[found[found >= 0]] = np.flatnonzero(found >= 0)
    if absent := int((home < 0).sum()):
        error = DataError(
            f"{survey.file.name}: column `{id}` has an identifier that is not in the register "
            f"({register.file.name}) in {counted(absent)}. Link those records, spell the "
            "identifiers the same way in both files, or take them out of the survey."
        )
        error.details = pd.DataFrame({id: survey.text.filter(home < 0).to_pandas()})
        raise error
    return home


def _target(
    survey: Identified,
    register: Identified,
    home: Integers,
    target: str,
    variables: dict[str, Variable],
    encoder: Encoder,
    account: dict[str, int],
) -> tuple[list[str], Integers, Integers]:
    """Return the classes, the survey's answers, and what is observed of each register record."""
    variable = variables.get(target, Variable())
    derivations = encoder.derivations
    classes: list[str] = []
    needs, read = derivations.sources([target]), []
    for file in (survey.file, register.file):
        if file is survey.file or all(map(file.has, needs)):
            values = derivations.apply(file.table(needs), [target], file.cells)[target]
            coding = LevelCoding(target, variable, file.cells, MOST_CLASSES)
            read.append((coding, coding.number(values)))
            classes = [name for name in coding.finish(classes) if name != MISSING]
    if len(classes) < 2:
        raise DataError(
            f"{survey.file.name}: column `{target}` has fewer than two classes, so there is "
            "nothing to choose between. Check the `target`."
        )
    answer, *held = (coding.positions(classes).astype(np.int16)[found] for coding, found in read)
    observed = held[0] if held else np.full(len(register.text), -1, np.int16)
    if held:
        differ = (observed[home] >= 0) & (answer >= 0) & (observed[home] != answer)
        account["register records with their own value of the target"] = int((observed >= 0).sum())
        account["of those, replaced by a different answer in the survey"] = int(differ.sum())
    observed[home[answer >= 0]] = answer[answer >= 0]
    return classes, answer, observed


def _coverage(register: Identified, weights: Identified, account: dict[str, int]) -> Floats:
    rows = register.rows_in(weights)
    if rows.null_count:
        raise DataError(
            f"{weights.file.name} has no coverage weight for {counted(rows.null_count)} of "
            f"{register.file.name}. Estimate on the same records, with the same identifier."
        )
    account["coverage weights of records outside the register"] = len(weights.text) - len(rows)
    return np.asarray(_weights(weights.file, "weight", len(weights.text))[rows.to_numpy()])


def _ruled_out(zeros: list[StructuralZero], classes: list[str], target: str) -> np.ndarray:
    for zero in zeros:
        if unknown := [name for name in spelling(zero.classes) if name not in classes]:
            raise ParameterError(
                f"`structural_zeros` names `{unknown[0]}`, which is not a class of `{target}`. "
                f"Correct it, or declare it in `variables.{target}.levels`."
            )
    flags = [np.isin(classes, spelling(zero.classes)) for zero in zeros]
    return np.array(flags, bool).reshape(len(zeros), len(classes))


def _write(
    path: Path,
    scheme: Scheme,
    encoder: Encoder,
    numbers: list[list[Integers]],
    columns: dict[str, Any],
    surveyed: np.ndarray,
) -> tuple[Integers, dict[str, Integers]]:
    """Store the coded register, and return the survey's codes in the register's order.

    Also count, by each modelled variable's level, the records whose class the model will decide.
    """
    modelled = list(dict.fromkeys(filter(None, [*scheme.predictors, scheme.subgroup])))
    undecided: dict[str, Integers] = {n: np.zeros(len(scheme.levels[n]), int) for n in modelled}
    whole = pa.table(columns)
    coded = [f"c{place}" for place in range(len(scheme.levels) + 1)]
    schema = pa.schema([*whole.schema, *(pa.field(name, pa.int32()) for name in coded)])
    cells: Integers = np.zeros((0, len(scheme.crossed)), np.int32)
    kept, first, impossible = [], 0, 0
    with pq.ParquetWriter(path, schema, use_dictionary=[*coded, "observed", "weight"]) as writer:
        for batch in numbers:
            codes = encoder.codes(batch, scheme.levels)
            rows = slice(first, first := first + len(codes))
            writer.write_table(pa.table([*whole[rows].columns, *codes.T], schema=schema))
            kept.append(codes[surveyed[rows]])
            cells = distinct(np.concatenate([cells, codes[:, scheme.columns(scheme.crossed)]]))[0]
            choices = scheme.allowed(codes).sum(1)
            impossible += int((choices == 0).sum())
            drawn = (choices > 1) & (columns["observed"][rows] < 0)
            for name, place in zip(modelled, scheme.columns(modelled), strict=True):
                undecided[name] += np.bincount(codes[:, place][drawn], None, len(undecided[name]))
    if impossible:
        raise ParameterError(
            f"`structural_zeros` rules out every class for {counted(impossible)} of the register. "
            "Leave each record at least one."
        )
    places = ([scheme.crossed.index(name) for name in by] for by in scheme.domains)
    domains = sum(len(distinct(cells[:, columns])[0]) for columns in places)
    size = len(scheme.classes)
    if domains * size * max(1, size / 20) > MOST_TABLE_ROWS:
        raise ParameterError(
            f"`domains` asks for {domains:,} domains, and with {size} classes the limit is "
            f"{int(MOST_TABLE_ROWS / size / max(1, size / 20)):,}. Publish coarser tables."
        )
    return np.concatenate(kept), undecided


def _disagreements(survey: InputFile, scheme: Scheme, codes: Integers) -> dict[str, int]:
    """Check the survey's own copies of the register's variables, which are not otherwise used."""
    account = {}
    for place, (name, levels) in enumerate(scheme.levels.items()):
        variable = scheme.variables.get(name, Variable())
        if survey.has(name) and not variable.derive:
            coding = LevelCoding(name, variable, survey.cells, MOST_LEVELS)
            numbers = coding.number(survey.table([name])[name])
            coding.finish()
            differ = int((coding.positions(levels)[numbers] != codes[:, place]).sum())
            account[f"survey records whose {name} gives way to the register's"] = differ
    return account
