"""Passes a job's text, as it grows, to a reader on another thread."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlxq_worker.engine.output.converter import Converter
    from mlxq_worker.engine.output.generation import Generation

PAUSE_SECONDS = 0.04
"""A reader pauses this long between readings, so that many streams leave the GIL to the engine."""


class Feed:
    def __init__(self) -> None:
        self._latest: tuple[Generation, Converter | None] | None = None
        self._has_news = threading.Event()
        self._is_closed = threading.Event()

    def post(self, generation: "Generation", converter: "Converter | None") -> None:
        self._latest = generation, converter
        self._has_news.set()

    def close(self, *_: object) -> None:
        self._is_closed.set()
        self._has_news.set()

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Yield all the reasoning and the text so far.

        Both start again if the job gets another try.
        """
        while self._has_news.wait():
            self._has_news.clear()
            if self._is_closed.is_set():
                return
            if self._latest:
                generation, converter = self._latest
                # The text is read first, so that no reasoning arrives after it.
                text = generation.settled_text()
                reasoning = generation.reasoning() or ""
                yield reasoning, converter.settled(text) if converter else text
            self._is_closed.wait(PAUSE_SECONDS)
