"""Tells a row of sums below a table from a row that a person means as a new item."""

import contextlib
from typing import Any

from mlxq.text import as_text
from mlxq_bulk.edits.saved_table import SavedLine


class Sums:
    def __init__(self, columns: list[str]) -> None:
        self._sums, self._lines = dict.fromkeys(columns, 0.0), 0

    def add(self, line: SavedLine) -> None:
        self._lines += 1
        for name in self._sums:
            self._sums[name] += _amount(line.cells.get(name))

    def are_in(self, line: SavedLine) -> bool:
        """Return whether one of a line's fields is a formula, or the sum of its column so far."""
        sums = self._sums.items() if self._lines > 1 else ()
        has_sum = any(each and abs(each - _amount(line.cells.get(n))) < 0.005 for n, each in sums)
        return has_sum or any(name in line.formulas for name in self._sums)


def _amount(cell: Any) -> float:
    with contextlib.suppress(ValueError):
        return float(as_text(cell).replace(",", "."))
    return 0
