"""Which interactions the search may try, and which of their cells the census occupies."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np

from fullcount.arrays import Flags
from fullcount.errors import ParameterError
from fullcount.models.blocks import cell_numbers, pack
from fullcount.models.cells import shape_of
from fullcount.models.layout import MAX_CELLS, Layout
from fullcount.models.rows import Rows
from fullcount.models.terms import Term, name_of, parents, with_parents
from fullcount.models.variables import Variable
from fullcount.params.search import Interactions, split_term
from fullcount.selection.main_effects import ChosenEffects
from fullcount.tables.prepared import Census
from fullcount.threads import each

MAX_CANDIDATES = 5_000


def terms_among(texts: Iterable[str], names: Sequence[str]) -> list[Term]:
    """The written terms whose variables are all among `names`, spelt in the order of `names`."""
    wanted = [set(split_term(text)) for text in texts]
    return [tuple(n for n in names if n in parts) for parts in wanted if parts <= set(names)]


def without(terms: Iterable[Term], excluded: Collection[Term]) -> list[Term]:
    """The terms that are not excluded and contain no term that is."""
    banned = set(excluded)
    return [term for term in terms if banned.isdisjoint([term, *parents(term)])]


def interactions_in(terms: Iterable[Term]) -> list[Term]:
    """The terms and their parents, less the main effects."""
    return [term for term in with_parents(terms) if len(term) > 1]


def permitted(effects: ChosenEffects, settings: Interactions) -> list[Term]:
    """Every interaction that may be in a model, pairs first. A listed triple brings its pairs."""
    names = effects.coding.names
    keys = [name for name in names if name in effects.forced]
    pairs: list[Term] = list(combinations(names, 2)) if settings.pairs == "all" else []
    if isinstance(settings.pairs, list):
        pairs = terms_among(settings.pairs, names)
    if isinstance(settings.triples, list):
        triples = terms_among(settings.triples, names)
    else:
        among = {"all": names, "forced": keys, "none": []}[settings.triples]
        crossed = set(pairs)
        triples = [t for t in combinations(among, 3) if crossed.issuperset(combinations(t, 2))]
    wanted = interactions_in([*pairs, *triples, *terms_among(settings.forced, names)])
    terms = sorted(without(wanted, terms_among(settings.excluded, names)), key=len)
    if len(terms) > MAX_CANDIDATES:
        raise ParameterError(
            f"There are {len(terms):,} candidate interactions, and the limit is "
            f"{MAX_CANDIDATES:,}. List fewer under `interactions.pairs` and `interactions.triples`."
        )
    return terms


@dataclass(frozen=True, eq=False)
class CensusCells:
    """Whether the census has anyone in each cell of some terms, one term after another."""

    levels: dict[str, list[str]]
    terms: tuple[Term, ...]
    occupied: Flags

    @cached_property
    def _tables(self) -> dict[Term, Flags]:
        shapes = [[len(self.levels[name]) for name in term] for term in self.terms]
        parts = np.split(self.occupied, np.cumsum([prod(shape) for shape in shapes], dtype=int))
        return {t: part.reshape(s) for t, part, s in zip(self.terms, parts, shapes, strict=False)}

    def of(self, rows: Rows, term: Term) -> Flags:
        """The term's occupied cells, in the rows' own codes."""
        result = np.zeros(shape_of(rows, term), dtype=bool)
        if term in self._tables:
            places = zip(term, np.nonzero(self._tables[term]), strict=True)
            codes = [rows.variables[n].codes_of(self.levels[n])[place] for n, place in places]
            result[tuple(codes)] = True
        return result


def find_census_cells(
    census: Census | None, effects: ChosenEffects, settings: Interactions
) -> CensusCells:
    """Read the census once for the occupied cells of every categorical candidate."""
    if census is None:
        return CensusCells({}, (), np.zeros(0, dtype=bool))
    levels = {name: census.levels[name] for name in effects.coding.names if name in census.levels}
    variables = {name: Variable(name, name, tuple(labels)) for name, labels in levels.items()}
    layout = Layout(
        variables, (t for t in permitted(effects, settings) if set(t) <= set(levels)), True
    )
    terms = tuple(term for term in layout.terms if layout.cells(term) <= MAX_CELLS)
    groups = pack(Layout(variables, terms, candidates=True), MAX_CELLS)
    seen = [np.zeros(list(group.levels.values()), dtype=bool) for group in groups]
    for batch in census.batches(list(levels)) if groups else ():
        columns = {name: batch[name].array.codes.astype(np.uint16) for name in levels}
        blank = np.broadcast_to(0.0, len(batch))
        rows = Rows(variables, columns, blank, blank)

        def mark(index: int, rows: Rows = rows) -> None:
            seen[index].ravel()[cell_numbers(rows, tuple(groups[index].levels))] = True

        each(mark, range(len(groups)))
    tables = {}
    for group, table in zip(groups, seen, strict=True):
        axes = list(group.levels)
        for term in group.terms:
            front = np.moveaxis(table, [axes.index(name) for name in term], range(len(term)))
            tables[name_of(term)] = front.reshape(layout.cells(term), -1).any(axis=1)
    flat = np.concatenate([np.zeros(0, dtype=bool), *(tables[name_of(term)] for term in terms)])
    return CensusCells(levels, terms, flat)
