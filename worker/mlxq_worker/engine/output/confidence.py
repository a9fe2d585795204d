"""Measures how sure the model was of each leaf of its answer, from the tokens that it passed over.

A rival is a token that might have been sampled instead. One that spells the same text shows no
doubt. Any other departs from the text at some byte, and its probability counts against the value
that owns that byte.
"""

import bisect
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from mlxq.result import pointer_step

_AFTER_VALUE = (b",", b"]", b"}")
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


def confidence_of(text: str, decisions: list[Decision], is_json: bool) -> dict[str, float]:
    """Return the confidence of each leaf by its JSON Pointer. Plain text is one leaf."""
    raw = text.encode()
    owners = _Owners(raw if is_json else b"")
    factors: defaultdict[str | None, float] = defaultdict(lambda: 1.0)
    for decision in decisions:
        standing = decision.total
        departures = _departures(raw, decision)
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
        same = len(commonprefix([piece, raw[start : start + len(piece)]]))  # noqa: RUF071
        if same < len(piece) or (not piece and start < len(raw)):
            yield start + same, piece[same : same + 1], share


class _Owners:
    """Maps each byte of a JSON text to the value that owns it.

    A member owns the comma before it, its key and its value. No value owns the bracket after the
    last member, since one more member would not make the others wrong.
    """

    def __init__(self, raw: bytes) -> None:
        self._starts = [0]
        self._pointers: list[str | None] = [""]
        self._number_ends: dict[int, str] = {}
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
            elif lexeme[-1:].isdigit():
                self._number_ends[match.end()] = pointer

    def of(self, place: int, rival: bytes) -> str | None:
        if place in self._number_ends and rival not in _AFTER_VALUE:
            return self._number_ends[place]  # The number might have gone on.
        return self._pointers[bisect.bisect_right(self._starts, place) - 1]

    def _own(self, start: int, pointer: str | None) -> None:
        self._starts.append(start)
        self._pointers.append(pointer)
