"""Loosens a schema, so that a model can copy a date or an amount as its text prints it.

Under a grammar for `2018-12-25`, a model that has read `25.12.2018` begins with `25` and cannot
take it back. So dates and times become strings. Numbers keep their type, since a model counts and
adds far better that way, but they may also be strings where a text has amounts that JSON lacks.
"""

from typing import Any

from mlxq.values.labels import names_a_unit
from mlxq.values.printed import NUMBERS, kind_of
from mlxq_worker.engine.grammar.schema.shapes import KEYWORDS

_HOLD_SCHEMAS = {"items", "prefixItems", "additionalItems", "additionalProperties", "allOf"}
_HOLD_SCHEMAS |= {"anyOf", "oneOf", "then", "else", "unevaluatedProperties", "unevaluatedItems"}
_HOLD_NAMED_SCHEMAS = {
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
}
_COPY = r"^([0-9]{0,20}|[0-9]{0,20}[^0-9].*)$"
"""A model that multiplies a scale out may go on writing zeros until `max_tokens`."""


def copying_schema(schema: Any, quotes_numbers: bool = False, key: str = "") -> Any:
    """Return a schema that takes a free string for each date and time, and perhaps each number."""
    if isinstance(schema, list):
        return [copying_schema(each, quotes_numbers, key) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if names_a_unit(key, schema.get("description")):
        quotes_numbers = quotes_numbers and "properties" in schema
    if kind := kind_of(schema):
        named = schema.get("type", "string")
        types = named if isinstance(named, list) else [named]
        if kind not in NUMBERS:
            kept = {name: rule for name, rule in schema.items() if name not in KEYWORDS["string"]}
            return kept | {"type": named}
        return schema | {"type": [*types, "string"], "pattern": _COPY} if quotes_numbers else schema
    copy = dict(schema)
    for keyword, rule in schema.items():
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(rule, dict):
            copy[keyword] = {
                k: copying_schema(inner, quotes_numbers, k) for k, inner in rule.items()
            }
        elif keyword in _HOLD_SCHEMAS and not (
            keyword in ("anyOf", "oneOf") and _offers_strings(rule)
        ):
            copy[keyword] = copying_schema(rule, quotes_numbers, key)
    return copy


def _offers_strings(branches: Any) -> bool:
    """Return whether a branch takes free strings. A copied number could not be told from one."""
    return isinstance(branches, list) and any(
        isinstance(each, dict) and each.get("type") == "string" and not kind_of(each)
        for each in branches
        if not isinstance(each, dict) or each.keys().isdisjoint({"enum", "const", "pattern"})
    )
