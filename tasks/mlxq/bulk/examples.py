"""Turns rows with known answers into chat turns, which all of a run's jobs share as a prefix."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path as File
from typing import Any, NamedTuple

from mlxq.bulk.cells import CellReader, is_blank, unguarded
from mlxq.bulk.explode import item_number, lists_of
from mlxq.bulk.fields import fields_of
from mlxq.bulk.inputs import open_source
from mlxq.bulk.rows import ReadOptions, Row, as_json, as_text, folded
from mlxq.bulk.source import Source
from mlxq.bulk.template import ColumnError, columns_of, fill
from mlxq.errors import SetupError
from mlxq.job import Job
from mlxq.result import leaves_of, pointer_of, with_leaves
from mlxq.values.citations import citations_of

MAX_EXAMPLES = 200

_WHOLE_ANSWER = ("output", "answer", "gold")


class _Row(NamedTuple):
    place: str
    prompt: str
    cells: dict[str, Any]
    """They have folded names."""
    item: int | None
    is_edited: bool


def read_examples(path: str | File, template: str, job: Job) -> list[dict[str, str]]:
    """Return a user's and an assistant's message for each row that has an answer."""
    if job.raw:
        raise SetupError("--examples needs the chat template, so it cannot go with raw")
    turns, answers = [], _Answers(job)
    with open_source(path, ReadOptions(columns=columns_of(template))) as source:
        read = functools.partial(_read, source, template, answers.has_a_list)
        try:
            examples = _grouped(read())
            if len(examples) > MAX_EXAMPLES:  # Of a large output, the corrected rows are used.
                edited = {row.prompt for row in read() if row.is_edited}
                chosen = (r for r in read() if r.is_edited or (r.item and r.prompt in edited))
                examples = _grouped(chosen) or examples
        except ColumnError as error:
            raise SetupError(f"--examples: {path}, {error}") from None
    if len(examples) > MAX_EXAMPLES:
        raise SetupError(
            f"--examples: {path} has more than the limit of {MAX_EXAMPLES} rows. If it is an "
            "output that you have corrected, --update marks those rows, which alone are then used"
        )
    for rows in examples:
        prompt = rows[0].prompt
        try:
            if prompt and (answer := answers.text([each.cells for each in rows], prompt)):
                turns += [
                    {"role": "user", "content": prompt},
                    {"role": "assistant", "content": answer},
                ]
        except ColumnError as error:
            raise SetupError(f"--examples: {path}, {rows[0].place}: {error}") from None
    if not turns:
        names = ", ".join(each.name for each in fields_of(job.json_schema))
        raise SetupError(f"--examples: {path} has no answers. Give it the columns {names}")
    return turns


def _read(source: Source, template: str, has_a_list: bool) -> Iterator[_Row]:
    prompt = ""
    for row in source.rows():
        try:
            cells = _cells_of(row)
            own = fill(template, cells | row.shown)
        except ColumnError as error:
            raise ColumnError(f"{row.place}: {error}") from None
        cells = {folded(name): value for name, value in cells.items()}
        item = item_number(cells) if has_a_list else None
        prompt = own or (prompt if item and item > 1 else "")  # Only a first item has a long text.
        yield _Row(row.place, prompt, cells, item, not is_blank(cells.get("edited")))


def _grouped(rows: Iterable[_Row]) -> list[list[_Row]]:
    """Return the rows of each example, which has one for each item if it was exploded.

    Reading stops at the first example past the limit.
    """
    examples: dict[str, dict[int | None, _Row]] = {}
    for row in rows:
        examples.setdefault(row.prompt if row.item else row.place, {}).setdefault(row.item, row)
        if len(examples) > MAX_EXAMPLES:
            break
    return [sorted(items.values(), key=lambda row: row.item or 0) for items in examples.values()]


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
        self.has_a_list = any(each.kind is list for each in self._fields)

    def text(self, rows: list[dict[str, Any]], prompt: str) -> str | None:
        given = self._given(cells := rows[0] | lists_of(rows, self._fields))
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
        has_fields = not all(is_blank(cells.get(name)) for name in names)
        for name in _WHOLE_ANSWER:
            if has_fields and not _is_json(cells.get(name)):
                continue  # It is a column of the input.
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


def _is_json(cell: Any) -> bool:
    return as_text(cell).lstrip().startswith(("{", "["))
