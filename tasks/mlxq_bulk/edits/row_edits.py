"""Compares one row's saved lines with what its table showed, and gives the decisions in them."""

import secrets
from collections.abc import Iterator
from typing import Any

from mlxq.errors import SetupError
from mlxq.text import as_text, folded
from mlxq_bulk import formulas
from mlxq_bulk.cells import APPROVALS, CellReader, is_blank
from mlxq_bulk.database.exports import APPROVED, ID, Export, Shown
from mlxq_bulk.decisions import Approval, Decision, Path, is_equal, items_of
from mlxq_bulk.edits.earlier_saves import cell_of
from mlxq_bulk.edits.matching import Line, Notice, item_number
from mlxq_bulk.edits.remarks import remarks_in
from mlxq_bulk.edits.saved_cells import Respelled, SavedCells, is_same_text, meant
from mlxq_bulk.edits.saved_table import SavedLine, SavedTable
from mlxq_bulk.fields import value_at, with_value
from mlxq_bulk.notes import Note, joined, place_notes
from mlxq_bulk.reviewed import Review


class RowEdits:
    """Reads the rows of one export."""

    def __init__(
        self,
        export: Export,
        table: SavedTable,
        cells: SavedCells,
        locale: str | None,
        notice: Notice,
    ) -> None:
        self.export, self._table, self._cells, self._notice = export, table, cells, notice
        layout, saved = export.layout, table.frame.columns
        table.require_names(layout)
        self._reader = CellReader(layout.json_schema, locale, is_strict=True)
        self._whole = whole = layout.exploded
        fields = {name: path for name, path in layout.fields.items() if name in saved}
        self._of_item: dict[str, Path] = {
            name: path[len(whole) :]
            for name, path in fields.items()
            if whole is not None and path[: len(whole)] == whole
        }
        self._shared = {name: path for name, path in fields.items() if name not in self._of_item}
        self._approved = layout.marks.get(APPROVED)
        self._fields = layout.roots
        ours = {*layout.inputs, *layout.fields, *layout.marks.values()}
        self.own = {name: layout.own.get(name, name) for name in saved if name not in ours}
        self.removed = (
            set()
            if export.path
            else {g for n, g in layout.own.items() if n in layout.columns} - {*self.own.values()}
        )
        """The person's own columns that they have deleted from the run's own table."""
        self.formulas: dict[str, list[Any] | None] = {}
        """For each of their columns, the formula that all its lines have, if there is one."""

    def learn(self, shown: Review, lines: list[Line]) -> None:
        """Note how the table spells the cells of this row."""
        output, whole = shown.answer.output, self._whole or ()
        items = self._items(shown)
        for line in lines:
            pairs: list[tuple[str, Any, Any]] = [
                (name, path, value_at(output, path)) for name, path in self._shared.items()
            ]
            if (item := self._item_of(line, list(items))) in items:
                pairs += [
                    (n, (*whole, 0, *p), value_at(items[item], p)) for n, p in self._of_item.items()
                ]
            for name, path, written in pairs:
                self._cells.learn(
                    name, self._reader.kind(path), line.saved.cells.get(name, ""), written
                )

    def decisions(self, recorded: Shown, lines: list[Line], deletes: bool) -> list[Decision]:
        """Raises `SetupError` if the lines contradict each other."""
        items = self._items(shown := recorded.review)
        kept, added, found = self._sorted_out(lines, items)
        ids: dict[int, str | None] = {line.saved.number: item for item, line in kept.items()}
        for line in added:
            if edits := dict(self._item_edits(line.saved, None)):
                value = None
                for inner in self._all_of_item():
                    value = with_value(value, inner, edits.get(inner))
                item = ids[line.saved.number] = f"new{secrets.token_hex(4)}"
                after = ids.get(line.saved.number - 1)
                found.append(Decision("add", self._whole or (), item, (), value, after))
        if deletes:
            found += (Decision("delete", self._whole or (), i) for i in items if i not in kept)
        found += self._shared_edits(shown, lines)
        found += self._notes(shown, lines, ids, list(items))
        deleted = {each.item for each in found if each.kind == "delete"}
        ids = {number: item for number, item in ids.items() if item not in deleted}
        return found + self._remarks(recorded.marks, lines, ids, list(items))

    def notes(self, shown: Review, lines: list[Line]) -> list[Decision]:
        """Return only the edits of a person's own columns, for which no answer is needed."""
        items = [] if self._whole is None else shown.item_ids(self._whole)
        ids = {line.saved.number: self._item_of(line, items) for line in lines}
        return list(self._notes(shown, lines, ids, items))

    def missing_items(self, shown: Review, lines: list[Line]) -> list[int]:
        """Return the numbers of the items that have no line."""
        ids = list(self._items(shown))
        found = {self._item_of(line, ids) for line in lines}
        return [at for at, item in enumerate(ids, start=1) if item not in found and len(ids) > 1]

    def covers(self, decision: Decision, items: set[str | None]) -> bool:
        """Return whether the table still has the cell of an earlier save's decision."""
        if decision.kind == "correct" and decision.item:
            has_line = None in items or decision.item in items
            return has_line and decision.inner in self._of_item.values()
        if decision.kind == "correct":
            return decision.path in self._shared.values() or decision.path == self._whole
        return decision.kind != "approve" or self._approved in self._table.frame.columns

    def _all_of_item(self) -> list[Path]:
        whole, fields = self._whole or (), self.export.layout.fields
        return [path[len(whole) :] for path in fields.values() if path[: len(whole)] == whole]

    def _items(self, shown: Review) -> dict[str, Any]:
        if (whole := self._whole) is None:
            return {}
        return dict(zip(shown.item_ids(whole), items_of(shown.answer.output, whole), strict=True))

    def _item_of(self, line: Line, ids: list[str]) -> str | None:
        if line.has_id:
            return line.item
        number = item_number(line.saved, self.export)
        return ids[number - 1] if 0 < number <= len(ids) else None

    def _sorted_out(
        self, lines: list[Line], items: dict[str, Any]
    ) -> tuple[dict[str, Line], list[Line], list[Decision]]:
        """Return each remaining item's line, the lines that may be new, and the items' edits.

        Of several lines with one id, the likest is the item, and the others began as its copies.
        """
        if (whole := self._whole) is None:
            return {}, [], []
        is_told = (each.has_id or item_number(each.saved, self.export) for each in lines)
        if len(items) > 1 and not any(is_told):
            name = self.export.layout.marks["item"]
            raise self._refusal(
                lines[0].saved, f"its item cannot be told; put back the column {name!r}"
            )
        ids, ranked = list(items), []
        for line in lines:
            item = (
                self._item_of(line, ids)
                if line.has_id or len(ids) != 1 or len(lines) > 1
                else ids[0]
            )
            edits = list(self._item_edits(line.saved, items[item])) if item in items else []
            ranked.append(((not line.has_id, len(edits), line.saved.number), item, line, edits))
        kept: dict[str, Line] = {}
        added, found, emptied = list[Line](), list[Decision](), list[Decision]()
        for _, item, line, edits in sorted(ranked, key=lambda each: each[0]):
            if item is None or item not in items or item in kept:
                added.append(line)
                continue
            kept[item] = line
            if edits and line.has_id:
                self._require_own_id(line.saved, item, ids, items)
            is_cleared = all(is_blank(line.saved.cells.get(name)) for name in self._of_item)
            if edits and is_cleared and len(self._of_item) == len(self._all_of_item()):
                emptied.append(Decision("delete", whole, item))
            else:
                found += (Decision("correct", whole, item, inner, value) for inner, value in edits)
        return kept, sorted(added, key=lambda line: line.saved.number), found + emptied

    def _require_own_id(
        self, line: SavedLine, item: str, ids: list[str], items: dict[str, Any]
    ) -> None:
        """Refuse a line that differs from the item of its id, and is just that of its number."""
        other = item_number(line, self.export) - 1
        is_another = 0 <= other < len(ids) and ids[other] != item
        if is_another and not any(self._item_edits(line, items[ids[other]])):
            cause = f"it has the {ID} of another item, as if only some columns had been sorted"
            raise self._refusal(line, f"{cause}. Undo that, or delete the column {ID}")

    def _item_edits(self, line: SavedLine, item: Any) -> Iterator[tuple[Path, Any]]:
        for name, inner in self._of_item.items():
            path = (*(self._whole or ()), 0, *inner)
            yield from (
                (inner, value) for value in self._edit(line, name, path, value_at(item, inner))
            )

    def _edit(self, line: SavedLine, name: str, path: Any, written: Any) -> list[Any]:
        """Return a cell's new value, if it has one."""
        cell, shown = line.cells.get(name), line.shown.get(name)
        edit = self._cells.edit(name, self._reader, path, cell, shown, written)
        if isinstance(edit, Respelled):
            self._name_respelling(line, name, edit)
            return []
        if edit and edit.misfit:
            self._notice(f"{line.label}, where {edit.misfit}", "it is kept as it was typed")
        elif not (self._table.is_csv or line.formulas.get(name) in (None, "=TRUE()", "=FALSE()")):
            self._notice(
                line.label, "a formula in one of the run's columns is replaced by its value"
            )
        return [edit.value] if edit else []

    def _plain_edit(self, line: SavedLine, name: str, cell: Any, written: Any) -> list[Any]:
        """Return the new value of a cell that has no type, if it has one."""
        if (inner := meant(cell, written)) is not None:
            return [inner]
        if not self._cells.is_unchanged(name, cell, written):
            return [cell]
        if isinstance(written, str) and not is_same_text(cell, written):
            self._name_respelling(line, name, Respelled.of(written, cell))
        return []

    def _name_respelling(self, line: SavedLine, name: str, cell: Respelled) -> None:
        change = f"{name} has gone from {cell.before!r:.60} to {cell.now!r:.60}"
        cause = (
            "it differs only as a spreadsheet or pandas respells a cell"
            if cell.now
            else "pandas empties such a cell"
        )
        self._notice(
            f"{line.label}, where {change} (if you mean that, type {cell.on_purpose:.62})",
            f"{cause}, so it is not taken for an edit",
        )

    def _shared_edits(self, shown: Review, lines: list[Line]) -> Iterator[Decision]:
        """All the lines of a row share these cells, so an edit in one of them is enough."""
        for name, path in self._shared.items():
            written = value_at(shown.answer.output, path)
            values = [
                (line, value)
                for line in self._filled(lines, name)
                for value in self._edit(line, name, path, written)
            ]
            if values:
                self._require_agreement(values, name)
                written_here = {each.saved.number for each in lines if each.has_id}
                if written_here and written_here.isdisjoint(line.number for line, _ in values):
                    cause = (
                        f"it is a new item, but has another {name} than the others of its document"
                    )
                    raise self._refusal(values[0][0], f"{cause}. A document is added in the input")
                yield Decision("correct", path, value=values[0][1])
        if (name := self._approved or "") not in self._table.frame.columns:
            return
        marks = [
            (line, as_text(line.cells.get(name)).strip()) for line in self._filled(lines, name)
        ]
        changed = [
            (line, new)
            for line, mark in marks
            if folded(mark) != folded(shown.mark or "")
            for new in self._plain_edit(line, name, mark, shown.mark)
        ]
        if changed:
            self._require_agreement(
                [(line, APPROVALS.get(folded(m), False)) for line, m in changed], name
            )
            line, mark = changed[0]
            if (is_approved := APPROVALS.get(folded(mark))) is None:
                cause = f"{name} says neither yes nor no, so the row is not approved"
                self._notice(f"{line.label}, which has {mark!r:.60}", cause)
            elif (
                is_approved
                and shown.base.error
                and shown.answer.output is None
                and not self._is_filled_in(line)
            ):
                self._notice(line.label, "it has no answer, so there is nothing to approve")
            elif is_approved and not all(APPROVALS.get(folded(each)) for _, each in marks):
                self._notice(
                    line.label, "an approval beside one item covers all the items of its document"
                )
            yield Decision("approve", value=Approval(mark or None, bool(is_approved), self._fields))

    def _is_filled_in(self, line: SavedLine) -> bool:
        return any(not is_blank(line.cells.get(name)) for name in self.export.layout.fields)

    def _filled(self, lines: list[Line], name: str) -> Iterator[SavedLine]:
        """A line that a person has added says nothing by leaving a shared cell blank."""
        is_mixed = any(line.has_id for line in lines)
        return (
            line.saved
            for line in lines
            if line.has_id or not is_mixed or not is_blank(line.saved.cells.get(name))
        )

    def _require_agreement(self, values: list[tuple[SavedLine, Any]], name: str) -> None:
        for line, value in values:
            if not is_equal(value, values[0][1]):
                other = values[0][0].label
                raise self._refusal(
                    line, f"it shares {name} with {other}, which has another edit; make them agree"
                )

    def _notes(
        self, shown: Review, lines: list[Line], ids: dict[int, str | None], items: list[str]
    ) -> Iterator[Decision]:
        yield from (
            each._replace(value=None) for each in shown.notes if each.path[0] in self.removed
        )
        if not self.own:
            return
        placed, places = (
            place_notes(shown.notes, items),
            {item: at for at, item in enumerate(items)},
        )
        given: dict[tuple[Any, ...], list[tuple[SavedLine, Any]]] = {}
        for number, line in enumerate(each.saved for each in lines):
            item = ids.get(line.number)
            at = places.get(item) if item else None if items else 0
            for column, name in self.own.items():
                before = [] if at is None else placed[at].get(name, [])
                note = self._note(line, column, number if at is None else at)
                if self.formulas.setdefault(name, note.formula) != note.formula:
                    self.formulas[name] = None
                own = Decision("note", (name,), item)
                for each in self._note_edits(line, column, note, before, own):
                    given.setdefault(cell_of(each), []).append((line, each.value))
                    self._require_agreement(given[cell_of(each)][-2:], name)
                    yield each

    def _note_edits(
        self, line: SavedLine, column: str, note: Note, before: list[Decision], own: Decision
    ) -> Iterator[Decision]:
        """`before` are the notes that the cell showed, and `own` is one of its line."""
        earlier = joined(before)
        if note.formula and earlier.formula and formulas.BROKEN in str(note.formula):
            return  # It lacks a column for now, and is whole again once that is back.
        if note.formula and note.formula == earlier.formula:
            if note.value is not None and len(before) == 1:  # A spreadsheet has computed it since.
                yield before[0]._replace(value=note)
            return
        if not (note.formula or earlier.formula):
            if not (new := self._plain_edit(line, column, note.cell, earlier.cell)):
                return
            note = note._replace(value=Note.of(new[0]).value)
        yield from (each._replace(value=None) for each in before if cell_of(each) != cell_of(own))
        yield own._replace(value=note if note.formula or not is_blank(note.cell) else None)

    def _remarks(
        self,
        marks: list[dict[str, Any]],
        lines: list[Line],
        ids: dict[int, str | None],
        items: list[str],
    ) -> list[Decision]:
        """Make notes of what was typed in the run's columns. They replace no other table's."""
        places = {item: at for at, item in enumerate(items)}
        found: dict[tuple[str, str | None], list[Decision]] = {}
        for number, line in enumerate(each.saved for each in lines if marks):
            item = ids.get(line.number)
            at = places.get(item or "")
            shown = marks if at is None else marks[at : at + 1]  # A new line may be any one's copy.
            for column in remarks_in(line, self.export, shown, self._cells):
                name, note = (
                    f"{column}_note",
                    self._note(line, column, number if at is None else at),
                )
                self._notice(
                    f"{line.label}, where {column} has {as_text(line.cells[column])!r:.60}",
                    f"the run fills that column, so what was typed is kept in the column {name!r}",
                )
                own = Decision("note", (name,), item, (str(self.export.number),), note)
                found.setdefault((name, item), []).append(own)
        return [same[0]._replace(value=joined(same)) for same in found.values()]

    def _note(self, line: SavedLine, column: str, number: int) -> Note:
        cell, formula = line.cells.get(column), line.formulas.get(column)
        return Note.of(
            None if formula and cell == formula.strip("{}") else cell,
            format=line.formats.get(column),
            formula=formulas.portable(formula, self._table.frame, line.number) if formula else None,
            number=number,
        )

    def _refusal(self, line: SavedLine, cause: str) -> SetupError:
        return SetupError(f"{self._table.path}, {line.label}: {cause}. The file is as you left it")
