"""Finds the files that were renamed before the migration. Version 1 stored no digests of bytes."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator

from mlxq_bulk.database.view import IS_DECIDED, View
from mlxq_bulk.edits.intake import listed
from mlxq_bulk.migration.corrections import old_row
from mlxq_bulk.migration.folder import OldLine
from mlxq_bulk.rows import FileFacts, Row, digest

log = logging.getLogger("mlxq.bulk")


def files_of(lines: Iterable[OldLine], present: Iterable[Row]) -> dict[bytes, FileFacts]:
    """Return the facts of each renamed file, by the digests of its lines' cells.

    A file counts as renamed if the input has all of its text under another name, and every file
    with that text has the same bytes. Given those bytes, an update follows it as it does any other.
    """
    named = defaultdict[bytes, dict[str, FileFacts]](dict)
    for text, rows in _files(present):
        if (facts := rows[0].file) and facts.text_digest:
            named[text][rows[0].cells["file"]] = facts
    found: dict[bytes, FileFacts] = {}
    for text, rows in _files(old_row(line.input, has_files=True) for line in lines):
        files = named.get(text, {})
        if rows[0].cells.get("file") not in files and len(same := set(files.values())) == 1:
            found |= dict.fromkeys((digest(row.json) for row in rows), same.pop())
    return found


def name_the_missing(view: View) -> None:
    """Name each file that a person has worked on, and that the input has under no name."""
    names = {
        entry.row.cells["file"]: None
        for entry in view.entries(f"file IS NOT NULL AND {IS_DECIDED}")
        if entry.row.file and not entry.row.file.digest and entry.review.is_worked_on
    }
    if names:
        log.warning(
            "You worked on these files, which have changed, are gone, or cannot be recognised under"
            " a new name: %s. Your work waits until they are back as they were.",
            listed(list(names)),
        )


def _files(rows: Iterable[Row]) -> Iterator[tuple[bytes, list[Row]]]:
    """Yield the digest of each file's text, with its rows."""
    for _, group in itertools.groupby(rows, key=lambda row: row.cells.get("file")):
        own = list(group)
        yield digest([(row.cells.get("page"), row.cells.get("text")) for row in own]), own
