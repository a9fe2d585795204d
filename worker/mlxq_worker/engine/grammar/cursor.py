"""Follows a JSON text as it grows, to tell what its end is in the middle of."""

from typing import NamedTuple

_QUOTE, _BACKSLASH, _COMMA, _LINE_BREAK = b'"\\,\n'
MAX_KEYS = 256
MAX_KEY_BYTES = 200
"""Only an object's latest keys are remembered, and only those that are short."""


class Cursor(NamedTuple):
    containers: tuple[tuple[bytes, ...] | None, ...] = ()
    """The keys so far of each open object, spelled as after a comma, or None for an array."""
    key: bytes | None = None
    """If a key is next or unfinished, this is its text so far, from the space after the comma."""
    is_in_string: bool = False
    is_escaped: bool = False
    last: bytes = b""

    @property
    def is_in_text(self) -> bool:
        """Whether it is in a string that is a value."""
        return self.is_in_string and self.key is None

    @property
    def is_in_number(self) -> bool:
        return not self.is_in_string and self.last.isdigit()

    @property
    def keys(self) -> tuple[bytes, ...]:
        return (self.containers[-1] if self.containers else None) or ()

    def after(self, piece: bytes) -> "Cursor":
        containers, key, is_in_string, is_escaped, _ = self
        for byte in piece:
            if key is not None and len(key) < MAX_KEY_BYTES:
                key += bytes([byte])
            if byte == _LINE_BREAK:  # An answer's JSON has none, so this is a tool call's markup.
                containers, key, is_in_string, is_escaped, _ = Cursor()
            elif is_in_string:
                is_in_string = is_escaped or byte != _QUOTE
                is_escaped = byte == _BACKSLASH and not is_escaped
                if key is not None and not is_in_string:
                    keys = (*(containers[-1] or ()), *[key] * (len(key) < MAX_KEY_BYTES))
                    containers, key = (*containers[:-1], keys[-MAX_KEYS:]), None
            elif byte == _QUOTE:
                is_in_string = True
            elif byte in b"{[":
                containers, key = (
                    ((*containers, ()), b" ") if byte in b"{" else ((*containers, None), None)
                )
            elif byte in b"}]":
                containers, key = containers[:-1], None
            elif byte == _COMMA and containers and containers[-1] is not None:
                key = b""
        return Cursor(containers, key, is_in_string, is_escaped, piece[-1:] or self.last)
