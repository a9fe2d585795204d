"""What Babel knows of how each language and country writes its numbers and dates."""

import functools
import unicodedata
from collections.abc import Callable, Iterator

from babel import Locale, UnknownLocaleError

LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "sv", "pl", "ms", "ja", "zh")
"""The words of these languages are known whatever the locale is."""

_OTHER_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "lakh": 10**5,
    "crore": 10**7,
    "mn": 10**6,
    "bn": 10**9,
}


@functools.lru_cache(maxsize=64)
def locale_of(name: str) -> Locale:
    """Return a locale that is named as in `de_DE`, `de-DE` or `de`. Raises `ValueError`."""
    try:
        return Locale.parse(name.replace("-", "_"))
    except (ValueError, UnknownLocaleError):
        raise ValueError("there is no such locale; name one as in de_DE or en_US") from None


def decimal_mark(name: str) -> str:
    return str(locale_of(name).number_symbols["latn"]["decimal"])


def date_order(name: str) -> str:
    """Return "dmy", "mdy" or "ymd"."""
    pattern = locale_of(name).date_formats["short"].pattern.lower()
    return "".join(sorted("dmy", key=pattern.find))


def month_of(word: str, locale: str | None) -> int | None:
    return _meaning(word, locale, _months)


def scale_of(word: str, locale: str | None) -> int | None:
    """Return what a word such as "million" multiplies a number by."""
    return _OTHER_SCALES.get(_plain(word).removesuffix("s")) or _meaning(word, locale, _scales)


_Words = Callable[[Locale], Iterator[tuple[str, int]]]


def _meaning(word: str, locale: str | None, words: _Words) -> int | None:
    word = _plain(word)
    tables = (_table(name, words) for name in ([locale] if locale else []) + [*LANGUAGES])
    return next((table[word] for table in tables if word in table), None)


@functools.lru_cache(maxsize=256)
def _table(name: str, words: _Words) -> dict[str, int]:
    return {_plain(word): meaning for word, meaning in words(locale_of(name))}


def _months(locale: Locale) -> Iterator[tuple[str, int]]:
    for context in ("format", "stand-alone"):
        for number, name in locale.months[context]["wide"].items():
            yield from ((spelled, number) for spelled in (name[:3], name[:4], name))
        yield from ((name, n) for n, name in locale.months[context]["abbreviated"].items())


def _scales(locale: Locale) -> Iterator[tuple[str, int]]:
    for forms in locale.compact_decimal_formats.values():
        for size, form in (pair for plural in forms.values() for pair in plural.items()):
            word = form.pattern.strip("0'. \xa0")
            # A letter or two after a number is more often a unit.
            if form.pattern.count("0") == 1 and (len(word) > 2 or not word.isascii()):
                yield word, int(size)


def _plain(word: str) -> str:
    parts = unicodedata.normalize("NFKD", word.casefold().rstrip("."))
    return "".join(part for part in parts if not unicodedata.combining(part))
