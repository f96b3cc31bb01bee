"""Who the census counts, where and how often, and who answers the survey.

A model is a list of terms. A term gives each of its variables a score for each level, in the order
of `variables.LEVELS`, and adds the product of a record's scores to the log odds.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from fullcount.arrays import Flags, Floats
from fullcount.params.simulation import Country
from fullcount.simulation.variables import SOCIAL_RENT, Records

Term = dict[str, Sequence[float]]


def _age_curve(under_five: float, female: Floats, male: Floats) -> list[float]:
    return [under_five, *female, *male]


_AGE = np.arange(7.5, 90, 5)
_YOUNG_ADULT = np.exp(-(((_AGE - 25) / 9) ** 2))
_AGEING = -0.008 * np.clip(_AGE - 40, 0, 35)

MISSED_INTERCEPT = -3.92
MISSED_RETURN_RATE = -2.5
USUAL_RETURN_RATE = 0.87
MISSED: list[Term] = [
    {"accommodation": (0, 0.05, 0.15, 0.3, 0.55)},
    {
        "age_sex": _age_curve(
            0.45, 0.35 * _YOUNG_ADULT + _AGEING, 0.1 + 0.6 * _YOUNG_ADULT + _AGEING
        )
    },
    {"activity": (0, 0.15, 0.3, -0.1, 0.05)},
    {"ethnicity": (0, 0.25, 0.3, 0.2, 0.5, 0.45)},
    {"household_size": (0.3, 0, 0, 0.05, 0.25)},
    {"marital_status": (0.1, -0.15, 0.1, 0)},
    {"tenure": (0, 0.05, 0.35, 0.4)},
    {"htc": (0, 0.1, 0.2, 0.3, 0.4)},
    {"born_uk": (0, 0.15)},
    {"student": (0, 0.25)},
    {"address_year_ago": (0, 0.3, 0.55)},
    {"region": (0.15, 0, 0, 0, 0, 0, 0, 0, 0, 0)},
    {"accommodation": (0, 0, 0, 0.5, 0.6), "tenure": (0, 0, -0.6, 1)},
    {"born_uk": (0, 0.5), "tenure": (0, 0, -0.4, 1)},
    {"household_size": (-0.3, 0, 0, 0.2, 0.5), "htc": (0, 0, 1, 1, 1)},
    {"ethnicity": (0, 0.4, 0, -0.45, 0, 0), "tenure": (1, 1, 0, 0)},
    {"age_sex": _age_curve(0, 0.1 * _YOUNG_ADULT, 0.3 * _YOUNG_ADULT), "tenure": (0, 0, 0, 1)},
]

# The log of how much more often than usual such a person has an erroneous record.
ERRONEOUS_INTERCEPT = -0.45
ERRONEOUS: list[Term] = [
    {"age_sex": _age_curve(0.2, 0.6 * _YOUNG_ADULT, 0.6 * _YOUNG_ADULT)},
    {"student": (0, 1.0)},
    {"address_year_ago": (0, 0.9, 0)},
    {"tenure": (0, 0, 0.1, 0.3)},
    {"marital_status": (0.1, -0.1, 0.2, 0)},
]
MISPLACED_PER_DUPLICATE = 0.25

NON_RESPONSE_INTERCEPT = -2.6
NON_RESPONSE: list[Term] = [
    {"tenure": (0, 0.1, 0.25, 0.45)},
    {"accommodation": (0, 0, 0.05, 0.25, 0.35)},
    {"household_size": (0.3, 0, 0, 0, 0.1)},
    {"htc": (0, 0.1, 0.2, 0.3, 0.4)},
    {"age_sex": _age_curve(0.1, 0.2 * _YOUNG_ADULT, 0.45 * _YOUNG_ADULT)},
    {"born_uk": (0, 0.2)},
]


def log_odds(terms: Sequence[Term], records: Records) -> Floats:
    """Return the sum of the terms for each record."""
    total = np.zeros(len(next(iter(records.values()))))
    for term in terms:
        total += np.prod([np.take(scores, records[name]) for name, scores in term.items()], axis=0)
    return total


def take_census(
    people: Records, areas: Records, settings: Country, rng: np.random.Generator
) -> Records:
    """Flag who is `in_census` at the right address, and who has an `erroneous` record elsewhere.

    The counted may have a duplicate and the missed a misplaced record, at rates that keep the
    share of correct records logistic too.
    """
    missed = expit(
        MISSED_INTERCEPT
        + MISSED_RETURN_RATE * (people["return_rate"] - USUAL_RETURN_RATE)
        + log_odds(_observable(MISSED, settings), people)
        - areas["area_effect"][people["area"]]
    )
    counted = _found(people, missed, whole=0.6, rng=rng)
    rate = settings.duplicate_rate * np.exp(ERRONEOUS_INTERCEPT + log_odds(ERRONEOUS, people))
    rate *= np.where(counted, 1, MISPLACED_PER_DUPLICATE * (1 - missed) / missed)
    erroneous = rng.random(len(rate)) < rate
    if settings.failed_authority is not None:
        failed = people["local_authority"] == settings.failed_authority - 1
        lost = failed & (people["tenure"] >= SOCIAL_RENT) & (_household_draw(people, rng) < 1 / 3)
        counted, erroneous = counted & ~lost, erroneous & ~lost
    return {"in_census": counted, "erroneous": erroneous}


def list_households(people: Records, areas: Records, rng: np.random.Generator) -> Flags:
    """Flag the people whom the survey tries to interview."""
    listed: Flags = _household_draw(people, rng) < areas["listed"][people["area"]]
    return listed


def take_survey(people: Records, settings: Country, rng: np.random.Generator) -> Flags:
    """Flag who responds. Given the variables, the census has no bearing on it."""
    absent = expit(NON_RESPONSE_INTERCEPT + log_odds(_observable(NON_RESPONSE, settings), people))
    return _found(people, absent, whole=0.9, rng=rng)


def _observable(terms: Sequence[Term], settings: Country) -> list[Term]:
    """A country with a small survey has no hard-to-count index, so nothing depends on one."""
    return [term for term in terms if settings.design != "small" or "htc" not in term]


def _household_draw(people: Records, rng: np.random.Generator) -> Floats:
    household = np.cumsum(people["first"]) - 1
    draws: Floats = rng.random(np.count_nonzero(people["first"]))[household]
    return draws


def _found(people: Records, missed: Floats, whole: float, rng: np.random.Generator) -> Flags:
    """Miss households whole, then people within the rest, each in all with chance `missed`.

    A household is missed with `whole` times the chance of its member who is easiest to find.
    """
    easiest = np.minimum.reduceat(missed, np.flatnonzero(people["first"]))
    together = whole * easiest[np.cumsum(people["first"]) - 1]
    alone = (missed - together) / (1 - together)
    found: Flags = (_household_draw(people, rng) >= together) & (rng.random(len(missed)) >= alone)
    return found
