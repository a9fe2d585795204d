"""Expands a schema into alternatives that have no `$ref`, `allOf`, `anyOf`, `oneOf` or `if`."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mlxq_worker.engine.grammar.schema.document import REFERENCES, Subschema, refuse

MAX_SHAPES = 4096
MAX_CONDITIONAL_SHAPES = 64
"""Once a value has this many shapes, any further condition is left to validation."""
FEW_BRANCHES = 3

KEYWORDS = {
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "unevaluatedProperties", "dependentRequired"),
        *("dependencies", "dependentSchemas"),
    },
    "array": {
        *("items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"),
        "unevaluatedItems",
    },
    "string": {"pattern", "format", "minLength", "maxLength"},
    "integer": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "boolean": set(),
    "null": set(),
}
KEYWORDS["number"] = KEYWORDS["integer"]
_BRANCHING = {"anyOf", "oneOf", "allOf", "unevaluatedProperties", "unevaluatedItems", *REFERENCES}


@dataclass(frozen=True)
class Shape:
    parts: tuple[Subschema, ...] = ()
    """A value meets the plain keywords of all these subschemas."""
    avoided: tuple[Subschema, ...] = ()
    """A value is valid under none of these subschemas."""
    present: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    unlike: tuple[tuple[str, Subschema], ...] = ()
    """An object has the keys in `present` and lacks those in `absent`.

    `unlike` pairs a key with a subschema that its value must not meet.
    """

    def __and__(self, other: "Shape") -> "Shape":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Shape(*(tuple(dict.fromkeys(mine + theirs)) for mine, theirs in pairs))

    def values(self, keyword: str) -> list[Any]:
        return [part.keywords[keyword] for part in self.parts if keyword in part.keywords]

    def limits(self, of: str) -> tuple[int, int | None]:
        """Return the minimum and the maximum of "Length", "Items" or "Properties"."""
        most = min(map(int, self.values(f"max{of}")), default=None)
        return max(map(int, self.values(f"min{of}")), default=0), most

    def types(self) -> set[str]:
        """Return the types that the shape admits. "number" always brings "integer" with it."""
        types = set() if any(part.is_false for part in self.parts) else set(KEYWORDS)
        for named in self.values("type"):
            names = {named} if isinstance(named, str) else set(named)
            types &= names | {"integer"} if "number" in names else names
        return types

    def restricts(self, kind: str) -> bool:
        """Return whether the shape asks more of a value than to be of this type."""
        keywords = KEYWORDS[kind] | {"enum", "const"}
        return any(not keywords.isdisjoint(part.keywords) for part in self.parts)

    def listed(self) -> list[Any] | None:
        """Return the values that the shape admits if `enum` or `const` lists them, or None."""
        for part in self.parts:
            if "const" in part.keywords:
                return [value for value in [part.get("const")] if self.admits(value)]
        for part in self.parts:
            if "enum" in part.keywords:
                return [value for value in part.get("enum") if self.admits(value, lister=part)]
        return None

    def admits(self, value: Any, lister: Subschema | None = None) -> bool:
        # The branches are among the parts already, and checking them again would take quadratic
        # time.
        is_met = all(
            part.admits(value, _BRANCHING | {"enum"} if part is lister else _BRANCHING)
            for part in self.parts
        )
        if is_met and isinstance(value, dict):
            is_met = value.keys() >= set(self.present) and value.keys().isdisjoint(self.absent)
        return is_met and not any(node.admits(value) for node in self.avoided)


def shapes_of(nodes: Iterable[Subschema], within: tuple[Subschema, ...] = ()) -> list[Shape]:
    """Return the alternatives for a value that is valid under all the nodes."""
    shapes = [Shape()]
    for node in nodes:
        if node in within:
            refuse(f"$ref at {within[-1].place} leads back to itself with no value in between")
        for keyword, choices in _choices(node, (*within, node)):
            count = len(shapes) * len(choices)
            if count > MAX_SHAPES and keyword:
                refuse(f"{keyword} at {node.place} makes more than {MAX_SHAPES:,} alternatives")
            if keyword is None and count > 2 * MAX_CONDITIONAL_SHAPES:
                continue
            both = [shape & choice for shape in shapes for choice in choices]
            live = [s for s in both if s.types() and (keyword or not _is_of_two_kinds(s))]
            if keyword or len(live) <= MAX_CONDITIONAL_SHAPES:
                shapes = live or both[:1]
    return shapes


def _is_of_two_kinds(shape: Shape) -> bool:
    """Return whether the shape needs a key to have two values that exclude each other.

    Without this check, a condition for each of n values would make 2**n shapes.
    """
    required = {key for keys in shape.values("required") for key in keys}
    for node in shape.avoided:
        tested = node.get("properties", {}).keys()
        # If a test of one key does not require that key, only an object that has the key can fail
        # it.
        is_bare = len(tested) == 1 and node.keywords.keys() <= {"properties", "type"}
        for key in tested if is_bare else tested & required:
            having = (part for part in shape.parts if key in part.get("properties", ()))
            if Shape(tuple(part.child("properties", key) for part in having)).listed() == []:
                return True
    return False


def _choices(
    node: Subschema, within: tuple[Subschema, ...]
) -> Iterator[tuple[str | None, list[Shape]]]:
    """Yield lists of shapes. A value meets one shape from each list.

    Each list comes with its keyword, which is None for a condition.
    """

    def meeting(*nodes: Subschema, **more: Any) -> list[Shape]:
        return [shape & Shape(**more) for shape in shapes_of(nodes, within)]

    def given(keyword: str) -> list[Subschema]:
        return [node.child(keyword)] if keyword in node.keywords else []

    yield "not", [Shape((node,), avoided=tuple(given("not")))]
    for keyword in REFERENCES:
        if keyword in node.keywords:
            yield keyword, meeting(node.target(keyword))
    yield "allOf", meeting(*node.children("allOf"))
    for keyword in ("anyOf", "oneOf"):
        if branches := node.children(keyword):
            rivals = branches if keyword == "oneOf" and not _are_constants(branches) else []
            groups = _mixed(node, branches) if keyword == "anyOf" else [(b,) for b in branches]
            avoided = {group: tuple(r for r in rivals if r not in group) for group in groups}
            yield keyword, [s for group in groups for s in meeting(*group, avoided=avoided[group])]
    if test := given("if"):
        yield None, meeting(*test, *given("then")) + meeting(*given("else"), avoided=tuple(test))
    for keyword in ("dependentRequired", "dependentSchemas", "dependencies"):
        for key, needs in node.get(keyword, {}).items():
            if isinstance(needs, list):
                with_key = [Shape(present=(key, *needs))]
            else:
                with_key = meeting(node.child(keyword, key), present=(key,))
            yield None, [Shape(absent=(key,)), *with_key]


def _mixed(node: Subschema, branches: list[Subschema]) -> list[tuple[Subschema, ...]]:
    """Return an `anyOf`'s branches, singly and also combined if a few of them add keys to an
    object.
    """
    own = node.get("properties", {}).keys()
    adding = [branch for branch in branches if branch.get("properties", {}).keys() - own]
    sizes = range(2, len(adding) + 1) if own and len(adding) <= FEW_BRANCHES else ()
    groups = (group for size in sizes for group in itertools.combinations(adding, size))
    return [*((branch,) for branch in branches), *groups]


def _are_constants(branches: list[Subschema]) -> bool:
    """Return whether each branch is a different `const`, so that no value can meet two of them."""
    constants = {json.dumps(b.get("const")) for b in branches if "const" in b.keywords}
    return len(constants) == len(branches)
