"""Records what each table showed, so that an edit is a cell that differs from it."""

import functools
import json
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from mlxq.result import pointer_of
from mlxq.text import as_text
from mlxq_bulk.answer import Answer, Failure, encoded
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.view import Entry
from mlxq_bulk.decisions import Decision, Path
from mlxq_bulk.reviewed import Review

ID, APPROVED = "mlxq_id", "approved"
_ID = re.compile(r"\s*([a-z]{5})(\d{1,9})-(\d{1,18})(?:-(\w+))?\s*")
_BATCH = 512
_ERASED = Failure(code="pruned", message="the text of this answer has been pruned")


class Layout(BaseModel):
    """What each column of a table is."""

    columns: list[str] = []
    """Every column, in order."""
    inputs: list[str] = []
    in_prompt: list[str] = []
    fields: dict[str, tuple[str, ...]] = {}
    """Each field's column, with the field's path."""
    exploded: tuple[str, ...] | None = None
    """The path of the list whose items have a row each."""
    marks: dict[str, str] = {}
    """The run's other columns, by their usual names, such as `error`."""
    own: dict[str, str] = {}
    """Each column that a person has added, with the name that they gave it."""
    json_schema: dict[str, Any] | None = None

    @property
    def roots(self) -> list[list[str]]:
        """The paths of the answer's fields, in which an exploded list is one."""
        whole = self.exploded
        paths = (
            p if whole is None or p[: len(whole)] != whole else whole for p in self.fields.values()
        )
        return list(map(list, dict.fromkeys(paths)))

    def marks_in(self, names: list[str], values: list[Any]) -> dict[str, Any]:
        """Return those of a line's cells that are recorded since only the run fills them."""
        return {
            name: value if isinstance(value, int | float) else as_text(value)
            for name, value in zip(names, values, strict=False)
            if value is not None and name in self._recorded
        }

    @functools.cached_property
    def _recorded(self) -> set[str]:
        return {name for mark, name in self.marks.items() if mark not in (ID, APPROVED, "item")}


class Export(BaseModel):
    number: int = 0
    tag: str = Field(
        default_factory=lambda: "".join(map(secrets.choice, ["bcdfghjkmnpqrstvwxz"] * 5))
    )
    """It tells this export from another run's with the same number."""
    path: str
    """Where it was written, as seen from the run's output."""
    layout: Layout = Layout()
    stamp: str = ""
    """The state of the run that it shows."""
    digest: str | None = None
    """The digest of the file. It is None until the file is complete."""
    sheet: str | None = None
    has_own_parts: bool = False
    """Whether the workbook holds a person's own sheets or formats."""
    other_sheets: list[str] = []
    copied_as: str | None = None
    """The name, in the run's folder, of the last copy of a file with a person's own parts."""
    lines: int = 0

    def id_of(self, row_id: int, item: str | None = None) -> str:
        """Return the `mlxq_id` of a row. No spreadsheet takes it for a number or a date."""
        return f"{self.tag}{self.number}-{row_id}" + (f"-{item}" if item else "")


class LineId(NamedTuple):
    tag: str
    export: int
    row: int
    item: str | None

    @classmethod
    def parse(cls, text: str) -> "LineId | None":
        found = _ID.fullmatch(text.lower())
        return cls(found[1], int(found[2]), int(found[3]), found[4]) if found else None


class Shown(NamedTuple):
    id: int
    review: Review
    marks: list[dict[str, Any]]
    """Each line's cells in the columns that the run fills. It is empty if they are not known."""

    @property
    def is_erased(self) -> bool:
        """Whether its answer has been pruned, so that only its notes are known."""
        return self.review.base.error == _ERASED


class Exports:
    def __init__(self, db: Database) -> None:
        self._db = db

    def all(self) -> list[Export]:
        """Return the exports whose files were completed, the latest first."""
        found = self._db.execute("SELECT json FROM exports ORDER BY number DESC").fetchall()
        every = (Export.model_validate(json.loads(text)) for (text,) in found)
        return [each for each in every if each.digest is not None]

    def save(self, export: Export) -> None:
        """The first save gives it its number."""
        db = self._db
        with db.transaction(is_durable=True):
            if not export.number:
                insert = "INSERT INTO exports VALUES (NULL, ?, '')"
                export.number = db.execute(insert, [time.time()]).lastrowid or 0
            text = json.dumps(export.model_dump())
            db.execute("UPDATE exports SET json = ? WHERE number = ?", [text, export.number])

    def recording(self, export: Export, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Pass entries on, and record how each looks in this export."""
        batch: list[tuple[Any, ...]] = []
        for entry in entries:
            answer = entry.review.base.encode() if entry.is_decided or not entry.stored else None
            decided = _decided(entry.review) if entry.is_decided else None
            yield entry  # The writer adds its marks.
            marks = encoded(entry.marks) if entry.marks else None
            batch.append((entry.id, export.number, answer or entry.stored, decided, marks))
            if len(batch) == _BATCH:
                self._record(batch)
        self._record(batch)

    def shown(self, export: Export, row_id: int) -> Shown | None:
        """Return how a row looked in an export, or None if that is not known."""
        query = """
            SELECT id, answer, decided, marks FROM shown WHERE row = ? AND export <= ?
            ORDER BY export DESC, id DESC LIMIT 1
        """
        for shown_id, stored, decided, marks in self._db.execute(
            query, [row_id, export.number]
        ).fetchall():
            return Shown(shown_id, _review(stored, decided), json.loads(marks or "[]"))
        return None

    def erase_answer(self, shown_id: int, lists: Iterable[Path]) -> None:
        """Keep only a person's notes of what a row showed, and the ids of these lists' items."""
        query = "SELECT answer, decided FROM shown WHERE id = ?"
        before, nothing = (
            _review(*self._db.execute(query, [shown_id]).fetchone()),
            Answer(error=_ERASED),
        )
        items = {pointer_of(path): before.item_ids(path) for path in lists}
        decided = _decided(Review(nothing, nothing, None, items, before.notes))
        update = "UPDATE shown SET answer = ?, decided = ?, marks = NULL WHERE id = ?"
        self._db.execute(update, [nothing.encode(), decided, shown_id])

    def _record(self, batch: list[tuple[Any, ...]]) -> None:
        query = """
            INSERT INTO shown SELECT NULL, ?1, ?2, ?3, ?4, ?5 WHERE (?3, ?4, ?5) IS NOT (
                SELECT answer, decided, iif(?5 IS NULL, NULL, marks) FROM shown
                WHERE row = ?1 AND export <= ?2
                ORDER BY export DESC, id DESC LIMIT 1
            )
        """
        with self._db.transaction():
            self._db.executemany(query, batch)
        batch.clear()


def _review(answer: bytes, decided: bytes | None) -> Review:
    base = Answer.decode(answer)
    if decided is None:
        return Review(base, base)
    output, mark, items, stored = json.loads(decided)
    notes = [
        Decision("note", (name,), item, tuple(inner), note) for name, item, note, *inner in stored
    ]
    return Review(base, Answer(output), mark, items, notes)


def _decided(review: Review) -> bytes:
    notes = [(each.path[0], each.item, each.value, *each.inner) for each in review.notes]
    return encoded([review.answer.output, review.mark, review.items, notes])
