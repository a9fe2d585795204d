"""The cells of the columns that a person has added to a table."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from mlxq.text import as_text
from mlxq_bulk.cell_types import tagged, untagged
from mlxq_bulk.decisions import Decision


class Note(NamedTuple):
    value: Any = None
    """It is a cell's value with the name of its type, if JSON lacks that type."""
    format: str | None = None
    formula: list[Any] | None = None
    """The formula, with its references as formulas.py stores them."""
    computed_from: str | None = None
    """The digest of the answer beside which a spreadsheet computed the formula's `value`."""
    number: int = 0
    """The index that its item then had."""

    @classmethod
    def of(cls, cell: Any, **more: Any) -> "Note":
        is_plain = cell is None or isinstance(cell, str | int)
        return cls(cell if is_plain else tagged(cell) or as_text(cell), **more)

    @property
    def cell(self) -> Any:
        return untagged(self.value) if isinstance(self.value, list) else self.value


Placed = dict[str, list[Decision]]
"""The notes that stand in one row of a table, by their column."""


def place_notes(notes: Iterable[Decision], ids: list[str]) -> list[Placed]:
    """Return the notes of each item's row or, without items, of the one row.

    A note whose item is gone stays at that item's number if it can, and else goes in the first row.
    """
    rows: list[Placed] = [{} for _ in ids or [""]]
    places = {name: at for at, name in enumerate(ids)}
    for each in notes:
        at = places.get(each.item or "", Note(*each.value).number)
        rows[at if at < len(rows) else 0].setdefault(each.path[0], []).append(each)
    return rows


def joined(notes: list[Decision]) -> Note:
    """Return the one cell that shows these notes."""
    every = sorted((Note(*each.value) for each in notes), key=lambda note: note.number)
    texts = dict.fromkeys(as_text(note.cell) for note in every if not note.formula)
    if len(texts) > 1:
        return Note("; ".join(texts))
    first = next((note for note in every if not note.formula), every[0] if every else Note())
    # The values that several items' formulas have are not the whole row's.
    return first._replace(value=None) if first.formula and len(every) > 1 else first
