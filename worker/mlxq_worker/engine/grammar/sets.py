"""Lets each choice come once in a list that is a set, in whatever order the model likes.

A model shows that it wants a repeat only after the comma, where a ban would push it into a choice
that it does not mean. So it may write the repeat, which is left out of the answer and closes the
list. Repeats are banned only while the list is too short to close.

A grammar would need a rule for each subset, so it only limits a set's length. A copy of it, which
makes no masks, tells which commas are a set's: it also accepts a probe in place of each.
"""

import bisect
import copy
import json
from dataclasses import dataclass
from os.path import commonprefix
from typing import NamedTuple

import xgrammar

from mlxq_worker.engine.grammar.lookahead import Lookahead
from mlxq_worker.engine.grammar.schema.rules import PROBE, probe


@dataclass(frozen=True)
class SetGrammar:
    probed: xgrammar.CompiledGrammar
    choices: dict[bytes, frozenset[bytes]]
    """The items that can follow the comma of each probe. An item begins with its comma."""

    @classmethod
    def of(cls, ebnf: str, sets: list[list[str]]) -> "SetGrammar":
        compiler = xgrammar.GrammarCompiler(
            xgrammar.TokenizerInfo([b" "]), max_threads=1, cache_enabled=False
        )
        choices = {probe(n).encode(): frozenset(map(_item, each)) for n, each in enumerate(sets)}
        return cls(compiler.compile_grammar(ebnf), choices)


class _Set(NamedTuple):
    """A set whose second or later item is being written."""

    used: frozenset[bytes]
    choices: frozenset[bytes]
    needed: list[bytes]
    """If the list cannot close without this item, these are its unused choices, sorted.

    Each has a comma after it, which tells 1 from the start of 10.
    """
    item: bytes = b","

    def fitting(self, text: bytes) -> int:
        """Return how many of a text's first bytes can lead to a choice that is needed."""
        at = bisect.bisect_left(self.needed, text)
        return max(len(commonprefix([text, c])) for c in self.needed[max(0, at - 1) : at + 1])


class Written(NamedTuple):
    text: bytes
    """What a token adds to the answer."""
    drops_repeat: bool = False


class Sets:
    """One sequence's place in the sets of its grammar."""

    def __init__(self, grammar: SetGrammar) -> None:
        self._grammar = grammar
        self._matcher = xgrammar.GrammarMatcher(grammar.probed)
        self._text = b""
        self._open: _Set | None = None

    def fork(self) -> "Sets":
        fork = copy.copy(self)
        fork._matcher = self._matcher.fork()  # noqa: SLF001
        return fork

    @property
    def held(self) -> bytes:
        """The text that is kept from the answer until it proves to be no repeat."""
        return self._open.item if self._open else b""

    def accept(self, piece: bytes) -> Written:
        self._open, written, _ = self._read(piece)
        self._matcher.accept_string(piece)
        self._text += piece
        return written

    def mended(self, piece: bytes) -> bytes:
        """Return a piece with a bracket for a comma after a repeat, or cut before a banned one."""
        return self._read(piece)[2]

    def banned(self) -> tuple[list[bytes], list[bytes]]:
        """Return the pieces that would commit to a banned repeat, and the starts of longer ones."""
        if not (now := self._open) or not now.needed:
            return [], []
        start, repeats = len(now.item), [each for each in now.used if each.startswith(now.item)]
        pieces = [
            each[start:end]
            for each in repeats
            for end in range(max(start, now.fitting(each + b",")) + 1, len(each) + 1)
        ]
        return pieces, [each[start:] + mark for each in repeats for mark in (b",", b"]")]

    def _read(self, piece: bytes) -> tuple[_Set | None, Written, bytes]:
        """Return the open set after a piece, what it adds to the answer, and its mended form."""
        now, text, drops, mended = self._open, b"", False, list[bytes]()
        if not now and b"," not in piece:
            return None, Written(piece), piece
        for at in range(len(piece)):
            before, byte, used = piece[:at], piece[at : at + 1], None
            if now and byte in b",]" and now.item in now.choices:
                if now.item in now.used and not now.needed and self._accepts(before + b"]"):
                    drops = True
                    mended += [before + b"]"] * (byte == b",")
                else:
                    text += now.item
                used, now = now.used | {now.item}, None
            if now:
                now = now._replace(item=now.item + byte)
                mended += [before] * bool(now.needed and now.fitting(now.item) < len(now.item))
            elif byte != b"," or not (now := self._after_comma(before, used)):
                text += byte
        return now, Written(text, drops), [*mended, piece][0]

    def _after_comma(self, before: bytes, used: frozenset[bytes] | None) -> _Set | None:
        """Return the set that a comma goes on with, unless it could be any other comma."""
        if not self._accepts(before + PROBE.encode()) or self._accepts(before + probe().encode()):
            return None
        live = [each for at, each in self._grammar.choices.items() if self._accepts(before + at)]
        choices = live[0] if len(live) == 1 else frozenset[bytes]().union(*live)
        used = used or _last_items(self._text + before)
        left = () if self._accepts(before + b"]") else choices - used
        return _Set(used, choices, sorted(each + b"," for each in left))

    def _accepts(self, text: bytes) -> bool:
        return Lookahead(self._matcher, forces_text=False).accepts(text)


def _item(choice: str) -> bytes:
    return f", {choice}".encode()


def _last_items(text: bytes) -> frozenset[bytes]:
    """Return the items of the list that is open at the end of a text."""
    at = len(text)
    while (at := text.rfind(b"[", 0, at)) >= 0:
        try:
            values = json.loads(text[at:] + b"]")
        except ValueError:  # This bracket is within an item.
            continue
        return frozenset(_item(json.dumps(value, ensure_ascii=False)) for value in values)
    return frozenset()
