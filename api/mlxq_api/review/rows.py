"""A row as the page gets it. Every value is text there, so that no number loses digits."""

import itertools
from collections.abc import Iterator
from typing import Any

from mlxq.text import as_json, as_text
from mlxq_api.review.ranking import Assessment
from mlxq_bulk.database.view import Entry
from mlxq_bulk.doubts.reasons import rivals_of
from mlxq_bulk.doubts.values import Shape, Slot
from mlxq_bulk.readers.converted import DOCUMENT_COLUMNS

Json = dict[str, Any]

SHORT = 300
"""A list of rows, and the input's other columns, show so many characters of a text."""


def choice(value: Any) -> Json:
    return {"text": as_text(value), "exact": as_json(value)}


def fields_of(entry: Entry, found: Assessment, shape: Shape) -> list[Json]:
    """A list has its own cell, which holds the doubts about the list as a whole, and its items."""
    before = {each.key: each.value for each in shape.values(entry.review.base)}
    fields, items = [], dict[str, list[Json]]()
    for at, value in enumerate(each.of for each in found.signs.values):
        cell = _cell(found, at)
        if found.signs.values[at].is_edited and value.key in before and not entry.review.base.error:
            cell["was"] = as_text(before[value.key])
        if value.item:
            items.setdefault(value.item, []).append(cell)
            continue
        field = _slot(value.slot) | {"cell": cell}
        if value.slot.is_list:
            field["columns"] = list(map(_slot, shape.of_items[value.slot.field.path]))
            field["items"] = [{"id": name, "cells": cells} for name, cells in items.items()]
            items = {}
        fields.append(field)
    return fields


def notes_of(entry: Entry, is_blind: bool) -> Iterator[str]:
    """Yield what a person should know about the row as a whole."""
    answer, review = entry.answer, entry.review
    if answer.error:
        yield f"This row has no answer ({answer.cause}). You can fill in the fields yourself."
    for each in () if is_blind else answer.failed_checks:
        yield f"This check fails: {each['check']}" + f" ({each.get('reason')})" * ("reason" in each)
    if entry.row.file and (skipped := entry.row.cells.get("skipped")):
        yield f"The text leaves this out: {skipped}"
    if answer.truncated:
        yield "The model read only the start of this text."
    if answer.is_cut_off:
        yield "The answer was cut off at its limit of tokens."
    if review.has_lapsed:
        yield "It was approved before its text or the schema changed."
    if review.waiting:
        yield f"{review.waiting} correction(s) wait, as they are for another text or field."


def other_cells(entry: Entry, shown: dict[str, str]) -> list[list[str]]:
    row = entry.row
    left_out = {*shown, *((*DOCUMENT_COLUMNS, "page") if row.file else ())}
    cells = ((name, as_text(cell)) for name, cell in row.seen.items() if name not in left_out)
    return [[name, text[:SHORT]] for name, text in itertools.islice(cells, 100) if text]


def line_of(entry: Entry, found: Assessment) -> Json:
    """Return a row's line in the list."""
    values = (each.of for each in found.signs.values)
    texts = (
        f"{len(e.value)} {e.slot.name}" if e.slot.is_list else as_text(e.value)
        for e in values
        if not e.item
    )
    reasons = [doubt.reason.words for own in found.doubts for doubt in own]
    return {
        "id": entry.lasting,
        "title": entry.row.place,
        "values": " · ".join(filter(None, texts))[:SHORT],
        "status": status_of(entry, found),
        "reasons": ["Failed"] if entry.answer.error else list(dict.fromkeys(reasons)),
    }


def status_of(entry: Entry, found: Assessment) -> str:
    if entry.answer.approved:
        return "approved"
    if found.standing.turn is not None:
        return "sampled"
    is_open = "to_review" in found.standing.statuses or entry.answer.failed_checks
    return "to_review" if is_open or not found.standing.statuses else "accepted"


def _slot(slot: Slot) -> Json:
    return {
        "name": slot.name,
        "title": ".".join(slot.inner) or slot.name,
        "path": slot.field.path,
        "inner": slot.inner,
        "kind": slot.kind and slot.kind.__name__,
        "labels": list(map(choice, slot.labels)),
        "description": slot.description,
    }


def _cell(found: Assessment, at: int) -> Json:
    """A row of a sample is shown with nothing that would hint at its score."""
    signs, doubts, standing = found.signs.values[at], found.doubts[at], found.standing
    is_blind = standing.turn is not None
    status = standing.statuses[at] if standing.statuses and not is_blind else "to_review"
    is_open = status == "to_review" and not is_blind
    cited = ([each["column"], each["start"], each["end"]] for each in signs.citations)
    return {
        **({} if signs.of.slot.is_list else choice(signs.of.value)),
        "status": "edited" if signs.is_edited else status,
        "spans": list(cited),
        "confidence": None if is_blind else signs.confidence,
        "risk": found.risks[at] if is_open else None,
        "doubts": [{"reason": each.reason.words, "detail": each.detail} for each in doubts],
        "rivals": list(map(choice, rivals_of(signs, found.signs, bool(doubts)) if is_open else ())),
        "lines": [
            {"span": [column, *span], "text": found.signs.texts[column][slice(*span)][:SHORT]}
            for column, span in (signs.uncovered if is_open else ())
        ],
    }
