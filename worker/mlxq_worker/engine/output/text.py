"""Decodes an answer's text as it grows, and looks for its stop strings."""

import codecs


class Text:
    def __init__(self, stop: list[str], drop_leading_space: bool) -> None:
        self._stop = stop
        self._overlap = max(map(len, stop), default=1) - 1
        self._drop_leading_space = drop_leading_space
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.raw = bytearray()
        self.value = ""
        """The text so far. It has only whole characters, and ends before any stop string."""
        self.is_stopped = False

    def add(self, piece: bytes) -> None:
        if self.is_stopped:
            return
        if self._drop_leading_space and piece:
            piece = piece.removeprefix(b" ")
            self._drop_leading_space = False
        self.raw += piece
        start = max(0, len(self.value) - self._overlap)
        value = self.value + self._decoder.decode(piece)
        found = [at for stop in self._stop if (at := value.find(stop, start)) >= 0]
        self.value = value[: min(found, default=len(value))]
        self.is_stopped = bool(found)

    def settled(self) -> str:
        """Return the text without any ending that may yet become a stop string."""
        value = self.value
        starts = range(max(0, len(value) - self._overlap), len(value))
        begun = (at for at in starts if any(stop.startswith(value[at:]) for stop in self._stop))
        return value[: next(begun, len(value))]
