"""Tells a person's edit from what a spreadsheet does to a cell by opening and saving it."""

import contextlib
import datetime
import math
import re
from decimal import Decimal
from typing import Any

from mlxq.text import folded, whole_text
from mlxq.values.printed import read
from mlxq_bulk.cells import TRUTHS

_CUT = re.compile(r" \[cut: [\d,]+ characters in all\]$")
_DIGITS = re.compile(r"-?[\d.]{1,30}")
_SCIENTIFIC = re.compile(r"-?\d([.,]\d+)?E[+-]\d{2}")
_TWO_NUMBERS = re.compile(r"\d{1,2}[/-]\d{1,4}")
_WITH_A_MONTH = re.compile(r"\d{1,2}[-. ]+[^\W\d]{3,5}\.?|[^\W\d]{3,5}[-. ]+\d{1,2}")


def is_unchanged(cell: Any, written: Any, kind: type | None, is_csv: bool) -> bool:
    text, before = ("\n".join(whole_text(each).splitlines()) for each in (cell, written))
    if text == before or (_CUT.search(text) and before.startswith(_CUT.sub("", text)[:-8])):
        return True
    if isinstance(written, bool):
        return TRUTHS.get(folded(text)) is written
    if kind is datetime.date or isinstance(cell, datetime.date):
        return read(text, "date", None).likely == [before]
    if is_csv and _is_damaged(text, before):
        return True
    if isinstance(written, str):  # Only the loss of a code's zeros is the spreadsheet's doing.
        is_shortened = len(text) <= len(before) and text[-1:].isdigit()
        if not (is_csv and is_shortened and re.fullmatch(r"[\d.]{1,30}", before)):
            return False
    readings = read(text, "number", None).likely
    with contextlib.suppress(ValueError):
        return any(math.isclose(each, float(before), rel_tol=1e-14) for each in readings)
    return False


def _is_damaged(text: str, before: str) -> bool:
    """Excel rounds a long number, takes 1/2 for a day, and writes ? for what a code page lacks."""
    if _SCIENTIFIC.fullmatch(text) and _DIGITS.fullmatch(before):
        rounded = Decimal(text.replace(",", "."))
        with contextlib.suppress(ArithmeticError):
            return abs(Decimal(before) - rounded) < Decimal(10) ** int(rounded.as_tuple().exponent)
    if _TWO_NUMBERS.fullmatch(before) and _WITH_A_MONTH.fullmatch(text):
        return True
    return len(text) == len(before) and all(
        now == then or (now == "?" and not then.isascii())
        for now, then in zip(text, before, strict=True)
    )
