"""Tells which of a run's rows each line of a saved table is. It never guesses."""

import functools
import itertools
import pickle
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mlxq.errors import SetupError
from mlxq.text import as_text, whole_text
from mlxq_bulk.cells import is_blank
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.erased import erased
from mlxq_bulk.database.exports import ID, Export, Exports, LineId
from mlxq_bulk.database.lineage import row_of
from mlxq_bulk.database.stored_rows import restored
from mlxq_bulk.decisions import items_of
from mlxq_bulk.edits.finder import Finder
from mlxq_bulk.edits.saved_cells import SavedCells
from mlxq_bulk.edits.saved_table import SavedLine, SavedTable, Unreadable
from mlxq_bulk.edits.sums import Sums
from mlxq_bulk.fields import value_at
from mlxq_bulk.respelling import loosely
from mlxq_bulk.rows import REPEATED

Notice = Callable[[str, str], None]
"""It takes a line's label, and what is to be said of that line."""


class Line(NamedTuple):
    saved: SavedLine
    has_id: bool
    item: str | None
    """The id of its item, if its `mlxq_id` has one."""


class Matching:
    """It keeps the lines in a temporary table, so that a table of any size takes little memory."""

    def __init__(
        self,
        db: Database,
        table: SavedTable,
        exports: list[Export],
        cells: SavedCells,
        notice: Notice,
    ) -> None:
        self._db, self._table, self._cells, self._notice = db, table, cells, notice
        self._exports = {each.number: each for each in exports}
        self._id_columns = list({e.layout.marks[ID]: 0 for e in exports if ID in e.layout.marks})
        self._finder = Finder(db)
        self.export = exports[0]
        """The latest export that the table has lines of."""
        self.has_ids = False
        db.execute("DROP TABLE IF EXISTS temp.saved")
        db.execute(
            "CREATE TEMP TABLE saved (number INTEGER PRIMARY KEY, row, export, item, is_odd, line)"
        )
        db.executemany(
            "INSERT INTO saved VALUES (?, ?, ?, ?, 0, ?)", map(self._staged, table.lines())
        )
        if newest := db.value("SELECT max(export) FROM saved"):
            self.export, self.has_ids = self._exports[newest], True
        db.execute("CREATE INDEX temp.saved_by_row ON saved (row, export, item)")

    def identify(self) -> None:
        """Raises `SetupError` if some line's row cannot be told."""
        db = self._db
        self._check_ids()
        self._place_the_rest()
        self._table.frame.last = (
            db.value("SELECT max(number) FROM saved WHERE row IS NOT NULL") or 0
        )

    def order(self) -> Iterator[tuple[int, int]]:
        """Yield the number and the row of each line that has one."""
        query = "SELECT number, row FROM saved WHERE number > :after AND row IS NOT NULL"
        return ((number, row) for number, row in self._db.pages(f"{query} ORDER BY number", 0))

    def rows(self) -> Iterator[tuple[int, Export, list[Line]]]:
        """Yield each row with its lines. Those that have no id count as lines of `export`."""
        query = """
            SELECT row, coalesce(export, ?) AS own, export, item, line FROM saved
            WHERE row IS NOT NULL ORDER BY row, own, number
        """
        found = self._db.execute(query, [self.export.number])
        for (row_id, number), group in itertools.groupby(found, key=lambda record: record[:2]):
            lines = [Line(pickle.loads(line), bool(own), item) for *_, own, item, line in group]
            yield row_id, self._exports[number], lines

    def _staged(self, line: SavedLine) -> tuple[Any, ...]:
        known: tuple[Any, ...] = None, None, None
        ids = [LineId.parse(as_text(line.cells.get(name))) for name in self._id_columns]
        for found in filter(None, ids):
            if (export := self._exports.get(found.export)) and export.tag == found.tag:
                known = found.row, found.export, found.item
        if not known[0] and ids and ids[0]:
            raise Unreadable(f"{line.label} is of another run's table, or of one that was pruned")
        return line.number, *known, pickle.dumps(line)

    def _check_ids(self) -> None:
        """A line's input cells have to be its own row's, or else nobody's."""
        db, odd = self._db, []
        query = """
            SELECT number, row, export, line, extra, cells FROM saved LEFT JOIN rows ON id = row
            WHERE number > :after AND row IS NOT NULL ORDER BY number
        """
        for number, row_id, export, stored, extra, cells in db.pages(query, 0):
            line, layout = pickle.loads(stored), self._exports[export].layout
            columns = [name for name in layout.inputs if name in line.cells]
            if cells is not None:
                own = restored("", extra, cells).cells
            elif version := erased(db, row_id):
                own = row_of(db, version.row).cells
                columns = [name for name in columns if name in version.columns]
            else:
                self._notice(line.label, "its row has been pruned, so it is not kept")
                db.execute("DELETE FROM saved WHERE number = ?", [number])
                continue
            if not all(self._agrees(name, line.cells[name], own.get(name)) for name in columns):
                db.execute("UPDATE saved SET is_odd = 1 WHERE number = ?", [number])
                odd.append(number)
        for number in odd:
            self._check_odd(number)

    def _agrees(self, column: str, cell: Any, own: Any) -> bool:
        is_left_out = is_blank(cell) and len(as_text(own)) > REPEATED
        return is_left_out or self._cells.is_unchanged(column, cell, own)

    def _check_odd(self, number: int) -> None:
        db, query = self._db, "SELECT row, export, item, line FROM saved WHERE number = ?"
        row_id, export, item, stored = db.execute(query, [number]).fetchall()[0]
        line, layout = pickle.loads(stored), self._exports[export].layout
        same = "SELECT 1 FROM saved WHERE row = ? AND export = ? AND item IS ? AND NOT is_odd"
        if db.value(same, row_id, export, item):  # It began as a copy of that line.
            db.execute(
                "UPDATE saved SET row = NULL, export = NULL, item = NULL WHERE number = ?", [number]
            )
            return
        columns = [name for name in layout.inputs if name in line.cells]
        if version := erased(db, row_id):
            row_id, columns = version.row, [name for name in columns if name in version.columns]
        key = self._finder.key(
            line.cells, columns, is_short=item_number(line, self._exports[export]) > 1
        )
        has_cells = any(not is_blank(line.cells[name]) for name in columns)
        if key and has_cells and not self._finder.has(key, row_id):
            raise self._refusal(
                line,
                f"has the {ID} of another row, as if only some of the columns had been sorted. Undo"
                f" that, or delete the column {ID}, so that each row is known by its other cells",
            )
        self._notice(line.label, "the input's own cells are not corrected here, but in the input")

    def _place_the_rest(self) -> None:
        db, tied = self._db, defaultdict[bytes, list[SavedLine]](list)
        query = (
            "SELECT number, line FROM saved WHERE number > :after AND row IS NULL ORDER BY number"
        )
        nameless = []
        for _, stored in db.pages(query, 0):
            line = pickle.loads(stored)
            if not (key := self._key_of(line)):
                nameless.append(line)
            elif len(rows := self._finder.rows(key, 2)) == 1:
                self._place(line, rows[0])
            elif (above := self._row_at(line.number - 1)) and self._follows(line, key, above):
                self._place(line, above)
            else:
                tied[key].append(line)
        for key, lines in tied.items():
            self._share_out(self._finder.rows(key), lines)
        if nameless:
            self._place_nameless(nameless)

    def _key_of(self, line: SavedLine) -> bytes | None:
        layout, number = self.export.layout, item_number(line, self.export)
        columns = [name for name in layout.inputs if name in line.cells]
        filled = [name for name in columns if not is_blank(line.cells[name])]
        if not filled and (self.has_ids or number < 2):
            return None
        tries = [columns, filled]
        if not self.has_ids:  # A person may have edited the text, or else its other cells.
            in_prompt = [name for name in filled if name in layout.in_prompt]
            tries += [in_prompt, [name for name in filled if name not in in_prompt]]
        for names in tries:
            if key := self._finder.key(line.cells, names, is_short=number > 1 and names is columns):
                return key
        return None

    def _follows(self, line: SavedLine, key: bytes, above: int) -> bool:
        """Return whether a line is the next item of the row above it, as far as its cells tell."""
        stored = self._db.value("SELECT line FROM saved WHERE number = ?", line.number - 1)
        is_next = (
            item_number(line, self.export) == item_number(pickle.loads(stored), self.export) + 1
        )
        is_item = self.export.layout.exploded is not None and (self.has_ids or is_next)
        return is_item and self._finder.has(key, above)

    def _share_out(self, rows: list[int], lines: list[SavedLine]) -> None:
        """Give lines to rows whose cells do not tell them apart: first by their answers."""
        export, layout = self.export, self.export.layout
        columns = [name for name in layout.fields if name in lines[0].cells]
        pool = defaultdict[tuple[int, tuple[str, ...]], deque[int]](deque)
        for row_id in rows:
            if shown := Exports(self._db).shown(export, row_id):
                for number, values in enumerate(
                    _written(export, shown.review.answer.output), start=1
                ):
                    pool[number, _loose(values, columns)].append(row_id)
        digests = {self._db.value("SELECT digest FROM rows WHERE id = ?", each) for each in rows}
        are_identical, rivals = len(digests) == 1, {key: len(ids) for key, ids in pool.items()}
        left = defaultdict[int, list[SavedLine]](list)
        for line in lines:
            key = (number := item_number(line, export) or 1), _loose(line.cells, columns)
            if not pool[key]:
                left[number].append(line)
            elif are_identical or rivals[key] == 1 or not self._has_own_cells(line):
                self._place(line, pool[key].popleft())
            else:
                raise self._tie(line)
        free = defaultdict[int, list[int]](list)
        for (number, _), ids in pool.items():
            free[number] += ids
        lookalikes = Counter(number for (number, _), count in rivals.items() if count > 1)
        for number, edited in left.items():
            is_sure = are_identical or (len(free[number]) == 1 and not lookalikes[number])
            if self.has_ids or not is_sure or len(edited) > len(free[number]):
                raise self._tie(edited[0])
            for line, row_id in zip(edited, sorted(free[number]), strict=False):
                self._place(line, row_id)

    def _has_own_cells(self, line: SavedLine) -> bool:
        layout = self.export.layout
        ours = {*layout.inputs, *layout.fields, *layout.marks.values()} - {
            layout.marks.get("approved")
        }
        return any(name not in ours and not is_blank(cell) for name, cell in line.cells.items())

    def _place_nameless(self, lines: list[SavedLine]) -> None:
        """A line that names no row is a new item of the row above it, unless it holds sums."""
        db, layout = self._db, self.export.layout
        query = "SELECT max(number) FROM saved WHERE row = ?"
        last_of = functools.cache(lambda row_id: db.value(query, row_id))
        last = db.value("SELECT max(number) FROM saved WHERE row IS NOT NULL") or 0
        sums = Sums(list(layout.fields))
        for (stored,) in db.execute("SELECT line FROM saved WHERE row IS NOT NULL"):
            sums.add(pickle.loads(stored))
        for line in lines:
            is_of_sums = line.number > last and sums.are_in(line)
            above = (
                None if is_of_sums or not self._is_new_item(line) else self._row_at(line.number - 1)
            )
            if above and self._row_at(line.number + 1) != above:
                if last_of(above) > line.number and self._row_below(line) != above:
                    raise self._tie(line)  # The rows are sorted, so the one above says nothing.
                self._notice(
                    line.label, "it names no document, so it is a new item of the document above it"
                )
            if above:
                self._place(line, above)
                sums.add(line)
            elif is_of_sums or all(is_blank(line.cells.get(name)) for name in layout.in_prompt):
                self._notice(
                    line.label, "it is none of this run's rows, so the next table will not have it"
                )
            else:
                advice = (
                    "A row is added or changed in the input; undo that here, or move it to another"
                    " sheet"
                )
                raise self._refusal(line, f"is none of this run's rows. {advice}")

    def _is_new_item(self, line: SavedLine) -> bool:
        layout, cells = self.export.layout, line.cells
        if (whole := layout.exploded) is None or any(
            not is_blank(cells.get(n)) for n in layout.inputs
        ):
            return False
        own = (name for name, path in layout.fields.items() if path[: len(whole)] == whole)
        return any(not is_blank(cells.get(name)) for name in own)

    def _row_below(self, line: SavedLine) -> int | None:
        query = "SELECT row FROM saved WHERE number > ? AND +row IS NOT NULL ORDER BY number"
        found: int | None = self._db.value(query, line.number)
        return found

    def _row_at(self, number: int) -> int | None:
        found: int | None = self._db.value("SELECT row FROM saved WHERE number = ?", number)
        return found

    def _place(self, line: SavedLine, row_id: int) -> None:
        self._db.execute("UPDATE saved SET row = ? WHERE number = ?", [row_id, line.number])

    def _tie(self, line: SavedLine) -> SetupError:
        advice = (
            f"Give it the {ID} of a line of that row"
            if self.has_ids
            else "Put back its other columns"
        )
        return self._refusal(line, f"could belong to any of several rows. {advice}, or remove it")

    def _refusal(self, line: SavedLine, cause: str) -> SetupError:
        return SetupError(f"{self._table.path}, {line.label}, {cause}. The file is as you left it")


def item_number(line: SavedLine, export: Export) -> int:
    """Return what a line has in the column `item`, or 0."""
    text = as_text(line.cells.get(export.layout.marks.get("item", ""))).strip()
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _written(export: Export, output: Any) -> Iterator[dict[str, Any]]:
    """Yield the fields' cells of each line that an answer had."""
    whole = export.layout.exploded
    for item in [None] if whole is None else items_of(output, whole) or [None]:
        yield {
            name: (
                value_at(item, path[len(whole) :])
                if whole is not None and path[: len(whole)] == whole
                else value_at(output, path)
            )
            for name, path in export.layout.fields.items()
        }


def _loose(cells: dict[str, Any], columns: list[str]) -> tuple[str, ...]:
    return tuple(loosely(whole_text(cells.get(name))) for name in columns)
