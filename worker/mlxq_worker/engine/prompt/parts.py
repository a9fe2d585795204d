"""Cuts a text that does not fit into overlapping parts, by the model's own tokens."""

import re
from collections.abc import Callable, Iterator

from mlxq.errors import JobError

MAX_PARTS = 10_000
OVERLAP = 1 / 6
MOST_OVERLAP_TOKENS = 256

_BREAKS = [
    re.compile(form)
    for form in (
        r"\n\s*\n|\f",
        r"\n",
        r"[.!?][\"')\u201d]?\s+|[\u3002\uff01\uff1f]",
        r"[,;]\s",
        r"\s",
    )
]
"""The places to cut, from the best: after a paragraph, a line, a sentence, a clause or a word."""
_MOST_CHARACTERS_A_TOKEN = 32

Span = tuple[int, int]


class TooLong(JobError):
    def __init__(self, parts: list[Span]) -> None:
        super().__init__("context_exceeded", "the text does not fit in one job; run its parts")
        self.parts = parts


def parts_of(text: str, whole: Span, tokens: int, count: Callable[[str], int]) -> Iterator[Span]:
    """Yield spans of at most so many tokens. No call of `count` gets much more than one part."""
    start, last = whole
    for _ in range(MAX_PARTS):
        end = _reach(text, start, last, tokens, count)
        if end == last:
            yield start, end
            return
        cut = max(_breaks(text, end - (end - start) // 4, end), default=end)
        yield start, cut
        overlap = int((end - start) * min(OVERLAP, MOST_OVERLAP_TOKENS / tokens))
        earliest = max(start + 1, cut - 2 * overlap)
        start = max(_breaks(text, earliest, cut - overlap), default=cut - overlap)
    message = f"the text needs more than the limit of {MAX_PARTS:,} parts; make them larger"
    raise JobError("too_large", message)


def _reach(text: str, start: int, last: int, tokens: int, count: Callable[[str], int]) -> int:
    """Return the end of the longest text from `start` that fits, to within a few per cent."""
    fits, size = 1, 4 * tokens
    exceeds = min(last - start, _MOST_CHARACTERS_A_TOKEN * tokens) + 1
    while exceeds - fits > 1:
        size = min(max(size, fits + 1), exceeds - 1)
        found = count(text[start : start + size])
        fits, exceeds = (size, exceeds) if found <= tokens else (fits, size)
        if start + exceeds <= last and (0.95 * tokens <= found <= tokens or fits > 0.97 * exceeds):
            break
        size = int(size * 0.98 * tokens / max(1, found)) if found < 0.95 * tokens else size
        size = min(size * tokens // found, exceeds - 1) if found > tokens else size + size // 50
    return start + fits


def _breaks(text: str, start: int, end: int) -> list[int]:
    """Return the places of the best kind of break that a stretch has."""
    found = ([match.end() for match in form.finditer(text, start, end)] for form in _BREAKS)
    return next(filter(None, found), [])
