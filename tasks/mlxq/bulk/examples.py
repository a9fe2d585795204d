"""Turns rows with known answers into chat turns, which all of a run's jobs share as a prefix."""

import itertools
from pathlib import Path as File
from typing import Any

from mlxq.bulk.cells import CellReader, is_blank, unguarded
from mlxq.bulk.fields import fields_of
from mlxq.bulk.inputs import open_source
from mlxq.bulk.rows import ReadOptions, Row, as_json, as_text, folded
from mlxq.bulk.template import ColumnError, columns_of, fill
from mlxq.errors import SetupError
from mlxq.job import Job
from mlxq.result import leaves_of, pointer_of, with_leaves
from mlxq.values.citations import citations_of

MAX_EXAMPLES = 200

_WHOLE_ANSWER = ("output", "answer", "gold")


def read_examples(path: str | File, template: str, job: Job) -> list[dict[str, str]]:
    """Return a user's and an assistant's message for each row that has an answer."""
    if job.raw:
        raise SetupError("--examples needs the chat template, so it cannot go with raw")
    turns, answers = [], _Answers(job)
    with open_source(path, ReadOptions(columns=columns_of(template))) as source:
        rows = list(itertools.islice(source.rows(), MAX_EXAMPLES + 1))
        if len(rows) > MAX_EXAMPLES:  # Of a large output, the corrected rows are the examples.
            edited = (row for row in source.rows() if as_text(row.cells.get("edited")).strip())
            rows = list(itertools.islice(edited, MAX_EXAMPLES + 1)) or rows
    if len(rows) > MAX_EXAMPLES:
        raise SetupError(
            f"--examples: {path} has more than the limit of {MAX_EXAMPLES} rows. If it is an "
            "output that you have corrected, --update marks those rows, which alone are then used"
        )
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
    if is_output:
        return {**row.cells["input"], "output": row.cells["output"]}
    return {name: unguarded(value) for name, value in row.cells.items()}


class _Answers:
    """Spells a known answer as the model will have to: with the schema's order and its types."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._fields = fields_of(job.json_schema)
        self._reader = CellReader(job)

    def text(self, cells: dict[str, Any], prompt: str) -> str | None:
        given = self._given({folded(name): value for name, value in cells.items()})
        if is_blank(given) and not (isinstance(given, dict) and self._says_nothing(cells)):
            return None
        if self._job.json_schema is None:
            return as_text(given)
        answer = self._reader.value(given, ())
        if self._job.as_printed:  # Otherwise the examples would teach the model to convert.
            citations = citations_of(answer, prompt, self._job.locale)
            printed = {
                pointer: citation.quote if (citation := citations[pointer]) else as_text(value)
                for path, value in leaves_of(answer)
                if value is not None and self._reader.kind(path)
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
