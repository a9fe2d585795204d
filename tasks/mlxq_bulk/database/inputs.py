"""Takes an input into the database, in which a row that is as before keeps its id."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from mlxq.errors import SetupError
from mlxq.text import as_text, folded
from mlxq_bulk.database import lineage
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.stored_rows import file_and_page, label_of, name_of, restored, stored
from mlxq_bulk.rows import FileFacts, Row

ROOM = 12
"""Places are this many bits apart, so that a document's pages fit once it is converted."""
FIRST = -(1 << 62)
"""It comes before every place."""
_FILE_NAME = "json_extract(CAST(cells AS TEXT), '$.file')"
_HAS_ONLY_A_NAME = """
    file IS NOT NULL AND json_extract(extra, '$.file[0]') || json_extract(extra, '$.file[1]') = ''
"""
"""Such a row has no bytes or text on record, so it is known by its cells alone."""


class StagedInput:
    """An input that has been read to its end into a temporary table. The run is as it was."""

    def __init__(self, db: Database, rows: Iterable[Row], name: str, key: list[str]) -> None:
        self._db, self._key = db, key
        self._columns: dict[str, Any] = {}
        self._digest = hashlib.sha256(repr(key).encode())
        db.execute("DROP TABLE IF EXISTS temp.staged")
        db.execute(
            "CREATE TEMP TABLE staged (place INTEGER PRIMARY KEY, digest, label, name, file, page,"
            " extra, cells)"
        )
        db.execute("BEGIN")  # It writes only to the temporary table, so it locks nobody out.
        try:
            insert = "INSERT INTO staged VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            self.count = db.executemany(insert, self._records(rows)).rowcount
        finally:
            db.end()
        self.columns = list(self._columns)
        if key:
            self._check_key(name)

    def rows(self) -> Iterator[Row]:
        query = "SELECT place, label, extra, cells FROM staged WHERE place > :after ORDER BY place"
        return (restored(*row) for _, *row in self._db.pages(query, FIRST))

    def apply(self, append: bool, is_new: bool) -> bool:
        """Make these the run's rows, and return whether that has changed anything.

        With `append`, the rows that the input no longer has come first. `is_new` says that the
        input itself has changed, and not only how much of it has been converted.
        """
        db, digest = self._db, f"{self._digest.hexdigest()} {append}"
        if digest == db.state.rows_digest:
            return False
        with db.transaction():
            if is_new:
                db.save(changed_at=time.time(), first_new_row=db.state.next_row)
            db.execute("CREATE TEMP TABLE former (place INTEGER PRIMARY KEY, row, label)")
            if append:
                db.execute("INSERT INTO former SELECT place, row, label FROM places")
            if append and not is_new and db.state.rows_digest.endswith("False"):
                self._recall_the_dropped()
            self._replace_places()
            lineage.link(db, self._key, self.columns, follows_renames=not append)
            kept = self._keep_archived()
            db.execute("DELETE FROM rows WHERE dropped IS NOT NULL AND page = 0")
            columns = [*self.columns, *(db.state.columns if kept else ())]
            db.save(rows_digest=digest, columns=list(dict.fromkeys(columns)))
        return True

    def _records(self, rows: Iterable[Row]) -> Iterator[tuple[Any, ...]]:
        key, note_columns, note = self._key, self._columns.update, self._digest.update
        for index, row in enumerate(rows):
            note_columns(row.cells)
            (digest, extra, cells), label = stored(row), label_of(row)
            note(digest + f"{label}{extra}".encode())
            name = name_of(row, key) if key and not (row.problem and not row.file) else None
            yield index << ROOM, digest, label, name, *file_and_page(row), extra, cells

    def _check_key(self, source: str) -> None:
        for name in self._key:
            if folded(name) not in map(folded, self.columns):
                known = ", ".join(self.columns[:50])
                raise SetupError(
                    f"--key: {source} has no column {name!r}. Its columns are: {known}"
                )
        key = ", ".join(self._key)
        blank = (
            "SELECT label FROM staged WHERE name IS NULL AND json_extract(extra, '$.problem') IS"
            " NULL"
        )
        if label := self._db.value(blank):
            raise SetupError(f"--key: {source}, {label}, has no {key}; each row needs its own")
        twice = "SELECT name FROM staged WHERE name IS NOT NULL GROUP BY name HAVING count(*) > 1"
        found = self._db.execute(f"SELECT label FROM staged WHERE name = ({twice}) LIMIT 2")
        if labels := " and ".join(label for (label,) in found):
            raise SetupError(f"--key: in {source}, {labels} have the same {key}")

    def _replace_places(self) -> None:
        db, first = self._db, self._db.state.next_row
        same = "SELECT digest FROM staged WHERE cells = rows.cells"
        which = f"{_HAS_ONLY_A_NAME} AND EXISTS ({same})"
        db.execute(f"UPDATE OR IGNORE rows SET digest = ({same}) WHERE {which}")
        # SQLite builds an index far faster than it adds rows to one in random order.
        indexes = ["places_by_row", *["rows_by_digest"] * (first == 1)]
        creations = [db.value("SELECT sql FROM sqlite_master WHERE name = ?", n) for n in indexes]
        for name in indexes:
            db.execute(f"DROP INDEX {name}")
        db.execute("DELETE FROM places")
        db.execute(
            f"""
            INSERT INTO places
            SELECT place, coalesce(id, ? + (place >> {ROOM})), occurrence, label
            FROM (
                SELECT place, digest, label,
                    row_number() OVER (PARTITION BY digest ORDER BY place) AS occurrence
                FROM staged
            ) LEFT JOIN rows USING (digest, occurrence)
            ORDER BY place
            """,
            [first],
        )
        db.execute(
            """
            INSERT INTO rows (id, digest, occurrence, name, file, page, extra, cells)
            SELECT row, digest, occurrence, name, file, page, extra, cells
            FROM places CROSS JOIN staged USING (place) WHERE row >= ?
            """,
            [first],
        )
        for creation in creations:
            db.execute(creation)
        db.execute("""
            UPDATE rows SET (extra, file) = (
                SELECT extra, file FROM places CROSS JOIN staged USING (place) WHERE row = rows.id
            ) WHERE id IN (
                SELECT row FROM staged CROSS JOIN places USING (place)
                CROSS JOIN rows AS known ON known.id = row
                WHERE staged.extra IS NOT NULL AND known.extra IS NOT staged.extra
            )
            """)
        present = "EXISTS (SELECT 1 FROM places WHERE row = id)"
        db.execute(f"UPDATE rows SET dropped = NULL WHERE dropped IS NOT NULL AND {present}")
        db.execute(
            f"UPDATE rows SET dropped = ? WHERE id < ? AND dropped IS NULL AND NOT {present}",
            [time.time(), first],
        )
        db.save(next_row=first + self.count)

    def _recall_the_dropped(self) -> None:
        """Bring back what the last update dropped, as `--append` was meant for that one."""
        db, state = self._db, self._db.state
        db.execute(
            f"""
            INSERT INTO former
            SELECT {FIRST} + id, id, iif(file IS NULL, 'an earlier input', {_FILE_NAME})
            FROM rows WHERE dropped >= ?
            """,
            [state.changed_at],
        )
        db.execute(
            "UPDATE rows SET lasting = NULL WHERE id >= ? AND file IS NOT NULL",
            [state.first_new_row],
        )

    def _keep_archived(self) -> int:
        """Put back each former row that has no later version, unless its file is still there."""
        db = self._db
        known_by = _FILE_NAME if list(map(folded, self._key)) == ["file"] else "coalesce(file, 0)"
        db.execute(f"""
            INSERT INTO places
            SELECT -row_number() OVER (ORDER BY place DESC), row, occurrence, label
            FROM former JOIN rows AS kept ON id = row
            WHERE dropped IS NOT NULL AND page IS NOT 0
                AND NOT {lineage.has_version_in_input("coalesce(kept.lasting, kept.id)")}
                AND (file IS NULL OR {known_by} NOT IN (SELECT {known_by} FROM staged))
            """)
        db.execute("DROP TABLE former")
        kept = "UPDATE rows SET dropped = NULL WHERE id IN (SELECT row FROM places WHERE place < 0)"
        return db.execute(kept).rowcount


def drop_archived(db: Database, patterns: list[str]) -> None:
    """Drop the rows that `--append` keeps, and whose file's name or key matches a pattern."""
    query = "SELECT place, id, extra, cells FROM places JOIN rows ON id = row WHERE place < 0"
    unused = set(patterns)
    for place, row_id, extra, cells in db.pages(
        f"{query} AND place > :after ORDER BY place", FIRST
    ):
        row = restored("", extra, cells)
        columns = (
            ["file"]
            if row.file
            else [n for n in row.cells if folded(n) in map(folded, db.state.key)]
        )
        names = [as_text(row.cells[name]) for name in columns]
        if found := [p for p in patterns if p in names or any(fnmatchcase(n, p) for n in names)]:
            unused.difference_update(found)
            db.execute("DELETE FROM places WHERE place = ?", [place])
            db.execute("UPDATE rows SET dropped = ? WHERE id = ?", [time.time(), row_id])
    if unused:
        raise SetupError(
            f"--drop: {min(unused)!r} is not the file or the key of a row that --append keeps"
        )


def add_row(db: Database, row: Row, occurrence: int = 1) -> int:
    """Return the id of a row, which is added as a dropped one if the run has never had it."""
    (digest, extra, cells), (file, page) = stored(row), file_and_page(row)
    if row.file and row.file.digest and not row.file.text_digest:
        known = f"UPDATE OR IGNORE rows SET digest = ? WHERE file = ? AND {_HAS_ONLY_A_NAME}"
        by_name = file_and_page(replace(row, file=FileFacts()))[0]
        db.execute(f"{known} AND cells = ?", [digest, by_name, cells])
    find = "SELECT id FROM rows WHERE digest = ? AND occurrence = ?"
    if (row_id := db.value(find, digest, occurrence)) is None:
        row_id = db.state.next_row
        db.state.next_row += 1
        name = name_of(row, db.state.key) if db.state.key else None
        values = [row_id, digest, occurrence, name, file, page, time.time(), extra, cells]
        db.execute("INSERT INTO rows VALUES (?, ?, ?, NULL, ?, ?, ?, ?, ?, ?)", values)
    elif row.file and row.file.digest:
        db.execute("UPDATE rows SET extra = ?, file = ? WHERE id = ?", [extra, file, row_id])
    return int(row_id)


def place_row(db: Database, place: int, row_id: int, label: str) -> None:
    """A row that had another place, as an archived one has, moves to this one."""
    db.execute("INSERT OR REPLACE INTO places VALUES (?, ?, NULL, ?)", [place, row_id, label])
    db.execute("UPDATE rows SET dropped = NULL WHERE id = ?", [row_id])


def replace_stand_in(db: Database, place: int, rows: list[Row]) -> None:
    """Put the rows of a document that has been converted where its stand-in was."""
    with db.holding_still(), db.transaction():
        db.execute("DELETE FROM rows WHERE id = (SELECT row FROM places WHERE place = ?)", [place])
        ids = [add_row(db, row) for row in rows]
        for at, (row_id, row) in enumerate(zip(ids, rows, strict=True), start=place):
            place_row(db, at, row_id, label_of(row))
        lineage.link_document(db, ids)
        db.execute("UPDATE state SET revision = revision + 1")
        columns = list(dict.fromkeys([*db.state.columns, *rows[0].cells]))
        db.save(columns=columns, rows_digest="")
