"""Reads the argument of `--schema`, which is a file, a pydantic class or a short form."""

import os
import pkgutil
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mlxq.errors import SetupError
from mlxq.files import read_json
from mlxq.schemas import schema_of
from mlxq_bulk.stray_marks import check_choices, check_name, check_type

SchemaArgument = str | Path | dict[str, Any] | type[BaseModel]

MAX_NESTING = 20

_TYPES: dict[str, dict[str, Any]] = {
    **{name: {"type": "string"} for name in ("str", "string", "text")},
    **{name: {"type": "integer"} for name in ("int", "integer")},
    **{name: {"type": "number"} for name in ("float", "number")},
    **{name: {"type": "boolean"} for name in ("bool", "boolean")},
    "date": {"type": "string", "format": "date"},
    "list": {"type": "array", "items": {"type": "string"}},
}
_CLASS = re.compile(r"(?P<module>[\w.]+|[^:,]+\.py):(?P<name>[A-Z_]\w*)")
_FILE = re.compile(r"[^:,]*(/[^:,]*|\.(json|ya?ml|txt|py))", re.IGNORECASE)


def read_schema(given: SchemaArgument) -> dict[str, Any] | type[BaseModel]:
    if isinstance(given, dict | type):
        return given
    if isinstance(given, Path) or _FILE.fullmatch(given) or os.path.isfile(given):  # noqa: PTH113
        schema = read_json(Path(given))
        if not isinstance(schema, dict):
            raise SetupError(f"{given} must hold a JSON Schema, which is an object")
        return schema
    if (match := _CLASS.fullmatch(given)) and match["name"].lower() not in _TYPES:
        return _from_class(match["module"], match["name"])
    if given.lstrip().startswith("{"):
        raise SetupError("--schema takes the name of a file: save the JSON Schema in one")
    return _from_short_form(given)


def _from_class(module: str, name: str) -> type[BaseModel]:
    sys.path.append(str(Path.cwd()))
    try:
        if module.endswith(".py"):
            namespace = runpy.run_path(module)
        else:
            namespace = vars(pkgutil.resolve_name(module))
        found = namespace.get(name)
        if isinstance(found, type) and issubclass(found, BaseModel):
            found.model_rebuild(_types_namespace=namespace)
            schema_of(found)  # A class that JSON Schema cannot describe raises here.
            return found
    except Exception as error:  # This runs the user's own code, which may raise anything.
        raise SetupError(f"--schema: cannot load {module}:{name}: {error!r}") from None
    raise SetupError(f"--schema: {module} has no pydantic class named {name}")


def _split(text: str, marks: str) -> list[str]:
    """Split a text at those marks that are not between braces."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "{") - (character == "}")
        if not 0 <= depth <= MAX_NESTING:
            break
        if character in marks and not depth:
            parts.append("")
        else:
            parts[-1] += character
    if depth:
        raise SetupError(f"--schema: its braces must pair up, and nest at most {MAX_NESTING} deep")
    return parts


def _from_short_form(text: str) -> dict[str, Any]:
    properties: dict[str, Any] = {}
    for field in filter(str.strip, _split(text, ",\n")):
        field, is_optional = field.strip().removesuffix("?"), field.strip().endswith("?")
        name, _, kind = (part.strip() for part in field.partition(":"))
        name, is_optional = name.removesuffix("?"), is_optional or name.endswith("?")
        if "{" in name:
            raise SetupError(f"--schema: an object needs a name and a colon, unlike {field!r}")
        if not name or name in properties:
            raise SetupError(f"--schema: each field needs a name of its own, unlike {field!r}")
        check_name(name)
        ways = [way for way in _split(kind, "|") if way.strip() not in ("None", "null")]
        is_optional |= len(ways) < len(_split(kind, "|"))
        rule = _rule(name, "|".join(ways).strip() or "str")
        properties[name] = {"anyOf": [rule, {"type": "null"}]} if is_optional else rule
    if not properties:
        raise SetupError("--schema is empty, or has empty braces")
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _rule(name: str, kind: str) -> dict[str, Any]:
    if kind.endswith("[]"):
        return {"type": "array", "items": _rule(name, kind[:-2].strip())}
    if re.fullmatch(r"\{.*\}", kind, re.DOTALL) and len(_split(kind, "|")) == 1:
        return _from_short_form(kind[1:-1])
    if "|" in kind and "{" not in kind:
        choices = list(dict.fromkeys(filter(None, map(str.strip, kind.split("|")))))
        check_choices(name, choices)
        return {"enum": choices}
    if kind.lower() not in _TYPES:
        check_type(name, kind)
        raise SetupError(
            f"--schema: {name} has the unknown type {kind!r}. The types are str, int, float, bool, "
            "date, choices such as a|b and objects such as {a, b:int}, with [] after one for a "
            "list, and ? if it may be null"
        )
    return _TYPES[kind.lower()]
