"""Turns rows with known answers into chat turns, which all of a run's jobs share as a prefix."""

import itertools
from decimal import Decimal
from pathlib import Path as File
from typing import Any

from mlxq.bulk.fields import fields_of
from mlxq.bulk.inputs import open_source
from mlxq.bulk.rows import ReadOptions, Row, as_json, as_text, folded, unpacked
from mlxq.bulk.template import ColumnError, columns_of, fill
from mlxq.errors import SetupError
from mlxq.job import Job
from mlxq.result import Path, leaves_of, pointer_of, with_leaves
from mlxq.schemas import Subschemas, listed_values, named_types
from mlxq.values.citations import citations_of
from mlxq.values.printed import kind_of, read

MAX_EXAMPLES = 200

_WHOLE_ANSWER = ("output", "answer", "gold")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_ABSENT = object()


def read_examples(path: str | File, template: str, job: Job) -> list[dict[str, str]]:
    """Return a user's and an assistant's message for each row that has an answer."""
    if job.raw:
        raise SetupError("--examples needs the chat template, so it cannot go with raw")
    turns, answers = [], _Answers(job)
    with open_source(path, ReadOptions(columns=columns_of(template))) as source:
        rows = list(itertools.islice(source.rows(), MAX_EXAMPLES + 1))
    if len(rows) > MAX_EXAMPLES:
        raise SetupError(f"--examples: {path} has more than the limit of {MAX_EXAMPLES} rows")
    for row in rows:
        try:
            cells = _cells_of(row)
            prompt = fill(template, cells | row.shown)
            if prompt and (answer := answers.text(cells, prompt)):
                turns += [
                    {"role": "user", "content": prompt},
                    {"role": "assistant", "content": answer},
                ]
        except ColumnError as error:
            raise SetupError(f"--examples: {path}, {row.place}: {error}") from None
    if not turns:
        names = ", ".join(each.name for each in fields_of(job.json_schema))
        raise SetupError(f"--examples: {path} has no answers. Give it the columns {names}")
    return turns


def _cells_of(row: Row) -> dict[str, Any]:
    """Return a row's cells. A line of an earlier output has them under `input`."""
    if row.problem:
        raise ColumnError(row.problem)
    is_output = isinstance(row.cells.get("input"), dict) and "output" in row.cells
    return {**row.cells["input"], "output": row.cells["output"]} if is_output else row.cells


class _Answers:
    """Spells a known answer as the model will have to: with the schema's order and its types."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._fields = fields_of(job.json_schema)
        self._subschemas = Subschemas(job.json_schema or {})

    def text(self, cells: dict[str, Any], prompt: str) -> str | None:
        given = self._given({folded(name): value for name, value in cells.items()})
        if _is_blank(given) and not (isinstance(given, dict) and self._says_nothing(cells)):
            return None
        if self._job.json_schema is None:
            return as_text(given)
        answer = self._conformed(given, ())
        if self._job.as_printed:  # Otherwise the examples would teach the model to convert.
            citations = citations_of(answer, prompt, self._job.locale)
            printed = {
                pointer: citation.quote if (citation := citations[pointer]) else as_text(value)
                for path, value in leaves_of(answer)
                if value is not None and self._kind(path)
                for pointer in [pointer_of(path)]
            }
            answer = with_leaves(answer, printed)
        return as_json(answer)

    def _says_nothing(self, cells: dict[str, Any]) -> bool:
        """Return whether a row holds an answer of nulls, unlike one that nobody has filled in."""
        return any(isinstance(cells.get(name), dict) for name in _WHOLE_ANSWER)

    def _given(self, cells: dict[str, Any]) -> Any:
        names = {folded(each.name) for each in self._fields if each.path}
        for name in _WHOLE_ANSWER:
            if name in cells and name not in names:
                return cells[name]
        given: dict[str, Any] = {}
        for each in self._fields if names else ():
            inner = given
            for key in each.path[:-1]:
                inner = inner.setdefault(key, {})
            name = folded(each.name)
            inner[each.path[-1]] = cells.get(f"{name}_extracted", cells.get(name))
        return given

    def _conformed(self, value: Any, path: Path, is_required: bool = True) -> Any:
        nodes = self._subschemas.at(path)
        types, listed = named_types(nodes), listed_values(nodes)
        name = ".".join(map(str, path)) or "the answer"
        if path and _is_blank(value):
            if "null" in types:
                return None
            if "array" in types or not is_required or (value == "" and not self._kind(path)):
                return [] if "array" in types else value if is_required else _ABSENT
            raise ColumnError(f"{name} is missing or empty, and the schema needs a value")
        if isinstance(value, str) and "string" not in types and types & {"array", "object"}:
            value = unpacked(value, is_list="array" in types)
        if isinstance(value, dict):
            return self._members(value, path, nodes)
        if isinstance(value, list):
            return [self._conformed(item, (*path, index)) for index, item in enumerate(value)]
        readings = self._readings(value, path, types, listed)
        if len(readings) != 1:
            cause = "is ambiguous: give --locale" if readings else "does not fit the schema"
            raise ColumnError(f"{name} is {as_text(value)!r:.100}, which {cause}")
        return readings[0]

    def _members(
        self, given: dict[str, Any], path: Path, nodes: list[dict[str, Any]]
    ) -> dict[str, Any]:
        described = [node for node in nodes if isinstance(node.get("properties"), dict)]
        # Among the branches of a union, the keys that were given have to do.
        keys = list(described[0]["properties"]) if len(described) == 1 else list(given)
        required = described[0].get("required", ()) if len(described) == 1 else keys
        values = {folded(key): value for key, value in given.items()}
        members = {
            key: self._conformed(values.get(folded(key)), (*path, key), key in required)
            for key in keys
        }
        return {key: value for key, value in members.items() if value is not _ABSENT}

    def _readings(self, value: Any, path: Path, types: set[str], listed: list[Any]) -> list[Any]:
        text = as_text(value).strip()
        if alike := [each for each in listed if folded(as_text(each)) == folded(text)]:
            return alike[:1]
        if kind := self._kind(path):
            is_typed = isinstance(value, int | float | Decimal)
            return read(text, kind, "en_US" if is_typed else self._job.locale).likely
        if "boolean" in types and folded(text) in _TRUTHS:
            return [_TRUTHS[folded(text)]]
        if listed or (types and "string" not in types):
            return []
        return [text if types else value]

    def _kind(self, path: Path) -> str | None:
        return next(filter(None, map(kind_of, self._subschemas.at(path))), None)


def _is_blank(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_blank, value.values()))
    return not as_text(value).strip()
