"""Reads the answers in a table's rows, for `--gold` and `--examples`. It may be a run's output."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from mlxq.errors import SetupError
from mlxq.text import as_text, folded
from mlxq_bulk.cells import APPROVALS, is_blank, unguarded
from mlxq_bulk.fields import Field
from mlxq_bulk.rows import REPEATED, Row
from mlxq_bulk.template import prompt_cells

log = logging.getLogger("mlxq.bulk")

_ENDINGS = ("source", "confidence")


@dataclass(frozen=True)
class AnswerRow:
    row: Row
    given: dict[str, Any]
    """The cells by their own names, from which the prompt is filled."""
    cells: dict[str, Any]
    """The cells by their folded names, with each field's answer under the field's name."""
    item: int | None
    """Which item the row holds, if its table was exploded."""
    is_edited: bool

    @property
    def is_output(self) -> bool:
        names = set(map(folded, self.row.cells))
        return "error" in names and not names.isdisjoint(("approved", "output"))

    @property
    def is_approved(self) -> bool:
        """Whether it is a row of a run's output, and a person has approved it."""
        marks = (cell for name, cell in self.row.cells.items() if folded(name) == "approved")
        return APPROVALS.get(folded(as_text(next(marks, ""))), False) and self.is_output


def answer_rows(rows: Iterable[Row], fields: list[Field], template: str) -> Iterator[AnswerRow]:
    """Raises a `SetupError` that names a row which cannot be read."""
    last = None
    for row in rows:
        if row.problem:
            raise SetupError(f"{row.place}: {row.problem}")
        found = _read(row, fields)
        has_text = any(text.strip() for text in prompt_cells(template, found.given))
        if (found.item or 0) > 1 and not has_text:
            found = _after(last, found)
        yield (last := found)


def seen_by_a_person(rows: Iterable[AnswerRow], template: str, name: str) -> Iterator[AnswerRow]:
    """Of an output that has approved rows, yield those and the corrected ones. Otherwise yield all.

    Its other rows hold only what the model said, which is no known answer.
    """

    def whole(row: AnswerRow) -> tuple[str, ...]:
        file = as_text(row.cells.get("file"))
        return (file,) if file else tuple(prompt_cells(template, row.given))

    rest = iter(rows)
    first = list(itertools.islice(rest, 1))
    if not (first and first[0].is_output):
        yield from itertools.chain(first, rest)
        return
    every = [*first, *rest]
    if not any(row.is_approved for row in every):
        log.warning(
            "%s is a run's output with no approved row, so mlxq takes you to have checked all of "
            "it. If you have checked only some rows, approve those, and they alone count.",
            name,
        )
        yield from every
        return
    with_items = {whole(row) for row in every if row.item and (row.is_approved or row.is_edited)}
    for row in every:
        if row.is_approved or row.is_edited or (row.item and whole(row) in with_items):
            yield row


def lists_of(rows: list[AnswerRow], fields: list[Field]) -> dict[str, list[Any]]:
    """Return the list that these rows hold an item each of, by its folded name."""
    first, names = rows[0].cells, [folded(each.name) for each in fields if each.kind is list]
    lists: dict[str, list[Any]] = {}
    for name in names:
        own = [column for column in first if column.startswith(f"{name}.")]
        marks = {f"{column}_{ending}" for column in own for ending in _ENDINGS}
        if keys := [column for column in own if column not in marks]:
            lists[name] = [{k[len(name) + 1 :]: row.cells.get(k) for k in keys} for row in rows]
    if rows[0].item and not lists:  # The items are plain values, so only their list is not JSON.
        for name in [each for each in names if not as_text(first.get(each)).startswith("[")][:1]:
            lists[name] = [row.cells.get(name) for row in rows]
    filled = {name: [i for i in items if not is_blank(i)] for name, items in lists.items()}
    return {name: items for name, items in filled.items() if items}


def _read(row: Row, fields: list[Field]) -> AnswerRow:
    given = {name: unguarded(value) for name, value in row.cells.items()}
    if isinstance(inner := given.get("input"), dict):  # It is a line of JSONL output.
        given |= {name: value for name, value in inner.items() if name != "output"}
    cells = {folded(name): value for name, value in given.items()}
    # An output has the input's columns, the fields, `item`, `error`, and then the other marks.
    error, item, edited = ([None, *_named(n, cells)][-1] for n in ("error", "item", "edited"))
    number = as_text(cells.get(item or ""))
    has_list = any(each.kind is list for each in fields)
    is_item = bool(error and has_list and re.fullmatch("[0-9]{1,9}", number))
    is_edited = not is_blank(cells.get(edited or ""))
    front = list(itertools.takewhile(lambda name: name != error, cells))
    front = front[:-1] if is_item and front[-1:] == [item] and item != "item" else front
    for name in (folded(each.name) for each in fields):
        if columns := [each for each in _named(name, cells) if each in front]:
            cells[name] = cells[columns[-1]]
    return AnswerRow(row, given, cells, int(number) if is_item else None, is_edited)


def _named(name: str, cells: dict[str, Any]) -> list[str]:
    """Return the columns that wanted a name, in the order in which a table got them."""
    return sorted((c for c in cells if re.fullmatch(f"{re.escape(name)}(_extracted)*", c)), key=len)


def _after(last: AnswerRow | None, row: AnswerRow) -> AnswerRow:
    """Give an item the long cells of the one before it, since only a first item's row has them."""
    if not is_blank(row.cells.get("file")):
        return row
    if not (last and last.item and last.item + 1 == row.item):
        cause = "it has no text, and does not follow the item before it"
        raise SetupError(f"{row.row.place}: {cause}; --update puts the table in order again")
    long = {name: cell for name, cell in last.given.items() if len(as_text(cell)) > REPEATED}
    return replace(row, given=row.given | long)
