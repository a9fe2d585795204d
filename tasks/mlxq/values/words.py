"""Finds a string in a text across letter case, accents, spacing, punctuation and small slips."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

from rapidfuzz import fuzz

from mlxq.values import Span
from mlxq.values.suffixes import Suffixes

LEAST_SIMILARITY = 88
LEAST_INEXACT = 8
"""A string of fewer letters and digits than this must match exactly."""
ANCHOR = 64
"""A long string is found by this many characters at each of its ends."""
FULL_SCANS = 64
"""After this many searches of one kind, an index of the text takes the place of reading it all."""
LEAST_INDEXED = 2000
"""A text of fewer letters and digits than this is read faster than it is looked up."""

_KEPT = re.compile(r"[^\W_]|(?<=\d)[.,:/-](?=\d)")
_IN_CODE = re.compile(
    r"(?<=\d)(?=[/:-]\d|-[A-Z]\b)|(?<=\d[/:-])(?=\d)|(?<=[A-Z\d][A-Z][/-])(?=\d)|(?<=[A-Z][A-Z])(?=[/-]\d)"
)
_SPACED = 0x0E00
"""The scripts below this code point put spaces between their words."""


class Words:
    def __init__(self, text: str) -> None:
        self._text = text
        self._plain, self._places = _plain(text)
        self._searches = Counter[str]()

    def exact(self, wanted: str) -> Iterator[Span]:
        """Yield the spans that have the same letters and digits, and that split no word."""
        plain = _plain(wanted)[0]
        if not plain:
            yield from (
                m.span() for m in re.finditer(re.escape(wanted.strip()), self._text) if m[0]
            )
            return
        for at in self._starts(plain):
            start, end = self._places[at], self._places[at + len(plain) - 1] + 1
            # A short value could be made of the ends of any two words.
            is_joined = len(plain) < 5 and len(self._text[start:end].split()) > len(wanted.split())
            if not (is_joined or self._splits(start) or self._splits(end)):
                yield self._with_marks(start, end, wanted)

    def inexact(self, wanted: str) -> Iterator[Span]:
        """Yield the most similar span, if it is similar enough and has the same digits."""
        plain = _plain(wanted)[0]
        if len(plain) < LEAST_INEXACT or not (head := self._head(plain[:ANCHOR])):
            return
        tail = self._nearest(plain[-ANCHOR:], head[0], head[0] + 2 * len(plain)) or head
        start, end = self._places[head[0]], self._places[tail[1] - 1] + 1
        # Each end may move to a nearby edge of a word.
        spans = [(a, b) for a in self._edges(start) for b in self._edges(end) if a < b]
        plains = {span: _plain(self._text[slice(*span)])[0] for span in spans}
        scores = {
            span: fuzz.ratio(plain, found)
            for span, found in plains.items()
            if re.sub(r"\D", "", found) == re.sub(r"\D", "", plain)
        }
        best = max(scores, key=lambda span: (scores[span], span[0] - span[1]), default=None)
        if best and scores[best] >= LEAST_SIMILARITY:
            yield self._with_marks(*best, wanted)

    def _starts(self, plain: str) -> Iterator[int]:
        if self._uses_index("exact"):
            yield from self._suffixes.starts(plain)
            return
        at = -1
        while (at := self._plain.find(plain, at + 1)) >= 0:
            yield at

    def _head(self, plain: str) -> Span | None:
        """With the index, only the stretches that share a rare piece with a string are compared."""
        if not self._uses_index("inexact"):
            return self._nearest(plain, 0, None)
        slack = len(plain) // 4
        spans = (
            self._nearest(plain, max(0, at - slack), at + len(plain) + slack)
            for at in self._suffixes.guesses(plain)
        )
        scores = {at: fuzz.ratio(plain, self._plain[slice(*at)]) for at in spans if at}
        return max(scores, key=scores.__getitem__, default=None)

    def _uses_index(self, kind: str) -> bool:
        self._searches[kind] += 1
        return self._searches[kind] > FULL_SCANS and len(self._plain) >= LEAST_INDEXED

    @functools.cached_property
    def _suffixes(self) -> Suffixes:
        return Suffixes(self._plain)

    def _nearest(self, plain: str, start: int, end: int | None) -> Span | None:
        found = fuzz.partial_ratio_alignment(plain, self._plain[start:end], score_cutoff=75)
        return (start + found.dest_start, start + found.dest_end) if found else None

    def _edges(self, near: int) -> list[int]:
        places = range(max(0, near - 4), min(len(self._text), near + 4) + 1)
        return [place for place in places if not self._splits(place)]

    def _splits(self, place: int) -> bool:
        """Return whether a place is within a word, a number, a date or a code."""
        before, after = self._text[max(0, place - 2) : place], self._text[place : place + 2]
        if re.search(r"\d[.,]?\Z", before) and re.match(r"[.,]?\d", after):
            return before[-1].isdigit() or after[0].isdigit()
        if _IN_CODE.match(self._text, place):
            return True
        pair = before[-1:] + after[:1]
        return len(pair) == 2 and pair.isalpha() and ord(max(pair)) < _SPACED

    def _with_marks(self, start: int, end: int, wanted: str) -> Span:
        """Widen a span by the punctuation that the string and the text both have at its ends."""
        places = _plain(wanted)[1]
        opening, closing = wanted[: places[0]].lstrip(), wanted[places[-1] + 1 :].rstrip()
        while end < len(self._text) and unicodedata.combining(self._text[end]):
            end += 1
        start -= len(opening) if self._text.endswith(opening, 0, start) else 0
        return start, end + (len(closing) if self._text.startswith(closing, end) else 0)


def _plain(text: str) -> tuple[str, list[int]]:
    """Return a text's letters and digits in one spelling, and the place that each comes from."""
    parts = [(_folded(match[0]), match.start()) for match in _KEPT.finditer(text)]
    return "".join(part for part, _ in parts), [place for part, place in parts for _ in part]


@functools.lru_cache(maxsize=4096)
def _folded(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character).casefold() if character.isalnum() else "."
    return "".join(part for part in parts if not unicodedata.combining(part))
