"""Loosens a schema, so that one part of a text can say that it does not hold a field."""

from typing import Any

from mlxq.schemas import list_of, plain_schema, root_resolver

_OF_THE_WHOLE = {
    *("minItems", "contains", "minContains", "minProperties", "not", "if", "then", "else"),
    *("dependentRequired", "dependentSchemas", "dependencies"),
}
"""Only the merged answer has to meet these keywords."""
_INDIRECT = {"$ref", "allOf", "anyOf", "oneOf", "const", "not", "if"}


def part_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema in which each field may be null, and each list empty."""
    shared = {
        key: schema[key] for key in ("$schema", "$id", "$defs", "definitions") if key in schema
    }
    return _loosened(schema, root_resolver(schema), ()) | shared


def _loosened(given: Any, resolver: Any, within: tuple[int, ...]) -> dict[str, Any]:
    node = plain_schema(given, resolver)
    members = node.get("properties")
    loose = {key: rule for key, rule in node.items() if key not in _OF_THE_WHOLE}
    if node.get("minItems") not in (
        None,
        0,
        1,
    ):  # It is what lets a list of choices have one twice.
        loose.setdefault("uniqueItems", False)
    if isinstance(members, dict) and id(members) not in within:
        within = (*within, id(members))
        loose["properties"] = {
            k: _or_null(_loosened(rule, resolver, within)) for k, rule in members.items()
        }
        loose = {key: rule for key, rule in loose.items() if key not in ("anyOf", "oneOf")}
    elif "array" in (list_of(node.get("type")) or [node.get("type")]):
        return _or_null(loose) if "prefixItems" in node else loose
    elif members is not None or not _joins_objects(node, resolver):
        return _or_null(given)
    if "allOf" in loose:
        loose["allOf"] = [_loosened(each, resolver, within) for each in list_of(loose["allOf"])]
    return loose


def _joins_objects(node: dict[str, Any], resolver: Any) -> bool:
    return any("properties" in plain_schema(each, resolver) for each in list_of(node.get("allOf")))


def _or_null(node: Any) -> dict[str, Any]:
    if not isinstance(node, dict):
        return {"anyOf": [node, {"type": "null"}]}
    # Offered its default, a part that lacks the field would vote for that.
    node = node | ({"default": None} if "default" in node else {})
    if {"type": "null"} in list_of(node.get("anyOf")):
        return dict(node)
    if not _INDIRECT.isdisjoint(node):
        return {"anyOf": [node, {"type": "null"}]}
    for keyword, null in (("type", "null"), ("enum", None)):
        if keyword in node and null not in (values := list_of(node[keyword]) or [node[keyword]]):
            node[keyword] = [*values, null]
    return dict(node)
