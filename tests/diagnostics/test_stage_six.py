from pathlib import Path

import pandas as pd
import pytest

PARAMETERS = """
exercise: custom
data: {linked: people.parquet, outcome: y}
design: {cluster: cluster, area: area}
main_effects: {forced: [a, b, c]}
cross_validation: {folds: 2, finalists: 2}
"""


@pytest.fixture
def select(cli, people, tmp_path):
    people.to_parquet(tmp_path / "people.parquet")
    (tmp_path / "select.yaml").write_text(PARAMETERS)
    common = "select", tmp_path / "select.yaml", "--workspace", tmp_path / "workspace", "--json"

    def run(stages, *settings):
        return cli(
            *common, "--stages", stages, *(part for one in settings for part in ("--set", one))
        )

    return run


def test_every_route_is_compared_and_a_prespecified_model_can_be_the_scored_one(select):
    done = select("1-6", "routes={fullest: true, prespecified: {good: b * c, bad: [a:c]}}")
    assert done.status == 0, done.stderr
    errors = done.json["routes"]
    assert set(errors) == {"selected", "group LASSO", "fullest stable"} | {
        f"prespecified: {name}" for name in ("good", "bad")
    }
    assert errors["prespecified: bad"] is None
    assert errors["selected"] == done.json["prediction_error"] < errors["prespecified: good"]
    tests = pd.read_csv(Path(done.json["evidence"], "goodness_of_fit.csv"))
    assert "prespecified: good" in set(tests["model"])
    assert done.json["goodness_of_fit"]["hosmer_lemeshow"] == pytest.approx(tests["p_value"][2])
    page = Path(done.json["report"]).read_text()
    assert "Stage 6: goodness of fit" in page
    assert "gave no model: separation in a fold" in page

    fixed = select("1-5", "interactions={forced: ['b:c'], pairs: none, triples: none}")
    assert fixed.json["terms"] == ["a", "b", "c", "b:c"]
    assert fixed.json["prediction_error"] == pytest.approx(errors["prespecified: good"])
    assert "stage-6" not in fixed.stderr


def test_a_slip_in_a_prespecified_model_stops_the_run_at_once(select):
    done = select("1-6", "routes.prespecified=a * tenure")
    assert done.status == 2
    assert "`tenure`, which is not in `main_effects`" in done.stderr
    assert "stage-1" not in done.stderr
