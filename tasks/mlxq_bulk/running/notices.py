"""Says what a finished update has done to rows that a person may miss."""

import logging
from collections import Counter

from mlxq_bulk.database.view import IS_DECIDED, View

log = logging.getLogger("mlxq.bulk")

_CHANGED = "since the row's text or the schema's fields have changed"


def say_what_waits(view: View, is_pruning: bool) -> None:
    if not view.db.value("SELECT 1 FROM decisions"):
        return
    lapsed, waiting = [], []
    for entry in view.entries(IS_DECIDED):
        lapsed += [entry.row.place] * entry.review.has_lapsed
        waiting += [entry.row.place] * bool(entry.review.waiting)
    if lapsed:
        message = "%s approval(s) have lapsed, %s. The first is of %s."
        log.warning(message, f"{len(lapsed):,}", _CHANGED, lapsed[0])
    if waiting:
        message = "The corrections of %s row(s) wait, %s. The first is %s."
        log.warning(message, f"{len(waiting):,}", _CHANGED, waiting[0])
    if gone := [entry for entry in view.dropped() if entry.review.is_worked_on]:
        if is_pruning:
            message = "Your work on %s row(s) that have changed or are gone is erased with them."
            log.warning(message, f"{len(gone):,}")
            return
        row, approved = gone[0].row, sum(bool(entry.answer.approved) for entry in gone)
        name = row.cells["file"] if row.file else row.json[:80] + "…" * (len(row.json) > 80)
        has_no_key = not (row.file or view.db.state.key)
        log.warning(
            "%s row(s) that you worked on have changed or are gone, such as %s.%s Your work waits "
            "until they come back, and passes to no other row.%s",
            *(f"{len(gone):,}", name),
            f" {approved:,} approval(s) have lapsed with them." * bool(approved),
            " --key COLUMN follows a row whose other cells change." * has_no_key,
        )


def say_what_became_of_files(view: View) -> None:
    """Call this after an update that has changed the rows."""
    db = view.db
    query = """
        SELECT json_extract(CAST(cells AS TEXT), '$.file'), max(dropped IS NULL) FROM rows
        WHERE file IS NOT NULL AND (dropped IS NULL OR dropped >= ?) GROUP BY file
    """
    files = db.execute(query, [db.state.changed_at]).fetchall()
    present = Counter(name for name, is_present in files if is_present)
    if dropped := {name for name, _ in files if name not in present}:
        message = "%s file(s) are no longer in the input, such as %s. --append keeps their rows."
        log.warning(message, f"{len(dropped):,}", min(dropped))
    if twice := [name for name, count in present.items() if count > 1]:
        log.warning(
            "%s name(s), such as %s, belong both to a kept row and to a newer file. If the newer "
            "file replaces the older, give --key file.",
            *(f"{len(twice):,}", min(twice)),
        )
