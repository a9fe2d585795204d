"""Turns the corrections of a run of version 1 into decisions."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from mlxq.text import as_json, as_text, folded
from mlxq_bulk.answer import Answer
from mlxq_bulk.cells import APPROVALS
from mlxq_bulk.database.exports import APPROVED, Layout
from mlxq_bulk.database.inputs import add_row
from mlxq_bulk.database.view import View
from mlxq_bulk.decisions import Approval, Decision, Path
from mlxq_bulk.notes import Note
from mlxq_bulk.rows import FileFacts, Row, digest
from mlxq_bulk.template import prompt_cells

OF_ITEMS = "approved_item"
"""The name that a column `approved` gets if its table has a row for each item."""


class Correction(BaseModel):
    input: dict[str, Any]
    twin: int = 0
    """How many rows with the very same cells come before this one."""
    shares_prompt: bool = False
    values: list[tuple[Path, Any]] = []
    notes: dict[str, dict[str, Any]] = {}
    """The cells of a person's own columns, by their item's number or by "None"."""


class OldCorrections(BaseModel):
    rows: list[Correction] = []
    table: str | None = None
    written: list[Correction] = []
    """The digest of the last table whose edits were read, and the corrections that it showed."""


def rows_of(corrections: list[Correction], view: View, has_files: bool) -> dict[int, Correction]:
    """Return each correction by the row that version 1 showed it on, or that it waits for.

    That is the row with the same cells or, failing that, the likest one with the same prompt.
    """
    db, template = view.db, view.plan.template
    waiting = {(digest(each.input), each.twin): each for each in corrections}
    prompts = {
        digest(texts) for each in corrections if any(texts := prompt_cells(template, each.input))
    }
    wanted, twins, found = {key for key, _ in waiting}, Counter[bytes](), {}
    alike = defaultdict[bytes, dict[int, dict[str, Any]]](dict)
    for record in view.records() if corrections else ():
        if not isinstance(cells := _loaded(record.cells), dict):
            continue
        if (key := digest(cells)) in wanted:
            twins[key] += 1
        if correction := waiting.pop((key, twins[key] - 1), None):
            found[record.id] = correction
        elif (prompt := digest(prompt_cells(template, cells))) in prompts:
            alike[prompt][record.id] = cells
    for correction in waiting.values():
        given, rows = correction.input, alike[digest(prompt_cells(template, correction.input))]
        fit = {
            row_id: sum(cells.get(name) == cell for name, cell in given.items())
            for row_id, cells in rows.items()
            if not correction.shares_prompt or all(cells.get(n, c) == c for n, c in given.items())
        }
        if fit:
            del rows[row_id := max(fit, key=fit.__getitem__)]
        else:
            row_id = add_row(db, old_row(as_json(given), has_files), correction.twin + 1)
        found[row_id] = correction
    return found


def old_row(text: str, has_files: bool, shown: dict[str, str] | None = None) -> Row:
    """Return a row of which only the cells are known."""
    if not isinstance(cells := _loaded(text), dict):
        return Row("", text, {"line": text}, "it is not an object")
    if has_files and "file" in cells:
        return Row(
            cells["file"], text, cells, pages=(), file=FileFacts.of("", [cells.get("text", "")])
        )
    return Row("", text, cells, shown=shown or {}, is_verbatim=True)


def _loaded(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def store(
    view: View,
    row_id: int,
    correction: Correction,
    before: Correction | None,
    layout: Layout,
    export: int | None = None,
) -> None:
    """Store what a correction has that an earlier state of it has not."""
    entry, before = view.of(row_id), before or Correction(input={})
    assert entry
    about = entry.review.base if entry.stored else Answer()
    shown = view.seen(row_id, about)
    values = dict(before.values)
    changed = [(path, value) for path, value in correction.values if values.get(path, ...) != value]
    view.decide(row_id, shown, [Decision("correct", path, value=v) for path, v in changed], export)
    entry = view.of(row_id)
    ids = entry.review.item_ids(layout.exploded) if entry and layout.exploded is not None else []
    view.decide(row_id, shown, list(_notes(correction, before, ids, layout)), export)


def _notes(
    now: Correction, before: Correction, ids: list[str], layout: Layout
) -> Iterator[Decision]:
    cells, earlier = (
        {(i, n): c for i, own in each.notes.items() for n, c in own.items()}
        for each in (now, before)
    )
    for number, name in earlier | cells:
        if (cell := cells.get((number, name))) == earlier.get((number, name)):
            continue
        if folded(name) == APPROVED and layout.exploded is not None:
            name = OF_ITEMS
        elif folded(name) == APPROVED:
            mark = as_text(cell).strip() or None
            yield Decision(
                "approve",
                value=Approval(mark, APPROVALS.get(folded(mark or ""), False), layout.roots),
            )
            continue
        at = int(number) - 1 if number.isdecimal() else 0
        item = None if not number.isdecimal() else ids[at] if at < len(ids) else number
        yield Decision(
            "note", (name,), item, value=None if cell is None else Note.of(cell, number=at)
        )
