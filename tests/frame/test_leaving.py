"""A command's process ends when its work is done, and loses nothing by that."""

import json
import os
import subprocess
import sys
from pathlib import Path

STUCK = """
import atexit, ctypes, sys, threading
atexit.register(print, "handler", file=sys.stderr)
threading.Timer(1, print, ["thread"], {"file": sys.stderr}).start()
libc = ctypes.CDLL(None)
libc["__cxa_atexit"](libc.pause, None, None)
from fullcount.cli import main
main()
"""


def finished(*words, **streams):
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.run([sys.executable, *words], env=buffered, text=True, timeout=60, **streams)


def test_a_destructor_that_never_returns_holds_nothing_up(tmp_path):
    done = finished("-c", STUCK, "branches", "--json", cwd=tmp_path, capture_output=True)
    assert done.returncode == json.loads(done.stdout)["status"] == 2
    assert "thread" in done.stderr and done.stderr.count("handler") == 1
    assert done.stderr.endswith("handler\n")


def test_an_answer_that_cannot_be_written_is_a_failure():
    with Path("/dev/full").open("w") as full:
        done = finished("-m", "fullcount", "--help", "--json", stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and "could not be written: No space left" in done.stderr
