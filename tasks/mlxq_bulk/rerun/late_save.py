"""Finds out if a file is the table before the last, as when it stayed open during a run."""

from typing import NamedTuple

from mlxq_bulk.rerun.written_table import WrittenTable


class Evidence(NamedTuple):
    old: int = 0
    new: int = 0
    """The counts of the file's cells that only the earlier table had, and only the last has."""
    lacks_new_columns: bool = False

    @property
    def is_late(self) -> bool:
        """A few old answers may have been typed on purpose, and a few new ones by chance."""
        return self.old > max(0 if self.lacks_new_columns else 1, 2 * self.new)


def evidence_of(earlier: WrittenTable, last: WrittenTable) -> Evidence:
    """There is none if a whole row or a column shows that the file is the last table."""
    new_columns = set(last.columns) - {*earlier.columns, *earlier.layout.notes}
    whole_row = len(earlier.layout.fields) + 1
    old = new = 0
    for then, now in zip(earlier.saved_rows(), last.saved_rows(), strict=True):
        is_then, is_now = (row.shown and not row.has_other_text for row in (then, now))
        if (is_now and not is_then) or not new_columns.isdisjoint(now.cells):
            return Evidence()
        if is_then and not is_now:  # The last run has dropped or changed this row.
            old += whole_row
        elif then.shown and now.shown:
            since_earlier = earlier.edits(then.cells, then.shown).keys()
            since_last = last.edits(now.cells, now.shown).keys()
            old, new = old + len(since_last - since_earlier), new + len(since_earlier - since_last)
    return Evidence(old, new, bool(new_columns))
