"""Finds a saved row by its input's cells, where its `mlxq_id` is missing or in doubt."""

from collections.abc import Mapping
from typing import Any

from mlxq.text import as_text, whole_text
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.stored_rows import restored
from mlxq_bulk.respelling import loosely
from mlxq_bulk.rows import REPEATED, digest

_MOST_INDEXES = 32


class Finder:
    """It indexes the run's rows by some columns when it is first asked about those."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._indexes: dict[tuple[tuple[str, ...], bool], int] = {}
        db.execute("DROP TABLE IF EXISTS temp.findable")
        db.execute(
            "CREATE TEMP TABLE findable (key, is_dropped, row, PRIMARY KEY (key, is_dropped, row))"
        )

    def key(
        self, cells: Mapping[str, Any], columns: list[str], is_short: bool = False
    ) -> bytes | None:
        """Return the key of the rows that have these cells, or None if there are none.

        With `is_short`, a row's long cells count as blank.
        """
        which = tuple(columns), is_short
        if which not in self._indexes:
            if not columns or len(self._indexes) == _MOST_INDEXES:
                return None
            self._index(*which)
        key = _key(self._indexes[which], cells, columns, is_short)
        return key if self._db.value("SELECT 1 FROM findable WHERE key = ?", key) else None

    def rows(self, key: bytes, most: int = -1) -> list[int]:
        """Return the rows with a key. Dropped ones count only if the input has none."""
        query = """
            SELECT row FROM findable WHERE key = ?1
            AND is_dropped = (SELECT min(is_dropped) FROM findable WHERE key = ?1) LIMIT ?2
        """
        return [row_id for (row_id,) in self._db.execute(query, [key, most]).fetchall()]

    def has(self, key: bytes, row_id: int) -> bool:
        query = "SELECT 1 FROM findable WHERE key = ? AND is_dropped IN (0, 1) AND row = ?"
        return bool(self._db.value(query, key, row_id))

    def _index(self, columns: tuple[str, ...], is_short: bool) -> None:
        number = self._indexes[columns, is_short] = len(self._indexes)
        query = """
            SELECT id, dropped IS NOT NULL, extra, cells FROM rows
            WHERE id > :after AND EXISTS (SELECT 1 FROM shown WHERE row = rows.id) ORDER BY id
        """
        for row_id, is_dropped, extra, cells in self._db.pages(query, 0):
            key = _key(number, restored("", extra, cells).cells, list(columns), is_short)
            self._db.execute("INSERT INTO findable VALUES (?, ?, ?)", [key, is_dropped, row_id])


def _key(index: int, cells: Mapping[str, Any], columns: list[str], is_short: bool) -> bytes:
    texts = (whole_text(as_text(cells.get(name))) for name in columns)
    return digest([index, *("" if is_short and len(t) > REPEATED else loosely(t) for t in texts)])
