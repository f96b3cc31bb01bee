"""Evidence for Prefect's UI."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial

from prefect.artifacts import create_markdown_artifact

from fullcount.reports.blocks import Block
from fullcount.reports.markdown import render_markdown

_sender: ContextVar[Sender] = ContextVar("sender")


class Sender:
    """Sends in order, on a thread of its own. A failure ends that, and the next use raises it."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "fullcount-artifacts")
        self._fault: Exception | None = None

    def submit(self, send: Callable[[], object]) -> None:
        self._check()
        self.thread.submit(copy_context().run, self._try, send)

    def flush(self) -> None:
        """Wait until everything has been sent."""
        self.thread.submit(lambda: None).result()
        self._check()

    def _try(self, send: Callable[[], object]) -> None:
        try:
            if self._fault is None:
                send()
        except Exception as fault:
            self._fault = fault

    def _check(self) -> None:
        if self._fault is not None:
            raise self._fault


@contextmanager
def sending_artifacts() -> Iterator[Sender]:
    """In this block, no stage in this process waits for the server. The block's end does."""
    token = _sender.set(sender := Sender())
    try:
        yield sender
        sender.flush()
    except Exception:
        sender.thread.shutdown()  # a failed run still shows its evidence
        raise
    finally:
        _sender.reset(token)
        sender.thread.shutdown(wait=False, cancel_futures=True)


def leave_artifact(
    branch: str, name: str, blocks: Sequence[Block], threshold: int, description: str
) -> None:
    """Show blocks in Prefect's UI, which keeps the history of each branch's `name`."""
    key = re.sub("[^a-z0-9]+", "-", f"{branch}-{name}".lower())
    text = render_markdown(blocks, threshold)
    send = partial(create_markdown_artifact, text, key=key, description=description)
    if sender := _sender.get(None):
        sender.submit(send)
    else:
        send()
