"""A user's schema: its draft, its parts and its references, all checked before any is used."""

import functools
import json
from collections.abc import Container, Iterator
from typing import Any, NoReturn
from urllib.parse import unquote

import regex
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from mlxq.errors import JobError
from mlxq_worker.engine.schema.dialect import DRAFTS, FORMAT_CHECKER, best_match

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_HOLD_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}


def refuse(message: str) -> NoReturn:
    raise JobError("schema_refused", f"json_schema: {message}") from None


class Node:
    """A schema within the document. There is one node for each."""

    def __init__(self, document: "Document", schema: Any, resolver: Any, place: str) -> None:
        self.place = place
        self.is_false = schema is False
        self.keywords: dict[str, Any] = schema if isinstance(schema, dict) else {}
        if document.ignores_siblings and "$ref" in self.keywords:
            self.keywords = {"$ref": schema["$ref"]}
        self._document = document
        self._schema = schema
        self._resolver = resolver
        self._children: dict[tuple[str | int, ...], Node] = {}

    def get(self, keyword: str, default: Any = None) -> Any:
        return self.keywords.get(keyword, default)

    def child(self, *path: str | int) -> "Node":
        if path not in self._children:
            schema = functools.reduce(lambda outer, key: outer[key], path, self._schema)
            place = self.place + "".join(f"/{key}" for key in path)
            self._children[path] = self._document.node(schema, self._resolver, place)
        return self._children[path]

    def children(self, keyword: str) -> list["Node"]:
        return [self.child(keyword, index) for index in range(len(self.get(keyword, ())))]

    def target(self, keyword: str) -> "Node":
        reference = self.keywords[keyword]
        try:
            found = self._resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            problem = (
                "points at nothing"
                if str(reference).startswith("#")
                else "is outside the schema, and is never fetched; put it in $defs"
            )
            refuse(f"{keyword} at {self.place}: {reference!r:.200} {problem}")
        return self._document.node(found.contents, found.resolver, unquote(reference), True)

    def admits(self, value: Any, without: Container[str] = ()) -> bool:
        schema = self._schema
        if self.keywords:
            schema = {key: rule for key, rule in self.keywords.items() if key not in without}
        errors = self._document.validator.descend(value, schema, resolver=self._resolver)
        return next(errors, None) is None

    def inner(self) -> Iterator["Node"]:
        """Every schema that this one applies."""
        for keyword, value in self.keywords.items():
            if keyword in REFERENCES:
                yield self.target(keyword)
            elif keyword in _HOLD_SCHEMAS:
                yield from (
                    self.children(keyword) if isinstance(value, list) else [self.child(keyword)]
                )
            elif keyword in _HOLD_NAMED_SCHEMAS:
                names = (name for name in value if not isinstance(value[name], list))
                yield from (self.child(keyword, name) for name in names)


class Document:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._draft = draft = _draft_of(schema)
        schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
        self.ignores_siblings = DRAFTS.index(draft) >= 2
        # Without a registry of ours, jsonschema fetches remote references.
        self.validator = draft(schema, format_checker=FORMAT_CHECKER, registry=Registry())
        self._specification = specification_with(draft.META_SCHEMA["$schema"])
        self._nodes: dict[int, Node] = {}
        resolver = Registry().resolver_with_root(self._specification.create_resource(schema))
        self.root = self._nodes[id(schema)] = Node(self, schema, resolver, "#")
        order, seen = [self.root], {self.root}
        for node in order:
            _check_patterns(node)
            for inner in node.inner():
                if inner not in seen:
                    seen.add(inner)
                    order.append(inner)

    def node(self, schema: Any, resolver: Any, place: str, is_target: bool = False) -> Node:
        if isinstance(schema, bool):
            return Node(self, schema, resolver, place)
        if id(schema) not in self._nodes:
            if not is_target and isinstance(schema, dict):
                resolver = resolver.in_subresource(self._specification.create_resource(schema))
            elif problem := _problem(self._draft, schema, place):  # A $ref can point anywhere.
                refuse(problem)
            self._nodes[id(schema)] = Node(self, schema, resolver, place)
        return self._nodes[id(schema)]


@functools.lru_cache(maxsize=32)
def read_document(text: str) -> Document:
    return Document(json.loads(text))


def _draft_of(schema: dict[str, Any]) -> Any:
    """The one that it names, or else the latest under which it is a schema."""
    named = schema.get("$schema", "")
    if not isinstance(named, str):
        refuse("$schema at # must be a string")
    drafts = sorted(DRAFTS, key=lambda draft: _short(draft.META_SCHEMA["$schema"]) != _short(named))
    for draft in drafts:
        if _problem(draft, schema, "#") is None:
            return draft
    refuse(str(_problem(drafts[0], schema, "#")))


def _short(address: str) -> str:
    return address.partition("://")[2].rstrip("#")


def _problem(draft: Any, schema: Any, place: str) -> str | None:
    error = best_match(draft(draft.META_SCHEMA).iter_errors(schema))
    if error is None:
        return None
    place += "".join(f"/{key}" for key in error.absolute_path)
    return f"it is not valid at {place}: {error.message[:300]}"


def _check_patterns(node: Node) -> None:
    for keyword in ("pattern", "patternProperties"):
        found = node.get(keyword, ())
        for pattern in [found] if isinstance(found, str) else found:
            try:
                regex.compile(pattern)
            except regex.error as error:
                refuse(f"{keyword} at {node.place} is not a regular expression: {error}")
