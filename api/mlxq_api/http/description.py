"""Describes the routes' bodies for `/docs`. FastAPI cannot, since each route reads its own."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from mlxq.job import PRIVATE_FIELDS
from mlxq.openai_format.parameters import Body

Json = dict[str, Any]

_REFERENCES = "#/components/schemas/{model}"
_IDEMPOTENCY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For a day, a repeat of the request with the same key starts nothing new.",
    "schema": {"type": "string"},
}


def takes(model: type[BaseModel], media_type: str = "application/json", **example: Any) -> Json:
    """Return the `openapi_extra` of a POST whose body this model describes."""
    schema = model.model_json_schema(ref_template=_REFERENCES)
    schema.pop("description", None)
    own = {name: rule for name, rule in schema["properties"].items() if name not in PRIVATE_FIELDS}
    if issubclass(model, Body):
        of_job = model.job_type.model_json_schema(ref_template=_REFERENCES)["properties"]
        fields = {name: name for name in sorted(model.passed_on)} | model.renamed
        own |= {name: of_job[field] | {"title": name} for name, field in fields.items()}
        own |= {
            name: {"description": "It is accepted, and has no effect."}
            for name in sorted(model.hints)
        }
    content = {"schema": schema | {"properties": own}, **({"example": example} if example else {})}
    body = {"required": True, "content": {media_type: content}}
    return {"requestBody": body, "parameters": [_IDEMPOTENCY]}


def describe(api: FastAPI) -> None:
    """Move each body's definitions to where its references point. Call it after the last route."""
    document = api.openapi()  # FastAPI keeps this very dict.
    shared = document.setdefault("components", {}).setdefault("schemas", {})
    for name in ("HTTPValidationError", "ValidationError"):
        shared.pop(name, None)
    error = {"description": 'An error, as {"error": {"message", "type", "param", "code"}}.'}
    for operation in (each for path in document["paths"].values() for each in path.values()):
        operation["responses"].pop("422", None)
        operation["responses"]["default"] = error
        for content in operation.get("requestBody", {}).get("content", {}).values():
            shared |= content["schema"].pop("$defs", {})
