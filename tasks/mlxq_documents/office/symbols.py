"""Turns the characters of Symbol and Wingdings into those that they look like."""

from mammoth.docx.dingbats import dingbats

TICKED, UNTICKED = "[x]", "[ ]"

_TABLES: dict[str, dict[int, str]] = {}
for (_font, _code), _character in dingbats.items():
    _table = _TABLES.setdefault(_font.lower(), {})
    _table[_code] = _table[0xF000 + _code] = chr(_character)  # Word stores either code.
for _font, _codes, _text in (
    ("symbol", b"m", "\N{MICRO SIGN}"),
    ("wingdings", b"\x78\xfc\xfd\xfe", TICKED),
    ("wingdings", b"\x6f\x70\x71\x72\xa8", UNTICKED),
    ("wingdings 2", b"\x50\x51\x52\x53\x54", TICKED),
    ("wingdings 2", b"\x2a\xa3", UNTICKED),
):
    _TABLES[_font] |= {base + code: _text for code in _codes for base in (0, 0xF000)}


def in_font(text: str, font: str | None) -> str:
    table = _TABLES.get((font or "").strip("'\" ").lower())
    return text.translate(table) if table else text


def bullet(character: str, font: str | None) -> str:
    """A bullet says nothing by its shape, unless it is a box."""
    shown = in_font(character, font)
    return shown if shown in (TICKED, UNTICKED, "") else "\N{BULLET}"
