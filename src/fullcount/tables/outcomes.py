"""Stage 2's tables of the outcome by level, nationally and by area."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fullcount.tables.prepared import Survey

BANDS = 10


@dataclass(frozen=True)
class OutcomeTables:
    """Both have `variable`, `level`, `rows`, `successes`, `rate` and `weighted_rate`.

    `by_area` also has `area`, holds occupied cells only, and is None without an area. A
    continuous variable is cut into tenths. Small counts are all there: a report must hide them.
    """

    national: pd.DataFrame
    by_area: pd.DataFrame | None


def outcome_tables(survey: Survey) -> OutcomeTables:
    """Tabulate the outcome by each predictor, and nationally by the area too."""
    frame, area, weight = survey.frame, survey.design.area, survey.design.weight
    outcome = frame[survey.outcome].to_numpy(dtype=np.float64)
    weights = frame[weight].to_numpy() if weight else np.ones(len(frame))
    weighted = weights * outcome

    def tabulate(name: str, levels: pd.Index, cells: np.ndarray) -> pd.DataFrame:
        rows, successes, total, found = (
            pd.Series(np.bincount(cells, values, len(levels)))
            for values in (None, outcome, weights, weighted)
        )
        counts = {"rows": rows, "successes": successes.astype(np.int64)}
        rates = {"rate": successes / rows, "weighted_rate": found / total}
        return pd.DataFrame({"variable": name, "level": levels, **counts, **rates})

    national, by_area = [], []
    for name in dict.fromkeys(filter(None, [*survey.recipe.predictors, area])):
        values = _bands(frame[name]) if name in survey.recipe.continuous else frame[name].array
        levels, codes = values.categories, values.codes.astype(np.intp)
        national.append(tabulate(name, levels, codes))
        if area and name != area:
            areas = frame[area].array
            keys = areas.codes.astype(np.intp) * len(levels) + codes
            cells, occupied = pd.factorize(keys, sort=True)
            by_area.append(tabulate(name, levels[occupied % len(levels)], cells))
            by_area[-1].insert(0, "area", areas.categories[occupied // len(levels)])
    if not national:
        national.append(tabulate("(no variable)", pd.Index(["all"]), np.zeros(len(frame), np.intp)))
    return OutcomeTables(
        pd.concat(national, ignore_index=True),
        pd.concat(by_area, ignore_index=True) if by_area else None,
    )


def _bands(values: pd.Series) -> pd.Categorical:
    """Cut at rounded deciles. No label shows the least or greatest value, which is one record's."""
    deciles = np.quantile(values, np.arange(1, BANDS) / BANDS, method="lower")
    edges = sorted({float(f"{edge:.6g}") for edge in deciles})
    labels = [*(f"up to {edge:g}" for edge in edges), f"over {edges[-1]:g}"]
    bands = pd.Categorical.from_codes(np.searchsorted(edges, values), labels)
    return bands.remove_unused_categories()
