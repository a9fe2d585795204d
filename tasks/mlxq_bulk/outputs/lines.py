"""An output of JSONL, which is written as the run goes."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from mlxq.errors import SetupError
from mlxq.files import digest_of_file, replace_file
from mlxq_bulk.database.database import Database, folder_of
from mlxq_bulk.database.exports import Exports
from mlxq_bulk.database.inputs import FIRST
from mlxq_bulk.database.view import View
from mlxq_bulk.edits.intake import conflict
from mlxq_bulk.outputs.output import Output
from mlxq_bulk.settings import RunSettings
from mlxq_bulk.tally import Tally


class _Line(NamedTuple):
    place: int
    head: bytes
    text: bytes | None
    """It is None if the row has no answer yet."""
    is_decided: bool


class LinesOutput(Output):
    """Lines are added to the file while it is the start of the run's own.

    Otherwise, as in most updates, the earlier file stands until the new one is complete.
    """

    is_the_record = True

    def was_removed(self, db: Database) -> bool:
        return not self.path.exists() and bool(db.value("SELECT 1 FROM answers"))

    def open(self, view: View, settings: RunSettings | None) -> None:
        super().open(view, settings)
        self._db = db = view.db
        if any(not each.path for each in Exports(db).all()):
            raise SetupError(f"{self.path} was written with --explode; give that, or another -o")
        if (digest := digest_of_file(self.path)) and digest not in db.state.lines:
            os.truncate(self.path, self._length_of_ours())
            digest = digest_of_file(self.path)
        db.save(lines=[digest] if digest else [])
        self._digest = digest

    def begin(self) -> None:
        self._reader = View(self._db, self._view.plan)
        self._decisions = self._last_decision()
        self._written: tuple[int, int] | None = None
        """The place of the file's last line and its number of lines, if it can be added to."""
        self.path.touch()
        place, count, self._size = FIRST, 0, 0
        with self.path.open("rb") as file:
            for text, line in zip(file, self._lines(FIRST, 0), strict=False):
                if text != line.text:
                    return
                place, count, self._size = line.place, count + 1, self._size + len(text)
        if self.path.stat().st_size == self._size:
            self._written = place, count

    def advance(self, places: range) -> None:
        if self._written and places.start <= self._written[0]:  # A row has run again.
            self._db.save(lines=list(filter(None, [digest := digest_of_file(self.path)])))
            self._written, self._digest = None, digest
        if self._written is None:
            return
        with self.path.open("ab") as file:
            for line in self._lines(*self._written, until=places.stop - 1):
                if line.text is None:
                    return
                file.write(line.text)
                self._written = line.place, self._written[1] + 1

    def take_back(self) -> None:
        if self._written is not None:
            os.truncate(self.path, self._size)

    def finish(self) -> Tally:
        tally, db = self._view.tally(), self._db
        if self._written:
            self.advance(range(self._written[0] + 1, -FIRST))
        if self._written and self._decisions == self._last_decision():
            with self.path.open("rb") as file:
                os.fsync(file.fileno())
            db.save(lines=list(filter(None, [digest_of_file(self.path)])))
        else:
            self._write_again()
        return tally

    def _write_again(self) -> None:
        """Replace the file with the lines of as many rows as have answers from the first on."""
        db, draft = self._db, folder_of(self.path) / "lines.new"
        self._reader = View(db, self._view.plan)
        with draft.open("wb", buffering=1 << 20) as file:
            for line in self._lines(FIRST, 0):
                if line.text is None:
                    break
                file.write(line.text)
        before = digest_of_file(self.path)
        if self._written is None and before not in (None, self._digest):
            raise conflict(self.path)
        self._digest, self._written = digest_of_file(draft), None
        db.save(lines=list(filter(None, [before, self._digest])))
        if before:
            draft.chmod(self.path.stat().st_mode)
        replace_file(draft, self.path)

    def _lines(self, after: int, index: int, until: int = -FIRST) -> Iterator[_Line]:
        view, plan = self._reader, self._view.plan
        for at, record in enumerate(view.records(after, f"place <= {until}"), start=index):
            head, stored = plan.head(at, record.cells), record.answer
            if record.is_decided or record.page:
                entry = view.entry(record)
                if entry.is_done and (record.is_decided or entry.answer.duplicate_of):
                    stored = plan.encode(entry.answer)
            yield _Line(record.place, head, stored and head + stored[1:] + b"\n", record.is_decided)

    def _length_of_ours(self) -> int:
        """Return how much to keep of a file that a run left when it was killed.

        Its last line may be torn and, after a power cut, it may be ahead of the database.
        """
        self._reader = View(self._db, self._view.plan)
        lines, size, is_same = self._lines(FIRST, 0), 0, True
        with self.path.open("rb") as file:
            for text in file:
                if (line := next(lines, None)) is None:
                    raise conflict(self.path)
                if text == line.text:
                    size += len(text) * is_same
                    continue
                is_same, is_whole = False, text.endswith(b"\n")
                start = text.strip(b"\0")[: len(line.head) if is_whole else 7]
                if not line.head.startswith(start) or (
                    is_whole and line.text and not line.is_decided
                ):
                    raise conflict(self.path)
        return size

    def _last_decision(self) -> int | None:
        found: int | None = self._db.value("SELECT max(id) FROM decisions")
        return found
