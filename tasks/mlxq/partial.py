"""Reads a JSON text that may be unfinished, and tells where each of its leaves stands."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlxq.result import Path

_LEXEME = re.compile(r'"(?:[^"\\]|\\.)*+(?P<quote>")?|[\[\]{},:]|[^\[\]{},:"\s\\]+', re.DOTALL)


class Leaf(NamedTuple):
    path: Path
    start: int
    end: int
    value: Any
    """A leaf that is unfinished has an empty string or a zero here, by how it begins."""
    is_finished: bool = True


@dataclass
class _Container:
    path: Path
    value: Any
    key: str | None = None
    """In an object, this is the key whose value comes next."""
    whole: int = 0
    """Where the text ends if it is cut after the last member that is finished."""


@dataclass
class PartialJson:
    value: Any = None
    """All the finished leaves, within their lists and objects."""
    leaves: list[Leaf] = field(default_factory=list)
    open: list[_Container] = field(default_factory=list)
    """The lists and objects that have not been closed, from the outermost."""

    @classmethod
    def of(cls, text: str, is_whole: bool = False) -> "PartialJson":
        """Unless the text `is_whole`, a number at its very end may yet go on."""
        parsed = cls()
        for match in _LEXEME.finditer(text):
            lexeme, outer = match[0], parsed.open[-1] if parsed.open else None
            is_finished = (
                bool(match["quote"]) if lexeme[0] == '"' else is_whole or match.end() < len(text)
            )
            if lexeme in ",:":
                continue
            if lexeme in "]}":
                parsed.open.pop()
            elif outer and isinstance(outer.value, dict) and outer.key is None:
                outer.key = json.loads(lexeme) if is_finished else None
                continue
            elif lexeme in "[{":
                inner: Any = [] if lexeme == "[" else {}
                parsed.open.append(_Container(parsed._add(inner), inner))
            elif is_finished:
                value = json.loads(lexeme)
                parsed.leaves.append(Leaf(parsed._add(value), *match.span(), value))
            else:
                begun = "" if lexeme[0] == '"' else 0
                parsed.leaves.append(Leaf(parsed._next_path(), *match.span(), begun, False))
                continue
            if parsed.open:
                parsed.open[-1].whole = match.end()
        return parsed

    def closed(self, text: str) -> str:
        """Return the text that was read as whole JSON, without its unfinished member."""
        closing = "".join(
            "]" if isinstance(each.value, list) else "}" for each in reversed(self.open)
        )
        return text[: self.open[-1].whole] + closing if self.open else text

    def _next_path(self) -> Path:
        if not self.open:
            return ()
        outer = self.open[-1]
        return (*outer.path, len(outer.value) if isinstance(outer.value, list) else outer.key or "")

    def _add(self, value: Any) -> Path:
        path = self._next_path()
        if not self.open:
            self.value = value
        elif isinstance((outer := self.open[-1]).value, list):
            outer.value.append(value)
        else:
            outer.value[outer.key], outer.key = value, None
        return path
