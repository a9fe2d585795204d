"""Finds the new rows that are later versions of dropped ones, and so have their decisions.

Under `--key`, those are the rows with the same key. Otherwise a row has to be beyond doubt the same
one: its cells were only respelled, or the input has gained or lost columns, or its file has moved.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from mlxq.text import as_text, folded
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.stored_rows import name_of, restored
from mlxq_bulk.respelling import is_respelled_input, loosely
from mlxq_bulk.rows import Row, digest

_ROWS = "SELECT id, digest, occurrence, extra, cells FROM rows WHERE id > :after AND {} ORDER BY id"
_NEW = "id >= :first AND dropped IS NULL AND lasting IS NULL"


class _Version(NamedTuple):
    id: int
    digest: bytes
    occurrence: int
    row: Row


def has_version_in_input(lasting: str) -> str:
    """Return the SQL for whether the input has a row with the lasting id that this SQL gives."""
    return f"""(
        EXISTS (SELECT 1 FROM rows AS v WHERE v.id = {lasting} AND v.dropped IS NULL
            AND v.lasting IS NULL)
        OR EXISTS (SELECT 1 FROM rows AS v WHERE v.lasting = {lasting} AND v.dropped IS NULL)
    )"""


def link(db: Database, key: list[str], follows_renames: bool) -> None:
    """Call this once the rows of a new input are in place."""
    first = db.state.first_new_row
    if key != db.state.key:
        db.execute("UPDATE rows SET name = NULL WHERE id < ? AND name IS NOT NULL", [first])
        for each in _versions(db, "1") if key else ():
            db.execute("UPDATE rows SET name = ? WHERE id = ?", [name_of(each.row, key), each.id])
        db.save(key=key)
        first = 0
    if key:
        _link_by_key(db, first)
    if db.value("SELECT 1 FROM rows WHERE dropped IS NOT NULL"):
        _link_by_cells(db, follows_renames)
    # Two versions of a row may come to be in one input, and are then two rows.
    db.execute("""
        UPDATE rows AS own SET lasting = NULL WHERE lasting IS NOT NULL AND dropped IS NULL AND (
            EXISTS (SELECT 1 FROM rows WHERE id = own.lasting AND dropped IS NULL
                AND lasting IS NULL)
            OR EXISTS (SELECT 1 FROM rows WHERE lasting = own.lasting AND dropped IS NULL
                AND id < own.id)
        )
        """)
    lasting = "(SELECT coalesce(lasting, id) FROM rows WHERE id = decisions.row)"
    db.execute(f"UPDATE decisions SET lasting = {lasting} WHERE lasting != {lasting}")


def link_document(db: Database, ids: list[int]) -> None:
    """Link the rows of a file that has just been converted to any that its bytes had before."""
    for row_id in ids:
        earlier = db.value(
            f"""
            SELECT coalesce(old.lasting, old.id) FROM rows AS own, rows AS old
            WHERE own.id = ? AND own.lasting IS NULL AND old.id IN (
                SELECT id FROM rows WHERE name = own.name
                UNION SELECT id FROM rows WHERE file = own.file AND page = own.page
            ) AND old.id < own.id AND old.dropped IS NOT NULL
            AND NOT {has_version_in_input("coalesce(old.lasting, old.id)")}
            ORDER BY old.id DESC
            """,
            row_id,
        )
        if earlier:
            db.execute("UPDATE rows SET lasting = ? WHERE id = ?", [earlier, row_id])


def _link_by_key(db: Database, first: int) -> None:
    pairs = db.pages(
        """
        SELECT own.id, coalesce(own.lasting, own.id),
            json_group_array(coalesce(old.lasting, old.id))
        FROM rows AS own CROSS JOIN rows AS old ON old.name = own.name AND old.id != own.id
        WHERE own.id > :after AND own.dropped IS NULL GROUP BY own.id ORDER BY own.id
        """,
        first - 1,
    )
    for _, own, others in pairs:
        lasting = db.value("SELECT min(value) FROM json_each(?)", others)
        db.execute(
            """
            UPDATE rows SET lasting = nullif(:lasting, id) WHERE id IN (
                WITH merged(id) AS (SELECT :own UNION SELECT value FROM json_each(:others))
                SELECT id FROM rows WHERE id IN merged AND lasting IS NULL
                UNION SELECT id FROM rows WHERE lasting IN merged
            )
            """,
            {"lasting": min(lasting, own), "own": own, "others": others},
        )


def _link_by_cells(db: Database, follows_renames: bool) -> None:
    """A row that was dropped before this input counts only if a person has worked on it."""
    dropped = f"""
        dropped IS NOT NULL AND NOT {has_version_in_input("coalesce(rows.lasting, rows.id)")} AND (
            dropped >= {db.state.changed_at!r}
            OR EXISTS (SELECT 1 FROM decisions WHERE lasting = coalesce(rows.lasting, rows.id))
        )
    """
    old, new = (
        {
            folded(name)
            for each in itertools.islice(_versions(db, which), 1000)
            for name in each.row.cells
        }
        for which in (f"dropped >= {db.state.changed_at!r}", _NEW)
    )
    if not new:
        return
    shared = old & new if old and (old < new or new < old) else None
    db.execute("CREATE TEMP TABLE alike (likeness, is_new, digest, occurrence, id)")
    for is_new, which in enumerate((dropped, _NEW)):
        for each in _versions(db, which):
            if likeness := _likeness(each.row, shared, follows_renames):
                record = [likeness, is_new, each.digest, each.occurrence, each.id]
                db.execute("INSERT INTO alike VALUES (?, ?, ?, ?, ?)", record)
    db.execute("CREATE INDEX temp.by_likeness ON alike (likeness, is_new, occurrence)")
    # Of several versions of one dropped row, the last stands for all.
    db.execute("""
        DELETE FROM alike WHERE NOT is_new AND id NOT IN (
            SELECT max(id) FROM alike JOIN rows USING (id) WHERE NOT is_new
            GROUP BY likeness, coalesce(lasting, id)
        )
        """)
    pairs = db.execute("""
        SELECT old.id, new.id FROM (
            SELECT likeness FROM alike GROUP BY likeness
            HAVING count(DISTINCT iif(is_new, digest, NULL)) = 1
                AND count(DISTINCT iif(is_new, NULL, digest)) = 1
        ) JOIN alike AS old USING (likeness) JOIN alike AS new USING (likeness, occurrence)
        WHERE old.is_new = 0 AND new.is_new = 1
        """)
    for old_id, new_id in pairs:
        if _is_same(row_of(db, old_id), row_of(db, new_id), shared):
            lasting = db.value("SELECT coalesce(lasting, id) FROM rows WHERE id = ?", old_id)
            db.execute("UPDATE rows SET lasting = ? WHERE id = ?", [lasting, new_id])
    db.execute("DROP TABLE alike")


def row_of(db: Database, row_id: int) -> Row:
    return restored(
        "", *db.execute("SELECT extra, cells FROM rows WHERE id = ?", [row_id]).fetchone()
    )


def _versions(db: Database, which: str) -> Iterator[_Version]:
    first = db.state.first_new_row
    found = db.pages(_ROWS.format(which), first - 1 if which is _NEW else 0, first=first)
    return (_Version(each[0], each[1], each[2], restored("", *each[3:])) for each in found)


def _likeness(row: Row, shared: set[str] | None, follows_renames: bool) -> bytes | None:
    """Return a digest that two versions of a row have in common."""
    if not row.file:
        return digest(sorted(map(loosely, _cells(row, shared).values())))
    if row.file.is_pending:
        return None
    has_moved = follows_renames and row.file.text_digest
    return digest([row.file.digest, row.cells.get("page") or 1, has_moved or row.cells["file"]])


def _is_same(old: Row, new: Row, shared: set[str] | None) -> bool:
    if old.file or new.file:
        return bool(old.file and new.file)
    before, now = _cells(old, shared), _cells(new, shared)
    # A column that has been renamed keeps its place among the renamed ones.
    renamed = zip(
        (cell for name, cell in before.items() if name not in now),
        (cell for name, cell in now.items() if name not in before),
        strict=True,
    )
    pairs = [*renamed, *((cell, now[name]) for name, cell in before.items() if name in now)]
    return bool(pairs) and all(is_respelled_input(*pair) for pair in pairs)


def _cells(row: Row, shared: set[str] | None) -> dict[str, str]:
    cells = ((folded(name), as_text(cell)) for name, cell in row.cells.items())
    return {name: text for name, text in cells if text and (shared is None or name in shared)}
