"""Lengths of time as an operator types and reads them."""

import re

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def seconds_in(text: str) -> float | None:
    """Return None unless the text is such as 90, 90s, 15m, 1.5h or 7d."""
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([dhms]?)", text.strip().lower())
    return float(found[1]) * _UNITS[found[2] or "s"] if found else None


def roughly(seconds: float | None) -> str:
    """Return such a text as 45 s, 12 min, 3.5 h or 4 days."""
    if seconds is None:
        return ""
    if seconds < 100 * 60:
        return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * 86_400 else f"{seconds / 86_400:.0f} days"
