"""A workbook's sheets and cells, whichever library has read them."""

import datetime
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any, NamedTuple

from babel.numbers import format_decimal

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|[#0?][#0?,.]*(?:[eE][+-]0+)?|\.[#0?]+|.', re.DOTALL
)
_MONTH_ALONE = re.compile(r"(\[.*?\])?(m+\W+y+|y+\W+m+)(;@)?", re.IGNORECASE)
_NOT_UNDERSTOOD = re.compile(r"\[[<>=].*|[/@A-Za-z]")
"""A condition, a fraction, or a word such as General."""

_DAY_OR_TIME = r"yyyy\-mm\-dd;@"
LOCAL_FORMATS = {
    **dict.fromkeys([*range(27, 37), *range(50, 59), 71, 72, 73, 81], _DAY_OR_TIME),
    **{32: "h:mm", 33: "h:mm:ss", 59: "0", 60: "0.00", 61: "#,##0", 62: "#,##0.00", 67: "0%"},
    **{68: "0.00%", 74: "mmm-yy", 75: "h:mm", 76: "h:mm:ss", 77: "yyyy-mm-dd h:mm", 78: "mm:ss"},
    **{79: "[h]:mm:ss", 80: "mm:ss.0"},
}
"""These stand for the built-in formats of East Asian and Thai locales, which files only number."""


class Cell(NamedTuple):
    value: Any = None
    format: str | None = None
    shown: str | None = None
    """What the sheet shows if that is more than the plain value."""
    formula: str | None = None

    @classmethod
    def of(cls, value: Any, format: str) -> "Cell":
        if value is None or format == "General":
            return cls(value)
        if isinstance(value, datetime.time) and format == _DAY_OR_TIME:
            return cls(
                value, "h:mm:ss"
            )  # Some of Japan's formats for a day are China's for a time.
        if isinstance(value, datetime.timedelta):
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            shown = f"{minutes // 60}:{minutes % 60:02}" + f":{seconds:02}" * (
                "s" in format.lower()
            )
            return cls(value, format, "-" * (value.days < 0) + shown)
        if isinstance(value, datetime.date) and _MONTH_ALONE.fullmatch(format):
            return cls(value, format, f"{value:%b %Y}")
        return cls(value, format, _shown(value, format) if type(value) in (int, float) else None)


@dataclass(frozen=True)
class Sheet:
    title: str
    is_visible: bool
    rows: Callable[[], Iterator[list[Cell]]]
    """Gives every row from the first, each up to its last cell that has a value."""


def section_for(value: Any, format: str) -> list[str]:
    """Return the tokens of the part of a format that applies to a value."""
    sections = _split(format)
    if isinstance(value, str | bool):
        return sections[3] if len(sections) > 3 else ["@"]
    if re.search(r"\[[<>=]", format):
        return ["General"]
    index = (1 if value < 0 else 0 if value else 2) if isinstance(value, int | float) else 0
    return sections[index if index < len(sections) else 0]


def is_blank(section: list[str]) -> bool:
    return not any(token.startswith("[") or _literal(token).strip() for token in section)


def _shown(number: float, format: str) -> str | None:
    """Return a number under one of Excel's formats. Babel writes the digits."""
    sections = _sections(format)
    index = {-1: 1, 0: 2}.get((number > 0) - (number < 0), 0)
    tokens = sections[index if index < len(sections) else 0]
    places = [at for at, token in enumerate(tokens) if re.match(r"[#0?]|\.[#0?]", token)]
    if not places or any(map(_NOT_UNDERSTOOD.fullmatch, tokens)):
        return None
    parts = list(map(_literal, tokens))
    size = abs(Decimal(f"{number:.15g}")) * 100 ** tokens.count("%")
    if len(places) == 1:
        pattern = tokens[places[0]].replace("?", "#").upper()
        size /= 1000 ** (len(pattern) - len(pattern := pattern.rstrip(",")))
        with localcontext(rounding=ROUND_HALF_UP, prec=400):
            digits = format_decimal(size, pattern, locale="en_US")
        parts[places[0]] = digits if size or "0" in pattern or len(tokens) == 1 else ""
    else:  # The digits are spread over the format, as in a phone number.
        digits = f"{size:.0f}".zfill(sum(tokens[at].count("0") for at in places))
        if size % 1 or any("." in tokens[at] for at in places):
            return None
        for at in reversed(places):
            width = len(digits) if at == places[0] else len(tokens[at].replace(",", ""))
            digits, parts[at] = digits[:-width], digits[-width:]
    return "-" * (number < 0 and len(sections) == 1) + "".join(parts).strip()


@functools.lru_cache(maxsize=1024)
def _split(format: str) -> list[list[str]]:
    """Return the tokens of the formats for a positive number, a negative one, zero and text."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


@functools.lru_cache(maxsize=1024)
def _sections(format: str) -> list[list[str]]:
    sections = [list(section) for section in _split(format)]
    # Where only its colour shows that a number is negative, the text needs a sign.
    if len(sections) > 1 and not re.search("[-(\u2212]|CR|DR", "".join(map(_literal, sections[1]))):
        sections[1].insert(0, "-")
    return sections


def _literal(token: str) -> str:
    if token.startswith("["):
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    return "" if token[0] in "_*" else token[1:] if token[0] == "\\" else token.strip('"')
