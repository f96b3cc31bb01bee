import numpy as np
import pandas as pd
import pytest
from reference_cases import assert_matches, cases, rows

from fullcount import storage
from fullcount.errors import DataError
from fullcount.estimation.replicates import Bootstrap, design_bootstrap


def design(*strata):
    """Two rows for each cluster, from (area, hard-to-count level, clusters)."""
    records = [(area, htc, c) for area, htc, size in strata for c in range(size) for _ in "ab"]
    return pd.DataFrame(records, columns=["area", "htc", "cluster"])


def pooled(frame):
    bootstrap = design_bootstrap(frame, "cluster", ["area", "htc"], "htc")
    areas = frame.area.groupby(bootstrap.stratum[bootstrap.cluster]).unique()
    return sorted("".join(sorted(group)) for group in areas), bootstrap


@cases("design_total")
def test_total_matches_the_survey_package(case):
    frame, model, settings = rows(case), case["model"], case["settings"]
    values = (frame[model["response"]] * frame.get(model["weights"], 1)).to_numpy()
    bootstrap = design_bootstrap(frame, settings["cluster"], [settings["strata"]])
    totals = np.array([values @ bootstrap.multipliers(b) for b in range(2000)])
    error = np.sqrt(bootstrap.variance(totals))
    assert_matches(case, {"total": values.sum(), "standard_error": error})
    assert bootstrap.degrees_of_freedom == case["checks"]["design_df"]


def test_a_lone_cluster_joins_the_smallest_stratum_and_varies():
    groups, bootstrap = pooled(design(("a", 1, 5), ("b", 1, 4), ("c", 1, 1)))
    assert groups == ["a", "bc"]
    assert bootstrap.merges.to_numpy().tolist() == [
        ["area = c, htc = 1", "area = b, htc = 1", "joined the smallest stratum"]
    ]
    assert len({bootstrap.multipliers(b)[-1] for b in range(20)}) > 1


@pytest.mark.parametrize(
    ("strata", "expected"),
    [
        ([("a", 1, 1), ("b", 1, 1), ("c", 1, 3), ("d", 2, 2)], ["ab", "c", "d"]),
        ([("a", 1, 2), ("b", 2, 6), ("c", 2, 4), ("d", 3, 1)], ["a", "b", "cd"]),
        ([("a", 1, 1), ("b", 2, 1), ("c", 3, 1)], ["abc"]),
    ],
)
def test_pooling_keeps_to_the_hard_to_count_level_where_it_can(strata, expected):
    assert pooled(design(*strata))[0] == expected


def test_multipliers_are_positive_and_keep_each_stratum_its_size():
    _, bootstrap = pooled(design(("a", 1, 5), ("b", 1, 2), ("c", 2, 9)))
    for replicate in range(10):
        multipliers = bootstrap.cluster_multipliers(replicate)
        assert multipliers.min() == 0.5
        np.testing.assert_allclose(np.bincount(bootstrap.stratum, multipliers), [5, 2, 9])


@pytest.mark.parametrize("cluster", ["cluster", None])
def test_row_order_and_storage_change_nothing(cluster, tmp_path):
    frame = design(("a", 1, 5), ("b", 1, 4), ("c", 1, 1)).assign(row=range(20))
    shuffled = frame.sample(frac=1, random_state=0)
    storage.write(design_bootstrap(frame, cluster, ["area"]), tmp_path)
    np.testing.assert_array_equal(
        design_bootstrap(shuffled, cluster, ["area"]).multipliers(17),
        storage.read(Bootstrap, tmp_path).multipliers(17)[shuffled.index],
    )


def test_one_cluster_in_all_is_refused():
    with pytest.raises(DataError, match="fewer than two clusters"):
        design_bootstrap(design(("a", 1, 1)), "cluster")
