"""Everything that `fullcount simulate` writes into one folder."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from fullcount.errors import ParameterError
from fullcount.params.simulation import Country
from fullcount.simulation.country import SimulatedCountry, simulate_country
from fullcount.simulation.register import write_register

REGISTER_PEOPLE = (20_000, 100_000)


def write_examples(settings: Country, folder: Path, quick: bool = False) -> SimulatedCountry:
    """Write a country, and a register to impute. With `quick`, the imputation tries less."""
    if taken := next(iter([*folder.glob("register*"), *folder.glob("imputation.yaml")]), None):
        raise ParameterError(
            f"{folder} already holds {taken.name}, and a simulation overwrites nothing. "
            "Name another folder, or empty this one."
        )
    country = simulate_country(settings, folder)
    people = min(max(settings.people, REGISTER_PEOPLE[0]), REGISTER_PEOPLE[1])
    imputation = write_register(folder, people, seed=settings.seed, quick=quick)
    return replace(country, parameters=country.parameters | {"imputation": imputation})


def true_education(folder: Path) -> pd.Series:
    """The true number of people at each level of education in the folder's register."""
    return (
        pd.read_parquet(folder / "register_truth.parquet")["education"].astype(str).value_counts()
    )
