"""Evidence for Prefect's UI."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from prefect.artifacts import create_markdown_artifact

from fullcount.reports.blocks import Block
from fullcount.reports.markdown import render_markdown

_sender: ContextVar[tuple[ThreadPoolExecutor, list[Future[Any]]]] = ContextVar("sender")


@contextmanager
def sending_artifacts() -> Iterator[None]:
    """In this block, no stage in this process waits for the server. The block's end does."""
    with ThreadPoolExecutor(1, "fullcount-artifacts") as thread:
        sent: list[Future[Any]] = []
        token = _sender.set((thread, sent))
        try:
            yield
        finally:
            _sender.reset(token)
    for future in sent:
        future.result()


def leave_artifact(
    branch: str, name: str, blocks: Sequence[Block], threshold: int, description: str
) -> None:
    """Show blocks in Prefect's UI, which keeps the history of each branch's `name`."""
    key = re.sub("[^a-z0-9]+", "-", f"{branch}-{name}".lower())
    text = render_markdown(blocks, threshold)
    send = partial(create_markdown_artifact, text, key=key, description=description)
    if sender := _sender.get(None):
        thread, sent = sender
        sent.append(thread.submit(copy_context().run, send))
    else:
        send()
