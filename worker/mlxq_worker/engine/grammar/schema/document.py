"""A user's schema. Its draft, its subschemas and its references are checked before any is used."""

import functools
import json
from collections.abc import Container, Iterator
from typing import Any, NoReturn
from urllib.parse import unquote

from referencing import Registry
from referencing.jsonschema import specification_with

from mlxq.errors import JobError
from mlxq.schemas import resolve, root_resolver
from mlxq_worker.engine.grammar.schema import ecmascript
from mlxq_worker.engine.grammar.schema.dialect import DRAFTS, FORMAT_CHECKER, best_match

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_HOLD_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_RULES = {*DRAFTS[0].VALIDATORS, *_HOLD_SCHEMAS, "minContains", "maxContains"}
_OLD_FORMS: dict[str, Any] = {"items": list, "exclusiveMinimum": bool, "exclusiveMaximum": bool}


class SchemaRefused(JobError):
    def __init__(self, reason: str) -> None:
        super().__init__("schema_refused", f"json_schema: {reason}", "json_schema")
        self.reason = reason


def refuse(reason: str) -> NoReturn:
    raise SchemaRefused(reason) from None


class Subschema:
    """One subschema of the document. Each has exactly one node."""

    def __init__(self, document: "Document", schema: Any, resolver: Any, place: str) -> None:
        self.place = place
        self.is_false = schema is False
        self.keywords: dict[str, Any] = schema if isinstance(schema, dict) else {}
        if document.ignores_siblings and "$ref" in self.keywords:
            self.keywords = {"$ref": schema["$ref"]}
        self._document = document
        self._schema = schema
        self._resolver = resolver
        self._children: dict[tuple[str | int, ...], Subschema] = {}

    def get(self, keyword: str, default: Any = None) -> Any:
        return self.keywords.get(keyword, default)

    def child(self, *path: str | int) -> "Subschema":
        if path not in self._children:
            schema = functools.reduce(lambda outer, key: outer[key], path, self._schema)
            place = self.place + "".join(f"/{key}" for key in path)
            self._children[path] = self._document.node(schema, self._resolver, place)
        return self._children[path]

    def children(self, keyword: str) -> list["Subschema"]:
        return [self.child(keyword, index) for index in range(len(self.get(keyword, ())))]

    def target(self, keyword: str) -> "Subschema":
        reference = self.keywords[keyword]
        if not (found := resolve(self._resolver, reference)):
            problem = "is outside the schema, and is never fetched; put it in $defs"
            problem = "points at nothing" if str(reference).startswith("#") else problem
            refuse(f"{keyword} at {self.place}: {reference!r:.200} {problem}")
        return self._document.node(found.contents, found.resolver, unquote(reference), True)

    def admits(self, value: Any, without: Container[str] = ()) -> bool:
        schema = self._schema
        if self.keywords:
            schema = {key: rule for key, rule in self.keywords.items() if key not in without}
        errors = self._document.validator.descend(value, schema, resolver=self._resolver)
        return next(errors, None) is None

    def inner(self) -> Iterator["Subschema"]:
        """Yield every subschema that this one applies."""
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
        draft = _draft_of(schema)
        _check(schema, "#")
        schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
        self.ignores_siblings = DRAFTS.index(draft) >= 2
        # Without a registry of ours, jsonschema fetches remote references.
        self.validator = draft(schema, format_checker=FORMAT_CHECKER, registry=Registry())
        self._specification = specification_with(draft.META_SCHEMA["$schema"])
        self._nodes: dict[int, Subschema] = {}
        resolver = root_resolver(schema, self._specification)
        self.root = self._nodes[id(schema)] = Subschema(self, schema, resolver, "#")
        order, seen = [self.root], {self.root}
        for node in order:
            _check_patterns(node)
            for inner in node.inner():
                if inner not in seen:
                    seen.add(inner)
                    order.append(inner)

    def node(self, schema: Any, resolver: Any, place: str, is_target: bool = False) -> Subschema:
        if isinstance(schema, bool):
            return Subschema(self, schema, resolver, place)
        if id(schema) not in self._nodes:
            _check(schema, place)
            if not is_target:
                resolver = resolver.in_subresource(self._specification.create_resource(schema))
            self._nodes[id(schema)] = Subschema(self, schema, resolver, place)
        return self._nodes[id(schema)]


@functools.lru_cache(maxsize=32)
def read_document(text: str) -> Document:
    return Document(json.loads(text, object_hook=_without_pointer_id))


def _without_pointer_id(node: dict[str, Any]) -> dict[str, Any]:
    """Drop an `$id` that is only a pointer.

    Some generators write it, and it would change the base URI.
    """
    if str(node.get("$id")).startswith("#/"):
        del node["$id"]
    return node


def _draft_of(schema: dict[str, Any]) -> Any:
    """Return the validator of the draft that the schema names, or else of the latest draft."""
    if not isinstance(named := schema.get("$schema", ""), str):
        refuse("$schema at # must be a string")
    return next((d for d in DRAFTS if _short(d.META_SCHEMA["$schema"]) == _short(named)), DRAFTS[0])


def _short(address: str) -> str:
    return address.partition("://")[2].rstrip("#")


def _check(schema: Any, place: str) -> None:
    """Refuse a subschema whose own keywords are valid in no draft. Annotations are not checked."""

    def blank(inner: Any) -> Any:
        return {} if isinstance(inner, dict) else inner

    own = dict(schema) if isinstance(schema, dict) else schema
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if keyword not in _RULES or isinstance(value, _OLD_FORMS.get(keyword, ())):
            del own[keyword]
        elif keyword in _HOLD_SCHEMAS:
            own[keyword] = list(map(blank, value)) if isinstance(value, list) else blank(value)
        elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            own[keyword] = {name: blank(inner) for name, inner in value.items()}
    if problem := _problem(json.dumps(own)):
        refuse(f"it is not valid at {place}{problem}")


@functools.lru_cache(maxsize=1024)
def _problem(text: str) -> str | None:
    error = best_match(DRAFTS[0](DRAFTS[0].META_SCHEMA).iter_errors(json.loads(text)))
    return error and "".join(f"/{key}" for key in error.absolute_path) + f": {error.message[:300]}"


def _check_patterns(node: Subschema) -> None:
    for keyword in ("pattern", "patternProperties"):
        found = node.get(keyword, ())
        for pattern in [found] if isinstance(found, str) else found:
            try:
                ecmascript.compile(pattern)
            except ValueError as error:
                refuse(f"{keyword} at {node.place} is not a regular expression: {error}")
