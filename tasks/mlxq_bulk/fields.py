"""Works out which columns a schema's answers fill in a table."""

import contextlib
import datetime
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mlxq.result import pointer_of
from mlxq.schemas import list_of, plain_schema, root_resolver

_OPEN = ("anyOf", "oneOf", "allOf", "if", "$ref", "patternProperties", "additionalProperties")
_KINDS = {"string": str, "integer": int, "number": float, "boolean": bool}


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    kind: type | None
    """The type of the field's values, or None if they can have several."""
    item_kind: type | None = None

    @property
    def name(self) -> str:
        return ".".join(self.path) if self.path else "output"

    @functools.cached_property
    def _pointer(self) -> str:
        return f"{pointer_of(self.path)}/"

    def value(self, output: Any) -> Any:
        """Return the field's value in an answer, with a date as a date."""
        output = value_at(output, self.path)
        if self.kind is datetime.date and isinstance(output, str):
            with contextlib.suppress(ValueError):
                return datetime.date.fromisoformat(output)
        return output

    def confidence(self, confidences: dict[str, float]) -> float | None:
        """Return the lowest confidence among the field's leaves, or that of a null parent."""
        return min(
            (share for leaf, share in confidences.items() if self.covers(leaf)), default=None
        )

    def covers(self, leaf: str) -> bool:
        """Return whether the leaf at a JSON Pointer is in the field, or stands for all of it."""
        return self._pointer.startswith(f"{leaf}/") or leaf.startswith(self._pointer)


def value_at(whole: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        whole = whole.get(key) if isinstance(whole, dict) else None
    return whole


def with_value(whole: Any, path: tuple[str, ...], value: Any) -> Any:
    """Return a copy of a JSON value with another at a path, and with whatever leads there."""
    if not path:
        return value
    members = whole if isinstance(whole, dict) else {}
    return members | {path[0]: with_value(members.get(path[0]), path[1:], value)}


def fields_of(schema: dict[str, Any] | None, exploded: Field | None = None) -> list[Field]:
    """In place of the list `exploded`, there are the fields of one of its items."""
    if schema is None:
        return [Field((), str)]
    return list(_fields(schema, root_resolver(schema), (), (), exploded))


def _fields(
    node: Any, resolver: Any, path: tuple[str, ...], within: tuple[int, ...], exploded: Field | None
) -> Iterator[Field]:
    """Yield a field for each key of an object with fixed keys, or one for any other value."""
    node = plain_schema(node, resolver)
    if exploded and path == exploded.path:
        node = plain_schema(node.get("items"), resolver)
    keys = node.get("properties")
    if (
        keys
        and isinstance(keys, dict)
        and node.get("type", "object") in ("object", ["object", "null"], ["null", "object"])
        and id(keys) not in within
        and len(path) < 4
        and all(node.get(keyword, False) is False for keyword in _OPEN)
        and all(isinstance(key, str) and key in keys for key in list_of(node.get("required")))
    ):
        for key, inner in keys.items():
            yield from _fields(inner, resolver, (*path, key), (*within, id(keys)), exploded)
        return
    kind = _kind(node)
    item = plain_schema(node.get("items"), resolver) if kind is list else node
    yield Field(path, kind, _kind(item) if kind is list else None)


def _kind(node: dict[str, Any]) -> type | None:
    values = [node["const"]] if "const" in node else list_of(node.get("enum"))
    kinds: set[type | None] = {type(value) for value in values if value is not None}
    named = node.get("type")
    for name in [] if kinds else list_of(named) or [named]:
        if name != "null":
            kinds.add(list if name == "array" else _KINDS.get(str(name)))
    if kinds == {str} and node.get("format") == "date":
        return datetime.date
    return kinds.pop() if len(kinds) == 1 else None
