"""A grammar under construction, and its text in xgrammar's EBNF."""

import heapq
import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_SHORTEST = 100_000
"""An alternative that needs more characters than this is dropped, as no job could finish it."""
PROBE = "\x01"
"""JSON never holds this character as it is."""


@dataclass(eq=False)
class Rule:
    alternatives: list[list["Symbol"]] = field(default_factory=list)
    reason: str | None = None
    """What to tell the user if no text matches the rule."""
    most_characters: int | None = None
    is_in_string: bool = False
    """Only a closing quote can follow. xgrammar makes masks far faster when it is told so."""


@dataclass(frozen=True)
class Terminal:
    ebnf: str
    length: int = 1


@dataclass(frozen=True)
class Comma(Terminal):
    """The comma between the items of an array."""

    ebnf: str = '", "'
    length: int = 2
    choices: tuple[str, ...] | None = None
    """If the array is a set, this has the JSON of each choice for the next item."""


@dataclass(frozen=True)
class Repeat:
    rule: Rule
    least: int
    most: int | None


Symbol = Rule | Terminal | Repeat


def literal(text: str) -> Terminal:
    return Terminal(json.dumps(text, ensure_ascii=False), len(text))


def json_literal(value: Any) -> Terminal:
    return literal(json.dumps(value, ensure_ascii=False))


def probe(number: int | None = None) -> str:
    """Return the text that stands for the comma of a numbered set, or of any other array."""
    return f"{PROBE}{number};"


class Unsatisfiable(Exception):
    pass


class Ebnf(NamedTuple):
    text: str
    most_forced: int
    """About the most characters that the grammar can force in a row."""
    sets: list[list[str]]
    """The choices of each set, by its number."""
    probed: str
    """If there are sets, this is the grammar with a probe allowed in place of each `Comma`."""


def write(root: Rule) -> Ebnf:
    """Write a grammar as EBNF, without the alternatives that cannot end and would trap a model."""
    shortest = _shortest(root)
    if root not in shortest:
        raise Unsatisfiable(_reason(root, shortest))
    text, order = _text(root, shortest, None)
    ways = [way for rule in order for way in rule.alternatives]
    lengths = (_length(way, shortest) for way in ways)
    commas = (symbol for way in ways for symbol in way if isinstance(symbol, Comma))
    sets = dict.fromkeys(comma.choices for comma in commas if comma.choices is not None)
    probed = _text(root, shortest, {each: n for n, each in enumerate(sets)})[0] if sets else ""
    return Ebnf(text, max(n for n in lengths if n <= MAX_SHORTEST), [*map(list, sets)], probed)


def _text(
    root: Rule, shortest: dict[Rule, int], sets: dict[tuple[str, ...], int] | None
) -> tuple[str, list[Rule]]:
    """Return the EBNF and its rules. It has probes if the sets' numbers are given."""
    names, order, lines = {root: "root"}, [root], []

    def spell(symbol: Symbol) -> str:
        if isinstance(symbol, Comma) and sets:
            number = None if symbol.choices is None else sets[symbol.choices]
            return f"({symbol.ebnf} | {literal(probe(number)).ebnf})"
        if isinstance(symbol, Terminal):
            return symbol.ebnf
        if isinstance(symbol, Repeat):
            if symbol.rule not in shortest or symbol.most == 0:
                return '""'
            most = "" if symbol.most is None or symbol.most > MAX_SHORTEST else symbol.most
            return f"{spell(symbol.rule)}{{{symbol.least},{most}}}"
        if symbol not in names:
            names[symbol] = f"r{len(order)}"
            order.append(symbol)
        return names[symbol]

    for rule in order:
        ways = (way for way in rule.alternatives if _length(way, shortest) <= MAX_SHORTEST)
        body = " | ".join(dict.fromkeys(" ".join(map(spell, way)) or '""' for way in ways))
        budget = "" if rule.most_characters is None else f"[max_chars={rule.most_characters}]"
        ahead = r' (="\"")' if rule.is_in_string else ""
        lines.append(f"{names[rule]}{budget} ::= {body}{ahead}")
    return "\n".join(lines), order


def _needs(way: list[Symbol]) -> set[Rule]:
    repeated = {symbol.rule for symbol in way if isinstance(symbol, Repeat) and symbol.least}
    return repeated | {symbol for symbol in way if isinstance(symbol, Rule)}


def _length(way: list[Symbol], shortest: dict[Rule, int]) -> int:
    total = 0
    for symbol in way:
        if isinstance(symbol, Terminal):
            total += symbol.length
        else:
            rule, times = (symbol, 1) if isinstance(symbol, Rule) else (symbol.rule, symbol.least)
            total += times * shortest.get(rule, MAX_SHORTEST + 1)
    return total


def _shortest(root: Rule) -> dict[Rule, int]:
    """Return the length of each rule's shortest text, by Knuth's form of Dijkstra's algorithm."""
    rules, places = [root], {root: 0}
    users: defaultdict[Rule, list[tuple[Rule, list[Symbol], set[Rule]]]] = defaultdict(list)
    ready: list[tuple[int, int]] = []
    for rule in rules:
        for way in rule.alternatives:
            for symbol in way:
                inner = symbol.rule if isinstance(symbol, Repeat) else symbol
                if isinstance(inner, Rule) and inner not in places:
                    places[inner] = len(rules)
                    rules.append(inner)
            missing = _needs(way)
            for need in missing:
                users[need].append((rule, way, missing))
            if not missing:
                heapq.heappush(ready, (_length(way, {}), places[rule]))
    shortest: dict[Rule, int] = {}
    while ready:
        length, place = heapq.heappop(ready)
        if rules[place] not in shortest and length <= MAX_SHORTEST:
            shortest[rules[place]] = length
            for user, way, missing in users[rules[place]]:
                missing.remove(rules[place])
                if not missing:
                    heapq.heappush(ready, (_length(way, shortest), places[user]))
    return shortest


def _reason(root: Rule, shortest: dict[Rule, int]) -> str:
    """Return the reason that is given by the innermost rule which no text matches."""
    rule, seen, reason = root, {root}, root.reason
    while rule.alternatives:
        stuck = [need for way in rule.alternatives for need in _needs(way) if need not in shortest]
        if not stuck:
            return f"{reason} in {MAX_SHORTEST:,} characters, which is the limit"
        rule = next((need for need in stuck if need not in seen), stuck[0])
        if rule in seen:
            return f"{reason} without nesting for ever" if rule.reason else str(reason)
        seen.add(rule)
        reason = rule.reason or reason
    return str(reason)
