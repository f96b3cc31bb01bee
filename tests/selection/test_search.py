from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pydantic import ValidationError
from selection_runs import Stages, small_parameters, small_survey

from fullcount.errors import DataError, ParameterError
from fullcount.models.second_fitter import SecondFitter
from fullcount.params.selection import Selection, parse_stages
from fullcount.selection.merging import cure, faulty

MAIN = "a + b + htc + c + x"


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    return Stages.of(tmp_path_factory.mktemp("search"), small_survey())


def statuses(stages):
    return stages.screened.table.set_index("term")["status"]


def test_every_pair_and_the_forced_triple_is_tested_as_statsmodels_would(tmp_path):
    frame = small_survey()
    table = Stages.of(tmp_path, frame, interactions={"triple_screen": 1}).screened.table
    table = table.set_index("term")
    assert table["order"].value_counts().to_dict() == {2: 10, 3: 1}
    assert table.index[0] == "a:b"

    def deviance(extra):
        return -2 * smf.logit(f"y ~ {MAIN}{extra}", frame).fit(disp=0).llf

    assert table.loc["b:x", "statistic"] == pytest.approx(deviance("") - deviance("+ b:x"))
    triple, full = table.loc["a:b:htc"], deviance("+ a * b * htc")
    assert triple["statistic"] == pytest.approx(deviance("+ (a + b + htc)**2") - full)
    assert (triple["df"], triple["hierarchy_df"]) == (4, 12)
    assert triple["hierarchy_statistic"] == pytest.approx(deviance("") - full)


def test_the_true_model_is_chosen_and_beats_the_main_effects(stages):
    choice = stages.choice
    assert choice.model.terms == [*MAIN.split(" + "), "a:b"]
    assert choice.best.kind == "mixed" and 0.25 < choice.model.sigma < 0.55
    assert choice.best.prediction_error < choice.baseline_error
    assert choice.stability.iloc[0].tolist() == ["a:b", 5, True]
    assert len(choice.finalists) == 3


def test_the_prediction_error_is_that_of_refitting_each_fold_in_statsmodels(stages):
    frame, loss = stages.survey.frame, 0.0
    for fold in range(5):
        held_out = stages.effects.folds == fold
        p = smf.logit(f"y ~ {MAIN}", frame[~held_out]).fit(disp=0).predict(frame[held_out])
        loss -= 2 * np.log(np.where(frame["y"][held_out], p, 1 - p)).sum()
    errors = stages.choice.comparison.set_index(["setting", "model"])["prediction_error"].to_dict()
    assert errors["no search", "logistic"] == pytest.approx(loss / len(frame), rel=1e-8)


def test_a_folds_search_never_sees_its_held_out_outcomes(stages, tmp_path):
    changed = Stages(tmp_path, stages.parameters)
    frame, first = stages.survey.frame, stages.effects.folds == 0
    flipped = frame["y"].where(~first, 1 - frame["y"])
    changed.survey = replace(stages.survey, frame=frame.assign(y=flipped))
    changed.effects, changed.screened = stages.effects, stages.screened
    pd.testing.assert_frame_equal(changed.folds[0].steps, stages.folds[0].steps)
    assert (changed.folds[0].losses["loss"] > stages.folds[0].losses["loss"]).all()


@pytest.mark.parametrize("cluster", ["cluster", None])
def test_row_order_changes_nothing(tmp_path, cluster):
    frame = small_survey(3000)
    one, other = (
        Stages.of(tmp_path, rows, design={"cluster": cluster}).choice
        for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    assert one.model.terms == other.model.terms
    assert one.best.prediction_error == pytest.approx(other.best.prediction_error, rel=1e-9)


def test_a_separated_pair_goes_to_the_pool_with_its_triple_and_selection_goes_on(tmp_path):
    frame = small_survey()
    frame.loc[(frame["a"] == "own") & (frame["htc"] == 1), "y"] = 1
    stages = Stages.of(tmp_path, frame)
    (entry,) = stages.screened.pool
    assert (entry.term, entry.cause) == ("a:htc", "separation")
    assert entry.cells == ("a = own, htc = 1 (one outcome only)",)
    assert statuses(stages)["a:b:htc"] == "parent in the pool"
    assert "a:b" in stages.choice.model.terms
    merges = {name: {"merge": groups} for name, groups in entry.proposal.items()}
    assert statuses(Stages.of(tmp_path, frame, variables=merges))["a:htc"] == "stable"
    with pytest.raises(DataError, match=r"forced interaction `a:htc`.*Proposed collapse"):
        _ = Stages.of(tmp_path, frame, interactions={"forced": ["htc:a"]}).screened


def test_a_cell_that_only_the_census_occupies_keeps_its_term_out(tmp_path):
    census = small_survey()
    frame = census[(census["a"] != "own") | (census["b"] != "old")]
    structural = Stages.of(tmp_path, frame, frame)
    assert structural.screened.table.set_index("term").loc["a:b", "df"] == 3
    assert "a:b" in structural.choice.model.terms
    stages = Stages.of(tmp_path, frame, census)
    assert [(e.term, e.cause) for e in stages.screened.pool] == [("a:b", "not estimable")]
    assert "a:b" not in stages.choice.model.terms


def test_a_slope_that_the_survey_cannot_estimate_is_not_applied_to_the_census(tmp_path):
    census = small_survey(12_000)
    steep = (census["a"] == "rent") & (census["x"] > 55) & (census.index % 2 == 0)
    frame = census.assign(x=census["x"].mask(census["a"] == "own", 50), y=census["y"] * ~steep)
    keys = {"forced": ["a", "b", "x"]}
    assert "a:x" in Stages.of(tmp_path, frame, main_effects=keys).choice.model.terms
    choice = Stages.of(tmp_path, frame, census, main_effects=keys).choice
    assert choice.excluded[-1] == "a:x" and "a:x" not in choice.model.terms


def test_a_term_that_separates_in_one_fold_is_removed_there_and_logged(tmp_path):
    frame = small_survey()
    cell = frame.index[(frame["a"] == "own") & (frame["htc"] == 1)]
    frame.loc[cell, "y"] = (cell != cell[0]).astype(int)
    steps = Stages.of(tmp_path, frame).choice.fold_steps
    bans = steps[(steps["term"] == "a:htc") & (steps["cause"] == "separation")]
    assert bans["fold"].nunique() == 1 and set(bans["action"]) == {"ban"}


def test_terms_are_forced_in_and_out(tmp_path):
    interactions = {"forced": ["htc:b"], "excluded": ["b:a"], "pairs": ["a:b", "c:x"]}
    stages = Stages.of(tmp_path, small_survey(), interactions=interactions)
    assert set(statuses(stages).index) == {"b:htc", "c:x"}
    assert "b:htc" in stages.choice.model.terms and "a:b" not in stages.choice.model.terms


def test_settings_have_their_own_terms_and_limits(tmp_path):
    grid = [
        {"enter": 0.01, "excluded": ["a:b"]},
        {"enter": 0.01, "forced": ["a:htc"]},
        {"enter": 0.02, "checks": {"max_coefficient": 0.8}},
        {"enter": 0.03, "checks": {"max_standard_error": 0.01}},
    ]
    stages = Stages.of(
        tmp_path, small_survey(), cross_validation={"grid": grid, "model": "logistic"}
    )
    choice = stages.choice
    assert (choice.best.setting, choice.best.kind) == ("enter 0.01, with a:htc", "logistic")
    assert {"a:b", "a:htc"} <= set(choice.model.terms)
    assert "large coefficient" in set(choice.fold_steps.query("term == 'a:b'")["cause"])
    assert choice.comparison.iloc[-1]["rejected"] == "large standard error in the forced terms"


def test_the_mixed_fit_prunes_what_only_the_areas_explain(tmp_path):
    frame = small_survey()
    number = frame["area"].str[1:].astype(int)
    frame = frame.assign(
        a=np.array(["own", "rent"])[number % 2], c=np.array(["p", "q"])[number // 10]
    )
    grid = {"grid": [0.01]}
    stages = Stages.of(tmp_path, frame, main_effects={"forced": ["a", "c"]}, cross_validation=grid)
    steps = stages.choice.fold_steps.query("term == 'a:c'")
    assert {"enter", "prune"} <= set(steps["action"])


def test_no_model_is_accepted_if_the_fitters_disagree(tmp_path, monkeypatch):
    fit = SecondFitter.fit

    def wrong_on_interactions(self, first):
        found = fit(self, first)
        return replace(found, beta=found.beta * (1.2 if len(first.terms[-1]) > 1 else 1))

    monkeypatch.setattr(SecondFitter, "fit", wrong_on_interactions)
    choice = Stages.of(tmp_path, small_survey()).choice
    assert choice.best.setting == "no search"
    assert "the two fitters differ" in set(choice.comparison["rejected"])


@pytest.mark.parametrize("seed", range(20))
def test_a_proposed_merge_leaves_no_faulty_cell_and_respects_order(seed):
    rng = np.random.default_rng(seed)
    tables = rng.poisson(2.5, (2, 2, 7, 4)).astype(float)
    groups = cure(tables, np.ones((7, 4), dtype=bool), [True, False], fewest=2)
    for axis, sets in enumerate(groups):
        tables = np.stack([tables.take(one, axis + 2).sum(axis + 2) for one in sets], axis + 2)
    assert not faulty(tables, np.ones(tables.shape[2:], dtype=bool)).any()
    assert [level for one in groups[0] for level in sorted(one)] == list(range(7))
    assert min(tables.shape[2:]) >= 2


@pytest.mark.parametrize(
    ("interactions", "message"),
    [
        ({"excluded": ["a:noyse"]}, "Did you mean `noise`"),
        ({"pairs": ["a:b:c"]}, "Write 2 different"),
        ({"forced": ["a:c"]}, "must be in `main_effects.forced`"),
        ({"forced": ["a:b:htc"], "excluded": ["a:b"]}, "rules out"),
    ],
)
def test_terms_that_make_no_sense_are_refused(interactions, message):
    with pytest.raises(ValidationError, match=message):
        Selection(**small_parameters(interactions=interactions))


def test_stages_bring_those_that_they_need():
    assert parse_stages("3") == {1, 2, 3}
    assert parse_stages("4-5, 7") == {1, 2, 3, 4, 5, 7}
    for text in ("0", "5-2", "nine", ""):
        with pytest.raises(ParameterError, match="list of stages"):
            parse_stages(text)
