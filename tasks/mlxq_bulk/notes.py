"""The cells of the columns that a person has added to a table."""

from typing import Any

from mlxq.text import as_text

Notes = dict[str, dict[str, Any]]
"""The cells by their row's item, which is `None` as text if the row has no item."""


def notes_by_row(notes: Notes, items: Any) -> Notes:
    """Move the notes of any item that has no row now, given the exploded list, to the first row."""
    count = len(items) if isinstance(items, list) else int(bool(items))
    rows = [str(number) for number in range(1, count + 1)] or ["None"]
    found: Notes = {}
    for item, cells in notes.items():
        own = found.setdefault(item if item in rows else rows[0], {})
        for name, cell in cells.items():
            is_taken = own.get(name, cell) != cell
            own[name] = f"{as_text(own[name])}; {as_text(cell)}" if is_taken else cell
    return found
