"""Removes what a run no longer needs. What a person has decided goes only when they ask."""

import logging
import time

from mlxq.errors import SetupError
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.erased import link_pruned
from mlxq_bulk.database.lineage import has_version_in_input
from mlxq_bulk.database.view import View

log = logging.getLogger("mlxq.bulk")

KEPT_DAYS = 90
_LASTING = "coalesce(rows.lasting, rows.id)"


def prune(view: View, is_asked: bool, began: float) -> None:
    """Remove the dropped rows, the unused answers and the copies of tables that are old enough.

    If it `is_asked`, they go whatever their age, and so do the decisions about dropped rows.
    A copy that was made since the command `began` stays, as nobody can have looked at it yet.
    Pruning that was asked for is then not complete, and raises `SetupError`.
    """
    db, before = view.db, time.time() - (0 if is_asked else KEPT_DAYS * 86_400)
    decided = "id IN (SELECT row FROM decisions)"
    needed = f"{decided} AND {has_version_in_input(_LASTING)}" if is_asked else decided
    with db.holding_still(), db.transaction():
        db.execute("DELETE FROM parts")
        db.execute("DROP TABLE IF EXISTS temp.pruned")
        db.execute("CREATE TEMP TABLE pruned (id INTEGER PRIMARY KEY)")
        rows = db.execute(
            f"INSERT INTO pruned SELECT id FROM rows WHERE dropped < ? AND NOT ({needed})", [before]
        ).rowcount
        setups = db.execute(
            "DELETE FROM setups WHERE used < ? AND id != ?", [before, db.state.setup]
        ).rowcount
        if rows or setups or is_asked:
            link_pruned(view)
            _remove(db)
    copies, spared = 0, None
    for pattern in ("edited-*", *("set-aside-*", "corrections-*") * is_asked):
        for copy in db.path.parent.glob(pattern) if db.path else ():
            if (made := copy.stat().st_mtime) >= began:
                spared = copy
            elif made < before:
                copy.unlink()
                copies += 1
    if is_asked:
        db.execute("VACUUM")  # Otherwise the text would stay in the file's free pages.
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        log.warning(
            "Pruned %s dropped row(s), the answers to %s other setting(s), and %s copies.",
            f"{rows:,}",
            setups,
            copies,
        )
        if spared:
            raise SetupError(
                f"pruning is not complete: {spared} may have the text of dropped rows, and has "
                "work of yours that the new output lacks. Take what you need, and prune again"
            )


def _remove(db: Database) -> None:
    db.execute("INSERT INTO pruned SELECT id FROM erased WHERE row IN pruned")
    db.execute("DELETE FROM erased WHERE row IN pruned")
    db.execute("DELETE FROM shown WHERE row IN pruned AND row NOT IN (SELECT id FROM erased)")
    db.execute("DELETE FROM decisions WHERE row IN pruned")
    db.execute("DELETE FROM answers WHERE row IN pruned OR setup NOT IN (SELECT id FROM setups)")
    db.execute("DELETE FROM rows WHERE id IN pruned")
    db.forget_review_index()
    files = "SELECT json_extract(extra, '$.file[0]') FROM rows WHERE file IS NOT NULL"
    db.execute(f"DELETE FROM documents WHERE substr(key, 1, 64) NOT IN ({files})")
