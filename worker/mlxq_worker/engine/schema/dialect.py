"""jsonschema, with three changes that hold for the whole process."""

import importlib
import sys
from fractions import Fraction
from typing import Any

import regex

# This one builds its parsers for seconds as it is imported, and serves only two rare formats.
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

# Python's `re` lacks parts of the standard's patterns, such as \p{L} and (?<name>).
for _module in ("_keywords", "_legacy_keywords", "_utils"):
    setattr(importlib.import_module(f"jsonschema.{_module}"), "re", regex)  # noqa: B010


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Any:
    """jsonschema divides floats, and so finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError("it is not a multiple")


for _draft in DRAFTS:
    _draft.VALIDATORS["multipleOf"] = _multiple_of
