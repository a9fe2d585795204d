"""Stores what a person has changed in a table as decisions, all of it or none."""

import itertools
import logging
from array import array
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.result import pointer_of
from mlxq.text import folded
from mlxq_bulk.cells import APPROVALS
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.erased import standing_for
from mlxq_bulk.database.exports import APPROVED, ID, Export, Exports, Shown
from mlxq_bulk.database.lineage import row_of
from mlxq_bulk.database.view import Entry, View, has_same_text
from mlxq_bulk.decisions import Approval, Decision, Made, is_equal
from mlxq_bulk.edits.earlier_saves import cell_of, is_repeated, sift
from mlxq_bulk.edits.matching import Line, Matching
from mlxq_bulk.edits.row_edits import RowEdits
from mlxq_bulk.edits.saved_cells import SavedCells
from mlxq_bulk.edits.saved_table import SavedTable, Unreadable
from mlxq_bulk.fields import value_at
from mlxq_bulk.formulas import Frame
from mlxq_bulk.notes import Note
from mlxq_bulk.reviewed import Review
from mlxq_bulk.rows import digest

log = logging.getLogger("mlxq.bulk")

_ROWS_TO_LEARN_FROM = 2000
_EXPORTS_TO_TRY = 5
_MOST_NAMES = 100
_TAKEN = {
    "correct": "corrected cell(s)",
    "add": "new item(s)",
    "delete": "deleted item(s)",
    "approve": f"change(s) to the column {APPROVED}",
}


@dataclass
class Saved:
    """What the next table needs to know of the file that it replaces."""

    export: Export
    frame: Frame
    own: dict[str, str]
    """Each of the person's own columns, with the name that they gave it."""
    filled: dict[str, list[Any]]
    """The formula of each such column that has the same one in every line. New rows get it too."""
    rows: "array[int]"
    """The row that each line below the header is of, or 0."""
    other_sheets: int
    is_whole: bool
    """Whether it has every line and column that it was written with."""
    needs_a_copy: bool
    """Whether it may have something of the person's that the next table lacks."""


def take_edits(
    db: Database,
    view: View,
    path: Path,
    exports: list[Export],
    locale: str | None,
    undoes: bool = False,
) -> Saved:
    """Raises `SetupError`, and stores nothing, if the table is not the run's or is ambiguous.

    With `undoes`, a cell that is again as it was written takes back an earlier save's correction.
    """
    try:
        with db.transaction(is_durable=True):
            intake = _Intake(db, view, path, exports, locale)
            saved = intake.run(undoes)
    except Unreadable as error:
        raise SetupError(f"{conflict(path)}. Its edits cannot be read: {error}") from None
    intake.report(has_notices=not undoes)  # The run goes on to read the table again.
    return saved


def listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return "; ".join(names[:_MOST_NAMES]) + f"; and {more:,} more" * (more > 0)


def conflict(path: Path) -> SetupError:
    return SetupError(
        f"{path} exists already, and is not as this run left it; move it away, or choose another "
        "with -o"
    )


class _Intake:
    def __init__(
        self, db: Database, view: View, path: Path, exports: list[Export], locale: str | None
    ) -> None:
        self._db, self._view, self._exports, self._locale = db, view, exports, locale
        self._notices: dict[str, tuple[str, int]] = {}
        self._taken: Counter[str] = Counter()
        self._returning: list[str] = []
        """The items whose lines are missing from a table that has no ids, and so deletes none."""
        self._table = SavedTable(path, exports)
        self._cells = SavedCells(self._table.is_csv, self._table.has_semicolons, locale)
        self._matching = Matching(db, self._table, exports, self._cells, self._notice)
        self._readers: dict[int, RowEdits] = {}

    def run(self, undoes: bool) -> Saved:
        matching, table = self._matching, self._table
        matching.identify()
        for row_id, export, lines in itertools.islice(matching.rows(), _ROWS_TO_LEARN_FROM):
            if (shown := Exports(self._db).shown(export, row_id)) and not shown.is_erased:
                self._reader(export).learn(shown.review, lines)
        if not matching.has_ids:
            self._choose_export()
        for row_id, export, lines in matching.rows():
            shown, row_id = Exports(self._db).shown(export, row_id), standing_for(self._db, row_id)
            if not shown:
                self._notice(lines[0].saved.label, "its row was not in that table, and is not kept")
            elif shown.is_erased:
                self._take_notes(row_id, self._reader(export), shown, lines)
            else:
                self._take(row_id, self._reader(export), shown, lines, undoes)
                if not matching.has_ids and export.layout.exploded is not None:
                    self._note_missing_items(row_id, self._reader(export), shown, lines)
        if table.has_title:
            self._notice("above its header", "the next table will not have what stands there")
        rows, export = array("q"), matching.export
        for number, row_id in matching.order():
            rows.extend([0] * (number - table.frame.header - 1 - len(rows)) + [row_id])
        is_whole = len(rows) == export.lines and {*export.layout.columns} <= {*table.frame.columns}
        reader = self._reader(export)
        for name in sorted(reader.removed) if any(rows) else ():
            self._notice(f"which no longer has your column {name!r}", "that column is removed")
        own, filled = reader.own, {name: each for name, each in reader.formulas.items() if each}
        return Saved(
            export,
            table.frame,
            own,
            filled if len(rows) > 1 else {},
            rows,
            table.other_sheets,
            is_whole and all(rows),
            needs_a_copy=bool(self._notices or self._returning),
        )

    def report(self, has_notices: bool) -> None:
        path = self._table.path
        if counts := [
            f"{self._taken[kind]:,} {what}" for kind, what in _TAKEN.items() if self._taken[kind]
        ]:
            log.warning("%s has %s.", path, ", ".join(counts))
        for message, (label, count) in self._notices.items() if has_notices else ():
            more = f" The same holds in {count - 1:,} more place(s)." * (count > 1)
            log.warning("%s, %s: %s.%s", path, label, message, more)
        if self._returning and has_notices:
            log.warning(
                "%s has no %s, so its missing lines delete nothing, and these items come back: %s."
                " To delete them, remove their lines from the table that this command writes.",
                *(path, ID, listed(self._returning)),
            )

    def _notice(self, label: str, message: str) -> None:
        first, count = self._notices.get(message, (label, 0))
        self._notices[message] = first, count + 1

    def _reader(self, export: Export) -> RowEdits:
        if export.number not in self._readers:
            reader = RowEdits(export, self._table, self._cells, self._locale, self._notice)
            self._readers[export.number] = reader
        return self._readers[export.number]

    def _choose_export(self) -> None:
        """A table with no ids is taken for the export that it has the fewest new edits of."""
        matching, latest = self._matching, self._matching.export
        alike = [e for e in self._exports if e.layout.exploded == latest.layout.exploded]
        if len(alike) > 1:
            older = [each for each in alike[_EXPORTS_TO_TRY:] if ID not in each.layout.marks]
            matching.export = min(alike[:_EXPORTS_TO_TRY] + older, key=self._differences)
        if matching.export is not latest:
            cause = (
                "so it may be an earlier table. Its earlier answers are not taken for corrections"
            )
            self._notice(f"which has no {ID}", f"it has answers from before the last run, {cause}")

    def _note_missing_items(
        self, row_id: int, reader: RowEdits, shown: Shown, lines: list[Line]
    ) -> None:
        if numbers := reader.missing_items(shown.review, lines):
            place = self._db.value("SELECT label FROM places WHERE row = ?", row_id)
            items, label = ", ".join(map(str, numbers)), lines[0].saved.label
            self._returning.append(
                f"item {items} of the document in {label}" + f" (the input's {place})" * bool(place)
            )

    def _differences(self, export: Export) -> int:
        reader = RowEdits(export, self._table, self._cells, self._locale, lambda *_: None)
        theirs = {name for each in self._exports for name in each.layout.marks.values()}
        # A column of the run's that this export lacked shows that the table is another one.
        count = len(theirs.intersection(reader.own) - export.layout.own.keys() - {APPROVED}) << 32
        for row_id, _, lines in self._matching.rows():
            shown = Exports(self._db).shown(export, row_id)
            found = reader.decisions(shown, lines, deletes=False) if shown else None
            if found and (entry := self._view.of(row_id)):
                made = self._view.decisions(entry.lasting, entry.id, entry.row)
                found = sift(found, made, export.number)[0]
            # A cell in one of the run's columns counts too, though it is kept as a note.
            edits = [each for each in found or () if each.kind != "note" or each.inner]
            count += 1 << 32 if found is None else len(edits)
        return count

    def _take(
        self, row_id: int, reader: RowEdits, shown: Shown, lines: list[Line], undoes: bool
    ) -> None:
        db, view, number = self._db, self._view, reader.export.number
        found = reader.decisions(shown, lines, deletes=any(line.has_id for line in lines))
        earlier = """
            SELECT 1 FROM decisions WHERE export = ?
            AND lasting = (SELECT coalesce(lasting, id) FROM rows WHERE id = ?)
        """
        if not (found or db.value(earlier, number, row_id)) or not (entry := view.of(row_id)):
            return
        label, made = lines[0].saved.label, view.decisions(entry.lasting, entry.id, entry.row)
        new, lacking = sift(found, made, number)
        items = {line.item for line in lines}
        lacking = [each for each in lacking if reader.covers(each, items)]
        if undoes:
            new = [_as_shown(each, shown.review) for each in lacking] + new
        elif any(each.kind != "note" for each in lacking):
            cause = "an earlier save of it had an edit there, which stays. To undo that, edit"
            self._notice(label, f"{cause} the table that this command writes")
        is_current = entry.id == row_id or has_same_text(
            row_of(db, row_id), entry.row, view.plan.template
        )
        if is_current:
            self._check_corrections(entry, shown, new, label)
        about = self._about(row_id, entry, shown, new, label) if is_current else shown.id
        edits = [each for each in new if each.kind != "note"]
        view.decide(row_id, about, edits, number)
        if is_current and edits and not _shows_approval(shown.review):
            self._withdraw_approval(entry, made, edits, label)
        self._taken.update(each.kind for each in edits)
        if notes := [each for each in new if each.kind == "note"]:
            view.decide(row_id, shown.id, self._fresh(notes, row_id, shown), number)
        if not is_current and edits:
            self._notice(label, "its row has another text by now, so its edits wait")

    def _withdraw_approval(
        self, entry: Entry, made: list[Made], edits: list[Decision], label: str
    ) -> None:
        """Whoever approved a row in the page has not seen the edits of an earlier table."""
        view, approvals = self._view, [each for each in made if each.decision.kind == "approve"]
        is_from_the_page = entry.answer.approved and approvals[-1].export is None
        if not is_from_the_page or any(each.kind == "approve" for each in edits):
            return
        if (now := view.of(entry.id)) and not is_equal(now.answer.output, entry.answer.output):
            fields = [list(each.path) for each in view.plan.fields]
            seen = view.seen(entry.id, entry.review.base)
            view.decide(entry.id, seen, [Decision("approve", value=Approval(None, False, fields))])
            self._notice(label, "it was approved without this edit, so it is to review again")

    def _take_notes(self, row_id: int, reader: RowEdits, shown: Shown, lines: list[Line]) -> None:
        """An answer that was pruned with its text cannot be told from a correction."""
        view, number = self._view, reader.export.number
        cause = "its row has another text by now, and this one has been pruned"
        self._notice(lines[0].saved.label, f"{cause}, so only your own columns are kept")
        if (found := reader.notes(shown.review, lines)) and (entry := view.of(row_id)):
            new, _ = sift(found, view.decisions(entry.lasting, entry.id, entry.row), number)
            view.decide(row_id, shown.id, self._fresh(new, row_id, shown), number)

    def _check_corrections(
        self, entry: Entry, shown: Shown, new: list[Decision], label: str
    ) -> None:
        """Name each correction that overrules a later one, or whose field is gone."""
        before, now = shown.review.answer.output, entry.answer.output
        for each in (each for each in new if each.kind == "correct" and not each.item):
            value, is_edited = (
                value_at(now, each.path),
                pointer_of(each.path) in (entry.answer.edited or ()),
            )
            if is_edited and not any(
                is_equal(value, v) for v in (each.value, value_at(before, each.path))
            ):
                where = f"{label}, where {'.'.join(each.path)} was corrected to {value!r:.60}"
                self._notice(where, "its edit replaces a correction that it did not show")
            if each.path not in [field.path for field in self._view.plan.fields]:
                self._notice(
                    label, f"the schema has no {'.'.join(each.path)} now, so its corrections wait"
                )

    def _about(
        self, row_id: int, entry: Entry, shown: Shown, new: list[Decision], label: str
    ) -> int:
        """Return the answer that new decisions are about.

        The run may have moved on since the table was written. Its list then counts, if that has the
        items that were edited.
        """
        before, now = shown.review.answer.output, entry.answer.output
        of_items = [each for each in new if each.item and each.kind != "note"]
        if not of_items or value_at(before, path := of_items[0].path) == value_at(now, path):
            return shown.id
        wanted = {each.item for each in of_items if each.kind != "add"}
        has_all = wanted <= set(entry.review.item_ids(path))
        if pointer_of(path) in entry.review.items:
            if not has_all:
                cause = (
                    "it edits an item that was since deleted or replaced; check that row's items"
                )
                self._notice(label, cause)
            return shown.id
        approves = any(each.kind == "approve" and Approval(*each.value).is_approved for each in new)
        if has_all and not approves and entry.is_done and not entry.answer.error:
            return self._view.seen(row_id, entry.review.base)
        self._notice(
            label, "the model's items have changed since, and the ones that it shows are kept"
        )
        return shown.id

    def _fresh(self, notes: list[Decision], row_id: int, shown: Shown) -> list[Decision]:
        """Say which answer each formula was computed from, and drop notes that change nothing."""
        entry = self._view.of(row_id)
        assert entry
        is_current = entry.review.base.output == shown.review.base.output
        computed_from = digest(entry.answer.output).hex() if is_current else None
        held, seen = (
            {cell_of(e): e for e in review.notes} for review in (entry.review, shown.review)
        )
        fresh = []
        for each in notes:
            if each.value and each.value.formula:
                each = each._replace(value=each.value._replace(computed_from=computed_from))
                then, now = (known.get(cell_of(each)) for known in (seen, held))
                is_recomputed = then and Note(*then.value).formula == each.value.formula
                if is_recomputed and not (now and Note(*now.value).formula == each.value.formula):
                    continue  # A later table has changed the formula itself.
            fresh += [] if is_repeated(each, held.get(cell_of(each))) else [each]
        return fresh


def _shows_approval(shown: Review) -> bool:
    return APPROVALS.get(folded(shown.mark or ""), False)


def _as_shown(decision: Decision, shown: Review) -> Decision:
    """Return the decision that puts a cell back as its table showed it."""
    if decision.kind == "approve":
        is_approved = _shows_approval(shown)
        return decision._replace(value=Approval(shown.mark, is_approved, decision.value[2]))
    if decision.kind == "note":
        same = (Note(*each.value) for each in shown.notes if cell_of(each) == cell_of(decision))
        return decision._replace(value=next(same, None))
    return decision._replace(value=value_at(shown.answer.output, decision.path))
