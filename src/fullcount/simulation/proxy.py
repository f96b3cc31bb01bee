"""A simulated survey that reaches only part of its population, with reports on the rest."""

from typing import Any

import numpy as np
import pandas as pd

from fullcount.proxy.sample import ProxySurvey
from fullcount.seeds import DEFAULT_SEED, stream

AGES = ("16-34", "35-64", "65+")
WORK = ("employed", "inactive", "unemployed")
RELATIONSHIPS = ("partner", "relative", "neighbour")

_REACHABLE = np.array([0.7, 0.5, 0.25])
# By being reachable, then age.
_WORK = np.array(
    [
        [[0.40, 0.30, 0.30], [0.45, 0.35, 0.20], [0.10, 0.80, 0.10]],
        [[0.70, 0.15, 0.15], [0.75, 0.13, 0.12], [0.35, 0.55, 0.10]],
    ]
)
# The chance that a reporter knows the answer, by relationship and then by being sure.
_KNOWS = np.array([[0.86, 0.93], [0.40, 0.85], [0.20, 0.35]])
_GUESS = np.array([0.8, 0.15, 0.05])


def simulate_proxy_survey(
    respondents: int = 2_000, seed: int = DEFAULT_SEED, checked: float = 0.3
) -> ProxySurvey:
    """Sample reachable people from a population 100 times as large; each reports on one other.

    Unreachable people are less often employed, and more often missed by the census. Those with
    more acquaintances are named more often. A reporter who does not know tends to say employed.
    The share `checked` of reports describe another respondent. The benchmark is the truth.
    """
    random, size = stream(seed, "proxy survey"), 100 * respondents
    age = random.choice(3, size, p=[0.3, 0.45, 0.25])
    reachable = (random.random(size) < _REACHABLE[age]).astype(int)
    work = _draw(_WORK[reachable, age], random)
    namers = 1 + random.binomial(2, np.where(work == 0, 0.7, 0.3))

    direct = random.choice(np.flatnonzero(reachable), respondents, replace=False)
    others = np.flatnonzero(reachable == 0)
    subject = random.choice(others, respondents, p=namers[others] / namers[others].sum())
    also = (np.arange(respondents) + random.integers(1, respondents, respondents)) % respondents
    subject = np.where(random.random(respondents) < checked, direct[also], subject)
    relationship = random.choice(3, respondents, p=[0.5, 0.3, 0.2])
    sure = (random.random(respondents) < 0.7).astype(int)
    knows = random.random(respondents) < _KNOWS[relationship, sure]
    said = np.where(knows, work[subject], random.choice(3, respondents, p=_GUESS))

    area = random.integers(12, size=respondents)
    effect = random.normal(0, 0.5, 12)[area]
    chance = 1 / (1 + np.exp(-np.stack([2.5 + effect, 1.5 + effect])))
    found = (random.random(chance.shape) < chance).astype(int)

    def people(who: Any, answer: Any, matched: Any) -> dict[str, Any]:
        labels = {"age": np.take(AGES, age[who]), "work": np.take(WORK, answer)}
        return {**labels, "in_census": matched}

    counts = np.bincount(2 * age + reachable, minlength=6)
    return ProxySurvey(
        respondents=pd.DataFrame(
            {"id": direct, "area": area + 1, **people(direct, work[direct], found[0])}
        ),
        reports=pd.DataFrame(
            {
                "reporter": direct,
                "subject": subject,
                **people(subject, said, found[1]),
                "relationship": np.take(RELATIONSHIPS, relationship),
                "sure": np.take(["no", "yes"], sure),
                "could_name": namers[subject],
            }
        ),
        population=[
            pd.DataFrame({"age": np.repeat(AGES, 2), "reachable": [0, 1] * 3, "count": counts})
        ],
        benchmark=pd.DataFrame({"variable": "work", "level": WORK, "count": np.bincount(work)}),
    )


def _draw(chances: Any, random: np.random.Generator) -> Any:
    return (chances.cumsum(1)[:, :-1] < random.random((len(chances), 1))).sum(1)
