"""Asks a grammar what may follow, without moving on in it."""

import contextlib
from collections.abc import Iterator

import xgrammar


class Lookahead:
    def __init__(self, matcher: xgrammar.GrammarMatcher, forces_text: bool) -> None:
        self._matcher = matcher
        self._forces_text = forces_text

    def accepts(self, text: bytes) -> bool:
        if is_accepted := self._matcher.accept_string(text):
            self._matcher.rollback(1)
        return is_accepted

    def accepted_part(self, text: bytes) -> bytes:
        sizes = range(len(text), 0, -1)
        return next((text[:size] for size in sizes if self.accepts(text[:size])), b"")

    def forced(self) -> str:
        """Return the text that must come next."""
        if self._forces_text:
            with contextlib.suppress(UnicodeDecodeError):  # It is in the middle of a character.
                return self._matcher.find_jump_forward_string()
        return ""

    @contextlib.contextmanager
    def after(self, text: bytes) -> Iterator[None]:
        """Within the block, look ahead from the end of a text that the grammar accepts."""
        is_accepted = self._matcher.accept_string(text)
        assert is_accepted
        try:
            yield
        finally:
            self._matcher.rollback(1)
