"""A simulated register of people, with attained education known only from a survey.

Subgroup A has an administrative record of education, B only the previous census, and C neither.
The survey's design is informative: the better educated are likelier to be in it.
"""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit

from fullcount.arrays import Floats, Integers
from fullcount.errors import ParameterError
from fullcount.seeds import DEFAULT_SEED, stream

EDUCATION = [
    "illiterate",
    "literate",
    "primary",
    "lower_secondary",
    "upper_secondary",
    "bachelor",
    "master",
    "doctorate",
]
YOUNGEST = np.array([0, 0, 11, 14, 19, 22, 24, 27])  # the age from which each class is possible
CUTS = np.array([-5.6, -4.0, -1.9, 0.4, 2.9, 3.5, 6.0])
AGE_EDGES = [9, 11, 14, 19, 22, 24, 27, 35, 45, 55, 65, 75, 85]
PROVINCES, MUNICIPALITIES, COUNTRIES = 12, 1500, 150
PREDICTORS = ["sex", "age_class", "province", "citizenship", "prior_education", "school_class"]
RAW_PREDICTORS = [
    "sex",
    "age",
    "municipality",
    "birth_municipality",
    "country",
    "prior_education",
    "school",
]


@dataclass(frozen=True)
class SimulatedRegister:
    """The register, each person's true education, and the chance of being surveyed."""

    register: pd.DataFrame
    truth: pd.DataFrame
    inclusion: Floats

    def survey(self, seed: int = DEFAULT_SEED) -> pd.DataFrame:
        """Draw a Poisson sample: the identifier, the education and the design weight."""
        drawn = stream(seed, "register", "survey").random(len(self.truth)) < self.inclusion
        return self.truth[drawn].assign(weight=1 / self.inclusion[drawn]).reset_index(drop=True)


def simulate_register(
    people: int, fraction: float = 0.05, seed: int = DEFAULT_SEED
) -> SimulatedRegister:
    """Simulate `people` aged 9 and over, of whom a survey would take about `fraction`."""
    if people < 1 or not 0 < fraction <= 1:
        raise ParameterError("A register needs people, and a sampling fraction from 0 to 1.")
    random = stream(seed, "register", "people")
    places = stream(DEFAULT_SEED, "register", "places")  # the same country for every seed
    town_effect, country_effect = (
        places.normal(0, 0.3, MUNICIPALITIES),
        places.normal(-0.6, 0.7, COUNTRIES),
    )
    town_effect += places.normal(0, 0.3, PROVINCES)[np.arange(MUNICIPALITIES) % PROVINCES]
    country_effect[0] = 0

    def pick(weights: Floats) -> Integers:
        return random.choice(len(weights), people, p=weights / weights.sum()).astype(np.int16)

    def chance(probability: Floats | float) -> np.ndarray:
        return np.asarray(random.random(people) < probability)

    age = 9 + pick(expit((80 - np.arange(9, 100)) / 6))
    woman = chance(0.49 + 0.1 * (age > 75))
    town = pick(1 / (3 + np.arange(MUNICIPALITIES)))
    foreign = chance(np.where(age < 55, 0.13, 0.03))
    country = np.where(foreign, 1 + pick(1 / np.arange(1, COUNTRIES) ** 1.2), 0)
    birthplace = np.where(chance(0.55), town, pick(1 / (30 + np.arange(MUNICIPALITIES))))

    # Attainment is an ordered logit, capped by age. Women lead among the young and trail among
    # the old, so main effects alone miss the table of sex by age.
    propensity = 1.5 - 0.055 * np.maximum(age - 30, 0) + woman * np.clip((50 - age) / 35, -1, 0.6)
    propensity += town_effect[town] + country_effect[country] + random.logistic(size=people)
    eventual = np.searchsorted(CUTS, propensity)

    def attained(years_ago: int) -> Integers:
        cap = np.searchsorted(YOUNGEST, np.maximum(age - years_ago, 0), side="right") - 1
        return np.asarray(np.minimum(eventual, cap))

    education = attained(0)
    in_a = chance(np.where(age < 30, 0.92 - 0.3 * foreign, 0.02))
    in_b = ~in_a & chance(np.where(foreign, 0.45, 0.95))
    slip = chance(np.where(in_a, 0.04, 0.25)) * random.choice([-1, 1], people)
    prior = np.clip(np.where(in_a, attained(1), attained(7)) + slip, 0, 7)
    course = np.where(in_a & (eventual > attained(1)), attained(1), -1)
    year = np.clip(YOUNGEST[np.minimum(course + 1, 7)] - age, 0, 4)

    def labelled(codes: np.ndarray, labels: list[str]) -> pd.Categorical:
        return pd.Categorical.from_codes(codes.astype(np.int16), labels)

    bands = [f"{a}-{b - 1}" for a, b in pairwise(AGE_EDGES)] + ["85+"]
    towns = [f"M{number:04d}" for number in range(MUNICIPALITIES)]
    courses = [f"towards_{name}" for name in EDUCATION[1:]]
    register = pd.DataFrame(
        {
            "person_id": np.arange(1, people + 1),
            "sex": labelled(woman, ["male", "female"]),
            "age": age,
            "age_class": labelled(np.searchsorted(AGE_EDGES, age, side="right") - 1, bands),
            "province": labelled(town % PROVINCES, [f"P{n:02d}" for n in range(PROVINCES)]),
            "municipality": labelled(town, towns),
            "birth_municipality": labelled(np.where(foreign, -1, birthplace), towns),
            "citizenship": labelled(foreign, ["national", "foreign"]),
            "country": labelled(country, [f"C{number:03d}" for number in range(COUNTRIES)]),
            "subgroup": labelled(np.where(in_a, 0, np.where(in_b, 1, 2)), ["A", "B", "C"]),
            "prior_education": labelled(np.where(in_a | in_b, prior, -1), EDUCATION),
            "school_class": labelled(course, courses),
            "school": labelled(
                np.where(course < 0, -1, course * 5 + year),
                [f"{name}_{left}" for name in courses for left in range(5)],
            ),
        }
    )
    size = np.exp(0.25 * education + 0.4 * (town > 200) - 0.3 * foreign)
    return SimulatedRegister(
        register,
        register[["person_id"]].assign(education=labelled(education, EDUCATION)),
        np.minimum(fraction * size / size.mean(), 1),
    )


def register_parameters(quick: bool = False) -> dict[str, object]:
    """The parameters that impute the files of `write_register`. `quick` skips the grid search."""
    network = {"width": [64], "dropout": [0.1], "learning_rate": [0.01]}
    effort = {"methods": {"network": network}, "variance": {"replicates": 20, "seeds": 2}}
    return {
        "data": {
            "survey": "register_survey.parquet",
            "register": "register.parquet",
            "id": "person_id",
            "weight": "weight",
        },
        "target": "education",
        "predictors": PREDICTORS,
        "raw_predictors": RAW_PREDICTORS,
        "subgroup": "subgroup",
        "domains": [["citizenship"], ["sex", "age_class"]],
        "variables": {"education": {"levels": EDUCATION}},
        "structural_zeros": [
            {"where": f"age < {age}", "classes": [name]}
            for name, age in zip(EDUCATION, YOUNGEST, strict=True)
            if age
        ],
        **(effort if quick else {}),
    }


def write_register(
    folder: Path,
    people: int = 100_000,
    fraction: float = 0.05,
    seed: int = DEFAULT_SEED,
    quick: bool = False,
) -> Path:
    """Write the register, its survey, the truth and `imputation.yaml`, and return that file."""
    simulated = simulate_register(people, fraction, seed)
    folder.mkdir(parents=True, exist_ok=True)
    simulated.register.to_parquet(folder / "register.parquet")
    simulated.survey(seed).to_parquet(folder / "register_survey.parquet")
    simulated.truth.to_parquet(folder / "register_truth.parquet")
    text = yaml.safe_dump(register_parameters(quick), sort_keys=False, default_flow_style=None)
    file = folder / "imputation.yaml"
    file.write_text(f"# Impute the education of a simulated register.\n{text}", encoding="utf-8")
    return file
