"""Imports jsonschema, and makes a few changes to it that hold for the whole process."""

import importlib
import sys
from fractions import Fraction
from typing import Any

from mlxq_worker.engine.grammar.schema import ecmascript
from mlxq_worker.engine.grammar.schema.formats import FORMATS

# Importing this module takes seconds, and it serves only two rare formats.
_IRI_PARSER = "rfc3987_syntax"
sys.modules.setdefault(_IRI_PARSER, None)  # type: ignore[arg-type]
import jsonschema  # noqa: E402

del sys.modules[_IRI_PARSER]

DRAFTS: list[Any] = [
    getattr(jsonschema, f"Draft{name}Validator") for name in ("202012", "201909", "7", "6", "4")
]
FORMAT_CHECKER = DRAFTS[0].FORMAT_CHECKER
best_match = jsonschema.exceptions.best_match


def _is_iri(rule: str) -> Any:
    def check(value: Any) -> bool:
        parser = importlib.import_module(_IRI_PARSER)
        return not isinstance(value, str) or bool(parser.is_valid_syntax(rule, value))

    return check


FORMAT_CHECKER.checks("iri")(_is_iri("iri"))
FORMAT_CHECKER.checks("iri-reference")(_is_iri("iri_reference"))

for _name in ("time-local", "date-time-local"):
    FORMAT_CHECKER.checks(_name)(
        lambda value, name=_name: (
            not isinstance(value, str) or ecmascript.search(FORMATS[name], value)
        )
    )
FORMAT_CHECKER.checks("regex", ValueError)(
    lambda value: not isinstance(value, str) or ecmascript.compile(value)
)

# jsonschema matches patterns with Python's `re.search`, where the standard says ECMAScript.
for _module in ("_keywords", "_legacy_keywords", "_utils"):
    setattr(importlib.import_module(f"jsonschema.{_module}"), "re", ecmascript)  # noqa: B010


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Any:
    """Check `multipleOf` exactly.

    jsonschema divides floats, so 19.99 is no multiple of 0.01 to it.
    """
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError("it is not a multiple")


def _bound(inclusive: str, exclusive: str, sign: int) -> dict[str, Any]:
    """Return the checks of a bound.

    In draft 4 and OpenAPI 3.0 the exclusive keyword is a boolean.
    """

    def check(is_exclusive: bool) -> Any:
        def keyword(validator: Any, bound: Any, value: Any, schema: Any) -> Any:
            if validator.is_type(value, "number") and not isinstance(bound, bool):
                is_strict = is_exclusive or schema.get(exclusive) is True
                if sign * value < sign * bound or (is_strict and value == bound):
                    yield jsonschema.ValidationError("it is out of bounds")

        return keyword

    return {inclusive: check(False), exclusive: check(True)}


_LATEST, _SEVENTH = dict(DRAFTS[0].VALIDATORS), dict(DRAFTS[2].VALIDATORS)


def _items(validator: Any, items: Any, value: Any, schema: Any) -> Any:
    return (_SEVENTH if isinstance(items, list) else _LATEST)["items"](
        validator, items, value, schema
    )


def _additional_items(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    if isinstance(schema.get("items"), list):
        yield from _SEVENTH["additionalItems"](validator, rule, value, schema)


# Real schemas mix the forms of several drafts, so each form is read under any draft.
DRAFTS[0].VALIDATORS["items"] = _items
for _draft in DRAFTS:
    _draft.VALIDATORS.update(
        _bound("minimum", "exclusiveMinimum", 1) | _bound("maximum", "exclusiveMaximum", -1),
        multipleOf=_multiple_of,
        additionalItems=_additional_items,
        dependencies=_SEVENTH["dependencies"],
    )
