"""Works out which columns a schema's answers fill in a table."""

import contextlib
import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mlxq.result import pointer_of
from mlxq.schemas import resolve, root_resolver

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

    def value(self, output: Any) -> Any:
        for key in self.path:
            output = output.get(key) if isinstance(output, dict) else None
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
        pointer = f"{pointer_of(self.path)}/"
        return pointer.startswith(f"{leaf}/") or leaf.startswith(pointer)


def fields_of(schema: dict[str, Any] | None) -> list[Field]:
    return (
        [Field((), str)] if schema is None else list(_fields(schema, root_resolver(schema), (), ()))
    )


def _fields(
    node: Any, resolver: Any, path: tuple[str, ...], within: tuple[int, ...]
) -> Iterator[Field]:
    """Yield a field for each key of an object with fixed keys, or one for any other value."""
    node = _plain(node, resolver)
    keys = node.get("properties")
    if (
        keys
        and isinstance(keys, dict)
        and node.get("type", "object") in ("object", ["object", "null"], ["null", "object"])
        and id(keys) not in within
        and len(path) < 4
        and all(node.get(keyword, False) is False for keyword in _OPEN)
        and all(isinstance(key, str) and key in keys for key in _listed(node.get("required")))
    ):
        for key, inner in keys.items():
            yield from _fields(inner, resolver, (*path, key), (*within, id(keys)))
        return
    kind = _kind(node)
    item = _plain(node.get("items"), resolver) if kind is list else node
    yield Field(path, kind, _kind(item) if kind is list else None)


def _plain(node: Any, resolver: Any) -> dict[str, Any]:
    """Return a subschema with its references followed, and without the choice of null."""
    for _ in range(16):
        if not isinstance(node, dict):
            break
        name = next((k for k in ("$ref", "allOf", "anyOf", "oneOf") if k in node), None)
        if name is None or "properties" in node:
            return node
        target = resolve(resolver, node[name]) if name == "$ref" else None
        ways = [target.contents] if target else _listed(node[name])
        ways = [way for way in ways if way != {"type": "null"}]
        if len(ways) != 1 or not isinstance(ways[0], dict):
            return node
        node = {**{k: v for k, v in node.items() if k != name}, **ways[0]}
    return {}


def _kind(node: dict[str, Any]) -> type | None:
    values = [node["const"]] if "const" in node else _listed(node.get("enum"))
    kinds: set[type | None] = {type(value) for value in values if value is not None}
    named = node.get("type")
    for name in [] if kinds else _listed(named) or [named]:
        if name != "null":
            kinds.add(list if name == "array" else _KINDS.get(str(name)))
    if kinds == {str} and node.get("format") == "date":
        return datetime.date
    return kinds.pop() if len(kinds) == 1 else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
