"""The manual's examples run as they are written, on smaller simulated countries."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from fullcount.params.loading import load_parameters
from fullcount.params.selection import Selection

ROOT = Path(__file__).parents[1]
PAGES = {
    "tutorial": ("sh", "yaml"),
    "branches": ("sh", "python"),
    "estimation": ("sh",),
    "imputation": ("sh", "python"),
    "proxy-reports": ("sh", "yaml"),
    "accuracy": ("sh",),
    "models": ("python",),
    "diagnostics": ("python",),
    "simulation": ("python",),
    "data": ("python",),
}


def examples(page, languages):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in blocks if language in languages]


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "params" / "examples", "params/examples")
    found, names = examples(page, PAGES[page]), {}
    assert found
    for language, code in found:
        if language == "python":
            exec(code, names)
        elif language == "yaml" and code.startswith("#"):  # the comment names the file
            Path(code.split()[1]).write_text(code)
        elif language == "sh":
            smaller = re.sub(r"--people \d+", "--people 40000", code)
            for line in re.findall("^fullcount .*", smaller, re.MULTILINE):
                done = cli(*shlex.split(line, comments=True)[1:])
                assert done.status == 0, (line, done.stderr)


def test_the_selection_pages_parameters_are_valid():
    parts = [yaml.safe_load(code) for _, code in examples("selection", ["yaml"])]
    assert len(load_parameters(Selection, None, parts).cross_validation.grid) == 4


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, (page.name, file, anchor)


def test_the_demo_sets_its_estimates_beside_the_truth(cli, tmp_path):
    done = cli("demo", "--people", 30_000, "--workspace", tmp_path, "--json")
    assert done.status == 0, done.stderr
    found = done.json
    assert found["census"] < 0.97 * found["truth"] and found["truth"] == 30_000
    assert abs(found["total"] - found["truth"]) < 4 * found["standard_error"] < 0.04 * 30_000
    printed = cli("demo", "--people", 30_000, "--workspace", tmp_path).stdout
    assert re.search(rf"{found['census']:,} +{found['total']:,.0f} +[\d,]+ +30,000", printed)


def test_simulate_writes_a_file_for_each_exercise_and_overwrites_nothing(cli, tmp_path):
    made = cli("simulate", tmp_path, "--people", 5000, "--json").json["parameters"]
    assert {"person-undercoverage", "overcoverage", "imputation"} <= set(made)
    assert all(Path(file) == tmp_path / f"{name}.yaml" for name, file in made.items())
    again = cli("simulate", tmp_path)
    assert again.status == 2 and "overwrites nothing" in again.stderr
