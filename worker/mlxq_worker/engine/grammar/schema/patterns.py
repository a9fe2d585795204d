"""Converts a regular expression to the set of strings in which it finds a match.

The set is too large if the pattern has a lookbehind, a word boundary or a backreference, or an
anchor or a lookahead inside a loop.
"""

import functools
import json
import re
import warnings
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

from mlxq_worker.engine.grammar.schema import ecmascript, terms
from mlxq_worker.engine.grammar.schema.terms import ANY, ANYTHING, EMPTY, NOTHING, Ranges, Term

_CLASSES = {"DIGIT": "[0-9]", "WORD": "[A-Za-z0-9_]", "SPACE": r"[\t-\r\p{Zs}\u2028\u2029\ufeff]"}
_DOT = terms.chars(terms.outside([(10, 10), (13, 13), (0x2028, 0x2029)]))
_SYNTAX = re.compile(
    r"(?P<set>\\[pP](?:\{[^}]*\}|\w)|\[:\^?[a-z]+:\])(?P<dash>-)?"
    r"|(?P<short>\\[dDwWsS])-|(?P<name>\(\?<(?=[\w$]))|\\k<(?P<reference>[^>]*)>"
    r"|\\u\{(?P<point>\w+)\}|(?P<pair>(?i:\\ud[89ab]\w\w\\ud[c-f]\w\w))|\\c(?P<control>[A-Za-z])|\\.",
    re.DOTALL,
)
_EMPTY_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
_EMPTY_CLASSES = {"[]": r"[^\s\S]", "[^]": r"[\s\S]"}
_FIRST_STAND_IN = 0x10F000
_LAST_CASED = 0x1FFF
_UNROLLED = 16


def read_pattern(pattern: str, looks_ahead: bool = True) -> Term:
    """Return a pattern's strings.

    Without `looks_ahead`, the term has no intersection or complement.
    """
    return _read(pattern, looks_ahead)[0]


def is_exact(pattern: str) -> bool:
    return _read(pattern, True)[1]


@functools.lru_cache(maxsize=512)
def _read(pattern: str, looks_ahead: bool) -> tuple[Term, bool]:
    reader, flags = _Reader(looks_ahead), ""
    if found := ecmascript.strict(pattern):
        pattern, flags = found
        pattern = _EMPTY_CLASS.sub(lambda part: _EMPTY_CLASSES.get(part[0], part[0]), pattern)
    else:
        reader.guesses += 1
    try:
        with warnings.catch_warnings(action="ignore"):
            items = _parser.parse(f"(?{flags}u){_SYNTAX.sub(reader.respell, pattern)}")
    except (re.error, regex.error):  # The pattern is in a dialect that only validation reads.
        return ANYTHING, False
    reader.flags = items.state.flags
    at_start, later = (reader.sequence(items, ANYTHING, first) for first in (True, False))
    if at_start is later:
        return terms.join(ANYTHING, later), not reader.guesses
    return terms.either(at_start, terms.join(ANY, ANYTHING, later)), not reader.guesses


class _Reader:
    """Reads a pattern backwards, since an anchor or a lookahead constrains all that follows."""

    def __init__(self, looks_ahead: bool) -> None:
        self._looks_ahead = looks_ahead
        self._stand_ins: dict[int, Ranges] = {}
        self.flags = 0
        self.guesses = 0
        """How many parts of the pattern were replaced by something that admits more."""

    def respell(self, match: re.Match[str]) -> str:
        """Rewrite syntax that Python's parser lacks. A named set becomes one private character."""
        if match["set"]:
            point = _FIRST_STAND_IN + len(self._stand_ins)
            self._stand_ins[point] = _ranges_of(f"[{match['set']}]")
            return chr(point) + (r"\-" if match["dash"] else "")
        if match["short"]:
            return match["short"] + r"\-"
        if match["point"]:
            return f"\\U{int(match['point'], 16):08x}"
        if match["pair"]:
            return str(json.loads(f'"{match["pair"]}"'))
        if match["control"]:
            return f"\\x{ord(match['control']) % 32:02x}"
        if match["reference"]:
            return f"(?P={match['reference']})"
        return "(?P<" if match["name"] else match[0].replace(r"\z", r"\Z")

    def sequence(self, items: Any, rest: Term, is_first: bool, in_loop: bool = False) -> Term:
        takes_room = (i for i, (kind, _) in enumerate(items) if kind.name not in _ZERO_WIDTH)
        first = next(takes_room, len(items))
        solid = next((i for i in range(len(items)) if items[i : i + 1].getwidth()[0]), len(items))
        for place in reversed(range(len(items))):
            kind, value = items[place]
            # What comes before this anchor may be empty, and the term does not demand that it is.
            self.guesses += is_first and first < place <= solid and "AT_BEGINNING" in repr(value)
            rest = self._item(kind.name, value, rest, is_first and place <= solid, in_loop)
        return rest

    def _item(self, kind: str, value: Any, rest: Term, is_first: bool, in_loop: bool) -> Term:
        def then_rest(items: Any) -> Term:
            return self.sequence(items, rest, is_first, in_loop)

        match kind:
            case "LITERAL" | "NOT_LITERAL" | "IN":
                return terms.join(terms.chars(self._set(kind, value)), rest)
            case "ANY":
                return terms.join(ANY if self.flags & re.DOTALL else _DOT, rest)
            case "BRANCH":
                return terms.either(*map(then_rest, value[1]))
            case "SUBPATTERN":
                outer, self.flags = self.flags, (self.flags | value[1]) & ~value[2]
                term, self.flags = then_rest(value[3]), outer
                return term
            case "ATOMIC_GROUP":
                return then_rest(value)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, body = value
                if most == 1:
                    return terms.either(then_rest(body), NOTHING if least else rest)
                if least == most <= _UNROLLED and "AT_END" in repr(body):
                    return then_rest(_parser.SubPattern(body.state, [*body] * most))
                once = self.sequence(body, EMPTY, is_first, in_loop=True)
                limit = None if most == _parser.MAXREPEAT else most
                return terms.join(terms.repeat(once, least, limit), rest)
            case "AT" if self.flags & re.MULTILINE:
                pass
            case "AT" if value.name.startswith("AT_BEGINNING"):
                return rest if is_first else NOTHING
            case "AT" if value.name.startswith("AT_END") and not in_loop:
                return EMPTY if rest.admits_empty else NOTHING
            case "ASSERT" | "ASSERT_NOT" if value[0] > 0 and self._looks_ahead and not in_loop:
                guesses = self.guesses
                ahead = self.sequence(value[1], ANYTHING, is_first)
                if kind == "ASSERT":
                    return terms.both(ahead, rest)
                # A lookahead that admits too much cannot be negated, or too little would be left.
                return rest if self.guesses > guesses else terms.both(terms.other_than(ahead), rest)
            case "FAILURE":
                return NOTHING
        self.guesses += 1
        return rest if kind in _ZERO_WIDTH else terms.join(ANYTHING, rest)

    def _set(self, kind: str, value: Any) -> Ranges:
        members = (
            [(member.name, detail) for member, detail in value]
            if kind == "IN"
            else [("LITERAL", value)]
        )
        is_negated = kind == "NOT_LITERAL" or members[0][0] == "NEGATE"
        ranges: list[tuple[int, int]] = []
        for member, detail in members:
            if member == "LITERAL":
                ranges += self._stand_ins.get(detail, [(detail, detail)])
            elif member == "RANGE":
                ranges.append(detail)
            elif member == "CATEGORY":
                is_inverse = "_NOT_" in detail.name
                found = _ranges_of(_CLASSES[detail.name.split("_")[-1]])
                ranges += terms.outside(found) if is_inverse else found
        if self.flags & re.IGNORECASE:
            letters = (chr(c) for a, b in ranges for c in range(a, min(b, _LAST_CASED) + 1))
            others = [other for letter in letters if len(other := letter.swapcase()) == 1]
            ranges += [(ord(other), ord(other)) for other in others]
        return terms.outside(ranges) if is_negated else tuple(ranges)


_ZERO_WIDTH = ("AT", "ASSERT", "ASSERT_NOT")


@functools.lru_cache(maxsize=256)
def _ranges_of(characters: str) -> Ranges:
    runs = regex.finditer(f"{characters}+", _every_character())
    return tuple((run.start(), run.end() - 1) for run in runs)


@functools.cache
def _every_character() -> str:
    return "".join(map(chr, range(terms.LAST + 1)))
