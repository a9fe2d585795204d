"""JSON Schemas: making one from a pydantic class, and following its references."""

import functools
import math
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012


class _SchemaGenerator(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> Any:
        """Describe a Decimal as a number.

        Some versions of pydantic also admit any string at all.
        """
        described = super().decimal_schema(schema)
        return described["anyOf"][0] if "anyOf" in described else described

    def datetime_schema(self, schema: Any) -> Any:
        """Give a `NaiveDatetime` a format with no zone, since `date-time` demands one."""
        is_naive = schema.get("tz_constraint") == "naive"
        return super().datetime_schema(schema) | ({"format": "date-time-local"} if is_naive else {})

    def default_schema(self, schema: Any) -> Any:
        """Drop an infinite default, which JSON cannot hold."""
        described = super().default_schema(schema)
        if isinstance(default := described.get("default"), float) and not math.isfinite(default):
            del described["default"]
        return described


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_SchemaGenerator)


def root_resolver(schema: Any, specification: Specification[Any] = DRAFT202012) -> Any:
    """Return what resolves the references within a schema. It never fetches anything."""
    return Registry().resolver_with_root(specification.create_resource(schema))


def resolve(resolver: Any, reference: Any) -> Any:
    """Return the `contents` and the `resolver` that a reference leads to, or None."""
    try:
        return resolver.lookup(reference)
    except (Unresolvable, ValueError, TypeError, AttributeError):
        return None


def plain_schema(node: Any, resolver: Any) -> dict[str, Any]:
    """Return a subschema with its references followed, and without the choice of null."""
    for _ in range(16):
        if not isinstance(node, dict):
            break
        name = next((k for k in ("$ref", "allOf", "anyOf", "oneOf") if k in node), None)
        if name is None or "properties" in node:
            return node
        target = resolve(resolver, node[name]) if name == "$ref" else None
        ways = [target.contents] if target else list_of(node[name])
        ways = [way for way in ways if way != {"type": "null"}]
        if len(ways) != 1 or not isinstance(ways[0], dict):
            return node
        node = {**{k: v for k, v in node.items() if k != name}, **ways[0]}
    return {}


def list_of(value: Any) -> list[Any]:
    """Return a keyword's value if it is the list that it should be, and otherwise no items."""
    return value if isinstance(value, list) else []


class Subschemas:
    """Finds the subschemas that may describe a value within an answer, without validating it."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._resolver = root_resolver(schema)
        self.at = functools.lru_cache(maxsize=4096)(self._at)

    def _at(self, path: tuple[str | int, ...]) -> list[dict[str, Any]]:
        outer = self.at(path[:-1]) if path else []
        nodes = [_within(node, path[-1]) for node in outer] if path else [self._schema]
        found: dict[int, dict[str, Any]] = {}
        for node in nodes:  # The list grows by each node's branches.
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                if target := "$ref" in node and resolve(self._resolver, node["$ref"]):
                    nodes.append(target.contents)
                for keyword in ("allOf", "anyOf", "oneOf"):
                    nodes += list_of(node.get(keyword))
        return list(found.values())


def listed_values(nodes: list[dict[str, Any]]) -> list[Any]:
    """Return the values that some subschemas name by `enum` or `const`."""
    lists = ([node["const"]] if "const" in node else node.get("enum") for node in nodes)
    return [value for values in lists if isinstance(values, list) for value in values]


def named_types(nodes: list[dict[str, Any]]) -> set[str]:
    """Return the types that some subschemas name. A listed null counts as a type."""
    named = (list_of(node["type"]) or [node["type"]] for node in nodes if "type" in node)
    types = {str(name) for names in named for name in names}
    return types | {"null"} if None in listed_values(nodes) else types


def _within(node: dict[str, Any], key: str | int) -> Any:
    match key, node:
        case str(), {"properties": dict(members)} if key in members:
            return members[key]
        case int(), {"prefixItems": list(first)} | {"items": list(first)} if key < len(first):
            return first[key]
    return node.get("additionalProperties" if isinstance(key, str) else "items")
