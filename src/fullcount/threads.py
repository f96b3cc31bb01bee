"""The threads inside a task.

Work is cut into pieces that do not depend on the number of workers and the pieces are combined
in order, so one worker and many give the same bits.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from fullcount.errors import ParameterError

_blas_users: set[object] = set()
_blas_limit = ExitStack()


def cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def workers() -> int:
    """Return `FULLCOUNT_WORKERS`, or else the number of cores."""
    setting = os.environ.get("FULLCOUNT_WORKERS")
    if setting is None:
        return cores()
    if not setting.isdecimal() or int(setting) < 1:
        raise ParameterError("FULLCOUNT_WORKERS must be a whole number, 1 or more.")
    return int(setting)


class _Crew:
    """The helper threads, and the set of all threads that are computing."""

    def __init__(self, size: int) -> None:
        self.size, self.busy = size, set[object]()
        self.pool = ThreadPoolExecutor(size, "fullcount")

    def recruit(self, work: Callable[[Callable[[], bool]], None]) -> Future[None]:
        """Have a helper `work`, for as long as it takes no other thread's core."""
        place = object()  # held for the helper until it has started

        def assist() -> None:
            with self.counting(True):
                self.busy.discard(place)
                work(lambda: len(self.busy) <= self.size)

        self.busy.add(place)
        future = self.pool.submit(assist)
        future.add_done_callback(lambda _: self.busy.discard(place))
        return future

    @contextmanager
    def counting(self, busy: bool) -> Iterator[None]:
        me = threading.get_ident()
        before = me in self.busy
        (self.busy.add if busy else self.busy.discard)(me)
        try:
            yield
        finally:
            (self.busy.add if before else self.busy.discard)(me)


@cache
def _crew(size: int, process: int) -> _Crew:
    """One for each process: a fork inherits no threads."""
    return _Crew(size)


def computing() -> AbstractContextManager[None]:
    """Claim a core for this thread, so that no helper of another's competes for it."""
    return _crew(workers(), os.getpid()).counting(True)


def runs(count: int) -> list[slice]:
    """Cut a range for `each`: into its items if a core is idle, or else not at all.

    Every call into compiled code takes the interpreter lock again, so busy threads make few. A
    run's result must be that of its items one by one.
    """
    size = workers()
    if len(_crew(size, os.getpid()).busy | {threading.get_ident()}) < size:
        return [slice(item, item + 1) for item in range(count)]
    return [slice(0, count)]


def each[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to the items. The caller works through them, helped while a core is idle.

    So calls may nest, and a busy machine pays nothing for handing work over.
    """
    size = workers()
    if size == 1 or len(items) < 2:
        return [function(item) for item in items]
    crew, joined = _crew(size, os.getpid()), list[Future[None]]()
    waiting, results, faults = (
        deque(range(len(items))),
        dict[int, Result](),
        dict[int, BaseException](),
    )

    def work(go_on: Callable[[], bool]) -> None:
        while not faults and go_on():
            try:
                place = waiting.popleft()
            except IndexError:
                return
            try:
                results[place] = function(items[place])
            except BaseException as fault:
                faults[place] = fault

    def recruiting() -> bool:
        joined.extend(
            crew.recruit(work) for _ in range(min(size - len(crew.busy), len(waiting) - 1))
        )
        return True

    with crew.counting(True):
        work(recruiting)
    started = [future for future in joined if not future.cancel()]
    if all(isinstance(fault, Exception) for fault in list(faults.values())):  # not interrupted
        with crew.counting(False):
            wait(started)
    if faults:
        raise faults[min(faults)]
    return [results[place] for place in range(len(items))]


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    return ThreadpoolController()


@cache
def _keeper(process: int) -> ThreadPoolExecutor:
    """threadpoolctl lets only the thread that set OpenBLAS's limit change it, so one does both."""
    return ThreadPoolExecutor(1, "fullcount-blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so the last to leave lifts it."""
    keeper, user = _keeper(os.getpid()), object()

    def hold() -> None:
        if not _blas_users:
            _blas_limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _blas_users.add(user)

    def lift() -> None:
        _blas_users.discard(user)
        if not _blas_users:
            _blas_limit.close()

    _libraries()  # imports belong in the caller's thread
    try:
        keeper.submit(hold).result()
        yield
    finally:
        keeper.submit(lift).result()
