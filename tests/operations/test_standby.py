"""The waiting process does what a fresh one would, and never runs code that has been replaced."""

import json
import os
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs start afresh elsewhere")

ENGINE = """
import os, sys, loaded_early
warm = hasattr(loaded_early, "WARM")
print(loaded_early.VALUE, warm, os.environ["PREFECT__FLOW_RUN_ID"], sys.argv[1:])
"""
START = """
import sys, loaded_early
from fullcount.flows import standby_process as standby

class Input:
    def readline(self):
        print("waiting", flush=True)
        return sys.__stdin__.readline()

loaded_early.WARM, sys.stdin, standby.ENGINE, standby._AHEAD = True, Input(), "engine", ()
standby.main()
"""


@pytest.fixture
def waiting(tmp_path):
    (tmp_path / "engine.py").write_text(ENGINE)
    for value in ("old", "other"):
        (tmp_path / value).mkdir()
        (tmp_path / value / "loaded_early.py").write_text(f"VALUE = '{value}'")
    (tmp_path / "current").symlink_to("old")
    paths = filter(None, [str(tmp_path / "current"), os.environ.get("PYTHONPATH")])
    words = [sys.executable, "-B", "-c", START, str(time.time_ns())]
    with subprocess.Popen(
        words,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == "waiting\n"
        yield process


@pytest.mark.parametrize("value", ["old", "edited", "other"])
def test_a_run_gets_its_variables_and_the_code_as_it_is_now(waiting, tmp_path, value):
    if value == "edited":
        (tmp_path / "old" / "loaded_early.py").write_text("VALUE = 'edited'")
    if value == "other":
        (tmp_path / "current").unlink()
        (tmp_path / "current").symlink_to("other")
    said, _ = waiting.communicate(json.dumps({"PREFECT__FLOW_RUN_ID": "7"}) + "\n", timeout=60)
    assert (said, waiting.returncode) == (f"{value} {value == 'old'} 7 []\n", 0)


def test_it_ends_with_its_worker(waiting):
    assert (waiting.communicate(timeout=60)[0], waiting.returncode) == ("", 0)
