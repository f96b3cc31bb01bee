"""Stage 8, on surveys with and without an area whose census failed."""

import numpy as np
import pytest
from estimation_cases import errors_of, fitted, people, prepared

from fullcount.diagnostics.local_fit import find_misfits
from fullcount.diagnostics.local_models import remedy_misfits
from fullcount.estimation.composite import Composite
from fullcount.estimation.totals import estimate_totals
from fullcount.params.estimation import LocalFit
from fullcount.params.search import Checks, CrossValidation, Interactions, MainEffects
from fullcount.reports.html import render_html
from fullcount.reports.local_models import local_section

DOMAINS = [["area", "tenure"]]
SEARCH = (
    MainEffects(forced=["tenure", "age", "x"], continuous=["x"]),
    Interactions(triples="none"),
    CrossValidation(grid=[0.01], folds=2),
    Checks(),
    1,
)


def country(folder, lose, seed=0, size=96_000, terms="tenure + age + x"):
    """A quarter of the clusters are sampled. The census loses a third of those in `lose`."""
    frame = people(size, seed=seed, sigma=0.2)
    lost = lose(frame) & (np.random.default_rng(seed + 1).random(size) < 1 / 3)
    frame["counted"] *= ~lost
    survey, census = prepared(folder, frame[: size // 4], frame[frame.counted == 1], DOMAINS)
    return frame, survey, census, Composite.of(fitted(survey, terms))


def stage_8(composite, survey, census, **settings):
    settings = LocalFit(**settings)
    misfits = find_misfits(composite, survey, settings, Checks(), False)
    return misfits, remedy_misfits(composite, misfits, survey, census, settings, *SEARCH)


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failed")
    return country(folder, lambda frame: (frame.area == "A3") & (frame.tenure != "own"))


def test_the_failed_area_is_found_and_its_errors_are_more_than_halved(failed):
    frame, survey, census, main = failed
    misfits, remedy = stage_8(main, survey, census)
    assert [(one.area, one.variables) for one in misfits.flagged] == [("A3", ("tenure",))]
    truth = frame.groupby(DOMAINS[0]).size().to_numpy()
    before = estimate_totals(main, census, DOMAINS, False)
    after = errors_of(remedy.composite, survey, census, DOMAINS).totals
    old, new = (totals.tables["area,tenure"] for totals in (before, after))
    inside = old.area == "A3"
    assert (
        np.abs(new.estimate - truth)[inside].sum() < np.abs(old.estimate - truth)[inside].sum() / 2
    )
    assert np.abs(new.estimate - truth)[~inside].sum() < np.abs(old.estimate - truth)[~inside].sum()
    assert (np.abs(new.estimate - truth) < 3.5 * new.standard_error).all()
    page = render_html("", [local_section(misfits, remedy, before, after, 10)], "", 10)
    assert "selected again" in page and "Totals by area and tenure" in page


def test_only_an_influential_area_is_left_out_of_the_main_model(failed):
    _, survey, census, main = failed
    misfits, remedy = stage_8(main, survey, census)
    assert misfits.influence > 0.005 and "A3" not in remedy.composite.main.area.levels
    assert (remedy.composite.weights == (survey.frame.area != "A3")).all()
    remedy = stage_8(main, survey, census, influence=0.5, share=0.5)[1]
    assert remedy.composite.main is main.main and remedy.composite.local[0].share == 0.5


def test_the_search_says_where_it_stopped_short(failed):
    _, survey, census, main = failed
    misfits, remedy = stage_8(main, survey, census, most_areas=0)
    assert misfits.more and not remedy.composite.local


def test_an_area_that_loses_everyone_alike_is_found_by_its_level(tmp_path):
    frame = people(24_000, areas=30, sigma=0.15)
    frame["counted"] *= (frame.area != "A3") | (frame.id % 3 > 0)
    survey, census = prepared(tmp_path, frame, frame)
    misfits, remedy = stage_8(Composite.of(fitted(survey)), survey, census)
    assert [one.area for one in misfits.flagged] == ["A3"] and remedy.composite.local[0].share > 0.9


def test_one_cluster_cannot_speak_for_its_area(tmp_path):
    frame = people(12_000, sigma=0.1)
    frame.loc[:299, ["area", "cluster", "counted"]] = ["lone", 0, 0]
    frame.loc[:99, "counted"] = 1
    survey, census = prepared(tmp_path, frame, frame)
    misfits, remedy = stage_8(Composite.of(fitted(survey)), survey, census)
    assert "fewer than 3 clusters" in misfits.flagged[0].obstacle and not remedy.composite.local


def test_sound_areas_are_seldom_flagged(tmp_path):
    flagged = 0
    for seed in range(15):
        frame = people(8_000, areas=20, seed=seed)
        survey = prepared(tmp_path, frame, frame[:800])[0]
        composite = Composite.of(fitted(survey))
        flagged += len(find_misfits(composite, survey, LocalFit(), Checks(), False).flagged)
    assert flagged <= 1
