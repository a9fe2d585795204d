"""Links a pruned version of a row to the present one, since an open table may still have its id."""

import json
from typing import NamedTuple

from mlxq.text import as_text
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.exports import Exports
from mlxq_bulk.database.lineage import row_of
from mlxq_bulk.database.view import View, has_same_text


class Erased(NamedTuple):
    row: int
    """The version that stands for it."""
    columns: list[str]
    """The input's columns in which that version has the same cells."""


def erased(db: Database, row_id: int) -> Erased | None:
    found = db.execute("SELECT row, columns FROM erased WHERE id = ?", [row_id]).fetchone()
    return Erased(found[0], json.loads(found[1])) if found else None


def standing_for(db: Database, row_id: int) -> int:
    """Return a row's id or, if it was pruned, that of the version which stands for it."""
    return found.row if (found := erased(db, row_id)) else row_id


def link_pruned(view: View) -> None:
    """Link each row in the table `pruned` to its version in the input, if there is one.

    What a table showed of it stays only if that was made of cells which the present version has.
    """
    db, exports = view.db, Exports(view.db)
    layouts = {each.number: each.layout for each in exports.all()}
    lists = {each.exploded for each in layouts.values() if each.exploded is not None}
    query = """
        SELECT id, (
            SELECT id FROM rows WHERE id = own.lasting AND lasting IS NULL AND dropped IS NULL
            UNION SELECT id FROM rows WHERE lasting = coalesce(own.lasting, own.id)
                AND dropped IS NULL
        ) FROM pruned CROSS JOIN rows AS own USING (id) WHERE id > :after ORDER BY id
    """
    for old_id, new_id in db.pages(query, 0):
        if new_id is None:
            continue
        old, new = row_of(db, old_id), row_of(db, new_id)
        before, now = ({n: as_text(cell) for n, cell in each.cells.items()} for each in (old, new))
        same = {name for name, text in before.items() if now.get(name) == text}
        lost = {name for name, text in before.items() if text not in now.values()}
        has_text = has_same_text(old, new, view.plan.template)
        earlier = db.execute("SELECT id, columns FROM erased WHERE row = ?", [old_id]).fetchall()
        for version, columns in [(old_id, json.dumps(list(before))), *earlier]:
            shared = json.dumps([name for name in json.loads(columns) if name in same])
            db.execute("REPLACE INTO erased VALUES (?, ?, ?)", [version, new_id, shared])
            records = db.execute("SELECT id, export FROM shown WHERE row = ?", [version]).fetchall()
            for shown, export in records:
                # A file for programs has no layout, so its prompt may have taken any column.
                taken = (layouts[export].in_prompt if export in layouts else []) or before
                if not (has_text and lost.isdisjoint(taken)):
                    exports.erase_answer(shown, lists)
