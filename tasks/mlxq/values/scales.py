"""Reads what multiplies a number: a word such as "million", a letter such as k, or a heading."""

import re
from typing import NamedTuple

import regex

from mlxq.values.currencies import SIGN, is_currency, marked_after
from mlxq.values.locales import language_of
from mlxq.values.phrases import Phrase, phrase_after, phrase_before
from mlxq.values.plain import UNSPACED
from mlxq.values.vocabulary import meaning_of

OF_MONEY = {"k": 10**3, "m": 10**6, "mm": 10**6, "b": 10**9, "md": 10**9, "t": 10**12}
_GLUED = regex.compile(
    r"[^\S\n]?(?!T\$)(?P<scale>(?i:mds?|mrd|mio|mn|[kmt]))\.?(?P<name>\p{Sc}|(?:[A-Z]{3}|kr|Ft)\b)"
)
_CURRENCY = re.compile(r"[^\S\n]?(?:[A-Z]{1,3}\$|B/)")
"""These currencies begin with a letter that could be a scale."""
_BEFORE_CODE = re.compile(r"(?<!\w)(?P<scale>[kKMT])(?P<name>[A-Z]{3}|€)\s?[-(]?\Z")
_LETTERS = re.compile(r"(?P<gap>[^\S\n]?)(?P<word>[A-Za-z]{1,2})(?![\w/]|-[A-Za-z])")
_CENTS = re.compile(r"[^\S\n]?(?:\xa2|(?i:cents?|centavos?|centimes?|pence|paise|ct)\b)|p\b")
_FURTHER = regex.compile(r"(?:[)*_]{1,3} ?|-|[ \t]*\n[ \t]*| [A-Z]{3} )(?=(?P<word>[a-z]+))")
_RANGE = regex.compile(r" ?(?:-|to|and|or|bis|et|[aà]) ?\p{Sc}?(?P<high>\d{1,3})(?:[.,]\d\d?)?")
EVERYDAY = {*"min bin bill mile mano kilu tis ma dt kt kr km cr".split()}  # noqa: SIM905
"""These are scales in some language, but far more often words or units."""
_INDIAN = re.compile(r"(?i)(?:₹|\brs\.?|\binr)\s?\Z")


class Scale(NamedTuple):
    factors: tuple[int | float, ...] = (1,)
    """If there are several, the likeliest comes first."""
    end: int = 0
    before: int = 0
    """Where the number ends with its scale, and how many characters of that precede its digits."""


def scale_of(text: str, start: int, end: int, has_currency: bool, locale: str | None) -> Scale:
    """Return the scale of the number in a span. `has_currency` says that one stands before it."""
    before = text[max(0, start - 8) : start]
    glued = _GLUED.match(text, end)
    for code in (glued, _BEFORE_CODE.search(before)):
        if code and is_currency(code["name"], locale):
            return Scale(of_code(code["scale"].lower()), glued.end() if code is glued else end)
    if _CURRENCY.match(text, end):
        return Scale((1,), end)
    if cents := _CENTS.match(text, end):
        return Scale((1, 0.01), cents.end())
    phrase, letters = phrase_after(text, end, "scale", locale), _LETTERS.match(text, end)
    if plural := phrase is None and re.match(r" ?([A-Za-z]{3,})s\b", text[end : end + 12]):
        meaning = meaning_of(plural[1], "scale", locale, is_local=True)
        phrase = meaning and Phrase(end + plural.start(1), end + plural.end(), plural[1], meaning)
    if (
        phrase and not letters and re.fullmatch("[A-Za-z]{1,2}", phrase.text)
    ):  # As in m² or T-shirt.
        phrase = None
    stop = phrase.end if phrase else letters.end() if letters else end
    is_money = has_currency or marked_after(text[stop : stop + 12], locale).lstrip(". ")[:1] == SIGN
    if letters and stop == letters.end():
        factors = _of_letters(letters, phrase, before, text[start:end], is_money, locale)
    else:
        factors = _of_word(phrase, is_money) if phrase else (1,)
        # These also begin ordinary words, such as those for a piece and for Kyoto.
        if (
            phrase
            and phrase.text in "조京兆"
            and not (is_money or text[stop : stop + 2].strip().isdecimal())
        ):
            factors = (1, *factors)
    if factors != (1,):
        return Scale(factors, stop)
    phrase = phrase_before(text, start, "scale_before", locale)
    if phrase and (
        len(phrase.text) > 3 or not (phrase.meaning.is_foreign and phrase.text.isascii())
    ):
        return Scale(_of_word(phrase, is_money), end, start - phrase.start)
    return Scale((1,), end)


def distant_scale_of(text: str, start: int, end: int, locale: str | None) -> Scale | None:
    """Return a scale that stands past a bracket or a line's end, or after the end of a range."""
    if further := _FURTHER.match(text, end):
        is_word = len(further["word"]) > 3 or further[0].startswith(")")
        scale = scale_of(text, start, further.end(), further[0].startswith(")"), locale)
        return scale if is_word and scale.end > further.end() and scale.factors[0] > 1 else None
    low = re.match(r"\d{1,3}(?!\d|[.,]\d{3})", text[start:end])
    if low and (high := _RANGE.match(text, end)) and int(low[0]) <= int(high["high"]):
        factor = scale_of(text, high.start("high"), high.end(), False, locale).factors[0]
        return Scale((factor, 1), end) if factor > 1 else None
    return None


def of_code(letters: str) -> tuple[int, ...]:
    """In TEUR and tkr the letter means a thousand."""
    return ({"k": 10**3, "t": 10**3, "m": 10**6, "mio": 10**6, "mn": 10**6}.get(letters, 10**9),)


def _of_word(phrase: Phrase, is_money: bool) -> tuple[int, ...]:
    word, factors = phrase.text, tuple(phrase.meaning.values)
    is_short = len(word) < (5 if word.isascii() else 3) and not regex.match(UNSPACED, word)
    if not (phrase.meaning.is_foreign and is_short):
        return factors
    if word.lower() in EVERYDAY and not (is_money and word.lower() == "bin"):
        return (1,)
    if regex.fullmatch(r"[\p{Latin}\p{Cyrillic}]", word):
        return (1,)
    if not is_money:
        return (1, *factors)
    return factors if word[2:] else (*factors, 1)


def _of_letters(
    letters: re.Match[str],
    phrase: Phrase | None,
    before: str,
    digits: str,
    is_money: bool,
    locale: str | None,
) -> tuple[int, ...]:
    """One or two letters are a scale beside a currency, and otherwise most often a unit."""
    word, is_glued, key = letters["word"], not letters["gap"], letters["word"].lower()
    has_cents, after = digits[-3:-2] in (".", ","), letters.string[letters.end() :][:4]
    if _INDIAN.search(before) and key in ("cr", "l"):
        # Beside rupees and paise, Cr is more often a credit.
        crore = (1, 10**7) if has_cents else (10**7,)
        return crore if key == "cr" else (10**5, 1) if has_cents else (10**5,)
    own = tuple(phrase.meaning.values) if phrase and not phrase.meaning.is_foreign else ()
    english = (OF_MONEY[key],) if key in OF_MONEY else ()
    if not (factors := (own if locale else english or own) or english):
        return _of_word(phrase, is_money) if phrase and is_money else (1,)
    if is_glued and re.fullmatch(r"\d{6,}", digits):  # It is a code.
        return (1,)
    if key in ("bn", "mn") or (is_glued and word in ("k", "K", "M")):
        return factors
    if is_money:
        # On a receipt, a letter after a price is its tax code, and PEN may be a pen.
        is_unsure = not is_glued if has_cents else not regex.search(r"\p{Sc}", before + after)
        if key in ("k", "m"):
            return (*factors, 1) if is_unsure and has_cents else factors
        return (1, *factors) if is_unsure and (has_cents or key == "mm") else factors
    if word in ("M", "Md") or (word == "B" and is_glued):
        return (1,) if not is_glued and re.match(r" [A-Z]", after) else (*factors, 1)
    is_unit = key == "mm" or word == "t" or (word in ("m", "b") and not is_glued)
    return (1,) if is_unit and (not own or language_of(locale) in (None, "en")) else (1, *factors)
