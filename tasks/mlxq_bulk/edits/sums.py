"""Tells a row of sums below a table from a row that a person means as a new item."""

import contextlib
import re
from typing import Any

from mlxq.text import as_text
from mlxq_bulk.edits.saved_table import SavedLine

_LABEL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sums?|summe|somme|gesamt):?", re.IGNORECASE
)
_SUM = re.compile(r"\b(SUM|SUBTOTAL|AVERAGE|COUNTA?)\([^)]*\d+:", re.IGNORECASE)


class Sums:
    def __init__(self, columns: list[str]) -> None:
        self._sums, self._lines = dict.fromkeys(columns, 0.0), 0

    def add(self, line: SavedLine) -> None:
        self._lines += 1
        for name in self._sums:
            self._sums[name] += _amount(line.cells.get(name))

    def are_in(self, line: SavedLine) -> bool:
        """Return whether a line calls itself a total, computes one, or holds only sums."""
        cells = [as_text(cell).strip() for cell in line.cells.values()]
        if any(map(_LABEL.fullmatch, cells)) or any(map(_SUM.search, line.formulas.values())):
            return True
        filled = [name for name in self._sums if as_text(line.cells.get(name)).strip()]
        gaps = [abs(self._sums[name] - _amount(line.cells[name])) for name in filled]
        has_text = not all(_amount(line.cells[name]) for name in filled)
        return self._lines > 1 and not has_text and any(gap < 0.005 for gap in gaps)


def _amount(cell: Any) -> float:
    with contextlib.suppress(ValueError):
        return float(as_text(cell).replace(",", "."))
    return 0
