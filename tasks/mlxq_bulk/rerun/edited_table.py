"""Keeps what a person has changed in an output workbook or CSV as corrections."""

import json
import logging
from typing import Any

from mlxq.errors import SetupError
from mlxq.result import Path, pointer_of
from mlxq.text import as_json, as_text
from mlxq_bulk.cells import CellReader, is_blank, unguarded
from mlxq_bulk.notes import notes_by_row
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.rerun.corrections import Correction, Corrections, value_at
from mlxq_bulk.rerun.late_save import Evidence, evidence_of
from mlxq_bulk.rerun.shown_rows import SavedRow, Shown
from mlxq_bulk.rerun.written_table import WrittenTable
from mlxq_bulk.run_folder import RunFolder
from mlxq_bulk.template import ColumnError

log = logging.getLogger("mlxq.bulk")


class EditedTable:
    def __init__(self, folder: RunFolder, plan: ExtractionPlan, kept: Corrections) -> None:
        self._folder, self._kept, state = folder, kept, folder.state
        self._reader = CellReader(plan.job)
        self._written = WrittenTable(folder, folder.shown_lines, state.layout, plan, kept)
        self._ours, self.evidence = set(self._written.columns), Evidence()
        if folder.earlier_lines.exists():
            earlier = WrittenTable(folder, folder.earlier_lines, state.earlier_layout, plan, kept)
            self._ours |= set(earlier.columns) - self._written.layout.notes.keys()
            self.evidence = evidence_of(earlier, self._written)
            self._written = earlier if self.evidence.is_late else self._written
        self._placed = kept.placed(self._written.input_rows())
        self._edits: dict[tuple[int, Path], Any] = {}
        self._unedited: dict[tuple[int, Path], Shown] = {}
        """The cells that have a correction, and are again as they were written."""
        self._misfits: list[str] = []
        self._notices: set[str] = set()

    def save_corrections(self) -> None:
        """Raises `SetupError`, and saves nothing, if an edit cannot be kept."""
        target, written = self._folder.target, self._written
        if self.evidence.is_late:
            log.warning(
                "%s has the answers from before the last run, as if it was open meanwhile, so only "
                "its other edits count. Close it, and open it again. If you want those answers, "
                "delete %s before you put them back.",
                *(target, self._folder.earlier_lines),
            )
        elif old := self.evidence.old:
            log.warning("%s: %d cell(s) are corrected to their earlier answers.", target, old)
        for row in written.saved_rows():
            if row.shown:
                self._take_edits(row, row.shown)
            else:
                self._leave_out(row)
        for (place, path), shown in self._unedited.items():
            if (place, path) not in self._edits:
                root, before = written.root_of(path), written.corrections.get(place)
                self._placed[place].undo(root, path, shown.output, before)
        if self._misfits:
            message = "%d corrected cell(s) are kept as they were typed. The first is in %s"
            log.warning(message, len(self._misfits), self._misfits[0])
        self._kept.pin(self._placed, written.input_rows())
        self._kept.save()

    def _leave_out(self, row: SavedRow) -> None:
        """A row that was not written is passed over if it has no text, as a row of sums has not."""
        layout, in_prompt = self._written.layout, self._written.in_prompt
        if all(is_blank(row.cells.get(name)) for name in in_prompt):
            if not all(is_blank(row.cells.get(name)) for name in layout.fields):
                self._notice(row, "it is none of this run's rows, and is not kept")
            return
        advice = "A row is added or changed in the input; undo that here, or move the row elsewhere"
        if layout.item and layout.item not in row.cells:
            advice = f"Items are told apart by the column {layout.item!r}; put it back"
        elif layout.item:
            advice += ". To add an item, then run without --explode, and edit its list"
        target = self._folder.target
        raise SetupError(f"{target}, {row.place}, is none of this run's rows. {advice}")

    def _take_edits(self, row: SavedRow, shown: Shown) -> None:
        written = self._written
        correction = self._placed.get(shown.place) or Correction(input=shown.cells)
        edits = written.edits(row.cells, shown)
        for name, path in written.paths(row.cells, shown).items():
            if path in edits:
                value = self._value(row, shown, path, edits[path])
                correction.set(written.root_of(path), path, value, shown.output)
                if name in written.former_fields:
                    self._notice(row, f"the schema has no {name} now, so its corrections wait")
            elif pointer_of(path) in correction.cells:
                self._unedited[shown.place, path] = shown
        notes = {
            written.layout.notes.get(name, name): json.loads(as_json(unguarded(value)))
            for name, value in row.cells.items()
            if name not in self._ours and not is_blank(value)
        }
        whole = written.layout.exploded
        items = None if whole is None else value_at(shown.output, whole)
        by_row = notes_by_row(correction.notes, items) | {str(shown.item): notes}
        correction.notes = {item: each for item, each in by_row.items() if each}
        if (correction.values or correction.notes) and shown.place not in self._placed:
            self._kept.rows.append(self._placed.setdefault(shown.place, correction))
        if (edits or notes) and row.is_tied:
            self._notice(row, "it could be any of several rows; check where its edits have gone")
        if row.has_other_text:
            self._notice(row, "the input's own cells are not corrected here, but in the input")

    def _value(self, row: SavedRow, shown: Shown, path: Path, cell: Any) -> Any:
        try:
            value = self._reader.value(cell, path) if as_text(cell).strip() else None
        except ColumnError as error:
            self._misfits.append(f"{row.place}, where {error}")
            value = as_text(cell)
        if self._edits.setdefault((shown.place, path), value) != value:
            raise SetupError(
                f"{self._folder.target}, {row.place}: another item of this row has another "
                f"correction of {'.'.join(map(str, path))}, which they share; make them agree"
            )
        return value

    def _notice(self, row: SavedRow, message: str) -> None:
        if message not in self._notices:
            self._notices.add(message)
            log.warning("%s, %s: %s.", self._folder.target, row.place, message)
