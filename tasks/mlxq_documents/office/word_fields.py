"""Follows Word's fields, of which two show a part of their code and store no result."""

import re
import sys
from dataclasses import dataclass

from mlxq_documents.office.symbols import in_font

_BUTTON = re.compile(r"\s*(?:MACRO|GOTO)BUTTON\s+\S+\s+(.*)", re.IGNORECASE | re.DOTALL)
_SYMBOL = re.compile(r'\s*SYMBOL\s+(?:0x([0-9a-f]{1,6})|([0-9]{1,7})|"?(\S))', re.IGNORECASE)
_FONT = re.compile(r'\\f\s*(?:"([^"]*)"|(\S+))', re.IGNORECASE)


@dataclass
class _Field:
    code: str = ""
    is_at_result: bool = False
    has_result: bool = False


class Fields:
    """The fields that are open at a place in a paragraph."""

    def __init__(self) -> None:
        self._open: list[_Field] = []

    def shown(self, text: str) -> str:
        """Return a text, or nothing if it belongs to the code of a field."""
        for field in reversed(self._open):
            if not field.is_at_result:
                field.code += text
                return ""
            field.has_result |= bool(text)
        return text

    def add_code(self, code: str) -> None:
        if self._open:
            self._open[-1].code += code

    def sign(self, kind: str | None, font: str | None) -> str:
        """Begin a field, begin its result or end it. Return what it shows if it stores nothing."""
        if kind == "begin":
            self._open.append(_Field())
        elif self._open and kind == "separate":
            self._open[-1].is_at_result = True
        elif self._open and not (field := self._open.pop()).has_result:
            return self.shown(result_of(field.code, font))
        return ""


def result_of(code: str, font: str | None) -> str:
    """Return the label of a button or the character of a symbol. Any other field gives nothing."""
    if button := _BUTTON.match(code):
        return button[1].strip()
    if not (symbol := _SYMBOL.match(code)):
        return ""
    number = int(symbol[1], 16) if symbol[1] else int(symbol[2] or ord(symbol[3]))
    if not 32 <= number <= sys.maxunicode or 0xD800 <= number < 0xE000:
        return ""
    own = _FONT.search(code)
    character = in_font(chr(number), own[1] or own[2] if own else font)
    # Word counts in the Windows code page, which has signs where Unicode has controls.
    return bytes([number]).decode("cp1252", "ignore") if "\x80" <= character < "\xa0" else character
