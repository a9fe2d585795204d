"""Spells a value as text or as JSON, whatever its type."""

import datetime
import json
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

TRUTHS = {
    **dict.fromkeys(
        ("true", "yes", "1", "1.0", "wahr", "vrai", "verdadero", "verdadeiro", "vero"), True
    ),
    **dict.fromkeys(("waar", "sant", "sann", "sand", "prawda", "истина"), True),
    **dict.fromkeys(
        ("false", "no", "0", "0.0", "falsch", "faux", "falso", "onwaar", "falskt"), False
    ),
    **dict.fromkeys(("usann", "falsk", "fałsz", "ложь"), False),
}
"""A spreadsheet saves a truth in its user's language."""


def as_json(value: Any) -> str:
    """Return a value as JSON.

    A decimal keeps its digits, and a type that JSON lacks becomes text.
    """
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        if isinstance(value, dict):
            return f"{{{', '.join(f'{as_json(str(k))}: {as_json(v)}' for k, v in value.items())}}}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(as_json, value))}]"
        if isinstance(value, Decimal) and value.is_finite():
            return str(value)
        return "null" if _is_nan(value) else as_json(as_text(value))


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or _is_nan(value):
        return ""
    if isinstance(value, bool | dict | list | tuple):
        return as_json(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def folded(text: str) -> str:
    """Return a text for comparing, whatever its case, its spacing and the form of its accents."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def has_phrase(text: str, phrase: str) -> bool:
    """Return whether a text holds a phrase as whole words."""
    return bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text))


def whole_text(value: Any) -> str:
    """Return a value as text with any lone surrogate escaped, since UTF-8 cannot hold one."""
    return as_text(value).encode(errors="backslashreplace").decode()


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
