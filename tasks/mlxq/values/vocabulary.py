"""The words that the world's languages put in dates and amounts, from Babel and dateparser."""

import functools
import pickle
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import regex
from babel import localedata

from mlxq.values.locales import locale_of
from mlxq.values.plain import WORD

Kind = Literal["month", "month_start", "filler", "period", "scale", "scale_before", "currency"]
_Entry = tuple[Kind, str, Any]
_Tables = Mapping[Kind, Mapping[str, list[Any]]]

WIDELY_USED = 50
"""So many languages, in dateparser's order, are looked at before the rest."""

_MONTHS = "january february march april may june july august september october november december"
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FIXED_PERIODS = {"am": (0, 12), "pm": (12, 24), "noon": (12, 12), "midnight": (0, 0)}
_UNLISTED: dict[Kind, dict[str, Any]] = {
    "scale": {
        **{
            "dozen": 12,
            "grand": 1000,
            "hundred": 100,
            "百": 100,
            "十": 10,
            "백": 100,
            "십": 10,
            "tsd": 10**3,
        },
        **{"\u0442\u0440": 10**3, "εκατ": 10**6},
        **dict.fromkeys(("lakh", "lac"), 10**5),
        **dict.fromkeys(("mn", "mln", "mio", "mill"), 10**6),
        **dict.fromkeys(("bn", "bil", "bln", "mrd", "mld"), 10**9),
        **{"crore": 10**7, "tn": 10**12, "trn": 10**12},
    },
    "period": {"晚": (17, 24), "midday": (12, 12), "tonight": (17, 24)},
    "filler": dict.fromkeys(("this", "date", "dated", "day", "ce", "o'clock", "t", "time")),
    "currency": dict.fromkeys(
        ("rs", "fr", "sfr", "円", "元", "원", "\u0440\u0443\u0431", "грн", "tl")
    ),
}
"""These are in common use, but neither library lists them."""


class Meaning(NamedTuple):
    values: list[Any]
    is_foreign: bool = False
    """Whether the word is neither of the locale's language nor of English."""


def meaning_of(word: str, kind: Kind, locale: str | None, is_local: bool = False) -> Meaning | None:
    """Look a word up in the locale's language, then in English and, unless `is_local`, in all.

    A month means its number, a period its first and last hour, and a scale its factor.
    """
    key = _key(word)
    for tables in _local_tables(locale):
        if values := tables[kind].get(key):
            return Meaning(values)
    found = [] if is_local else [own for each in _foreign_tables() if (own := each[kind].get(key))]
    # A rare language's short name of a month would put the common ones in doubt.
    counted = found if kind == "scale" else found[:1]
    values = list(dict.fromkeys(value for own in counted for value in own))
    return Meaning(values, is_foreign=True) if values else None


@functools.lru_cache(maxsize=8192)
def _key(word: str) -> str:
    """Ignore letter case, spaces, dots, leading zeros, and the accents of European scripts."""
    decomposed = unicodedata.normalize("NFKD", word.casefold())
    return re.sub(
        r"[\s.'\u2019\u0300-\u036f\u200b-\u200f\u05f3\u0970\u0f0b-]|(?<!\d)0(?=\d)", "", decomposed
    )


@functools.lru_cache(maxsize=64)
def _local_tables(name: str | None) -> list[_Tables]:
    if name:
        locale = locale_of(name)
        own = [*_from_babel(_data_of(str(locale))), *_from_dateparser(locale.language)]
        return [_tabled(own), *_local_tables(None)]
    english = locale_of("en")
    entries = [*_from_babel(_data_of("en")), *_from_dateparser("en")]
    current = (name for code, name in english.currencies.items() if not code.startswith("X"))
    names = (word for name in current if (word := name.split()[-1]).isalpha())
    entries += [("currency", word, None) for name in names for word in (name, f"{name}s")]
    entries += [(kind, *pair) for kind, words in _UNLISTED.items() for pair in words.items()]
    return [_tabled(entries)]


@functools.cache
def _foreign_tables() -> list[_Tables]:
    from dateparser.data.languages_info import language_order

    def entries(languages: list[str], locales: list[str]) -> Iterator[_Entry]:
        for language in languages:
            yield from _from_dateparser(language)
        for name in locales:
            # Babel's own loader would keep all of each locale's data for ever.
            with open(localedata.resolve_locale_filename(name), "rb") as data:  # noqa: PTH123
                yield from _from_babel(pickle.load(data))

    first, rest = language_order[:WIDELY_USED], language_order[WIDELY_USED:]
    locales = sorted(localedata.locale_identifiers())
    return [
        _tabled(entries(first, [name for name in locales if name.split("_")[0] in first])),
        _tabled(entries(rest, [name for name in locales if name.split("_")[0] not in first])),
    ]


def _data_of(locale: str) -> Mapping[Any, Any]:
    data: Any = localedata.load(locale)
    return localedata.LocaleDataDict(data)


def _tabled(entries: Iterator[_Entry] | list[_Entry]) -> _Tables:
    tables: dict[Kind, dict[str, list[Any]]] = defaultdict(dict)
    for kind, word, value in entries:
        if kind == "month" and len(words := regex.findall(rf"\d+|{WORD}", word)) > 1:
            tables["month_start"][_key.__wrapped__(words[0])] = [None]
        key = _key.__wrapped__(word)
        if key and not key.isdecimal() and value not in tables[kind].setdefault(key, []):
            tables[kind][key].append(value)
    return tables


def _from_dateparser(language: str) -> Iterator[_Entry]:
    from dateparser.data.languages_info import language_order
    from dateparser.languages.loader import default_loader

    info = default_loader.get_locale(language).info if language in language_order else {}
    for number, month in enumerate(_MONTHS.split(), 1):
        yield from (("month", word, number) for word in info.get(month, ()))
    for half in ("am", "pm"):
        yield from (("period", word, _FIXED_PERIODS[half]) for word in info.get(half, ()))
    for name in (*_DAYS, "skip", "pertain", "year", "hour", "minute"):
        yield from (("filler", w, None) for words in info.get(name, ()) for w in words.split())
    for rule in info.get("simplifications", ()):
        for word, clock in rule.items():
            if word.isalpha() and clock in ("00:00", "12:00"):
                yield "period", word, (int(clock[:2]),) * 2


def _from_babel(data: Mapping[str, Any]) -> Iterator[_Entry]:
    patterns = [str(getattr(each, "pattern", "")) for each in data.get("date_formats", {}).values()]
    # Hebrew joins a letter to the start of a month's name, and Mongolian some to its end.
    joined = re.findall(r"([^\W\dA-Za-z]*)M{3,4}'?([^\W\dA-Za-z]*)", " ".join(patterns))
    for number, name in _names(data, "months"):
        yield from (("month", a + name + b, number) for a, b in {("", ""), *joined})
    for _, name in _names(data, "days"):
        yield from (("filler", word, None) for word in name.split())
    rules = data.get("day_period_rules", {}).get(None, {})
    for period, name in _names(data, "day_periods"):
        if hours := _FIXED_PERIODS.get(period) or _hours(rules.get(period)):
            yield "period", name, hours
    formats = (data.get(f"{kind}_formats", {}) for kind in ("date", "time", "datetime"))
    for form in (str(getattr(each, "pattern", each)) for own in formats for each in own.values()):
        literals = re.sub(r"'([^']*)'|[A-Za-z{}\d,،()]", lambda at: f" {at[1] or ''} ", form)
        yield from (("filler", word, None) for word in literals.split())
    for width in _plain_values(data.get("eras", {})):
        yield from (("filler", word, None) for word in str(width.get(1, "")).split())
    yield from (("currency", sign, None) for sign in data.get("currency_symbols", {}).values())
    for forms in _plain_values(data.get("compact_decimal_formats", {})):
        for size, form in (pair for plural in forms.values() for pair in plural.items()):
            before, zeros, after = re.split(r"(0+|$)", form.pattern.split(";")[0], maxsplit=1)
            if zeros and bool(before.strip("\u200f")) != bool(after):
                factor = int(size) // 10 ** (len(zeros) - 1)
                yield "scale" if after else "scale_before", after or before, factor


def _names(data: Mapping[str, Any], group: str) -> Iterator[tuple[Any, str]]:
    for context in _plain_values(data.get(group, {})):
        for width in ("wide", "abbreviated"):
            names = context.get(width)
            yield from names.items() if isinstance(names, Mapping) else ()


def _plain_values(group: Mapping[str, Any]) -> list[Mapping[Any, Any]]:
    """Leave out the entries that only refer to another."""
    return [each for each in group.values() if isinstance(each, Mapping)]


def _hours(rules: list[dict[str, int]] | None) -> tuple[int, int] | None:
    return (rules[0]["from"] // 3600, rules[0]["before"] // 3600) if rules else None
