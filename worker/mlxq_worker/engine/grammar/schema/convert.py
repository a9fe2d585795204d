"""Converts a JSON Schema to a grammar for one line of JSON, with `", "` and `": "`.

xgrammar has a converter of its own, but it accepts some keywords without enforcing them. Fixed
separators make the text between values forced, and their spaces are what models are used to.
"""

from collections.abc import Callable, Iterator

from mlxq_worker.engine.grammar.schema import terms
from mlxq_worker.engine.grammar.schema.choices import set_choices
from mlxq_worker.engine.grammar.schema.document import Document, SchemaRefused, Subschema, refuse
from mlxq_worker.engine.grammar.schema.numbers import numbers
from mlxq_worker.engine.grammar.schema.objects import Objects
from mlxq_worker.engine.grammar.schema.patterns import is_exact
from mlxq_worker.engine.grammar.schema.rules import (
    Comma,
    Ebnf,
    Repeat,
    Rule,
    Symbol,
    Unsatisfiable,
    json_literal,
    literal,
    write,
)
from mlxq_worker.engine.grammar.schema.shapes import KEYWORDS, Shape, shapes_of
from mlxq_worker.engine.grammar.schema.spelling import Spelling
from mlxq_worker.engine.grammar.schema.strings import Strings, language

_RULES = {"type", "enum", "const", "not", "if", "allOf", "anyOf", "oneOf", "$ref"}.union(
    *KEYWORDS.values()
)


def to_ebnf(document: Document) -> Ebnf:
    return convert(lambda converter: converter.value([document.root], [], is_root=True))


def convert(start: Callable[["Converter"], Rule]) -> Ebnf:
    """Write the grammar that begins with the rule which `start` builds.

    A grammar is narrower than its schema, to keep a model on course. If that leaves no answer, a
    loose grammar is written, which narrows nothing. Only if that has none is the schema refused.
    """
    try:
        return (converter := Converter(is_loose=False)).write(start(converter))
    except SchemaRefused:
        return (converter := Converter(is_loose=True)).write(start(converter))


class Converter:
    def __init__(self, is_loose: bool) -> None:
        self._is_loose = is_loose
        self._rules: dict[tuple[frozenset[Subschema], frozenset[Subschema]], Rule] = {}
        self._open: list[tuple[Rule, list[Subschema], list[Subschema], bool]] = []
        self._strings = Strings(has_formats=not is_loose)
        self._digits = Spelling(is_in_string=False)
        self._objects = Objects(self.value, self._strings, is_loose)

    def value(
        self, nodes: list[Subschema], avoided: list[Subschema], is_root: bool = False
    ) -> Rule:
        """Return the rule for a value that meets `nodes` and no `avoided`. `write` fills it in."""
        key = frozenset(nodes), frozenset(avoided)
        if key not in self._rules:
            self._rules[key] = Rule(reason=_reason(tuple(nodes)))
            self._open.append((self._rules[key], nodes, avoided, is_root))
        return self._rules[key]

    def write(self, start: Rule) -> Ebnf:
        # The list grows as each value names the values within it.
        for rule, nodes, avoided, is_root in self._open:
            for shape in shapes_of(nodes):
                rule.alternatives += self._ways(shape & Shape(avoided=tuple(avoided)), is_root)
                if not rule.alternatives:
                    rule.reason = _reason(shape.parts)
        try:
            return write(Rule([[start]]))  # xgrammar's root may not be recursive.
        except Unsatisfiable as error:
            refuse(str(error))

    def _ways(self, shape: Shape, is_root: bool) -> Iterator[list[Symbol]]:
        if (listed := shape.listed()) is not None:
            yield from map(_constant, listed)
            return
        # A rival with conditions of its own is left to validation.
        rivals = [r for r in _each_shape(shape.avoided) if r == Shape(r.parts)]
        for kind in _kinds(shape, self._is_loose):
            near = [rival for rival in rivals if kind in rival.types()]
            if any(not rival.restricts(kind) for rival in near):
                continue
            if kind == "object":
                yield from self._objects.ways(shape, near, is_root)
            elif kind == "array":
                yield from self._arrays(shape)
            elif kind == "string":
                # A pattern that admits too much cannot be excluded, or too little would be left.
                exact = (r for r in near if all(map(is_exact, r.values("pattern"))))
                yield [self._strings.rule(shape, unless=terms.either(*map(language, exact)))]
            elif kind in ("number", "integer"):
                yield [self._number(shape, kind == "integer", rivals)]
            else:
                values = [None] if kind == "null" else [True, False]
                yield from map(_constant, filter(shape.admits, values))

    def _number(self, shape: Shape, is_integer: bool, rivals: list[Shape]) -> Rule:
        taken = terms.either(*(_numbers_of(rival) for rival in rivals))
        exact = numbers(shape, is_integer)
        rule = self._digits.automaton(terms.both(exact, terms.other_than(taken)))
        for looser in (exact, numbers(shape, is_integer, multiples=False)):
            rule = rule or self._digits.automaton(looser)
        return rule or refuse(f"the bounds at {shape.parts[0].place} have too many digits")

    def _arrays(self, shape: Shape) -> Iterator[list[Symbol]]:
        least, most = shape.limits("Items")
        layouts = [_layout(part) for part in shape.parts]
        fixed = max((len(first) for first, _ in layouts), default=0)
        fixed = max(1, fixed if most is None else min(fixed, most))
        # After a tuple, a model adds items only where the schema describes or demands them.
        is_tuple = any(first for first, _ in layouts) and not any(rest for _, rest in layouts)
        has_rest = not is_tuple or least > fixed
        places = [item_schemas(shape, place, self._is_loose) for place in range(fixed + 1)]
        items, commas = [self.value(nodes, []) for nodes in places], [Comma()] * len(places)
        if choices := set_choices(shape, places[: fixed + has_rest]):
            count = len(set().union(*choices))
            most = count if most is None else min(most, count)
            for place, texts in enumerate(choices):
                items[place] = Rule([[literal(text)] for text in texts], items[place].reason)
                commas[place] = Comma(choices=tuple(texts))
        if most is not None and least > most:
            return
        room = None if most is None else max(0, most - fixed)
        need = max(0, least - fixed)
        later = Rule([[commas[fixed], items[fixed]]])
        rest = Rule([[Repeat(later, need, need if is_tuple else room)]])
        for place in reversed(range(fixed)):
            way: list[Symbol] = [*[commas[place]] * bool(place), items[place], rest]
            rest = Rule([way] * (most != 0) + [[]] * (place >= least))
        yield [literal("["), rest, literal("]")]


def item_schemas(shape: Shape, place: int, is_loose: bool = False) -> list[Subschema]:
    layouts = map(_layout, shape.parts)
    nodes = [node for first, rest in layouts for node in first[place : place + 1] or rest]
    last = "unevaluatedItems"
    others = [part.child(last) for part in shape.parts if last in part.keywords]
    return nodes if nodes or is_loose else others


def _constant(value: object) -> list[Symbol]:
    return [json_literal(value)]


def _each_shape(nodes: tuple[Subschema, ...]) -> list[Shape]:
    return [shape for node in nodes for shape in shapes_of([node])]


def _kinds(shape: Shape, is_loose: bool) -> list[str]:
    """Return the types to generate. With no `type`, they are those that the keywords apply to."""
    types = shape.types()
    if not (is_loose or shape.values("type")):
        types = {kind for kind in types if shape.restricts(kind)} or types
    return sorted(types - {"integer"} if "number" in types else types)


def _numbers_of(rival: Shape) -> terms.Term:
    if (listed := rival.listed()) is not None:
        return terms.either(*(terms.text(str(v)) for v in listed if type(v) in (int, float)))
    types = rival.types()
    return numbers(rival, "number" not in types) if "integer" in types else terms.NOTHING


def _layout(part: Subschema) -> tuple[list[Subschema], list[Subschema]]:
    """Return the schemas of an array's first items, and the schema of the rest if there is one."""
    is_old = isinstance(part.get("items"), list)
    first, rest = ("items", "additionalItems") if is_old else ("prefixItems", "items")
    return part.children(first), [part.child(rest)] if rest in part.keywords else []


def _reason(parts: tuple[Subschema, ...]) -> str | None:
    said = [
        f"{', '.join(k for k in part.keywords if k in _RULES) or 'false'} at {part.place}"
        for part in parts
        if part.is_false or not _RULES.isdisjoint(part.keywords)
    ]
    return f"no answer can meet {' and '.join(said[:4])}" if said else None
