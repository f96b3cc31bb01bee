"""A run from Python leaves the caller's interpreter as it found it."""

import gc
import sys

import pytest

import fullcount as fc
from fullcount import process


@pytest.fixture
def settings():
    def now():
        return gc.get_threshold(), sys.getswitchinterval()

    before = gc.get_threshold()
    gc.set_threshold(777)
    yield now
    gc.set_threshold(*before)


def test_a_failed_run_puts_the_settings_back(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("fullcount.flows.server.start", lambda: None)
    before = settings()
    with pytest.raises(fc.FullcountError):
        fc.run(tmp_path / "absent.yaml")
    assert settings() == before


def test_runs_that_overlap_put_the_settings_back(settings):
    before, runs = settings(), [process.borrowed(), process.borrowed()]
    for run in runs:
        run.__enter__()
    for run in runs:
        assert settings() != before
        run.__exit__(None, None, None)
    assert settings() == before
