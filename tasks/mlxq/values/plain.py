"""Gives a text one spelling of each digit and mark, and keeps the way back to its offsets."""

import bisect
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

import regex

from mlxq.values import Span

WORD = r"[\p{L}\p{M}\u200c\u200d]+"
UNSPACED = r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}\p{Thai}]"
"""In these scripts a word may begin at any letter."""

_MARKS = {
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys([*range(0x2010, 0x2015), 0x2212, 0xFE63], "-"),
    **{0x060C: ",", 0x2E41: ",", 0x066A: "%", 0x3000: " "},
}
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_HAN_DIGITS = "\u3007零一二两三四五六七八九壹贰叁肆伍陆柒捌玖十拾"
_REPLACED = re.compile(
    r"[\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]+"
    rf"|(?<![\d百千万億亿])[{_HAN_DIGITS}][{_HAN_DIGITS}百佰千仟万萬億亿]{{0,30}}"
    r"(?=[年月日号時时点分円元圆])"
)
_TOKEN = regex.compile(rf"{WORD}(?:-{WORD})*|[^ ]")
_SPELLED_IN = ("da", "de", "en", "es", "fr", "it", "nl", "pt")


class _Token(NamedTuple):
    """A word, as text2num asks for it."""

    match: regex.Match[str]

    def text(self) -> str:
        return self.match[0]

    def nt_separated(self, previous: "_Token") -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return False


class Plain:
    def __init__(self, original: str, words_of: str | None = None) -> None:
        """If `words_of` names a language, the numbers that are spelled out in it become digits."""
        self.original = text = original
        changes: list[tuple[int, int, str]] = []
        if not text.isascii():
            text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text.translate(_MARKS))
            changes = [(*at.span(), _han_number(at[0])) for at in _REPLACED.finditer(text)]
        if words_of in _SPELLED_IN:
            changes = sorted([*changes, *_spelled_numbers(text, words_of)])
        self._spans: list[Span] = [(0, 0)]
        """Where each replacement stands. `_was` has where it stood in the original."""
        self._was: list[Span] = [(0, 0)]
        pieces = []
        for start, end, new in changes:
            pieces += [kept := text[self._was[-1][1] : start], new]
            at = self._spans[-1][1] + len(kept)
            self._spans.append((at, at + len(new)))
            self._was.append((start, end))
        self.text = "".join([*pieces, text[self._was[-1][1] :]])

    def span(self, start: int, end: int) -> Span:
        """Return the span of the original that a span of `text` comes from."""
        first = bisect.bisect_right(self._spans, start, key=lambda span: span[0]) - 1
        last = max(0, bisect.bisect_left(self._spans, end, key=lambda span: span[0]) - 1)
        past = start - self._spans[first][1]
        begin = self._was[first][0] if past < 0 else self._was[first][1] + past
        return begin, self._was[last][1] + max(0, end - self._spans[last][1])

    def quote(self, start: int, end: int) -> str:
        return self.original[slice(*self.span(start, end))]


def sum_of(terms: Iterable[tuple[Decimal | None, int]]) -> Decimal:
    """Add up numbers that each have a scale, as in 3 thousand 5 hundred.

    A scale also multiplies the smaller terms before it. A term may be a scale alone.
    """
    stack: list[tuple[Decimal, int]] = []
    for number, scale in terms:
        while stack and stack[-1][1] < scale:
            number = (number or 0) + stack.pop()[0]
        stack.append(((Decimal(1) if number is None else number) * scale, scale))
    return sum((value for value, _ in stack), Decimal())


def _han_number(run: str) -> str:
    terms: list[tuple[Decimal | None, int]] = []
    digits = ""
    for character in run:
        value = 2 if character == "两" else int(unicodedata.numeric(character, -1))
        if value > 9:
            terms, digits = [*terms, (Decimal(digits) if digits else None, value)], ""
        elif value >= 0:
            digits += str(value)
    return str(sum_of([*terms, (Decimal(digits or 0), 1)])) if terms else digits


def _spelled_numbers(text: str, language: str) -> Iterator[tuple[int, int, str]]:
    from text_to_num import find_numbers

    tokens = [_Token(match) for match in _TOKEN.finditer(text)]
    for number in find_numbers(tokens, language, 0):
        start, end = tokens[number.start].match.start(), tokens[number.end - 1].match.end()
        # A lone "million" stays a word, since it is the scale of the number before it.
        if number.end - number.start > 1 or (end - start > 1 and not re.match("100", number.text)):
            yield start, end, number.text
