"""Writes the rules that spell a set of strings, in forms that xgrammar masks quickly.

These costs were measured on a vocabulary of 49,000 tokens:

- A counted repeat of one negated class is free. Any other costs 50 to 500 ms a mask.
- A state of an automaton is free to mask, and takes 20 ms to compile if words can pass it.
- A rule's `max_chars` is free until the budget is nearly spent. It counts an escape as written,
  so it admits a little less than `maxLength` does.
"""

import json

from mlxq_worker.engine.grammar.schema import terms
from mlxq_worker.engine.grammar.schema.rules import (
    MAX_SHORTEST,
    Repeat,
    Rule,
    Symbol,
    Terminal,
    literal,
)
from mlxq_worker.engine.grammar.schema.terms import EMPTY, Ranges, Term

SHORT_RUN = 16
"""A run of up to this many characters is counted by states, which is exact."""

BLOCKS = 8

MAX_COST = 900
WORD_COST = 12
"""`MAX_COST` bounds the cost of compiling one set of strings.

A state costs 1, or `WORD_COST` if whole words can pass through it.
"""

SCHEMA_COST = 1500
"""Once a schema has cost this much, the lengths of its other strings are not counted by states."""

_ESCAPED = ((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C))
_SURROGATES = (0xD800, 0xDFFF)
_HEX = Terminal("[0-9a-fA-F]")
_FAST_CLASS_END = 0x7F


class Spelling:
    def __init__(self, is_in_string: bool) -> None:
        self._is_in_string = is_in_string
        self._states: dict[Term, Rule] = {}
        self.spent = 0
        self._pieces: dict[Term, Rule] = {}

    def automaton(self, start: Term) -> Rule | None:
        """Return the start of a rule for each state, or None if they would take too long to
        compile.
        """
        fresh: dict[Term, Rule] = {}
        order: list[Term] = []

        def state(term: Term) -> Rule:
            if term not in self._states and term not in fresh:
                fresh[term] = self._rule()
                order.append(term)
            return fresh.get(term) or self._states[term]

        first, cost = state(start), 0
        for term in order:
            run, rest = term.parts if term.kind == "join" else (term, EMPTY)
            ways = fresh[term].alternatives
            if _is_long_run(run):
                if rest is EMPTY:
                    ways.append([self._last_run(run)])
                    continue
                if (plain := self._plain_run(run)) is not None:
                    ways.append([plain, state(rest)])
                    continue
            moves = term.moves()
            ways += [[]] * term.admits_empty
            for following, ranges in moves.items():
                ways += [[*way, state(following)] for way in self._character(ranges)]
            letters = sum(term.after(ord(letter)) is not terms.NOTHING for letter in "inost")
            cost += WORD_COST if letters > 2 else 1
            if cost > MAX_COST:
                return None
        self._states.update(fresh)
        self.spent += cost
        return first

    def piecewise(self, term: Term) -> Rule:
        """Return a rule for each part of a term that has no intersection. Its masks may be slow."""
        if term not in self._pieces:
            rule = self._pieces[term] = Rule()
            if term is EMPTY:
                rule.alternatives = [[]]
            elif term.kind == "chars":
                rule.alternatives = self._character(term.parts)
            elif term.kind == "join":
                rule.alternatives = [[self.piecewise(part) for part in term.parts]]
            elif term.kind == "either":
                rule.alternatives = [[self.piecewise(part)] for part in term.parts]
            else:
                inner, least, most = term.parts
                plain = self._plain_run(term) if terms.is_run(term) else None
                # A long count of anything else is left to validation.
                most = most if most and most <= max(least, SHORT_RUN) else None
                rule.alternatives = [[plain or Repeat(self.piecewise(inner), least, most)]]
        return self._pieces[term]

    def within(self, rule: Rule, most: int | None) -> Rule:
        if most is None or most > MAX_SHORTEST:
            return rule
        return Rule([[rule]], most_characters=most, is_in_string=self._is_in_string)

    def _rule(self, *ways: list[Symbol]) -> Rule:
        return Rule(list(ways), is_in_string=self._is_in_string)

    def _plain_run(self, run: Term) -> Repeat | None:
        """Return a run as one repeat, or None if it may hold an escape."""
        characters, least, most = run.parts
        plain, escapes = self._split(characters.parts)
        return (
            None if escapes or not plain else Repeat(Rule([[character_class(plain)]]), least, most)
        )

    def _last_run(self, run: Term) -> Symbol:
        if (whole := self._plain_run(run)) is not None:
            return self._rule([whole])
        characters, least, most = run.parts
        plain, escapes = self._split(characters.parts)
        short = least if least <= SHORT_RUN else 0
        rule = self.automaton(terms.repeat(characters, short, None)) or Rule()
        # Past a short run the characters are counted in blocks, and an escape restarts its block.
        one, blocks = (
            Rule([[character_class(plain)]] if plain else []),
            0 if short == least else BLOCKS,
        )
        for block in range(blocks):
            size = (least + block) // blocks
            rule = self._rule([Repeat(one, size, size), rule])
            rule.alternatives += [[Repeat(one, 0, size - 1), *escape, rule] for escape in escapes]
        return self.within(rule, most)

    def _character(self, ranges: Ranges) -> list[list[Symbol]]:
        plain, escapes = self._split(ranges)
        return [[character_class(plain)], *escapes] if plain else escapes

    def _split(self, ranges: Ranges) -> tuple[Ranges, list[list[Symbol]]]:
        """Return the characters that stand for themselves, and the escapes for the others."""
        others = terms.outside(ranges)
        plain = terms.outside([*others, *_ESCAPED, _SURROGATES])
        escaped = terms.outside([*others, *terms.outside(_ESCAPED)])
        spelled = [json.dumps(chr(c))[2:-1] for a, b in escaped for c in range(a, b + 1)]
        short = [(ord(letter), ord(letter)) for letter in spelled if len(letter) == 1]
        escapes: list[list[Symbol]] = [
            [literal("\\"), character_class(terms.merged(short))]
        ] * bool(short)
        # Any character may be written as \uXXXX, except for half of a surrogate pair.
        if not others:
            first = Rule([[Terminal("[0-9a-cefA-CEF]"), _HEX], [Terminal("[dD] [0-7]", 2)]])
            escapes.append([literal("\\u"), first, _HEX, _HEX])
        elif not plain:
            escapes += [[literal(f"\\{number}")] for number in spelled if len(number) > 1]
        return plain, escapes


def _is_long_run(term: Term) -> bool:
    return terms.is_run(term) and (term.parts[2] or term.parts[1]) > SHORT_RUN


def character_class(ranges: Ranges) -> Terminal:
    """Return a class of characters. xgrammar is fastest with a negated one, which must be ASCII."""
    others = [gap for gap in terms.outside(ranges) if gap != _SURROGATES]
    is_negated = bool(others) and others[-1][1] <= _FAST_CLASS_END
    spans = "".join(f"\\U{a:08x}-\\U{b:08x}" for a, b in (others if is_negated else ranges))
    return Terminal(f"[{'^' * is_negated}{spans}]")
