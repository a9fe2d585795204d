"""An index of a text, which finds a string without reading the text again."""

import bisect
import itertools
import sys

KEY = 32
"""The suffixes are sorted by this many characters."""
PIECES = (4, 8, 16, KEY)
"""A similar string is sought by its pieces of these lengths."""
MAX_GUESSES = 16


class Suffixes:
    def __init__(self, text: str) -> None:
        self._text = text
        keys = [text[at : at + KEY] for at in range(len(text))]
        self._starts = sorted(range(len(text)), key=keys.__getitem__)
        self._keys = [keys[at] for at in self._starts]

    def starts(self, wanted: str) -> list[int]:
        """Return in order each offset at which the text has a string."""
        offsets = range(0, len(wanted), KEY)
        rows, offset = min(((self._rows(wanted[at : at + KEY]), at) for at in offsets), key=_count)
        starts = (self._starts[row] - offset for row in rows)
        return sorted(at for at in starts if at >= 0 and self._text.startswith(wanted, at))

    def guesses(self, wanted: str) -> list[int]:
        """Return in order a few offsets at which a similar string may start, by its rare pieces."""
        pieces = [
            (self._rows(wanted[at : at + size]), at)
            for size in reversed(PIECES)
            for at in range(len(wanted) - size + 1)
        ]
        starts = (self._starts[row] - at for rows, at in sorted(pieces, key=_count) for row in rows)
        return sorted(set(itertools.islice(starts, MAX_GUESSES)))

    def _rows(self, piece: str) -> range:
        first = bisect.bisect_left(self._keys, piece)
        return range(first, bisect.bisect_left(self._keys, piece + chr(sys.maxunicode), first))


def _count(piece: tuple[range, int]) -> int:
    return len(piece[0])
