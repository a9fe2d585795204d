"""Loosens a schema, so that a model can copy a date or an amount as its text prints it.

Under a grammar for `2018-12-25`, a model that has read `25.12.2018` begins with `25` and cannot
take it back. So dates and times become strings. Numbers keep their type, since a model counts and
adds far better that way, but they may also be strings where a text has amounts that JSON lacks.
"""

from typing import Any, Literal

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
LONGEST_COPY = 80
"""A model that multiplies a scale out may go on writing zeros, so a copy has to end here."""

Copying = Literal["shown", "dates", "dates and amounts"]


def copying_schema(schema: Any, how: Copying = "shown", key: str = "") -> Any:
    """Return a schema that takes a free string for each date and time, and perhaps each number.

    The one that a model is shown says nothing of the numbers, or of the length of a copy.
    """
    if isinstance(schema, list):
        return [copying_schema(each, how, key) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if (
        how != "shown"
        and "properties" not in schema
        and names_a_unit(key, schema.get("description"))
    ):
        how = "dates"
    if kind := kind_of(schema):
        named, bound = (
            schema.get("type", "string"),
            {} if how == "shown" else {"maxLength": LONGEST_COPY},
        )
        if kind not in NUMBERS:
            kept = {name: rule for name, rule in schema.items() if name not in KEYWORDS["string"]}
            return kept | {"type": named} | bound
        types = [*named, "string"] if isinstance(named, list) else [named, "string"]
        return schema | {"type": types} | bound if how == "dates and amounts" else schema
    copy = dict(schema)
    for keyword, rule in schema.items():
        takes_strings = keyword in ("anyOf", "oneOf") and _offers_strings(rule)
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(rule, dict):
            copy[keyword] = {name: copying_schema(inner, how, name) for name, inner in rule.items()}
        elif keyword in _HOLD_SCHEMAS and not takes_strings:
            copy[keyword] = copying_schema(rule, how, key)
    return copy


def _offers_strings(branches: Any) -> bool:
    """Return whether a branch takes free strings. A copied number could not be told from one."""
    return isinstance(branches, list) and any(
        isinstance(each, dict) and each.get("type") == "string" and not kind_of(each)
        for each in branches
        if not isinstance(each, dict) or each.keys().isdisjoint({"enum", "const", "pattern"})
    )
