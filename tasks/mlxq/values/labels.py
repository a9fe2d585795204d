"""What a field's key says: where its value is likely to stand, and whether it is copied at all."""

import functools
import re
from typing import Any

REACH = 60
"""A label stands within this many characters before its value, on the same line."""

_UNITS = {
    *(
        "cent",
        "cents",
        "pence",
        "minor",
        "abs",
        "absolute",
        "magnitude",
        "k",
        "m",
        "mm",
        "mn",
        "bn",
    ),
    *("thousand", "thousands", "million", "millions", "billion", "billions", "lakhs", "crores"),
}
_COMPOSED = {
    *(
        "summary",
        "summarize",
        "summarise",
        "abstract",
        "gist",
        "overview",
        "headline",
        "paraphrase",
    ),
    *("reason", "reasoning", "rationale", "explanation", "explain", "why", "analysis", "comment"),
    *("sentiment", "tone", "mood", "emotion", "intent", "topic", "topics", "theme", "themes"),
    *("category", "categories", "class", "classification", "label", "labels", "tags", "keywords"),
    *("type", "kind", "genre", "language", "translation", "translate", "translated", "verdict"),
    *("priority", "urgency", "severity", "reply", "response", "suggestion", "recommendation"),
}
_COMPUTED = {
    *("count", "rating", "score", "stars", "confidence", "probability", "rank", "average", "mean"),
    *("difference", "many", "estimate", "estimated", "priority", "severity"),
}
_MONEY = {
    *("amount", "total", "subtotal", "price", "cost", "fee", "balance", "net", "gross", "value"),
    *("revenue", "sales", "profit", "loss", "income", "salary", "rent", "budget", "payment", "due"),
}
_MEASURES = {
    "kg",
    "g",
    "mg",
    "km",
    "cm",
    "ml",
    "l",
    "lb",
    "lbs",
    "oz",
    "hours",
    "minutes",
    "tonnes",
}
_YEARS = {"year", "years", "yr", "jahr", "année", "annee", "año", "ano", "anno", "jaar", "rok"}


@functools.lru_cache(maxsize=4096)
def words_of(key: str) -> frozenset[str]:
    """Return the words of a key such as `amountDue` or `amount_due`, in small letters."""
    return frozenset(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).casefold()))


def is_label_of(key: str, before: str) -> bool:
    """Return whether the end of the text before a value has a word of a field's key."""
    line = before[-REACH:].rpartition("\n")[2].casefold()
    starts = tuple(re.findall(r"[^\W\d_]{4,}", line))  # A label may be short, as Temp is.
    return any(word in line or word.startswith(starts) for word in words_of(key) if len(word) > 2)


def names_money(key: str) -> bool:
    return not _MONEY.isdisjoint(words_of(key))


def names_a_measure(key: str) -> bool:
    """Return whether a key names a unit, into which the model may have converted its number."""
    return not _MEASURES.isdisjoint(words_of(key))


def is_computed(key: str) -> bool:
    """Return whether a key names a number that a model works out, such as a count or a rating."""
    is_count = re.match(r"(?i)(n|no|num|number)[_ ]?of|(n|num)_|sum\Z", key)
    return bool(is_count) or not _COMPUTED.isdisjoint(words_of(key))


def names_a_unit(key: str, description: object = None) -> bool:
    """Return whether a field names its own scale or sign, as `sales_millions` does."""
    described = re.findall(r"\bin (?:\S+ )?(\w{3,})", str(description or "").casefold())
    return not _UNITS.isdisjoint([*words_of(key), *described])


def is_copied(key: str, value: object, subschemas: list[dict[str, Any]]) -> bool:
    """Return whether a field's value should stand in its text, unlike a summary or a rating."""
    if type(value) not in (str, int, float) or not str(value).strip():
        return False
    if any("format" in each for each in subschemas):
        return True
    # A description may name a type or a reason in passing, so only its first words count.
    described = (" ".join(str(each.get("description", "")).split()[:4]) for each in subschemas)
    words = words_of(key).union(*map(words_of, described))
    if not isinstance(value, str):
        is_bounded = any("minimum" in each and "maximum" in each for each in subschemas)
        return not (is_bounded or is_computed(key) or words & _COMPUTED)
    return words.isdisjoint(_COMPOSED) and not _is_prose(value)


def _is_prose(text: str) -> bool:
    """A name, an address or a code has few words that begin with a small letter."""
    words = text.split()
    if len(words) < 3:
        return sum(ord(each) > 0x0E00 and each.isalpha() for each in text) > 24
    small = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    return (len(words) > 4 and small > len(words) / 3) or len(words) > 16


def names_a_year(key: str) -> bool:
    return not key or not _YEARS.isdisjoint(words_of(key))
