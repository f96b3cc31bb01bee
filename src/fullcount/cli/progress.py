"""Progress on standard error: a line for each event, and on a terminal what is running now."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

# A run's own log, tracebacks and all, still goes to Prefect's server.
_KEPT_OFF_THE_SCREEN = ("fullcount", "prefect.flow_runs", "prefect.task_runs")


class _Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.began = time.monotonic()
        self.console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
        self.running: dict[str, TaskID] = {}
        self.spinners = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )

    def emit(self, record: logging.LogRecord) -> None:
        if self.console.is_interactive and (name := getattr(record, "started", None)):
            self.running[name] = self.spinners.add_task(name)
            self.spinners.start()
            return
        if (task := self.running.pop(getattr(record, "finished", ""), None)) is not None:
            self.spinners.remove_task(task)
            if not self.running:
                self.spinners.stop()
        minutes, seconds = divmod(int(time.monotonic() - self.began), 60)
        warning = record.levelno >= logging.WARNING
        self.console.print(
            f"{minutes:3d}:{seconds:02d}  {'Warning: ' * warning}{record.getMessage()}",
            style="yellow" if warning else "dim",
            soft_wrap=True,
        )


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show what is logged below `fullcount` at INFO and above, and nothing of Prefect's runs."""
    display, ours = _Display(), logging.getLogger("fullcount")
    level = ours.level
    ours.setLevel(logging.INFO)
    ours.addHandler(display)
    for name in _KEPT_OFF_THE_SCREEN:
        logging.getLogger(name).propagate = False
    try:
        yield
    finally:
        for name in _KEPT_OFF_THE_SCREEN:
            logging.getLogger(name).propagate = True
        ours.removeHandler(display)
        ours.setLevel(level)
        if display.running:
            display.spinners.stop()
