"""Lets a model copy numbers, dates and times as strings, and converts them afterwards.

Under a grammar for `2018-12-25`, a model that has read `25.12.2018` begins with `25` and cannot
take it back. So `copying_schema` asks for strings, and `convert_answer` gives them their types.
"""

import json
from collections.abc import Iterator
from typing import Any

from mlxq.errors import JobError
from mlxq.result import Path, pointer_of, with_leaves
from mlxq.values.printed import FORMATS, NUMBERS, kind_of, read
from mlxq_worker.engine.grammar.schema.convert import item_schemas, to_ebnf
from mlxq_worker.engine.grammar.schema.document import Document, Subschema, read_document
from mlxq_worker.engine.grammar.schema.objects import member_schemas
from mlxq_worker.engine.grammar.schema.shapes import KEYWORDS, Shape, shapes_of
from mlxq_worker.engine.grammar.schema.validate import parse_answer

_OF_LEAVES = KEYWORDS["number"] | KEYWORDS["string"]
_HOLD_SCHEMAS = {"items", "prefixItems", "additionalItems", "additionalProperties", "allOf"}
_HOLD_SCHEMAS |= {"anyOf", "oneOf", "then", "else", "unevaluatedProperties", "unevaluatedItems"}
_HOLD_NAMED_SCHEMAS = {
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
}


def copying_schema(schema: Any) -> Any:
    """Return a schema that asks for a free string in place of each number, date and time."""
    if isinstance(schema, list):
        return [copying_schema(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if kind_of(schema):
        kept = {key: rule for key, rule in schema.items() if key not in _OF_LEAVES}
        if kept.get("default") is not None:
            kept["default"] = str(kept["default"])
        return kept | {"type": ["string", "null"] if "null" in schema.get("type", ()) else "string"}
    copy = dict(schema)
    for key, rule in schema.items():
        if key in _HOLD_NAMED_SCHEMAS and isinstance(rule, dict):
            copy[key] = {name: copying_schema(inner) for name, inner in rule.items()}
        elif key in _HOLD_SCHEMAS and not (key in ("anyOf", "oneOf") and _offers_strings(rule)):
            copy[key] = copying_schema(rule)
    return copy


def convert_answer(schema: str, text: str, locale: str | None) -> dict[str, Any]:
    """Return the `printed` leaves of an answer to the copying schema, and its `text` with types.

    If that is not valid there is no text, but a schema to `ask` under instead. It dictates all but
    the `open` leaves, which the model has to work out. If it is None, the model must start afresh.
    """
    root, answer = read_document(schema).root, parse_answer("{}", text)
    printed: dict[str, dict[str, Any]] = {}
    unread: dict[str, Any] = {}
    for path, value, shapes in _strings(answer, (), shapes_of([root])):
        if not any(shape.admits(value) for shape in shapes):
            if found := _printed(value, shapes, locale):
                printed[pointer_of(path)] = found
            else:
                unread[pointer_of(path)] = {"anyOf": list(map(_leaf_schema, shapes)) or [True]}
    answer = with_leaves(
        answer, {pointer: each["readings"][0] for pointer, each in printed.items()}
    )
    try:
        if unread:
            to_ebnf(Document(ask := _dictating(answer, (), unread)))
            return {"printed": printed, "ask": ask, "open": list(unread)}
        parse_answer(schema, text := json.dumps(answer, ensure_ascii=False))
    except JobError:
        return {"printed": {}, "ask": None}
    return {"printed": printed, "text": text}


def _offers_strings(branches: Any) -> bool:
    """Return whether a branch takes free strings. A copied number could not be told from one."""
    return isinstance(branches, list) and any(
        isinstance(each, dict) and each.get("type") == "string" and not kind_of(each)
        for each in branches
        if not isinstance(each, dict) or each.keys().isdisjoint({"enum", "const", "pattern"})
    )


def _strings(
    value: Any, path: Path, shapes: list[Shape]
) -> Iterator[tuple[Path, str, list[Shape]]]:
    """Yield each string within a value, with the shapes that it may have."""
    if isinstance(value, str):
        yield path, value, shapes
    elif isinstance(value, dict):
        fitting = [shape for shape in shapes if _fits(shape, value)]
        for key, inner in value.items():
            nodes = [member_schemas(shape, key) for shape in fitting]
            yield from _strings(inner, (*path, key), _either(nodes))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            nodes = [item_schemas(shape, index) for shape in shapes if "array" in shape.types()]
            yield from _strings(inner, (*path, index), _either(nodes))


def _either(ways: list[list[Subschema]]) -> list[Shape]:
    unique = dict.fromkeys(map(tuple, ways))
    return [shape for nodes in unique for shape in shapes_of(nodes)] or [Shape()]


def _fits(shape: Shape, members: dict[str, Any]) -> bool:
    """Return whether an object can be of this shape, going by its keys and its listed values."""
    required = {key for keys in shape.values("required") for key in keys}
    if "object" not in shape.types() or not required <= members.keys():
        return False
    return all(
        any(each.types() and (each.listed() is None or each.admits(value)) for each in inner)
        for key, value in members.items()
        for inner in [shapes_of(member_schemas(shape, key))]
    )


def _printed(text: str, shapes: list[Shape], locale: str | None) -> dict[str, Any] | None:
    likely: list[Any] = []
    unlikely: list[Any] = []
    for shape in shapes:
        kinds = [kind for kind in NUMBERS if kind in shape.types()][:1]
        for kind in [name for name in shape.values("format") if name in FORMATS] or kinds:
            found = read(text, kind, locale)
            likely += filter(shape.admits, found.likely)
            unlikely += filter(shape.admits, found.unlikely)
    readings = list(dict.fromkeys(likely + unlikely))
    if not readings:
        return None
    return {"text": text, "readings": readings, "ambiguous": len({*(likely or unlikely)}) > 1}


def _leaf_schema(shape: Shape) -> dict[str, Any]:
    own = _OF_LEAVES | {"type", "enum", "const"}
    parts = ({k: rule for k, rule in part.keywords.items() if k in own} for part in shape.parts)
    return {"allOf": [{"type": ["string", "number", "boolean", "null"]}, *parts]}


def _dictating(value: Any, path: Path, unread: dict[str, Any]) -> Any:
    """Return a schema that only this value meets, except at the pointers that `unread` has."""
    if (pointer := pointer_of(path)) in unread:
        return unread[pointer]
    if not any(other.startswith(f"{pointer}/") for other in unread):
        return {"const": value}
    if isinstance(value, dict):
        members = {key: _dictating(inner, (*path, key), unread) for key, inner in value.items()}
        return {"type": "object", "properties": members, "required": list(members)}
    items = [_dictating(inner, (*path, index), unread) for index, inner in enumerate(value)]
    return {"type": "array", "prefixItems": items, "minItems": len(items)}
