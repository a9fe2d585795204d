"""Sets of strings: regular expressions with intersection and complement.

A term's derivative by a character is what may follow that character (Brzozowski, 1964). So terms
are the states of an automaton, and a pattern, a format and a length can be met all at once.
"""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

Ranges = tuple[tuple[int, int], ...]
"""Sorted ranges of code points, each including both of its ends."""

Kind = Literal["chars", "join", "either", "both", "other", "repeat", "multiple"]
LAST = 0x10FFFF


class Term:
    """A set of strings. Equal terms are the same object, so make them with the functions below."""

    def __init__(self, kind: Kind, parts: tuple[Any, ...], admits_empty: bool) -> None:
        self.kind = kind
        self.parts = parts
        self.admits_empty = admits_empty
        self._after: dict[int, Term] = {}

    def after(self, character: int) -> "Term":
        if character not in self._after:
            self._after[character] = self._derive(character)
        return self._after[character]

    def moves(self) -> dict["Term", Ranges]:
        """Return each state that can come next, with the characters that lead to it."""
        edges = sorted({0, LAST + 1, *self.edges()})
        found = defaultdict(list)
        for start, end in itertools.pairwise(edges):
            if (state := self.after(start)) is not NOTHING:
                found[state].append((start, end - 1))
        return {state: merged(ranges) for state, ranges in found.items()}

    def _derive(self, character: int) -> "Term":
        match self.kind, self.parts:
            case "chars", ranges:
                return EMPTY if any(a <= character <= b for a, b in ranges) else NOTHING
            case "join", (first, rest):
                skipping = rest.after(character) if first.admits_empty else NOTHING
                return either(join(first.after(character), rest), skipping)
            case "either", parts:
                return either(*(part.after(character) for part in parts))
            case "both", parts:
                return both(*(part.after(character) for part in parts))
            case "other", (inner,):
                return other_than(inner.after(character))
            case "repeat", (inner, least, most) if most != 0:
                rest = repeat(inner, max(0, least - 1), most and most - 1)
                return join(inner.after(character), rest)
            case "multiple", (divisor, scale, remainder, places):
                if character == ord(".") and places is None:
                    return multiple(divisor, scale, remainder, 0)
                if 0 <= (digit := character - ord("0")) <= 9 and places != scale:
                    further = None if places is None else places + 1
                    return multiple(divisor, scale, (remainder * 10 + digit) % divisor, further)
        return NOTHING

    def edges(self) -> set[int]:
        """Return the code points at which the derivative may change."""
        match self.kind, self.parts:
            case "chars", ranges:
                return {edge for a, b in ranges for edge in (a, b + 1)}
            case "multiple", _:
                return set(range(ord("."), ord("9") + 2))
            case "join", (first, _) if not first.admits_empty:
                return set(first.edges())
        return {edge for part in self.parts if isinstance(part, Term) for edge in part.edges()}


_terms: weakref.WeakValueDictionary[tuple[Any, ...], Term] = weakref.WeakValueDictionary()


def _term(kind: Kind, parts: Iterable[Any], admits_empty: bool) -> Term:
    parts = tuple(parts)
    # The key holds ids rather than terms, so that the table keeps no term alive.
    key = (kind, *(("term", id(part)) if isinstance(part, Term) else part for part in parts))
    return _terms.setdefault(key, Term(kind, parts, admits_empty))


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    joined: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return tuple(joined)


def outside(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps = itertools.pairwise([(-1, -1), *merged(ranges), (LAST + 1, LAST + 1)])
    return tuple((end + 1, start - 1) for (_, end), (start, _) in gaps if start - end > 1)


def chars(ranges: Iterable[tuple[int, int]]) -> Term:
    return _term("chars", merged(ranges), False)


NOTHING = chars([])
EMPTY = _term("repeat", (NOTHING, 0, 0), True)
ANY = chars([(0, LAST)])
ANYTHING = _term("repeat", (ANY, 0, None), True)


def text(literal: str) -> Term:
    return join(*(chars([(ord(character), ord(character))]) for character in literal))


def join(*terms: Term) -> Term:
    whole = EMPTY
    for term in reversed(terms):
        if NOTHING in (term, whole):
            return NOTHING
        if whole is EMPTY:
            whole = term
        elif term.kind == "join":
            whole = join(*_links(term), whole)
        elif term is not EMPTY and not (whole is ANYTHING and term.admits_empty):
            whole = _term("join", (term, whole), term.admits_empty and whole.admits_empty)
    return whole


def either(*terms: Term) -> Term:
    parts = _flat("either", terms) - {NOTHING}
    if ANYTHING in parts or len(parts) < 2:
        return ANYTHING if ANYTHING in parts else next(iter(parts), NOTHING)
    return _term("either", sorted(parts, key=id), any(part.admits_empty for part in parts))


def both(*terms: Term) -> Term:
    parts = _flat("both", terms) - {ANYTHING}
    admits_empty = all(part.admits_empty for part in parts)
    if NOTHING in parts or EMPTY in parts:
        return EMPTY if admits_empty else NOTHING
    if len(parts) < 2:
        return next(iter(parts), ANYTHING)
    if all(is_run(part) for part in parts):
        sets, least, most = zip(*(part.parts for part in parts), strict=True)
        common = chars(outside(gap for one in sets for gap in outside(one.parts)))
        return repeat(common, max(least), min(filter(None, most), default=None))
    return _term("both", sorted(parts, key=id), admits_empty)


def other_than(term: Term) -> Term:
    if term in (NOTHING, ANYTHING):
        return ANYTHING if term is NOTHING else NOTHING
    return _term("other", [term], not term.admits_empty)


def repeat(term: Term, least: int, most: int | None) -> Term:
    if most is not None and least > most:
        return NOTHING
    least = 0 if term.admits_empty else least
    if most == 0 or term in (EMPTY, NOTHING):
        return NOTHING if least else EMPTY
    return _term("repeat", (term, least, most), least == 0)


def optional(term: Term) -> Term:
    return either(EMPTY, term)


def multiple(divisor: int, scale: int, remainder: int = 0, places: int | None = None) -> Term:
    """Return the unsigned decimals that are a multiple of `divisor` / 10 ** `scale`."""
    is_multiple = remainder * 10 ** (scale - (places or 0)) % divisor == 0
    return _term("multiple", (divisor, scale, remainder, places), is_multiple)


def is_run(term: Term) -> bool:
    """Return whether a term only repeats characters from one set."""
    return term.kind == "repeat" and term is not EMPTY and term.parts[0].kind == "chars"


def _flat(kind: Kind, terms: Iterable[Term]) -> set[Term]:
    return {part for term in terms for part in (term.parts if term.kind == kind else [term])}


def _links(term: Term) -> list[Term]:
    links = []
    while term.kind == "join":
        first, term = term.parts
        links.append(first)
    return [*links, term]
