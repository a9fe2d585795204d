"""Turns rows with known answers into chat turns, which all of a run's jobs share as a prefix."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from mlxq.errors import SetupError
from mlxq.job import Job
from mlxq.result import leaves_of, pointer_of, with_leaves
from mlxq.text import as_json, as_text, folded
from mlxq.values.citations import citations_of
from mlxq.values.copies.reading import has_printed_amounts
from mlxq_bulk.cells import CellReader, is_blank
from mlxq_bulk.fields import fields_of
from mlxq_bulk.readers.answer_rows import AnswerRow, answer_rows, lists_of, seen_by_a_person
from mlxq_bulk.readers.opening import Input, name_of, open_source
from mlxq_bulk.rows import ReadOptions
from mlxq_bulk.template import ColumnError, columns_of, fill

MAX_EXAMPLES = 200

_WHOLE_ANSWER = ("output", "answer", "gold")


def read_examples(given: Input, template: str, job: Job) -> list[dict[str, str]]:
    """Return a user's and an assistant's message for each row that has an answer."""
    if job.raw:
        raise SetupError("--examples needs the chat template, so it cannot go with raw")
    turns, answers, fields = [], _Answers(job), fields_of(job.json_schema)
    path = name_of(given)
    with open_source(given, ReadOptions(columns=columns_of(template))) as source:

        def read() -> Iterator[tuple[str, AnswerRow]]:
            for row in seen_by_a_person(
                answer_rows(source.rows(), fields, template), template, path
            ):
                try:
                    yield fill(template, row.given | row.row.shown), row
                except ColumnError as error:
                    raise SetupError(f"{row.row.place}: {error}") from None

        try:
            (first, again) = itertools.tee(read())
            examples = _grouped(first)
            if len(examples) > MAX_EXAMPLES:  # Of a large output, the corrected rows are used.
                kept = [(prompt, row) for prompt, row in again if row.is_edited or row.item]
                edited = {prompt for prompt, row in kept if row.is_edited}
                chosen = ((p, row) for p, row in kept if row.is_edited or p in edited)
                examples = _grouped(chosen) or examples
        except SetupError as error:
            where = "" if str(error).startswith(path) else f"{path}, "
            raise SetupError(f"--examples: {where}{error}") from None
    if len(examples) > MAX_EXAMPLES:
        raise SetupError(
            f"--examples: {path} has more than the limit of {MAX_EXAMPLES} rows. If it is an "
            "output that you have corrected, --update marks those rows, which alone are then used"
        )
    for prompt, rows in examples:
        try:
            if prompt and (answer := answers.text(rows, prompt)):
                turns += [
                    {"role": "user", "content": prompt},
                    {"role": "assistant", "content": answer},
                ]
        except ColumnError as error:
            raise SetupError(f"--examples: {path}, {rows[0].row.place}: {error}") from None
    if not turns:
        names = ", ".join(each.name for each in fields)
        raise SetupError(f"--examples: {path} has no answers. Give it the columns {names}")
    return turns


def as_copied(answer: Any, prompt: str, job: Job, reader: CellReader) -> Any:
    """Return an answer with its dates and amounts as the prompt prints them, if a job copies those.

    Otherwise it would teach the model to convert.
    """
    citations = citations_of(answer, prompt, job.locale) if job.reads_as_printed else {}
    printed: dict[str, Any] = {}
    for path, value in leaves_of(answer):
        at = citations.get(pointer := pointer_of(path))
        # A number is in quotes only where the model will be free to put it in quotes.
        if at and (isinstance(value, str) or has_printed_amounts(at.quote)) and reader.kind(path):
            printed[pointer] = at.quote
    return with_leaves(answer, printed)


def _grouped(rows: Iterable[tuple[str, AnswerRow]]) -> list[tuple[str, list[AnswerRow]]]:
    """Return each example's prompt and its rows, of which an exploded table has one for each item.

    Reading stops at the first example past the limit.
    """
    examples: dict[tuple[str, str], dict[int, AnswerRow]] = {}
    for prompt, row in rows:
        items = examples.setdefault((prompt, "" if row.item else row.row.place), {})
        items.setdefault(row.item or 0, row)
        if len(examples) > MAX_EXAMPLES:
            break
    return [(key[0], [items[at] for at in sorted(items)]) for key, items in examples.items()]


class _Answers:
    """Spells a known answer as the model will have to: with the schema's order and its types."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._fields = fields_of(job.json_schema)
        self._reader = CellReader(job.json_schema, job.locale, is_strict=False)

    def text(self, rows: list[AnswerRow], prompt: str) -> str | None:
        given = self._given(cells := rows[0].cells | lists_of(rows, self._fields))
        if is_blank(given) and not (isinstance(given, dict) and self._says_nothing(cells)):
            return None
        if self._job.json_schema is None:
            return as_text(given)
        return as_json(as_copied(self._reader.value(given, ()), prompt, self._job, self._reader))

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
            inner[each.path[-1]] = cells.get(folded(each.name))
        return given


def _is_json(cell: Any) -> bool:
    return as_text(cell).lstrip().startswith(("{", "["))
