import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from fullcount import threads
from fullcount.errors import ParameterError


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_is_serial_until_the_last_thread_leaves_and_then_as_before():
    with threads.serial_blas():
        pass
    before, first, second = blas_threads(), threads.serial_blas(), threads.serial_blas()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        assert blas_threads() == {1}
        second.__enter__()
        other.submit(first.__exit__, None, None, None).result()
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
    assert blas_threads() == before


def test_nested_work_keeps_its_order(monkeypatch):
    monkeypatch.setenv("FULLCOUNT_WORKERS", "2")
    found = threads.each(lambda a: threads.each(lambda b: a * b, range(3)), range(4))
    assert found == [[a * b for b in range(3)] for a in range(4)]


def test_an_idle_core_helps_and_a_claimed_one_does_not(monkeypatch):
    monkeypatch.setenv("FULLCOUNT_WORKERS", "2")
    meeting = threading.Barrier(2, timeout=30)
    assert sorted(threads.each(lambda _: meeting.wait(), range(2))) == [0, 1]
    with threads.computing(), ThreadPoolExecutor(1) as other:
        used = other.submit(threads.each, lambda _: threading.get_ident(), range(5000)).result()
    assert len(set(used)) == 1


def test_a_range_is_cut_only_while_a_core_is_idle(monkeypatch):
    monkeypatch.setenv("FULLCOUNT_WORKERS", "2")
    with threads.computing(), ThreadPoolExecutor(1) as other:
        assert other.submit(threads.runs, 3).result() == [slice(0, 3)]
        assert threads.runs(2) == [slice(0, 1), slice(1, 2)]


def test_results_are_freed_without_the_collector(monkeypatch):
    monkeypatch.setenv("FULLCOUNT_WORKERS", "2")
    gc.disable()
    try:
        made = [weakref.ref(threads.each(lambda n: {n}, range(4))[0]) for _ in range(200)]
        threading.Event().wait(0.05)
        assert sum(one() is not None for one in made) <= 2  # an idle helper may hold its last
    finally:
        gc.enable()


def test_a_wrong_number_of_workers_is_refused(monkeypatch):
    monkeypatch.setenv("FULLCOUNT_WORKERS", "0")
    with pytest.raises(ParameterError, match="FULLCOUNT_WORKERS"):
        threads.workers()


def test_the_first_fault_is_raised_whichever_thread_met_it(monkeypatch):
    monkeypatch.setenv("FULLCOUNT_WORKERS", "3")
    with pytest.raises(KeyError, match="5"):
        threads.each(dict.fromkeys(range(5)).__getitem__, range(50))
