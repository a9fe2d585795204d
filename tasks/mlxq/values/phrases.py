"""Finds the word, or the few words, of a vocabulary that stand right after or before a place."""

from typing import NamedTuple

import regex

from mlxq.values.plain import UNSPACED
from mlxq.values.vocabulary import Kind, Meaning, meaning_of

REACH = 32
"""A phrase has at most this many characters."""

_LETTER = r"[\p{L}\p{M}]"
_RUN = r"[^\S\n]{0,2}(?P<run>\p{L}(?:[\p{L}\p{M}\u200c\u200d\u0970\u0f0b'.]|[^\S\n](?=\p{L}))*)"
_AFTER = regex.compile(_RUN)
_BEFORE = regex.compile(
    r"(?r)(?P<run>(?:[\p{L}\p{M}\u200c\u200d\u0f0b'.]|(?<=[\p{L}\p{M}\u0f0b.])[^\S\n])+)\Z"
)
_ENDS = regex.compile(rf"(?<={_LETTER})(?:(?!{_LETTER})|(?={UNSPACED})|(?<={UNSPACED})(?!\p{{M}}))")
_STARTS = regex.compile(rf"(?<!{_LETTER})(?=\p{{L}})|(?={UNSPACED})")


class Phrase(NamedTuple):
    start: int
    end: int
    text: str
    meaning: Meaning


def phrase_after(text: str, at: int, kind: Kind, locale: str | None) -> Phrase | None:
    """Return the longest phrase that begins at a place, or after the space that is there."""
    if not (match := _AFTER.match(text, at, at + REACH)):
        return None
    start = match.start("run")
    for end in reversed([each.end() for each in _ENDS.finditer(text, start, match.end())]):
        if meaning := meaning_of(text[start:end], kind, locale):
            return Phrase(start, end, text[start:end], meaning)
    return None


def phrase_before(text: str, at: int, kind: Kind, locale: str | None) -> Phrase | None:
    if not (match := _BEFORE.search(text, max(0, at - REACH), at)):
        return None
    end = match.start() + len(match[0].rstrip())
    for start in (each.start() for each in _STARTS.finditer(text, match.start(), end)):
        if meaning := meaning_of(text[start:end], kind, locale):
            return Phrase(start, end, text[start:end], meaning)
    return None
