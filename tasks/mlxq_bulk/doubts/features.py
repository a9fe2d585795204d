"""Turns what is known about a row's values into the numbers that a score is a sum of."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from mlxq.text import as_text, has_phrase
from mlxq.values.labels import is_label_of
from mlxq_bulk.doubts.signs import RowSigns, Signs

Features = dict[str, float]

USUAL: Features = {
    "bias": -1.0,
    "doubt": 2.0,
    "no confidence": -1.0,
    "not in source": 2.5,
    "ambiguous": 2.0,
    "failed check": 3.0,
    "parts disagree": 2.0,
    "ocr": 2.0,
    "missing lines": 2.5,
    "incomplete": 3.0,
}
"""The weights before any row has been reviewed. A fit begins from them."""
SHORT_TEXT = 600
"""In a text of up to this many characters, each word may speak for or against a label."""
_WORD = re.compile(r"\w+")


def usual_features(row: RowSigns) -> Iterator[Features]:
    """Yield, for each value, the features that have a weight in `USUAL`."""
    is_incomplete = row.answer.is_cut_off or row.answer.truncated
    for each in row.values:
        found = {"bias": 1.0}
        if each.confidence is None:
            found["no confidence"] = 1
        else:
            found["doubt"] = _doubt(each.confidence)
        if each.ocr is not None:
            found["ocr"] = min(1, 4 * (1 - each.ocr))
        marks = (
            ("not in source", each.is_unsourced),
            ("ambiguous", each.printed),
            ("failed check", each.is_flagged),
            ("parts disagree", each.candidates),
            ("missing lines", each.uncovered),
            ("incomplete", is_incomplete and (each.of.slot.is_list or each.of.value is None)),
        )
        yield found | {name: 1 for name, is_so in marks if is_so}


def all_features(row: RowSigns) -> Iterator[Features]:
    """Add the features that mean something only once they are fitted to a run's own mistakes.

    One whose name begins with a space has a weight for its field alone.
    """
    texts = {name: text.lower() for name, text in row.texts.items()}
    whole = "\n".join(texts.values())
    words = set(_WORD.findall(whole)) if len(whole) <= SHORT_TEXT else set()
    spellings = [as_text(each.of.value).lower() for each in row.values]
    counts = Counter(s for s, each in zip(spellings, row.values, strict=True) if not each.of.item)
    doubts = [_doubt(each.confidence) for each in row.values if each.confidence is not None]
    of_row = {
        "row's doubt": sum(doubts) / max(1, len(doubts)),
        "row not in source": sum(each.is_unsourced for each in row.values) / max(1, len(counts)),
        "asked again": float(bool(row.answer.retries)),
    }
    of_row["row not in source"] = min(1, of_row["row not in source"])
    for each, spelling, found in zip(row.values, spellings, usual_features(row), strict=True):
        found |= of_row
        if each.of.slot.is_list:
            found["items"] = math.log1p(len(each.of.value)) / 2
        elif each.of.slot.labels or not spelling:
            found |= _of_a_label(each, spelling, whole, words)
        else:
            found["twice"] = counts[spelling] > 1 and not each.of.item
            found |= _of_a_copy(each, spelling, texts)
        yield found


def _doubt(confidence: float) -> float:
    """Return the log of the odds against, which reaches -3 or 3 at one in 160,000."""
    return math.log((1 - confidence + 6e-6) / (confidence + 6e-6)) / 4


def _of_a_label(signs: Signs, spelling: str, whole: str, words: set[str]) -> Features:
    found = {f" is {spelling}": 1.0, "null" if not spelling else "label": 1.0}
    if words:
        labels = (as_text(each).lower() for each in signs.of.slot.labels[:100])
        named = {each for each in labels if each in whole and has_phrase(whole, each)}
        found["label in text"] = spelling in named
        found["other label in text"] = bool(named - {spelling}) and spelling not in named
        found |= {f" is {spelling}, with {word}": 0.7 for word in words}
    return found


def _of_a_copy(signs: Signs, spelling: str, texts: dict[str, str]) -> Features:
    """Describe a value's own form, and what stands around it in the text."""
    form = re.sub(r"(.)\1+", r"\1", re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", spelling[:400])))
    found = {f" form {form[:12]}": 1.0, f" ends {form[-2:]}": 1.0, f" is {spelling[:40]}": 0.7}
    found[f" length {round(1.5 * math.log2(len(spelling)))}"] = 0.7
    places = [(texts.get(at["column"], ""), at["start"], at["end"]) for at in signs.citations] or [
        (text, at, at + len(spelling))
        for text in texts.values()
        if (at := text.find(spelling)) >= 0
    ]
    for text, start, end in places[:1]:
        before, after = text[max(0, start - 60) : start], text[end : end + 60]
        line = before.rpartition("\n")[2]
        found["cited"] = 1
        found["after its name"] = is_label_of(signs.of.slot.name, line)
        found["begins a line"] = not line.strip()
        found["ends a line"] = not after.partition("\n")[0].strip()
        found[f" place {round(4 * start / max(1, len(text)))}"] = 0.7
        found |= {f" after {word}": 1.0 for word in _WORD.findall(line)[-2:]}
        found |= {f" before {word}": 1.0 for word in _WORD.findall(after)[:1]}
    return found
