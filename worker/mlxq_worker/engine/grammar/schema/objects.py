"""Builds the rules for a schema's objects.

The required keys come in the schema's order, so that they can be forced. An optional key may come
anywhere, and an undeclared one after the last required key. A grammar would need a rule for each
set of keys to keep one from coming twice, so grammar/repeats.py does that instead.
"""

import itertools
from collections.abc import Callable, Iterator

from mlxq_worker.engine.grammar.schema import ecmascript, terms
from mlxq_worker.engine.grammar.schema.document import Subschema
from mlxq_worker.engine.grammar.schema.patterns import is_exact, read_pattern
from mlxq_worker.engine.grammar.schema.rules import Repeat, Rule, Symbol, json_literal, literal
from mlxq_worker.engine.grammar.schema.shapes import MAX_CONDITIONAL_SHAPES, Shape, shapes_of
from mlxq_worker.engine.grammar.schema.strings import Strings

ValueRule = Callable[[list[Subschema], list[Subschema]], Rule]
"""Returns the rule for a value, given the schemas that it meets and those that it avoids."""

FEW_NAMES = 256
FEW_PATTERNS = 3
"""With up to this many patterns, a key that matches several of them meets all their schemas."""

_COMMA, _COLON = literal(", "), literal(": ")


class Objects:
    def __init__(self, value: ValueRule, strings: Strings, is_loose: bool) -> None:
        self._is_loose = is_loose
        self._value = value
        self._strings = strings

    def ways(self, shape: Shape, rivals: list[Shape], is_root: bool) -> Iterator[list[Symbol]]:
        if not self._is_loose:
            shape &= Shape(present=_always_written(shape, is_root))
        variants = [shape]
        for rival in () if self._is_loose else rivals:
            differs = any(_differs(shape, rival, key) for key in _required(shape))
            if not differs and (escapes := _escapes(shape, rival)):
                narrowed = [variant & escape for variant in variants for escape in escapes]
                narrowed = [v for v in narrowed if set(_required(v)).isdisjoint(v.absent)]
                if len(narrowed) <= MAX_CONDITIONAL_SHAPES:
                    variants = list(dict.fromkeys(narrowed))
        for variant in variants:
            if set(_required(variant)).isdisjoint(variant.absent):
                yield [literal("{"), self._members(variant), literal("}")]

    def _members(self, shape: Shape) -> Rule:
        """Build the members from the last back. `rest[n]` spells what is left after n members."""
        least, most = shape.limits("Properties")
        required = set(_required(shape))
        keys = [key for key in _keys(shape) if key not in shape.absent]
        keys = [key for key in keys if key in required or _may_be_named(shape, key)]
        other = self._other_member(shape, needed=least > len(keys) or self._is_loose)
        if least > len(keys) and not other.alternatives:
            return Rule()
        if most is not None and most >= len(keys) and not other.alternatives:
            most = None
        top = min(len(keys), max(1, least if most is None else most + 1))
        optional = Rule([self._member(shape, key) for key in keys if key not in required])
        other = Rule(optional.alternatives + other.alternatives)
        later = Rule([[_COMMA, other]])
        rest = []
        for count in range(top + 1):
            need, room = max(0, least - count), None if most is None else most - count
            if room is not None and room < need:
                rest.append(Rule())
            elif count or room == 0:
                rest.append(Rule([[Repeat(later, need, room)]]))
            else:
                some: list[Symbol] = [other, Repeat(later, max(0, need - 1), room and room - 1)]
                rest.append(Rule([some] if need else [some, []]))
        for key in reversed([key for key in keys if key in required]):
            member, after, rest = self._member(shape, key), rest, [Rule() for _ in rest]
            for count, rule in enumerate(rest):
                comma, following = [_COMMA] * bool(count), min(top, count + 1)
                rule.alternatives.append([*comma, *member, after[following]])
                if optional.alternatives:
                    rule.alternatives.append([*comma, optional, rest[following]])
        return rest[0]

    def _member(self, shape: Shape, key: str) -> list[Symbol]:
        avoided = [node for name, node in shape.unlike if name == key]
        value = self._value(member_schemas(shape, key, self._is_loose), avoided)
        return [json_literal(key), _COLON, value]

    def _other_member(self, shape: Shape, needed: bool) -> Rule:
        """Return the rule for an undeclared member, which is allowed only if the schema invites
        one.
        """
        patterns = list(dict.fromkeys(itertools.chain(*shape.values("patternProperties"))))
        invited = shape.values("additionalProperties") + shape.values("unevaluatedProperties")
        is_open = needed or bool(invited) or not (patterns or any(shape.values("properties")))
        sizes = range(not is_open, (len(patterns) if len(patterns) <= FEW_PATTERNS else 1) + 1)
        names = [p.child("propertyNames") for p in shape.parts if "propertyNames" in p.keywords]
        taken = [*_keys(shape), *shape.absent]
        member = Rule()
        for matched in (group for n in sizes for group in itertools.combinations(patterns, n)):
            nodes = _applying(shape, None, matched, self._is_loose)
            if any(node.is_false for node in nodes):
                continue
            also = terms.both(*map(read_pattern, matched))
            others = (read_pattern(p) for p in patterns if p not in matched and is_exact(p))
            unless = terms.either(*others, *map(terms.text, taken))
            key = Rule()
            for name in shapes_of(names):
                if (listed := name.listed()) is not None:
                    key.alternatives += [
                        [json_literal(text)]
                        for text in listed
                        if isinstance(text, str)
                        and text not in taken
                        and _matching(shape, text) == set(matched)
                    ]
                elif "string" in name.types():
                    key.alternatives.append([self._strings.rule(name, also, unless)])
            member.alternatives.append([key, _COLON, self._value(nodes, [])])
        return member


def _required(shape: Shape) -> list[str]:
    return [*itertools.chain(*shape.values("required")), *shape.present]


def _keys(shape: Shape) -> list[str]:
    """Return the declared keys.

    A short list of `propertyNames` counts, so that none comes twice.
    """
    naming = [
        part.child("propertyNames") for part in shape.parts if "propertyNames" in part.keywords
    ]
    listed = [
        name for one in shapes_of(naming) for name in one.listed() or () if isinstance(name, str)
    ]
    named = listed if len(listed) <= FEW_NAMES else []
    return list(
        dict.fromkeys(itertools.chain(*shape.values("properties"), named, _required(shape)))
    )


def _matching(shape: Shape, key: str) -> set[str]:
    patterns = itertools.chain(*shape.values("patternProperties"))
    return {pattern for pattern in patterns if ecmascript.search(pattern, key)}


def member_schemas(shape: Shape, key: str, is_loose: bool = False) -> list[Subschema]:
    return _applying(shape, key, tuple(_matching(shape, key)), is_loose)


def _applying(
    shape: Shape, key: str | None, matched: tuple[str, ...], is_loose: bool
) -> list[Subschema]:
    """Return the schemas that apply to the value of a key which matches these patterns."""
    nodes = []
    for part in shape.parts:
        is_declared = key is not None and key in part.get("properties", ())
        own = [part.child("properties", str(key))] if is_declared else []
        patterns = (pattern for pattern in part.get("patternProperties", ()) if pattern in matched)
        own += [part.child("patternProperties", pattern) for pattern in patterns]
        if not own and "additionalProperties" in part.keywords:
            own = [part.child("additionalProperties")]
        nodes += own
    last = "unevaluatedProperties"
    others = [part.child(last) for part in shape.parts if last in part.keywords]
    return nodes if nodes or is_loose else others


def _may_be_named(shape: Shape, key: str) -> bool:
    naming = (part for part in shape.parts if "propertyNames" in part.keywords)
    return all(part.child("propertyNames").admits(key) for part in naming)


def _always_written(shape: Shape, is_root: bool) -> tuple[str, ...]:
    """Return the optional keys that the grammar writes anyway.

    Left to choose, a model closes the object early, and with no required key it answers `{}`. A key
    stays optional if writing it could make the object match a rival.
    """
    rivals = [rival for node in shape.avoided for rival in shapes_of([node])]
    is_counted = any(rival.avoided or rival.values("minProperties") for rival in rivals)
    if is_counted or shape.values("maxProperties"):
        return ()
    is_bare = is_root and not (_required(shape) or shape.avoided or shape.absent)
    return tuple(
        key
        for key in _keys(shape)
        if key not in shape.absent
        and _may_be_named(shape, key)
        and _has_blank(member_schemas(shape, key), is_bare)
        and all(key not in _required(r) or _differs(shape, r, key) for r in rivals)
    )


def _has_blank(nodes: list[Subschema], is_bare: bool) -> bool:
    """Return whether an optional key has a value, such as null, that says nothing."""
    blanks = [node.get("default") for node in nodes if "default" in node.keywords]
    blanks = [blank for blank in blanks if not isinstance(blank, dict)]
    if is_bare and any(not {"type", "anyOf"}.isdisjoint(node.keywords) for node in nodes):
        blanks += [None, []]
    return any(all(node.admits(blank) for node in nodes) for blank in blanks)


def _differs(shape: Shape, rival: Shape, key: str) -> bool:
    """Return whether this key, if it is present, keeps the shape from ever matching the rival."""
    theirs = member_schemas(rival, key)
    return bool(theirs) and all(
        _avoids(mine, theirs) for mine in shapes_of(member_schemas(shape, key))
    )


def _avoids(mine: Shape, theirs: list[Subschema]) -> bool:
    if (listed := mine.listed()) is not None:
        return not any(all(node.admits(value) for node in theirs) for value in listed)
    return all(mine.types().isdisjoint(shape.types()) for shape in shapes_of(theirs))


def _escapes(shape: Shape, rival: Shape) -> list[Shape]:
    """Return the conditions under each of which an object of the shape does not match the rival."""
    keys = _keys(shape)
    lacking = [key for key in _required(rival) if key not in keys]
    if lacking and any(shape.values("properties")):
        return [Shape(absent=(lacking[0],))]
    named = dict.fromkeys([*keys, *itertools.chain(*rival.values("properties"))])
    unlike = [(key, node) for key in named for node in member_schemas(rival, key)]
    lacking_one = [Shape(absent=(key,)) for key in _required(rival)]
    return lacking_one + [Shape(present=(key,), unlike=((key, node),)) for key, node in unlike]
