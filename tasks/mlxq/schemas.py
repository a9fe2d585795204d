"""A JSON Schema from a pydantic class."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema


class _Strictly(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> Any:
        """Some versions of pydantic describe a Decimal as a number or any string at all."""
        described = super().decimal_schema(schema)
        return described["anyOf"][0] if "anyOf" in described else described


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_Strictly)
