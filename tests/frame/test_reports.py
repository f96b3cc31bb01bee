import base64
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from fullcount.reports import blocks as b
from fullcount.reports import drawing, local_models
from fullcount.reports.cells import cells, show
from fullcount.reports.html import render_html
from fullcount.reports.markdown import render_markdown
from fullcount.reports.survey import outcomes_section, rows_section
from fullcount.workspace.folder import Workspace
from fullcount.workspace.suppression import hidden_together

LABELS = ["<script>", "$x^$", "_a|b", "![a](b)\x07", "東京"]


def images(page):
    return [base64.b64decode(data).decode() for data in re.findall('base64,([^"]+)', page)]


def rows(threshold=10, **settings):
    frame = pd.DataFrame(settings.pop("columns"))
    return cells(b.Table(frame, **settings), threshold).rows


def test_a_small_count_is_hidden_with_its_rate_and_a_second_row():
    columns = {"n": [500, 4, 0, 30], "rate": [0.5, 0.25, 0.0, 0.75]}
    assert rows(columns=columns, counts=["n"], reveals=["rate"], formats={"rate": ".0%"}) == [
        ["500", "50%"],
        ["<10", "hidden"],
        ["0", "0%"],
        ["hidden", "hidden"],
    ]
    assert rows(columns={"n": [1, 1, 50, 60]}, counts=["n"])[2:] == [["hidden"], ["60"]]
    assert rows(columns={"n": [10, 9]}, counts=["n"], adds_up=False) == [["10"], ["<10"]]
    assert rows(4, columns={"n": [10, 4]}, counts=["n"]) == [["10"], ["4"]]


def test_a_small_remainder_is_hidden():
    columns = {"people": [100, 200, 300], "counted": [97, 175, 250]}
    shown = rows(columns=columns, counts=["counted"], total="people")
    assert shown == [["100", "hidden"], ["200", "hidden"], ["300", "250"]]


@pytest.mark.parametrize("seed", range(20))
def test_no_small_count_follows_from_a_row_or_a_column(seed):
    parts = np.random.default_rng(seed).integers(1, 60, (6, 2))
    columns = {"yes": parts[:, 0], "no": parts[:, 1], "all": parts.sum(axis=1)}
    shown = np.array(rows(columns=columns, counts=["yes", "no"], total="all"))
    gone = ~np.char.isdigit(shown)
    assert gone[:, :2][parts < 10].all()
    assert 1 not in gone.sum(axis=0)
    assert 1 not in gone.sum(axis=1)


def test_each_group_with_a_known_sum_hides_a_second_row():
    columns = {"variable": list("aaabbb"), "n": [3, 97, 200, 4, 46, 250]}
    shown = rows(columns=columns, counts=["n"], within=[["variable"]])
    assert [n for _, n in shown] == ["<10", "hidden", "200", "<10", "hidden", "250"]


@pytest.mark.parametrize("seed", range(30))
def test_no_small_count_follows_from_all_the_tables_together(seed):
    """What can be worked out is what lies in the span of the total and the shown rows."""
    random, shape = np.random.default_rng(seed), (5, 4, 3)
    people = pd.MultiIndex.from_product(map(range, shape), names=list("abc")).to_frame(index=False)
    effects = (random.normal(0, 1.5, n)[people[name]] for name, n in zip("abc", shape, strict=True))
    people = people.assign(n=random.poisson(np.exp(2.5 + sum(effects))))
    people = people[people["n"] > 0]
    sums = {
        by: people.groupby(list(by), as_index=False)["n"].sum() for by in ("a", "b", "ab", "ac")
    }
    hidden = hidden_together({by: (t[list(by)], t["n"]) for by, t in sums.items()}, 10)
    known, small = [np.ones(len(people))], []
    for by, table in sums.items():
        inside = (table[list(by)].to_numpy()[:, None] == people[list(by)].to_numpy()).all(axis=2)
        known += list(inside[~hidden[by]])
        small += list(inside[table["n"] < 10])
    rank = np.linalg.matrix_rank(known)
    assert all(np.linalg.matrix_rank([*known, count]) > rank for count in small)
    assert small or not any(rows.any() for rows in hidden.values())


def test_plots_leave_out_what_their_tables_hide():
    """With its interval, a rate gives its count, and with that the total gives the small one."""
    national = pd.DataFrame({"variable": "v", "level": list("abc"), "rows": [4, 100, 200]})
    national = national.assign(successes=national["rows"] // 2, rate=0.5, weighted_rate=0.5)
    labels = SimpleNamespace(group=lambda name, levels: levels[0])
    section = outcomes_section(SimpleNamespace(national=national, by_area=None), labels, 10)
    (plot,) = (block for block in section.blocks if isinstance(block, b.Plot))
    assert list(plot.marks[0].y) == ["c"]


def test_a_local_rate_times_its_respondents_is_no_small_count():
    rates = pd.DataFrame({"area": "A", "variable": "v", "level": list("abc"), "respondents": 100})
    rates = rates.assign(observed=[0.97, 0.7, 0.5], before=0.8, after=0.9)
    local = SimpleNamespace(area="A", model=SimpleNamespace(terms=["v"]), share=1)
    _, plot, table = local_models._rates(local, rates, 10)
    assert [row[4] for row in cells(table, 10).rows] == ["hidden", "hidden", "50.0%"]
    assert list(plot.marks[0].y) == ["v c"]


def test_a_few_rows_left_out_do_not_follow_from_the_account():
    steps = {"rows_in": [503, 503], "removed": [0, 3], "changed": 0, "rows_out": [503, 500]}
    loaded = SimpleNamespace(frame=range(500), outcome="y", account=pd.DataFrame(steps))
    assert "503" in render_markdown([rows_section(loaded, 3)], 3)
    assert not re.search(r"\b(503|3)\b", render_markdown([rows_section(loaded, 10)], 10))


def test_a_long_table_is_cut_and_says_so():
    table = cells(b.Table(pd.DataFrame({"x": range(1000)}), limit=3), 10)
    assert (len(table.rows), table.note) == (3, "The first 3 of 1,000 rows.")


def test_numbers_read_well():
    values = [1203311.2, 0.48123, 3e-12, np.int64(7), None, np.nan, np.inf, True, "01"]
    dash = "\N{EN DASH}"
    expected = ["1,203,311", "0.4812", "3e-12", "7", dash, dash, "inf", "yes", "01"]
    assert list(map(show, values)) == expected


def test_labels_stay_text_and_nothing_is_fetched():
    frame = pd.DataFrame({"<b>": range(5)}, LABELS)
    plot = b.Plot("<i>", [b.Bars(range(5), LABELS, name="_$y$")], "$\\frac$")
    inner = [b.Text("<u> `<s>` `"), b.Table(frame, "<q>"), plot, b.Plot("", [b.Heat(frame)])]
    blocks = [b.Figures([b.Figure("<em>", "<em>")]), b.Section("<hr>", [b.Detail("<br>", inner)])]
    page, markdown = render_html("<script>", blocks), render_markdown(blocks)
    assert not re.search("<(script|b|i|u|s|q|em|hr|br)>", page)
    assert "default-src 'none'" in page
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert 'href="#section-1"' in page
    assert 'id="section-1"' in page
    drawn = set(ElementTree.fromstring(images(page)[0]).itertext())
    assert {"<script>", "$x^$", "_$y$", "$\\frac$", "東京"} <= drawn
    assert "<" not in markdown.replace("`<s>`", "")
    assert r"| \_a\|b | 2 |" in markdown
    assert "![a]" not in markdown


@pytest.mark.parametrize("mark", [b.Bars, b.Points, b.Line])
def test_a_plot_does_not_depend_on_what_is_hidden(mark):
    def picture(value, count):
        series = mark(["a", "b", "c"], [20, value, 30], counts=[20, count, 30])
        return drawing.draw(b.Plot("", [series]), 10)

    assert picture(3, 3) == picture(4, 4) != picture(4, 40)


def test_a_heat_map_does_not_depend_on_what_is_hidden():
    def picture(value):
        frame = pd.DataFrame([[20, value], [30, 40]])
        return drawing.draw(b.Plot("", [b.Heat(frame, counts=frame)]), 10)

    assert picture(3) == picture(4) != picture(14)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("values", [[], [1.0], [np.nan, np.inf], [None, 2], [0, -1, 5]])
def test_awkward_values_draw(values, log):
    marks = [b.Bars(values, values), b.Line(values, values), b.Region(values, values, values)]
    marks += [b.Points(values, values, values, values), b.Density(values, values), b.Rule(y=1)]
    for plot in b.Plot("", marks, log_y=log), b.Plot("", [b.Heat(pd.DataFrame({"x": values}))]):
        assert ElementTree.fromstring(drawing.draw(plot, 10)).tag.endswith("svg")


def test_many_points_make_a_small_picture_on_any_thread():
    x = np.random.default_rng(1).normal(size=700_000)
    plots = [b.Plot("", [b.Density(x, x**2)]), b.Plot("", [b.Points(x[:5000], x[:5000])])] * 2
    with ThreadPoolExecutor(4) as pool:
        pictures = list(pool.map(lambda plot: drawing.draw(plot, 10), plots))
    assert pictures[:2] == pictures[2:]
    assert max(map(len, pictures)) < 100_000


def test_a_plot_is_drawn_once_in_a_workspace(tmp_path, monkeypatch):
    drawn, draw = [], drawing.draw
    monkeypatch.setattr(drawing, "draw", lambda *given: drawn.append(1) or draw(*given))
    workspace = Workspace.create(tmp_path)

    def page(last):
        plot = b.Plot("", [b.Line(pd.Series(["a", "b"]), np.array([1.0, last]))])
        return render_html("", [plot], workspace=workspace)

    first = page(2)
    assert (page(2), len(drawn)) == (first, 1)
    next(tmp_path.glob("plots/*")).write_text("<svg")
    assert page(2) == first != page(3)


def test_the_row_with_most_misses_is_not_hidden_for_the_sake_of_the_fewest():
    frame = pd.DataFrame({"size": 700, "counted": [520, 660, 683, 694]})
    shown = cells(b.Table(frame, counts=["counted"], total="size"), 10)
    assert [row[-1] for row in shown.rows] == ["520", "660", "hidden", "hidden"]
