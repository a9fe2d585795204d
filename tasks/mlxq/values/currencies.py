"""Finds the currency that stands beside a number. Its sign and its scale may stand beyond that."""

import functools

import regex
from babel.numbers import list_currencies

from mlxq.values.vocabulary import meaning_of

SIGN = "\xa4"
"""This stands for any currency, in the patterns that look at what is beside a number."""

_NAME = r"\p{L}{0,4}\p{Sc}\p{Lu}{0,3}|(?:F\s(?=CF))?[\p{L}\p{M}]+(?:[./]\p{L}\b)*(?:\.|/\.?)?"
_BEFORE = regex.compile(rf"(?r)(?P<name>{_NAME})(?P<rest>[\s(+-]*)\Z")
_AFTER = regex.compile(rf"(?P<rest>%?[\s)-]*)(?P<name>{_NAME})")
_SYMBOL = regex.compile(r"\p{Sc}")

_codes = functools.cache(list_currencies)


def is_currency(name: str, locale: str | None) -> bool:
    """A lone letter is most often something else. A code counts in capitals, as ALL is a word."""
    if _SYMBOL.search(name) or name in _codes() or name == "R":
        return True
    is_letter = len(name) == 1 and name.isascii()
    return not is_letter and bool(meaning_of(name.rstrip("/."), "currency", locale))


def marked_before(text: str, locale: str | None, has_cents: bool = False) -> str:
    """Return the text before a number, with each letter of its currency replaced by `SIGN`.

    Before an amount that `has_cents`, a lone capital is a currency too, as in -Q31.28.
    """
    match = _BEFORE.search(text)
    is_letter = match and has_cents and regex.fullmatch(r"\p{Lu}", match["name"])
    return (
        _marked(text, match)
        if match and (is_letter or is_currency(match["name"], locale))
        else text
    )


def marked_after(text: str, locale: str | None) -> str:
    match = _AFTER.match(text)
    return _marked(text, match) if match and is_currency(match["name"], locale) else text


def _marked(text: str, match: regex.Match[str]) -> str:
    return text[: match.start("name")] + SIGN * len(match["name"]) + text[match.end("name") :]
