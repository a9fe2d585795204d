"""Builds the rules for a schema's strings."""

from mlxq_worker.engine.grammar.schema import terms
from mlxq_worker.engine.grammar.schema.formats import FORMATS
from mlxq_worker.engine.grammar.schema.patterns import read_pattern
from mlxq_worker.engine.grammar.schema.rules import Rule, literal
from mlxq_worker.engine.grammar.schema.shapes import Shape
from mlxq_worker.engine.grammar.schema.spelling import SCHEMA_COST, SHORT_RUN, Spelling
from mlxq_worker.engine.grammar.schema.terms import ANY, ANYTHING, Term

_QUOTE = literal('"')


class Strings:
    def __init__(self, has_formats: bool) -> None:
        self._has_formats = has_formats
        self._spelling = Spelling(is_in_string=True)
        self._rules: dict[tuple[Term, Term], Rule] = {}

    def rule(self, shape: Shape, also: Term = ANYTHING, unless: Term = terms.NOTHING) -> Rule:
        """Return the rule for a string and its quotes.

        If that costs too much, `unless` is dropped first.
        """
        key = terms.both(language(shape, self._has_formats), also), unless
        if key not in self._rules:
            self._rules[key] = Rule([[_QUOTE, self._body(shape, also, unless), _QUOTE]])
        return self._rules[key]

    def _body(self, shape: Shape, also: Term, unless: Term) -> Rule:
        spelling, patterns = self._spelling, _patterns(shape, self._has_formats)
        least, most = shape.limits("Length")
        matching = terms.both(also, *map(read_pattern, patterns))
        long_enough = terms.both(matching, terms.repeat(ANY, least, None))
        exact = terms.both(long_enough, terms.repeat(ANY, 0, most))
        if spelling.spent > SCHEMA_COST and patterns and most and most > SHORT_RUN:
            wishes = []
        else:
            wishes = [terms.both(exact, terms.other_than(unless)), exact]
        for term in dict.fromkeys(wishes):
            if rule := spelling.automaton(term):
                return rule
        for term in (long_enough, matching, also if not patterns else read_pattern(patterns[0])):
            if rule := spelling.automaton(term):
                return spelling.within(rule, most)
        loose = read_pattern(patterns[0], looks_ahead=False) if patterns else ANYTHING
        return spelling.within(spelling.piecewise(loose), most)


def language(shape: Shape, has_formats: bool = True) -> Term:
    """Return the strings that the shape's own keywords admit, ignoring what it has to avoid."""
    length = terms.repeat(ANY, *shape.limits("Length"))
    term = terms.both(length, *map(read_pattern, _patterns(shape, has_formats)))
    if (listed := shape.listed()) is None:
        return term
    return terms.both(term, terms.either(*(terms.text(v) for v in listed if isinstance(v, str))))


def _patterns(shape: Shape, has_formats: bool) -> list[str]:
    formats = shape.values("format") if has_formats else []
    return shape.values("pattern") + [FORMATS[name] for name in formats if name in FORMATS]
