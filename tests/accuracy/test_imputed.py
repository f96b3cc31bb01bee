"""An imputation branch as the input of `fullcount accuracy`, against the simulated truth."""

from pathlib import Path

import numpy as np
import pandas as pd
from pytest import approx


def test_the_bias_of_imputing_the_mode_is_found_in_each_domain(cli, tmp_path):
    random, size = np.random.default_rng(1), 20_000
    age, job = random.integers(2, size=(2, size))
    people = pd.DataFrame({"id": range(size), "age": age, "job": job})
    people["degree"] = np.where(random.random(size) < 0.15 + 0.5 * job + 0.15 * age, "yes", "no")
    people["weight"] = np.where(job, 4, 8)
    sampled = random.random(size) < 1 / people.weight
    people[["id", "age", "job"]].to_parquet(tmp_path / "register.parquet")
    people[sampled][["id", "degree", "weight"]].to_parquet(tmp_path / "survey.parquet")
    (tmp_path / "impute.yaml").write_text(
        "data: {survey: survey.parquet, register: register.parquet, id: id, weight: weight}\n"
        "target: degree\npredictors: [age, job]\ndomains: [[age]]\ndraw: mode\n"
        "methods: {compare: [loglinear]}\nvariance: {replicates: 4}\n"
        "cross_validation: {folds: 2, draws: 2}\n"
    )
    (tmp_path / "accuracy.yaml").write_text("data: {imputation: degrees}")
    place = "--workspace", tmp_path / "workspace", "--json"
    imputed = cli("impute", tmp_path / "impute.yaml", "--branch", "degrees", *place)
    assert imputed.status == 0, imputed.stderr
    assert "Acceptable region" in Path(imputed.json["report"]).read_text()

    done = cli("accuracy", tmp_path / "accuracy.yaml", *place)
    assert done.status == 0, done.stderr
    found = pd.read_parquet(done.json["tables"]["age"]).groupby("age").last()
    given = pd.read_parquet(imputed.json["imputed"]).degree == "yes"
    errors = (1.0 * given - (people.degree == "yes"))[~sampled].groupby(age[~sampled])
    assert found.population.tolist() == errors.size().tolist()
    assert found.bias.tolist() == approx(errors.mean().tolist(), abs=0.025)
    assert found.bias.iloc[0] > 0 > found.bias.iloc[1]
    assert set(found.verdict) == {"fail"}
