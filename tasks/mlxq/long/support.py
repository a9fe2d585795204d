"""What one part of a long text has answered, and how well its text supports each value."""

import functools
import json
import operator
import re
import statistics
from dataclasses import dataclass
from typing import Any

from mlxq.result import Candidate, Citation, Path, Result, leaves_of, pointer_of, with_leaves
from mlxq.values import Conventions
from mlxq.values.citations import citations_of
from mlxq.values.labels import is_label_of
from mlxq.values.rereading import is_open, reread
from mlxq.values.source import Source

AFTER_KEY = 3
"""A value's confidence counts this many times if it stands after a word of its key."""


@functools.lru_cache(maxsize=8)
def _conventions(text: str, locale: str | None) -> Conventions:
    return Source(text, locale).conventions


def _in_whole_text(result: Result, text: str, locale: str | None) -> Result:
    """The other parts of a text may settle the order of a date, its year, or a decimal mark."""
    printed = {
        at: reread(each, _conventions(text, locale), may_be_new=True)
        for at, each in (result.printed or {}).items()
        if is_open(each)
    }
    if not printed:
        return result
    parsed = with_leaves(result.parsed, {at: each.readings[0] for at, each in printed.items()})
    return result.model_copy(update={"parsed": parsed, "printed": (result.printed or {}) | printed})


class Part:
    def __init__(
        self, text: str, span: tuple[int, int], result: Result, locale: str | None
    ) -> None:
        """`text` is the whole text, in which the part's citations count."""
        self.text, self.result = text, (result := _in_whole_text(result, text, locale))
        start, end = span
        self.end = end
        self.citations = {
            pointer: at and Citation(start=start + at.start, end=start + at.end, quote=at.quote)
            for pointer, at in citations_of(result.parsed, text[start:end], locale).items()
        }

    def at(self, path: Path) -> list["Said"]:
        """Return the leaf at a path, if its answer has one."""
        return [Said(self, at, leaf) for at, leaf in leaves_of(self.result.parsed) if at == path]


@dataclass(frozen=True, eq=False)
class Said:
    """A value within one part's answer."""

    part: Part
    path: Path
    value: Any

    def inner(self, key: Any) -> "Said":
        return Said(self.part, (*self.path, key), self.value[key])

    @property
    def items(self) -> list["Said"]:
        """Those of a list's items that say something."""
        return [item for item in map(self.inner, range(len(self.value))) if not item.is_blank]

    @property
    def is_blank(self) -> bool:
        leaves = (leaf for _, leaf in leaves_of(self.value))
        return all(leaf in (None, [], {}) or not str(leaf).strip() for leaf in leaves)

    @property
    def spelling(self) -> str:
        """The value in a form that ignores letter case, spacing and the order of keys."""
        leaves = {
            pointer_of(path): " ".join(leaf.casefold().split()).strip(".,")
            if isinstance(leaf, str)
            else float(leaf)
            if type(leaf) is int and abs(leaf) < 2**53
            else leaf
            for path, leaf in leaves_of(self.value)
        }
        return json.dumps(leaves, sort_keys=True)

    @property
    def pointers(self) -> list[str]:
        return [pointer_of(path) for path, _ in leaves_of(self.value, self.path)]

    @property
    def citations(self) -> list[Citation]:
        return [at for pointer in self.pointers if (at := self.part.citations[pointer])]

    @property
    def is_in_text(self) -> bool:
        """Whether its part holds one of its strings or, if it has none, one of its other values."""
        leaves = dict(zip(self.pointers, (leaf for _, leaf in leaves_of(self.value)), strict=True))
        strings = [pointer for pointer, leaf in leaves.items() if isinstance(leaf, str)]
        return any(self.part.citations[pointer] for pointer in strings or leaves)

    @property
    def anchor(self) -> Citation | None:
        """The longest of its citations, which is the least likely to be a chance match."""
        return max(self.citations, key=lambda at: at.end - at.start, default=None)

    @property
    def confidence(self) -> float:
        shares = self.part.result.confidence or {}
        return statistics.fmean(shares.get(pointer, 0) for pointer in self.pointers)

    @property
    def follows_key(self) -> bool:
        return self._follows(next((s for s in reversed(self.path) if isinstance(s, str)), ""))

    @property
    def support(self) -> tuple[float, float]:
        """How far the text supports it, from 0 to 1, and then its confidence."""
        share = len(self.citations) / len(self.pointers)
        if self.follows_key:
            return share, self.confidence * AFTER_KEY
        # A part that lacks a field often fills it with the value of the field next to it.
        outer = functools.reduce(operator.getitem, self.path[:-1], self.part.result.parsed)
        is_anothers = isinstance(outer, dict) and self._follows(" ".join(outer))
        return share / 2 if is_anothers else share, self.confidence

    def _follows(self, key: str) -> bool:
        """A key's words may end the line above, as a label or in prose, if no number is between."""
        if (at := self.anchor) is None:
            return False
        text = self.part.text
        *above, own = text[max(0, at.start - 60) : at.start].split("\n")
        before = re.sub(r".*\d", "", f"{''.join(above[-1:])} {own}")
        return is_label_of(key, own) or is_label_of(key, before)

    @property
    def candidate(self) -> Candidate:
        return Candidate(value=self.value, confidence=self.confidence, citation=self.anchor)
