"""The selected model against the simulated truth, beside the classical dual-system estimate."""

import numpy as np
from selection_runs import Stages

from fullcount.estimation.totals import estimate_totals
from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection
from fullcount.params.simulation import Country
from fullcount.simulation.country import simulate_country


def test_the_model_beats_the_dual_system_estimate_on_the_default_country(tmp_path):
    country = simulate_country(Country(duplicate_rate=0), tmp_path)
    file = country.parameters["person-undercoverage"]
    stages = Stages(tmp_path, load_parameters(Selection, file))
    totals = estimate_totals(stages.choice.model, stages.census, stages.parameters.domains, False)

    def error_ratio(*domain):
        table = country.truth.beside(totals.tables[",".join(domain)]).set_index(list(domain))
        labels = [stages.survey.frame[name].astype(str) for name in domain]
        matched = stages.survey.frame["in_census"].groupby(labels).mean().reindex(table.index)
        classical = table["census"] / matched.where(matched > 0, 1) - table["truth"]
        return np.sqrt((table["error"] ** 2).sum() / (classical**2).sum())

    assert abs(totals.total / 1_000_000 - 1) < 0.004
    assert error_ratio("local_authority", "age_sex") <= 0.5
    assert error_ratio("local_authority") <= 1
