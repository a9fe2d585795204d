"""Compares an answer's value with one that a person has written, however they spelled it."""

import contextlib
import datetime
import re
from decimal import Decimal, InvalidOperation
from typing import Any

from mlxq.text import as_text, folded
from mlxq.values.printed import read
from mlxq_bulk.cells import TRUTHS, day_of_serial, says_none


def matching_items(given: list[Any], known: list[Any], locale: str | None) -> int:
    """Count the known items that an item of the answer matches. Each matches at most once."""
    free = list(given)
    # An item that says more is harder to match, so it chooses first.
    for item in sorted(known, key=lambda each: -len(each) if isinstance(each, dict) else 0):
        same = (at for at, each in enumerate(free) if is_same(each, item, type(each), locale))
        if (at := next(same, None)) is not None:
            del free[at]
    return len(given) - len(free)


def is_same(answer: Any, known: Any, kind: type | None, locale: str | None) -> bool:
    """Ignore letter case, spacing, a value's spelling, a list's order, and unknown keys."""
    if says_none(known) and answer in (None, "", []):
        return True
    if isinstance(answer, dict) and isinstance(known, dict):
        given = {folded(key): value for key, value in answer.items()}
        pairs = ((given.get(folded(key)), value) for key, value in known.items())
        return all(is_same(own, value, type(own), locale) for own, value in pairs)
    if isinstance(answer, list) and isinstance(known, list):
        return matching_items(answer, known, locale) == len(answer) == len(known)
    own, text = (folded(as_text(each).removesuffix("T00:00:00")) for each in (answer, known))
    if kind in (int, float):
        with contextlib.suppress(InvalidOperation):
            # Under a locale, the text 1.250 may be a thousand and more.
            if (is_equal := Decimal(own) == Decimal(text)) or not (
                locale and isinstance(known, str)
            ):
                return is_equal
    kind = datetime.date if re.fullmatch(r"\d{4}-\d\d-\d\d", own) else kind
    if own != text and kind in (int, float, datetime.date):
        if kind is datetime.date and (day := day_of_serial(known)):
            return own == day.isoformat()
        readings = read(
            as_text(known), "date" if kind is datetime.date else "number", locale
        ).stated
        return readings == [own if kind is datetime.date else answer]
    return own == (as_text(TRUTHS.get(text, text)) if kind is bool else text)
