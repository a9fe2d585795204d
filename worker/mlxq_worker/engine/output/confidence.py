"""Measures how sure the model was of each leaf of its answer, from the tokens that it passed over.

A rival is a token that might have been sampled instead. One that spells the same text shows no
doubt. Any other departs from the text at some byte, and its probability counts against the value
that owns that byte. So does a token that the mask removed, if it would have changed a value and not
only the layout.
"""

import bisect
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

from mlxq.result import pointer_step

_AFTER_VALUE = (b",", b"]", b"}")
_GOES_ON = re.compile(rb"\d[\d.]|[A-Za-z]{2}")
_LEXEME = re.compile(rb'"(?:[^"\\]|\\.)*"|[\[\]{},]|[^\[\]{},:" ]+')


@dataclass(frozen=True)
class Decision:
    """One sampled token, with its rivals."""

    offset: int
    """The position in the answer's bytes at which the token starts."""
    options: list[tuple[bytes, float]]
    """The token and its likeliest rivals, each with its probability. An EOS token has no bytes."""
    total: float = 1.0
    """The probability of all the tokens that the grammar allowed."""
    overruled: list[tuple[bytes, float]] = field(default_factory=list)
    """The likeliest tokens that the grammar did not allow, on the same scale."""


def confidence_of(text: str, decisions: list[Decision], is_json: bool) -> dict[str, float]:
    """Return the confidence of each leaf by its JSON Pointer. Plain text is one leaf."""
    raw = text.encode()
    owners = _Owners(raw if is_json else b"")
    spans = owners.leaves if is_json else [(0, len(raw))]
    factors: defaultdict[str | None, float] = defaultdict(lambda: 1.0)
    for decision in decisions:
        standing = decision.total
        departures = list(_departures(raw, decision))
        for place, share in _overruled(raw, decision, spans):
            standing += share
            departures += [] if place is None else [(place, b"", share)]
        # Whether a number ends is settled before what follows it.
        for place, byte, lost in sorted(departures, key=lambda d: (d[0], d[1] in _AFTER_VALUE)):
            if standing > 0:
                factors[owners.of(place, byte)] *= max(0.0, 1 - lost / standing)
            standing -= lost

    def leaves(value: Any, pointer: str, above: float) -> Iterator[tuple[str, float]]:
        here = above * factors[pointer]
        if value and isinstance(value, dict | list):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from leaves(inner, pointer + pointer_step(key), here)
        else:
            yield pointer, float(f"{here:.6g}")

    return dict(leaves(json.loads(text) if is_json else text, "", 1.0))


def _departures(raw: bytes, decision: Decision) -> Iterator[tuple[int, bytes, float]]:
    """Yield where each rival departs from the text, the byte that it has there, and its
    probability.
    """
    start = decision.offset
    yield start, b"", max(0.0, decision.total - sum(share for _, share in decision.options))
    for piece, share in decision.options:
        same = len(commonprefix([piece, raw[start : start + len(piece)]]))
        if same < len(piece) or (not piece and start < len(raw)):
            yield start + same, piece[same : same + 1], share


def _overruled(
    raw: bytes, decision: Decision, spans: list[tuple[int, int]]
) -> Iterator[tuple[int | None, float]]:
    """Yield each masked token that bears on a leaf, with the byte of the leaf that it would change.

    That is None if it only spells or ends the leaf in another way.
    """
    for piece, share in decision.overruled:
        written = raw[decision.offset : decision.offset + len(piece)]
        same = len(commonprefix([piece.lower(), written.lower()]))
        place, rest = decision.offset + same, piece[same:]
        index = bisect.bisect_right(spans, place, key=lambda span: span[0]) - 1
        start, end = spans[max(0, index)] if spans else (0, -1)
        if place < start or decision.offset > end:
            continue
        if place == start:  # A model may want a line break before a value, or a number in quotes.
            if rest.strip(b' \n\t"'):
                yield place, share
        elif place < end:
            yield (place if rest or not piece else None), share
        else:
            goes_on = _GOES_ON.match(raw[end - 1 : end] + rest) and place == end
            yield (end - 1 if goes_on else None), share


class _Owners:
    """Maps each byte of a JSON text to the value that owns it.

    A member owns the comma before it, its key and its value. No value owns the bracket after the
    last member, since one more member would not make the others wrong.
    """

    def __init__(self, raw: bytes) -> None:
        self._starts = [0]
        self._pointers: list[str | None] = [""]
        self._number_ends: dict[int, str] = {}
        self.leaves: list[tuple[int, int]] = []
        """Where each string, number and constant starts and ends."""
        pointer, begins, wants_key = "", 0, False
        # This holds each open container, with the next index if it is an array.
        outer: list[tuple[str, int | None]] = []
        for match in _LEXEME.finditer(raw):
            lexeme = match[0]
            if lexeme in (b"]", b"}"):
                pointer, wants_key = outer.pop()[0], False
                is_empty = match.start() == begins
                self._own(match.start(), pointer if is_empty else None)
            elif lexeme in (b"[", b"{", b","):
                if lexeme != b",":
                    outer.append((pointer, 0 if lexeme == b"[" else None))
                begins = match.start() if lexeme == b"," else match.end()
                container, index = outer[-1]
                wants_key = index is None
                if index is not None:
                    pointer, outer[-1] = container + pointer_step(index), (container, index + 1)
                    self._own(begins, pointer)
            elif wants_key:
                pointer, wants_key = outer[-1][0] + pointer_step(json.loads(lexeme)), False
                self._own(begins, pointer)
            else:
                self.leaves.append(match.span())
                if lexeme[-1:].isdigit():
                    self._number_ends[match.end()] = pointer

    def of(self, place: int, rival: bytes) -> str | None:
        if place in self._number_ends and rival not in _AFTER_VALUE:
            return self._number_ends[place]  # The number might have gone on.
        return self._pointers[bisect.bisect_right(self._starts, place) - 1]

    def _own(self, start: int, pointer: str | None) -> None:
        self._starts.append(start)
        self._pointers.append(pointer)
