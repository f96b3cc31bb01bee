"""The true people of some output areas, household by household."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logit

from fullcount.arrays import Flags, Floats, Integers
from fullcount.simulation.variables import LEVELS, SOCIAL_RENT, Records, age_codes, take

HOUSEHOLD_SIZES = (0.30, 0.34, 0.16, 0.13, 0.045, 0.018, 0.007)

# Shares of each level at the ages from the key up to the next key.
ACTIVITY = {
    0: (0, 0, 0, 0, 1),
    16: (0.35, 0.01, 0.09, 0, 0.55),
    22: (0.70, 0.08, 0.06, 0, 0.16),
    35: (0.68, 0.14, 0.04, 0, 0.14),
    55: (0.48, 0.13, 0.03, 0.20, 0.16),
    65: (0.10, 0.05, 0, 0.80, 0.05),
    75: (0.02, 0.01, 0, 0.92, 0.05),
}
MARITAL_STATUS_WITHOUT_PARTNER = {
    0: (1, 0, 0, 0),
    25: (0.88, 0.06, 0.06, 0),
    40: (0.48, 0.10, 0.38, 0.04),
    60: (0.20, 0.08, 0.40, 0.32),
    75: (0.09, 0.06, 0.13, 0.72),
}


def draw_people(areas: Records, rng: np.random.Generator) -> Records:
    """Return everyone in `areas`, in order of household.

    `area` is a position in `areas`, and `first` marks a household's reference person.
    """
    count = int(areas["people"].sum())
    area_starts = np.cumsum(areas["people"]) - areas["people"]
    area = np.repeat(np.arange(len(area_starts)), areas["people"])
    ends = np.cumsum(1 + rng.choice(len(HOUSEHOLD_SIZES), count, p=HOUSEHOLD_SIZES))
    first = np.zeros(count, dtype=bool)
    first[ends[ends < count]] = first[area_starts] = True
    starts = np.flatnonzero(first)
    household = np.cumsum(first) - 1

    homes = take(
        _draw_households(areas, area[starts], np.diff(starts, append=count), rng), household
    )
    rank = np.arange(count) - starts[household]
    person_id = np.arange(count) + (areas["first_person"] - area_starts)[area]
    shared = ("output_area", "local_authority", "region", "htc", "settlement", "return_rate")
    return {
        "area": area,
        "first": first,
        "person_id": person_id,
        "household_id": person_id - rank,
        **{name: areas[name][area] for name in shared},
        **{name: homes[name] for name in ("household_size", "tenure", "accommodation")},
        **_draw_members(homes, rank, rng),
    }


def _draw_households(
    areas: Records, area: Integers, size: Integers, rng: np.random.Generator
) -> Records:
    count = len(size)
    hardness = areas["hardness"][area]
    sharers = (size > 1) & (rng.random(count) < 0.05 + 0.02 * hardness)
    age = np.where(size > 2, rng.normal(43, 9, count), 19 + 76 * rng.beta(1.8, 1.8, count))
    age = np.where(sharers, rng.uniform(20, 30, count), np.maximum(age, 20)).astype(np.int16)
    youth = (50 - age) / 20
    tenure = _graded(rng, (0.27, 0.36, 0.19, 0.18), 0.5 * hardness + 0.7 * youth - 0.3 * (size > 2))
    renting = tenure >= SOCIAL_RENT
    flats = 0.4 * hardness + 0.4 * areas["settlement"][area] + 0.8 * renting - 0.25 * size
    moving = 0.5 * youth + 1.0 * (tenure > SOCIAL_RENT) + sharers
    return {
        "household_size": (np.minimum(size, len(LEVELS["household_size"])) - 1).astype(np.int8),
        "tenure": tenure,
        "accommodation": _graded(rng, (0.21, 0.33, 0.25, 0.15, 0.06), flats),
        "ethnicity": _graded(
            rng,
            (0.80, 0.055, 0.025, 0.065, 0.035, 0.02),
            areas["diversity"][area] + 0.3 * youth + 0.15 * (size - 2),
        ),
        "address_year_ago": _graded(rng, (0.925, 0.06, 0.015), moving),
        "age": age,
        "sex": rng.integers(0, 2, count, dtype=np.int8),
        "sharers": sharers,
        "couple": (size > 1) & ~sharers & (rng.random(count) < 0.85),
        "married": rng.random(count) < np.clip((age - 20) / 25, 0, 0.88),
    }


def _draw_members(homes: Records, rank: Integers, rng: np.random.Generator) -> Records:
    """`homes` has a row for each person. Others than partners and sharers are a generation away."""
    count = len(rank)
    in_couple = homes["couple"] & (rank < 2)
    spread = rng.normal(0, 4, count)
    peer = np.maximum(homes["age"] + spread, 18)
    age = np.where(in_couple | homes["sharers"], peer, np.abs(homes["age"] - 31 + spread))
    age = np.where(rank == 0, homes["age"], age).astype(np.int16)
    sex = np.where(in_couple, homes["sex"] ^ (rank == 1), rng.integers(0, 2, count))

    minority = homes["ethnicity"] > 0
    born_abroad = rng.random(count) < np.where(minority, np.where(age < 18, 0.15, 0.6), 0.03)
    studying = np.select([age < 16, age < 19, age < 24, age < 35], [0, 0.8, 0.35, 0.05], 0.005)
    student = rng.random(count) < studying
    alone = _by_age(rng, MARITAL_STATUS_WITHOUT_PARTNER, age)
    return {
        **age_codes(age, sex),
        "ethnicity": _mostly(rng, homes["ethnicity"], 0.04, len(LEVELS["ethnicity"])),
        "address_year_ago": _mostly(rng, homes["address_year_ago"], 0.02, 3),
        "born_uk": born_abroad.astype(np.int8),
        "student": student.astype(np.int8),
        "activity": _by_age(rng, ACTIVITY, np.where(student, 16, age)),
        "marital_status": np.where(in_couple, homes["married"], alone).astype(np.int8),
        "health": _graded(rng, (0.82, 0.13, 0.05), (age - 45) / 25),
        "birth_quarter": rng.integers(0, 4, count, dtype=np.int8),
    }


def _graded(rng: np.random.Generator, shares: Sequence[float], lean: Floats) -> Integers:
    """Draw levels with these shares where `lean` is 0, and more of the later ones as it rises."""
    latent = lean + rng.logistic(size=len(lean))
    return _count([latent > cut for cut in logit(np.cumsum(shares)[:-1])])


def _by_age(
    rng: np.random.Generator, shares: Mapping[int, Sequence[float]], age: Integers
) -> Integers:
    rows = np.searchsorted(list(shares), np.arange(age.max() + 1), side="right") - 1
    cuts = np.cumsum(list(shares.values()), axis=1)[rows, :-1]
    chance = rng.random(len(age))
    return _count([chance >= cut[age] for cut in cuts.T])


def _count(passed: list[Flags]) -> Integers:
    codes: Integers = np.sum(passed, axis=0, dtype=np.int8)
    return codes


def _mostly(rng: np.random.Generator, usual: Integers, share: float, levels: int) -> Integers:
    """Return the household's level, but any level for a `share` of people."""
    other = rng.integers(0, levels, len(usual), dtype=np.int8)
    return np.where(rng.random(len(usual)) < share, other, usual)
