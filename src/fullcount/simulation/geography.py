"""Output areas in local authorities in regions, and the survey's sample of them."""

import numpy as np
from scipy.special import expit

from fullcount.arrays import Floats, Integers
from fullcount.params.simulation import Country
from fullcount.seeds import stream
from fullcount.simulation.variables import LEVELS, Records

PEOPLE_PER_OUTPUT_AREA = 140
HARD_TO_COUNT_SHARES = (0.35, 0.35, 0.15, 0.10, 0.05)
OVERSAMPLING = np.array([1.0, 1.2, 1.5, 1.8, 2.2])
# About the share of the sampled people that `coverage.NON_RESPONSE` leaves in the survey.
RESPONSE_RATE = 0.88


def draw_output_areas(settings: Country) -> Records:
    """Return one record for each output area, in order of authority."""
    rng = stream(settings.seed, "geography")
    authorities = settings.authorities
    count = round(settings.people / PEOPLE_PER_OUTPUT_AREA)
    sizes = _split(rng, count, rng.lognormal(0, 0.5, authorities), least=2)
    authority = np.repeat(np.arange(authorities), sizes)
    regions = np.clip(authorities // 3, 2, len(LEVELS["region"]))
    region = authority * regions // authorities
    people = _split(rng, settings.people, rng.gamma(40, size=count), least=20)

    hardness = rng.normal(0, 0.6, authorities)[authority] + rng.uniform(-1, 1, count)
    hardness += 0.6 * (region == 0)
    hardness = (hardness - hardness.mean()) / hardness.std()
    cuts = np.quantile(hardness, np.cumsum(HARD_TO_COUNT_SHARES)[:-1])
    htc = np.searchsorted(cuts, hardness)
    urban = rng.random(count) < expit(0.9 + hardness)
    return_rate = expit(2.0 - 0.35 * hardness + rng.normal(0, 0.3, count)).round(3)
    neighbour = _next_in_group((authority * len(OVERSAMPLING) + htc) * 2 + urban)
    return {
        "output_area": np.arange(count, dtype=np.int32),
        "local_authority": authority.astype(np.int32),
        "region": region.astype(np.int8),
        "htc": htc.astype(np.int8),
        "settlement": urban.astype(np.int8),
        "return_rate": return_rate,
        "people": people,
        "first_person": 1 + np.cumsum(people) - people,
        "hardness": hardness,
        "diversity": 0.7 * hardness + rng.normal(0, 0.5, authorities)[authority],
        "area_effect": settings.area_sd * rng.normal(size=authorities)[authority],
        "neighbour": neighbour.astype(np.int32),
        "neighbour_return_rate": return_rate[neighbour],
    }


def draw_sample(areas: Records, settings: Country) -> Records:
    """Return each output area's `listed` share of households, 0 if unsampled, and its `weight`.

    Output areas are a simple random sample in each stratum, of two or more where it has them.
    Where they hold more people than the survey needs, a share of their households is listed.
    """
    small = settings.design == "small"
    outer, inner = ("region", "settlement") if small else ("local_authority", "htc")
    keys = areas[outer].astype(np.int64) * len(OVERSAMPLING) + areas[inner]
    _, first, stratum, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    respondents = RESPONSE_RATE * np.bincount(stratum, areas["people"]) / sizes
    if small:
        clusters = min(settings.clusters, len(stratum) // 2)
        drawn = _allocate(sizes, np.power(sizes, 0.3), np.ones(len(sizes)), clusters)
    else:
        claims = sizes * OVERSAMPLING[areas["htc"][first]]
        drawn = _allocate(sizes, claims, respondents, settings.respondents)
    listed = min(1.0, settings.respondents / float(drawn @ respondents))

    order = np.lexsort((stream(settings.seed, "sample").random(len(stratum)), stratum))
    place = np.argsort(order) - (np.cumsum(sizes) - sizes)[stratum]
    return {
        "listed": listed * (place < drawn[stratum]),
        "weight": (sizes / drawn / listed)[stratum],
    }


def _allocate(sizes: Integers, claims: Floats, yields: Floats, target: float) -> Integers:
    """Return the least sample in proportion to `claims` whose clusters' `yields` reach `target`."""

    def drawn(scale: float) -> Integers:
        return np.minimum(np.maximum(np.rint(scale * claims).astype(np.int64), 2), sizes)

    low, high = 0.0, float((sizes / claims).max())
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if drawn(middle) @ yields >= target else (middle, high)
    return drawn(high)


def _split(rng: np.random.Generator, total: int, claims: Floats, least: int) -> Integers:
    return least + rng.multinomial(total - least * len(claims), claims / claims.sum())


def _next_in_group(group: Integers) -> Integers:
    """Return the position of the next member of each one's group, going round in a circle."""
    order = np.argsort(group, kind="stable")
    ranked = group[order]
    last = np.append(ranked[1:] != ranked[:-1], True)
    following = np.where(last, np.searchsorted(ranked, ranked), np.arange(len(group)) + 1)
    neighbour: Integers = order[following][np.argsort(order)]
    return neighbour
