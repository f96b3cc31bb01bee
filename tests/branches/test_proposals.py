"""Proposed merges: the smallest, by exhaustive search, and true cures, by the real stages."""

from itertools import pairwise

import numpy as np
import pytest
from selection_runs import Stages, small_survey

from fullcount.selection.candidates import find_census_cells
from fullcount.selection.merging import cure, joined
from fullcount.selection.proposals import check_proposals


def partitions(levels):
    if not levels:
        yield []
        return
    for rest in partitions(levels[1:]):
        yield [[levels[0]], *rest]
        for at, group in enumerate(rest):
            yield [*rest[:at], [levels[0], *group], *rest[at + 1 :]]


def neighbours(groups):
    return all(b - a == 1 for group in groups for a, b in pairwise(sorted(group)))


def sound(tables, *groups):
    return all(tables[:, :, a][..., b].sum(axis=(2, 3)).all() for a in groups[0] for b in groups[1])


@pytest.mark.parametrize("ordered", [False, True])
def test_the_cure_keeps_as_many_cells_as_an_exhaustive_search(ordered):
    rng, kept = np.random.default_rng(0), []
    ways = [[g for g in partitions(list(range(n))) if len(g) > 1] for n in (5, 3)]
    ways[0] = [groups for groups in ways[0] if neighbours(groups) or not ordered]
    for _ in range(40):
        tables = rng.poisson(rng.gamma(2, 1.5, (5, 3)), (1, 2, 5, 3)).astype(float)
        sizes = [len(a) * len(b) for a in ways[0] for b in ways[1] if sound(tables, a, b)]
        found = cure(tables, np.ones((5, 3), dtype=bool), [ordered, False], fewest=2)
        assert sound(tables, *found) and (neighbours(found[0]) or not ordered)
        kept.append(len(found[0]) * len(found[1]) / max(sizes))
    assert np.mean(np.equal(kept, 1)) >= 0.9 and min(kept) >= 0.75


def test_groups_that_share_a_level_join():
    merges = joined(
        {"a": [["p", "q"], ["r", "s"], ["t", "u"]]}, {"a": [["q", "r"]], "b": [["x", "y"]]}
    )
    assert sorted(map(sorted, merges["a"])) == [["p", "q", "r", "s"], ["t", "u"]]
    assert merges["b"] == [["x", "y"]]


@pytest.mark.parametrize("seed", range(3))
def test_each_proposal_lets_its_term_be_forced_into_every_fold(tmp_path, seed):
    frame, rng = small_survey(1600, seed), np.random.default_rng(seed)
    frame["band"] = rng.choice(7, len(frame), p=[0.3, 0.3, 0.25, 0.06, 0.03, 0.03, 0.03])
    settings = {
        "main_effects": {"forced": ["a", "b", "band"], "candidates": [], "continuous": []},
        "variables": {"band": {"ordered": True}},
        "cross_validation": {"grid": [1e-9], "model": "logistic"},
    }
    stages = Stages.of(tmp_path, frame, frame, **settings)
    given = stages.parameters
    cells = find_census_cells(stages.census, stages.effects, given.interactions)
    proposals = check_proposals(stages.survey, stages.effects, stages.screened, cells, given.checks)
    assert proposals
    for term, proposal in proposals.items():
        assert not proposal.fault
        assert neighbours([list(map(int, group)) for group in proposal.merges.get("band", [])])
        variables = {n: {"merge": g, "ordered": n == "band"} for n, g in proposal.merges.items()}
        forced = {"pairs": "none", "triples": "none", "forced": [term]}
        cured = Stages.of(
            tmp_path, frame, frame, **settings | {"variables": variables, "interactions": forced}
        )
        assert not any(fold.losses["rejected"].any() for fold in cured.folds)


def test_a_candidate_is_not_merged_away(tmp_path):
    frame = small_survey(1600)
    frame["flag"] = np.where((frame["y"] == 1) & (frame.index < 60), "yes", "no")
    stages = Stages.of(tmp_path, frame, main_effects={"candidates": ["flag"], "continuous": []})
    cells = find_census_cells(None, stages.effects, stages.parameters.interactions)
    given = stages.survey, stages.effects, stages.screened, cells, stages.parameters.checks
    proposal = check_proposals(*given)["flag"]
    assert (proposal.merges, proposal.fault) == ({}, "a variable is left with one level")
