"""Stands in for the settings of a run of version 1, which stored only their digests."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq_bulk.database.answers import digest_of
from mlxq_bulk.migration.folder import OldFolder
from mlxq_bulk.settings import RunSettings

_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_ROWS = 10_000


def inferred_settings(output: Path) -> RunSettings:
    """Return settings under which its answers can be exported. No job may run under them."""
    old = OldFolder(output)
    digests, layout = old.state.settings, old.state.layout
    if "command" in digests or not (first := next(old.lines(), None)):
        raise SetupError(f"{output} has no answers of `mlxq extract`")
    cells = json.loads(first.input)
    columns = [f"{{{name}}}" for name in cells] if isinstance(cells, dict) else ["{line}"]
    prompts = (
        each
        for each in (*columns, *map(str.lower, columns))
        if digest_of(each) == digests["prompt"]
    )
    job = {"json_schema": inferred_schema(old), "confidence": "confidence" in digests}
    job["cite"] = (
        any(name.endswith("_source") and name != "not_in_source" for name in layout.marks)
        if layout
        else False
    )
    job["confidence"] = job["confidence"] and job["json_schema"] is not None
    job["cite"] = job["cite"] and job["json_schema"] is not None
    explode = ".".join(layout.exploded) if layout and layout.exploded else None
    return RunSettings(prompt=next(prompts, " ".join(columns)), job=job, explode=explode)


def inferred_schema(old: OldFolder) -> dict[str, Any] | None:
    """Return a schema that has the types of the run's answers."""
    if old.state.settings.get("schema") == digest_of(None):
        return None
    outputs = [
        json.loads(line.answer).get("output")
        for line, _ in zip(old.lines(), range(_ROWS), strict=False)
    ]
    layout = old.state.layout
    whole = (
        {path for path in layout.fields.values() if path != layout.exploded} if layout else set()
    )
    return _schema(outputs, (), whole)


def _schema(
    values: Iterable[Any], path: tuple[str, ...], whole: set[tuple[str, ...]]
) -> dict[str, Any]:
    """The paths in `whole` had one column each, though they may hold objects."""
    values = [each for each in values if each is not None]
    types = {_TYPES.get(type(each), "string") for each in values}
    types = {"number"} if types == {"integer"} or types == {"integer", "number"} else types
    schema: dict[str, Any] = {"type": [*sorted(types), "null"]} if len(types) == 1 else {}
    if types == {"string"} and all(re.fullmatch(r"\d{4}-\d\d-\d\d", each) for each in values):
        schema["format"] = "date"
    elif types == {"array"}:
        schema["items"] = _schema((item for each in values for item in each), path, whole - {path})
    elif types <= {"object"} and path not in whole:
        keys = [each[len(path)] for each in sorted(whole) if each[: len(path)] == path]
        keys = list(dict.fromkeys([*(key for each in values for key in each), *keys]))
        inner = {
            key: _schema((each.get(key) for each in values), (*path, key), whole) for key in keys
        }
        schema |= {"properties": inner} if inner else {}
    return schema
