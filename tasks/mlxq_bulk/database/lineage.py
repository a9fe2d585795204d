"""Finds the new rows that are later versions of dropped ones, and so have their decisions.

Under `--key`, those are the rows with the same key. Otherwise a row has to be beyond doubt the same
one: its cells were only respelled, or the input has gained or lost columns, or its file has moved.
"""

import re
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


def link(db: Database, key: list[str], columns: list[str], follows_renames: bool) -> None:
    """Call this once the rows of a new input, which has these columns, are in place."""
    first = db.state.first_new_row
    if key != db.state.key:
        db.execute("UPDATE rows SET name = NULL WHERE id < ? AND name IS NOT NULL", [first])
        for each in _versions(db, "1") if key else ():
            db.execute("UPDATE rows SET name = ? WHERE id = ?", [name_of(each.row, key), each.id])
        if key and db.state.key:  # What the former key has joined may be different rows.
            db.execute("UPDATE rows SET lasting = NULL WHERE name IS NOT NULL")
        db.save(key=key)
        first = 0
    if key:
        _link_by_key(db, first)
    if db.value("SELECT 1 FROM rows WHERE dropped IS NOT NULL"):
        _link_by_cells(db, _Comparison(db.state.columns, columns, key, follows_renames))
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
        if earlier := earlier or _under_another_name(db, row_id):
            db.execute("UPDATE rows SET lasting = ? WHERE id = ?", [earlier, row_id])


def _under_another_name(db: Database, row_id: int) -> int | None:
    """A file may be renamed and converted again in one update. Work on it follows its bytes."""
    found: int | None = db.value(
        f"""
        SELECT coalesce(old.lasting, old.id) FROM rows AS own, rows AS old
        WHERE own.id = ? AND own.lasting IS NULL AND old.id IN (SELECT row FROM decisions)
        AND old.dropped IS NOT NULL AND old.page = own.page
        AND json_extract(old.extra, '$.file[0]') = json_extract(own.extra, '$.file[0]')
        AND json_extract(own.extra, '$.file[1]') != ''
        AND NOT {has_version_in_input("coalesce(old.lasting, old.id)")}
        ORDER BY old.id DESC
        """,
        row_id,
    )
    return found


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


def _link_by_cells(db: Database, comparison: "_Comparison") -> None:
    """A row that was dropped before this input counts only if a person has worked on it."""
    dropped = f"""
        dropped IS NOT NULL AND NOT {has_version_in_input("coalesce(rows.lasting, rows.id)")} AND (
            dropped >= {db.state.changed_at!r}
            OR EXISTS (SELECT 1 FROM decisions WHERE lasting = coalesce(rows.lasting, rows.id))
        )
    """
    db.execute("CREATE TEMP TABLE alike (likeness, is_new, digest, occurrence, id)")
    for is_new, which in enumerate((dropped, _NEW)):
        for each in _versions(db, which):
            if likeness := comparison.likeness(each.row):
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
        lasting, new = (
            db.value("SELECT coalesce(lasting, id) FROM rows WHERE id = ?", old_id),
            row_of(db, new_id),
        )
        decided = db.execute(
            "SELECT DISTINCT row FROM decisions WHERE lasting = ?", [lasting]
        ).fetchall()
        if comparison.is_same(row_of(db, old_id), new, [row_of(db, each) for (each,) in decided]):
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


class _Comparison:
    """Compares the rows of an input with those of the one before."""

    def __init__(
        self, before: list[str], now: list[str], key: list[str], follows_renames: bool
    ) -> None:
        self._key, self._follows_renames = list(map(folded, key)), follows_renames
        old, new = (list(map(folded, names)) for names in (before, now))
        lost, gained = (
            [n for n in one if n not in other] for one, other in ((old, new), (new, old))
        )
        self._renamed = dict(zip(lost, gained, strict=True)) if len(lost) == len(gained) else {}
        self._ignored = set() if lost and gained else {*lost, *gained}

    def likeness(self, row: Row) -> bytes | None:
        """Return a digest that two versions of a row have in common."""
        if row.file:
            has_moved = self._follows_renames and row.file.text_digest
            known = [row.file.digest, row.cells.get("page"), has_moved or row.cells["file"]]
            return None if row.file.is_pending else digest(known)
        cells = self._cells(row)
        if (
            self._key
        ):  # A spreadsheet drops the zeros in front of a key, and nothing else may differ.
            return digest(
                [re.sub(r"^\+?0*(?=\d+$)", "", cells.get(name, "")) for name in self._key]
            )
        filled = sorted((name, loosely(text)) for name, text in cells.items() if text)
        return digest(filled) if filled else None

    def is_same(self, old: Row, new: Row, decided: list[Row]) -> bool:
        """`decided` are the versions that a person worked on. `new` must not contradict them."""
        if old.file or self._key:
            return True
        now = {folded(name): as_text(cell) for name, cell in new.cells.items()}
        earlier = [
            self._cells(old),
            *({folded(n): as_text(c) for n, c in each.cells.items()} for each in decided),
        ]
        return all(
            is_respelled_input(cells[n], now[n]) for cells in earlier for n in cells.keys() & now
        )

    def _cells(self, row: Row) -> dict[str, str]:
        cells = ((folded(name), as_text(cell)) for name, cell in row.cells.items())
        return {self._renamed.get(n, n): text for n, text in cells if n not in self._ignored}
