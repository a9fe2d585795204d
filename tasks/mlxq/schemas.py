"""JSON Schemas: making one from a pydantic class, and following its references."""

import math
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012


class _SchemaGenerator(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> Any:
        """Describe a Decimal as a number.

        Some versions of pydantic also admit any string at all.
        """
        described = super().decimal_schema(schema)
        return described["anyOf"][0] if "anyOf" in described else described

    def datetime_schema(self, schema: Any) -> Any:
        """Give a `NaiveDatetime` a format with no zone, since `date-time` demands one."""
        is_naive = schema.get("tz_constraint") == "naive"
        return super().datetime_schema(schema) | ({"format": "date-time-local"} if is_naive else {})

    def default_schema(self, schema: Any) -> Any:
        """Drop an infinite default, which JSON cannot hold."""
        described = super().default_schema(schema)
        if isinstance(default := described.get("default"), float) and not math.isfinite(default):
            del described["default"]
        return described


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_SchemaGenerator)


def root_resolver(schema: Any, specification: Specification[Any] = DRAFT202012) -> Any:
    """Return what resolves the references within a schema. It never fetches anything."""
    return Registry().resolver_with_root(specification.create_resource(schema))


def resolve(resolver: Any, reference: Any) -> Any:
    """Return the `contents` and the `resolver` that a reference leads to, or None."""
    try:
        return resolver.lookup(reference)
    except (Unresolvable, ValueError, TypeError, AttributeError):
        return None
