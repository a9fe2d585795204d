"""Decodes an answer's text as it grows, and looks for its stop strings."""

import bisect
import codecs
import copy
from collections.abc import Callable


class Text:
    def __init__(
        self, stop: list[str], drop_leading_space: bool, stoppable: Callable[[str], str] = str
    ) -> None:
        """`stoppable` returns the start of a text, in which alone a stop string counts."""
        self._stoppable = stoppable
        self._stop = sorted(stop)
        self._settled = 0  # No stop string can begin before this character.
        self._drop_leading_space = drop_leading_space
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.raw = bytearray()
        self.value = ""
        """The text so far. It has only whole characters, and ends before any stop string."""
        self.is_stopped = False

    def fork(self) -> "Text":
        fork = copy.copy(self)
        fork.raw, fork._decoder = self.raw.copy(), copy.copy(self._decoder)  # noqa: SLF001
        return fork

    def add(self, piece: bytes) -> None:
        if self.is_stopped:
            return
        if self._drop_leading_space and piece:
            piece = piece.removeprefix(b" ")
            self._drop_leading_space = False
        self.raw += piece
        value, at = self.value + self._decoder.decode(piece), self._settled
        searched = self._stoppable(value) if self._stop else value
        found = [start for stop in self._stop if (start := searched.find(stop, at)) >= 0]
        self.value = value[: min(found, default=len(value))]
        self.is_stopped = bool(found)
        searched = searched[: len(self.value)]
        while self._stop and at < len(searched) and not self._begins_stop(searched[at:]):
            at += 1
        self._settled = at if self._stop else len(value)

    def settled(self) -> str:
        """Return the text without any ending that may yet become a stop string."""
        return self.value[: self._settled]

    def _begins_stop(self, text: str) -> bool:
        place = bisect.bisect_left(self._stop, text)
        return place < len(self._stop) and self._stop[place].startswith(text)
