"""Reads an answer's printed values again, once more is known: its locale, or all of a long text."""

from typing import Any

from mlxq.result import Printed
from mlxq.values import CHOICES, Conventions
from mlxq.values.printed import read

_OF_CONVENTIONS = (None, "order", "decimal_mark", "no_year")
"""Any other reason for a doubt comes from what stands around the value, or from the model."""


def is_open(printed: Printed) -> bool:
    """Return whether other conventions could give a leaf another value."""
    has_others = bool(printed.readings[1:] or printed.ambiguous)
    return has_others and printed.reason in _OF_CONVENTIONS


def reread(printed: Printed, conventions: Conventions, may_be_new: bool = False) -> Printed:
    """Choose among a leaf's readings. Only an answer that is validated again may get a new one."""
    if not is_open(printed):
        return printed
    first = printed.readings[0]
    found = read(printed.text, "date" if isinstance(first, str) else "number", conventions)
    # A date and time begins with its date, and only that depends on the conventions.
    values: list[Any] = [
        each + first[10:] if isinstance(first, str) else each for each in found.likely
    ]
    is_dated_anew = may_be_new and printed.reason == "no_year"
    if not (likely := [each for each in values if is_dated_anew or each in printed.readings]):
        return printed
    reason = None if found.reason in CHOICES and len(likely) == 1 else found.reason
    readings = list(dict.fromkeys(likely + printed.readings * (not is_dated_anew)))
    return Printed(text=printed.text, readings=readings, ambiguous=bool(reason), reason=reason)
