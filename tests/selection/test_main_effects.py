import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit
from selection_runs import Stages, small_survey

from fullcount.errors import DataError
from fullcount.reports.selection import main_effects_section
from fullcount.selection.simple_fits import fit_simple_models


def with_level(frame, column, label, outcomes, clusters=None):
    """Add a few rows of a new level, in different clusters unless told which."""
    donors = frame.drop_duplicates("cluster").sort_values("cluster")
    extra = donors.iloc[list(clusters or range(len(outcomes)))]
    return pd.concat([frame, extra.assign(**{column: label}, y=outcomes)], ignore_index=True)


def log_likelihood(frame, terms):
    return smf.logit(f"y ~ {terms}", frame).fit(disp=0).llf


def test_real_effects_are_kept_and_tested_as_statsmodels_would(tmp_path):
    frame = small_survey()
    effects = Stages.of(tmp_path, frame).effects
    assert effects.coding.names == ("a", "b", "htc", "c", "x")
    assert effects.forced == ("a", "b", "htc")
    gain = log_likelihood(frame, "a + b + htc + c + x") - log_likelihood(frame, "a + b + htc + x")
    line = effects.table.set_index("variable").loc["c"]
    assert (line["statistic"], line["df"]) == (pytest.approx(2 * gain), 1)
    assert line["chosen_at_0.001"]


def test_simple_fits_are_those_of_statsmodels(tmp_path):
    frame = small_survey(3000)
    frame["twin"] = frame["x"] + 0.05 * np.random.default_rng(1).normal(size=len(frame))
    effects = {"forced": ["a", "b"], "candidates": ["x", "twin"], "continuous": ["x", "twin"]}
    survey = Stages.of(tmp_path, frame, main_effects=effects).survey
    table = fit_simple_models(survey, ["a", "b"], ["x", "twin"]).table.set_index("variables")
    assert sorted(table["order"]) == [1] * 5 + [2] * 10 + [3]
    for name in ("a", "x", "a:x", "x:twin", "a:b:htc"):
        additive, crossed = (log_likelihood(frame, name.replace(":", sign)) for sign in "+*")
        assert table.loc[name, "log_likelihood"] == pytest.approx(additive)
        assert table.loc[name, "crossed_statistic"] == pytest.approx(
            2 * (crossed - additive), abs=1e-6
        )


def test_a_confounder_stays_and_a_masked_variable_is_retried(tmp_path):
    rng, frame = np.random.default_rng(3), small_survey(4000)
    shared = rng.normal(size=4000)
    frame["x"], frame["twin"] = (shared + 0.15 * rng.normal(size=4000) for _ in range(2))
    frame["y"] = (rng.random(4000) < expit(0.3 * frame["x"] + 0.2 * frame["twin"])).astype(int)
    effects = {"forced": ["x"], "candidates": ["twin"], "continuous": ["x", "twin"], "stay": 1e-4}
    table = Stages.of(tmp_path, frame, main_effects=effects).effects.table.set_index("variable")
    assert table.loc["twin", "reason"] == "confounder"

    frame["x"] = frame["twin"] + shared[::-1]
    frame["y"] = (rng.random(4000) < expit(frame["x"] - frame["twin"])).astype(int)
    effects |= {"screen": 0.01}
    table = Stages.of(tmp_path, frame, main_effects=effects).effects.table.set_index("variable")
    assert table.loc["twin", "reason"] == "retried"


def test_folds_keep_clusters_whole_and_share_out_each_hard_to_count_level(tmp_path):
    stages = Stages.of(tmp_path, small_survey())
    frame = stages.survey.frame.assign(fold=stages.effects.folds)
    assert (frame.groupby("cluster")["fold"].nunique() == 1).all()
    counts = frame.groupby(["htc", "fold"])["cluster"].nunique().unstack()
    assert counts.shape == (2, 5) and (counts.max(axis=1) - counts.min(axis=1) <= 1).all()


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_forced_level_with_one_outcome_stops_with_a_proposal_that_works(tmp_path, outcome):
    frame = with_level(small_survey(), "a", "boat", [outcome] * 4)
    levels = {"levels": ["own", "rent", "social", "boat"], "ordered": True}
    with pytest.raises(DataError, match=r'a = boat.*`variables.a.merge: \[\["social", "boat"\]\]`'):
        _ = Stages.of(tmp_path, frame, variables={"a": levels}).effects
    cured = Stages.of(tmp_path, frame, variables={"a": levels | {"merge": [["social", "boat"]]}})
    assert cured.choice.model.variables["a"].levels == ("own", "rent", "social + boat")


def test_a_rare_undeclared_level_is_not_named(tmp_path):
    with pytest.raises(DataError, match="a rare level") as raised:
        _ = Stages.of(tmp_path, with_level(small_survey(), "a", "Smithers", [1] * 4)).effects
    assert "Smithers" not in str(raised.value)
    assert "Smithers" in raised.value.details.to_string()


def test_a_candidate_with_such_a_level_goes_to_the_pool(tmp_path):
    effects = Stages.of(tmp_path, with_level(small_survey(), "c", "r", [1] * 12)).effects
    (entry,) = effects.pool
    assert (entry.term, entry.cause, entry.cells) == (
        "c",
        "separation",
        ("c = r (one outcome only)",),
    )
    assert entry.proposal == {"c": [["q", "r"]]}
    assert "c" not in effects.coding.names


@pytest.mark.parametrize("clusters", [None, [0] * 12], ids=["one miss", "one cluster"])
def test_a_level_that_would_break_a_fold_is_merged_beforehand(tmp_path, clusters):
    outcomes = [0, 0] + [1] * 10 if clusters else [0] + [1] * 11
    frame = with_level(small_survey(), "a", "boat", outcomes, clusters)
    stages = Stages.of(tmp_path, frame)
    (merge,) = stages.effects.merged
    assert merge.cause == "separation in a fold" and "boat" in merge.advice
    assert stages.choice.comparison["prediction_error"].notna().all()
    assert stages.choice.model.predict(frame).min() > 0.1
    with pytest.raises(DataError, match="Proposed collapse"):
        _ = Stages.of(tmp_path, frame, main_effects={"rare_levels": "stop"}).effects


def test_a_continuous_candidate_that_gives_the_outcome_away_goes_to_the_pool(tmp_path):
    frame = small_survey(2000).assign(x=lambda f: f["x"] + 1000 * f["y"])
    effects = Stages.of(tmp_path, frame).effects
    assert [(entry.term, entry.cause) for entry in effects.pool] == [("x", "separation")]
    assert "c" in effects.coding.names


def test_a_tiny_survey_is_merged_until_it_fits(tmp_path):
    frame = small_survey(240, seed=4).assign(y=lambda f: f["y"] | (f.index % 3 > 0))
    stages = Stages.of(tmp_path, frame, main_effects={"rare_levels": "merge"})
    assert 0 < stages.choice.best.prediction_error < 1.2


def test_only_the_part_of_the_weights_that_the_keys_do_not_carry_weights_the_fit(tmp_path):
    frame = small_survey(2000)

    def fitted(weights, **design):
        design |= {"weight": "w"}
        return Stages.of(tmp_path, frame.assign(w=weights), design=design).effects.coding.weights

    carried, other = 50.0 * frame["htc"], np.where(frame["cluster"] % 3, 1.0, 3.0)
    assert fitted(carried) is None
    assert np.ptp(fitted(carried, weighted=True)) > 0.5
    np.testing.assert_allclose(fitted(carried * other), fitted(100 * other))
    assert np.corrcoef(fitted(other), other)[0, 1] > 0.99
    assert fitted(other, weighted=False) is None


def test_a_variable_of_the_areas_is_tested_against_their_effects(tmp_path):
    frame = small_survey().assign(c=lambda f: "region " + (f["cluster"] % 10).astype(str))
    tables = (Stages.of(tmp_path, frame, design={"area": a}).effects.table for a in (None, "area"))
    reasons = [table.set_index("variable").loc["c", "reason"] for table in tables]
    assert reasons == ["significant", "explained by the area effects"]


def test_a_quadratic_in_year_of_birth_fares_as_one_in_age(tmp_path):
    frame = small_survey(3000).assign(x=lambda f: f["x"].round())
    effects = {"forced": ["a", "x", "x2"], "candidates": [], "continuous": ["x", "x2"]}
    settings = {"interactions": {"pairs": "none"}, "cross_validation": {"model": "mixed"}}
    found = []
    for x in (frame["x"], 2021 - frame["x"]):
        data = frame.assign(x=x, x2=x**2)
        model = Stages.of(tmp_path, data, main_effects=effects, **settings).choice.model
        found.append([*model.predict(data), model.coefficients["estimate"]["x2"]])
    assert found[1] == pytest.approx(found[0], rel=1e-4)


@pytest.mark.parametrize("candidates", [["a"], []])
def test_selection_goes_on_with_no_main_effect(tmp_path, candidates):
    frame = with_level(small_survey(3000), "a", "boat", [0] * 4)
    effects = {"forced": [], "candidates": candidates, "continuous": []}
    run = Stages.of(tmp_path, frame, design={"hard_to_count": None}, main_effects=effects)
    assert [trouble.term for trouble in run.effects.pool] == candidates
    assert main_effects_section(run.effects).blocks
    assert (run.choice.model.terms, run.choice.best.kind) == ([], "mixed")
