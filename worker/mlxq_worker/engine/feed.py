"""A job's text as it grows, for a reader on another thread."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlxq_worker.engine.draft import Draft

PAUSE_SECONDS = 0.04
"""Between two readings, so that many streams do not take Python's lock from the engine."""


class Feed:
    def __init__(self) -> None:
        self._draft: Draft | None = None
        self._has_news = threading.Event()
        self._is_closed = threading.Event()

    def post(self, draft: "Draft") -> None:
        self._draft = draft
        self._has_news.set()

    def close(self, *_: object) -> None:
        self._is_closed.set()
        self._has_news.set()

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """All the reasoning and the text so far. They start afresh with another try."""
        while self._has_news.wait():
            self._has_news.clear()
            if self._is_closed.is_set():
                return
            if draft := self._draft:
                text = draft.settled_text()  # First, so that no reasoning comes after it.
                yield draft.reasoning() or "", text
            self._is_closed.wait(PAUSE_SECONDS)
