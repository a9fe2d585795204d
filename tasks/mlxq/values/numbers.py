"""Finds the numbers in a text, with each value that their separators could give them."""

import contextlib
import functools
import re
from collections.abc import Iterator
from decimal import Decimal

from babel.numbers import parse_decimal

from mlxq.values import Found
from mlxq.values.locales import decimal_mark, scale_of

MAX_DIGITS = 100

_GAPS = " \xa0\u202f\u2009'\u2019\u066c"
_NUMBER = re.compile(
    rf"(?P<digits>\d+(?:[.,\u066b]\d+|[{_GAPS}]\d{{3}}(?!\d))*|(?<![\w.])\.\d+)"
    r"(?:[eE](?P<power>[+-]?\d\d?)\b)?"
)
_PART = re.compile(rf"[^{_GAPS}]+")
_ITEM = re.compile(r"[^,]+")
_CURRENCY = r"(?:[A-Z]{0,3}[$\xa2-\xa5\u20a0-\u20bf]|[A-Z]{2,3})"
_MINUS = re.compile(rf"(?:(?P<letter>[^\W\d])|(?<!\w))[-\u2212\u2013](?:{_CURRENCY}\s?)?\Z")
_OPENING, _CLOSING = re.compile(rf"\({_CURRENCY}?\s?\Z"), re.compile(rf"\s?{_CURRENCY}?\)")
_SYMBOL = re.compile(r"[$\xa2-\xa5\u20a0-\u20bf]\Z")
_WORD = re.compile(r"(?P<gap>\s?)(?P<word>[^\W\d_]+)")
_LETTER_SCALES = {"k": 10**3, "K": 10**3, "M": 10**6}
_MONEY_SCALES = {"m": 10**6, "b": 10**9, "B": 10**9}
_CONVENTIONS = {".": (",", ("en_US", "en_IN")), ",": (".", ("de_DE",))}
"""For each decimal mark, the mark between groups, and locales for each way to group digits."""


def find_numbers(
    text: str, locale: str | None, with_parts: bool = False
) -> Iterator[Found[Decimal]]:
    """Yield each number. `with_parts` also yields the 2 and the 450 of `2 450`, or of `2,450,1`."""
    for match in _NUMBER.finditer(text):
        yield (found := _found(text, match, locale))
        part = _PART if found.likely else _ITEM if _PART.fullmatch(match[0]) else _PART
        spans = [each.span() for each in part.finditer(text, *match.span())] if with_parts else []
        for start, end in spans if len(spans) > 1 else ():
            if inner := _NUMBER.fullmatch(text, start, end):
                yield _found(text, inner, locale)


def _found(text: str, match: re.Match[str], locale: str | None) -> Found[Decimal]:
    start, end = match.span()
    before, after = text[max(0, start - 8) : start], text[end : end + 40]
    factor, length = _scale(before, after, locale)
    if _is_negative(before, match["digits"], after):
        factor = -factor
        start -= before.endswith(("-", "\u2212", "\u2013"))
    readings = dict(_readings(match["digits"]))
    if factor != 1 or match["power"]:
        power = int(match["power"] or 0)
        readings = {mark: value.scaleb(power) * factor for mark, value in readings.items()}
    values = list(dict.fromkeys(readings.values()))
    own = readings.get(decimal_mark(locale)) if locale else None
    likely = values if own is None else [own]
    return Found(start, end + length, likely, [value for value in values if value not in likely])


@functools.lru_cache(maxsize=4096)
def _readings(digits: str) -> tuple[tuple[str, Decimal], ...]:
    """Return the value under each decimal mark that the digits can have."""
    if len(digits) > MAX_DIGITS:
        return ()
    digits = re.sub(r"\d", lambda digit: str(int(digit[0])), digits).replace("\u066b", ".")
    readings = {}
    for mark, (group, locales) in _CONVENTIONS.items():
        for locale in locales:
            with contextlib.suppress(ValueError, ArithmeticError):
                spelled = re.sub(f"[{_GAPS}]", group, digits)
                readings[mark] = parse_decimal(spelled, locale, strict=True)
    return tuple(readings.items())


def _is_negative(before: str, digits: str, after: str) -> bool:
    """Accounts also put the minus after an amount, or the amount in brackets."""
    is_amount = digits[-3:-2] in (".", ",")
    if minus := _MINUS.search(before):
        return is_amount or not minus["letter"]
    is_bracketed = _OPENING.search(before) and _CLOSING.match(after)
    return is_amount and bool(is_bracketed or re.match(r"-(?![-\w])", after))


def _scale(before: str, after: str, locale: str | None) -> tuple[int, int]:
    """Return what the word after a number multiplies it by, and the length of that word."""
    if not (match := _WORD.match(after)):
        return 1, 0
    word = match["word"]
    letters = (
        {} if match["gap"] else _LETTER_SCALES | (_MONEY_SCALES if _SYMBOL.search(before) else {})
    )
    if scale := letters.get(word) or scale_of(word, locale):
        return scale, match.end()
    # Chinese and Japanese put no space between such a word and the currency.
    scale = None if word[0].isascii() else scale_of(word[0], locale)
    return (scale, match.start("word") + 1) if scale else (1, 0)
