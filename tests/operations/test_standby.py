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
print(loaded_early.VALUE, os.environ["PREFECT__FLOW_RUN_ID"], sys.argv[1:])
"""
START = """
import loaded_early
from fullcount.flows import standby_process as standby
standby.ENGINE, standby._AHEAD = "engine", ()
print("waiting", flush=True)
standby.main()
"""


@pytest.fixture
def waiting(tmp_path):
    (tmp_path / "engine.py").write_text(ENGINE)
    (tmp_path / "loaded_early.py").write_text("VALUE = 'old'")
    words = [sys.executable, "-B", "-c", START, str(time.time_ns())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, cwd=tmp_path, text=True, **pipes) as process:
        assert process.stdout.readline() == "waiting\n"
        yield process


@pytest.mark.parametrize("value", ["old", "new"])
def test_a_run_gets_its_variables_and_the_code_as_it_is_now(waiting, tmp_path, value):
    if value == "new":
        time.sleep(0.05)  # a file's time stamp may lag by a tick
        (tmp_path / "loaded_early.py").write_text("VALUE = 'new'")
    said, _ = waiting.communicate(json.dumps({"PREFECT__FLOW_RUN_ID": "7"}) + "\n", timeout=60)
    assert (said, waiting.returncode) == (f"{value} 7 []\n", 0)


def test_it_ends_with_its_worker(waiting):
    assert (waiting.communicate(timeout=60)[0], waiting.returncode) == ("", 0)
