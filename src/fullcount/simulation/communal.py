"""The residents of small communal establishments, their census and their survey."""

import numpy as np
from scipy.special import expit

from fullcount.params.simulation import Country
from fullcount.seeds import stream
from fullcount.simulation.coverage import Term, log_odds
from fullcount.simulation.variables import Records, age_codes

RESIDENTS_PER_PERSON = 0.017
MEAN_SIZE = 16
SAMPLED_OF_EACH_TYPE = 12
RESPONSE_RATE = 0.85

# Care homes, student halls and hostels, which come in the ratio 2 : 2 : 1.
TYPES = np.array([0, 1, 2, 0, 1])
YOUNGEST, OLDEST = np.array([55, 18, 18]), np.array([98, 27, 68])
MEN = np.array([0.3, 0.5, 0.7])
BORN_ABROAD = np.array([0.1, 0.3, 0.25])

MISSED: list[Term] = [
    {"establishment_type": (-2.6, -2.0, -1.5)},
    {"sex": (0, 0.3)},
    {"born_uk": (0, 0.4)},
]


def draw_residents(areas: Records, settings: Country) -> Records:
    """Return every resident. The survey draws whole establishments, stratified by type."""
    rng = stream(settings.seed, "communal")
    count = max(60, round(RESIDENTS_PER_PERSON * settings.people / MEAN_SIZE))
    kinds = np.resize(TYPES, count)
    place = np.sort(rng.integers(0, len(areas["people"]), count))
    weight = np.zeros(count)
    for kind in np.unique(kinds):
        stratum = np.flatnonzero(kinds == kind)
        sampled = rng.choice(stratum, SAMPLED_OF_EACH_TYPE, replace=False)
        weight[sampled] = len(stratum) / SAMPLED_OF_EACH_TYPE

    home = np.repeat(np.arange(count), 7 + rng.poisson(MEAN_SIZE - 7, count))
    kind, size = kinds[home], len(home)
    residents = {
        # Household residents and their erroneous records take the numbers below these.
        "person_id": 2 * settings.people + 1 + np.arange(size),
        "establishment_id": home + 1,
        "establishment_type": kind,
        "local_authority": areas["local_authority"][place[home]],
        "region": areas["region"][place[home]],
        **age_codes(rng.integers(YOUNGEST[kind], OLDEST[kind]), rng.binomial(1, MEN[kind])),
        "born_uk": rng.binomial(1, BORN_ABROAD[kind]),
        "birth_quarter": rng.integers(0, 4, size),
        "weight": weight[home],
    }
    return residents | {
        "in_census": rng.random(size) >= expit(log_odds(MISSED, residents)),
        "in_survey": (weight[home] > 0) & (rng.random(size) < RESPONSE_RATE),
    }
