"""Keeps what a person has changed in an output workbook or CSV as corrections."""

import json
import logging
from typing import Any

from mlxq.bulk.cells import CellReader, is_blank, unguarded
from mlxq.bulk.extraction import ExtractionPlan
from mlxq.bulk.rerun.corrections import Correction, Corrections, with_value
from mlxq.bulk.rerun.shown_rows import Shown
from mlxq.bulk.rerun.written_table import SavedRow, WrittenTable, value_at
from mlxq.bulk.rows import as_json, as_text
from mlxq.bulk.run_folder import RunFolder
from mlxq.bulk.template import ColumnError
from mlxq.errors import SetupError
from mlxq.result import Path

log = logging.getLogger(__name__)


class EditedTable:
    def __init__(self, folder: RunFolder, plan: ExtractionPlan, kept: Corrections) -> None:
        self._target, self._kept = folder.target, kept
        self._reader = CellReader(plan.job)
        self._written = WrittenTable(folder, folder.shown_lines, plan, kept)
        self.is_outdated = False
        """Whether the file is the table before the last, as when it was open during a run."""
        self._put_back = 0
        if folder.earlier_lines.exists():
            earlier = WrittenTable(folder, folder.earlier_lines, plan, kept)
            old, new = _old_and_new(earlier, self._written)
            # A few old answers may have been typed on purpose, and a few new ones by chance.
            if old > max(1, 2 * new):
                self._written, self.is_outdated = earlier, True
            else:
                self._put_back = old
        self._placed = kept.placed(cells for cells, _ in self._written.lines())
        self._edits: dict[int, dict[Path, Any]] = {}
        self._misfits: list[str] = []
        self._notices: set[str] = set()

    def save_corrections(self) -> None:
        """Raises `SetupError`, and saves nothing, if an edit cannot be kept."""
        written = self._written
        if self.is_outdated:
            log.warning(
                "%s has the answers from before the last run, so it was probably open meanwhile. "
                "Only what you changed in it counts. Close it, and open it again.",
                self._target,
            )
        elif self._put_back:
            message = (
                "%s: %d cell(s) are corrected to the answer that they had before the last run."
            )
            log.warning(message, self._target, self._put_back)
        for row in written.saved_rows():
            self._check_columns(row)
            if row.shown:
                self._take_edits(row, row.shown)
            else:
                self._leave_out(row)
            if row.rows.has_other_text:
                self._notice(row, "the input's own cells are not corrected here, but in the input")
        if self._misfits:
            message = "%d corrected cell(s) are kept as they were typed. The first is in %s"
            log.warning(message, len(self._misfits), self._misfits[0])
        if former := written.former_fields():
            message = "%s: the schema no longer has %s, so any new edit there is not kept."
            log.warning(message, self._target, ", ".join(former))
        self._kept.save()

    def _check_columns(self, row: SavedRow) -> None:
        for name, cell in row.cells.items():
            if not is_blank(cell) and self._written.is_misnamed(name):
                raise SetupError(
                    f"{self._target}: mlxq needs the name of your column {name!r}; rename it"
                )

    def _leave_out(self, row: SavedRow) -> None:
        """A row that was not written is passed over if it has no text, as a row of sums has not."""
        written = self._written
        if all(is_blank(row.cells.get(name)) for name in written.in_prompt):
            if not all(is_blank(row.cells.get(name)) for name in written.fields):
                self._notice(row, "it is none of this run's rows, and is not kept")
            return
        advice = "A row is added or changed in the input; undo that here, or move the row elsewhere"
        if written.explode and written.item not in row.cells:
            advice = f"Items are told apart by the column {written.item!r}; put it back"
        elif written.explode:
            advice += ". To add an item, then run without --explode, and edit its list"
        raise SetupError(f"{self._target}, {row.place}, is none of this run's rows. {advice}")

    def _take_edits(self, row: SavedRow, shown: Shown) -> None:
        correction = self._placed.get(shown.place) or Correction(input={})
        if correction.values and shown.place not in self._edits:
            # An earlier reading of this table may have found edits that have since been undone.
            before = self._written.corrections.get(shown.place) or Correction(input={})
            correction.values, correction.cells = before.values, before.cells
        edits = self._written.edits(row.cells, shown)
        for path, cell in edits.items():
            self._set(correction, row, shown, path, self._typed(row, cell, path))
        notes = {
            name: json.loads(as_json(unguarded(value)))
            for name, value in row.cells.items()
            if not is_blank(value) and self._written.is_added(name)
        }
        correction.notes = {
            item: each
            for item, each in (correction.notes | {str(shown.item): notes}).items()
            if each
        }
        if correction.values or correction.notes:
            self._edits.setdefault(shown.place, {})
            if shown.place not in self._placed:
                self._kept.rows.append(self._placed.setdefault(shown.place, correction))
            correction.input, correction.twin = shown.cells, row.rows.twins_before(shown)
        if (edits or notes) and row.rows.was_tied(shown):
            self._notice(row, "it could be any of several rows with one text; check its edits")

    def _set(
        self, correction: Correction, row: SavedRow, shown: Shown, path: Path, value: Any
    ) -> None:
        if self._edits.setdefault(shown.place, {}).setdefault(path, value) != value:
            raise SetupError(
                f"{self._target}, {row.place}: another item of this row has another correction of "
                f"{'.'.join(map(str, path))}, which they share; make them agree"
            )
        whole = self._written.explode.path if self._written.explode else None
        if whole is None or path[: len(whole)] != whole:
            correction.set(path, value, path)
        else:
            items = dict(correction.values).get(whole, value_at(shown.output, whole))
            correction.set(whole, with_value(items, path[len(whole) :], value), path)

    def _typed(self, row: SavedRow, cell: Any, path: Path) -> Any:
        if not as_text(cell).strip():
            return None
        try:
            return self._reader.value(cell, path)
        except ColumnError as error:
            self._misfits.append(f"{row.place}, where {error}")
            return as_text(cell)

    def _notice(self, row: SavedRow, message: str) -> None:
        if message not in self._notices:
            self._notices.add(message)
            log.warning("%s, %s: %s.", self._target, row.place, message)


def _old_and_new(earlier: WrittenTable, last: WrittenTable) -> tuple[int, int]:
    """Count the file's cells that only the earlier table had, and those that only the last has.

    Both are 0 if a whole row or a column shows that the file is the last table.
    """
    old = new = 0
    for then, now in zip(earlier.saved_rows(), last.saved_rows(), strict=True):
        if any(earlier.is_misnamed(name) and not last.is_misnamed(name) for name in now.cells):
            return 0, 0
        if then.shown and now.shown:
            since_earlier = earlier.edits(then.cells, then.shown).keys()
            since_last = last.edits(now.cells, now.shown).keys()
            old, new = old + len(since_last - since_earlier), new + len(since_earlier - since_last)
        elif now.shown:
            return 0, 0
        elif then.shown:  # The last run has dropped this row.
            old += len(earlier.fields) + 1
    return old, new
