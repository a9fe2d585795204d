"""An output that is written whole: a table, or any other file that `mlxq export` writes."""

import contextlib
import functools
import logging
import os
import shutil
from pathlib import Path

from mlxq.files import digest_of_file, replace_file
from mlxq_bulk.audit.standing import Standing
from mlxq_bulk.database.answers import digest_of
from mlxq_bulk.database.database import Database, folder_of, free_path
from mlxq_bulk.database.exports import Export, Exports
from mlxq_bulk.database.view import View
from mlxq_bulk.doubts.values import Shape
from mlxq_bulk.edits.intake import Saved, conflict, take_edits
from mlxq_bulk.outputs.output import Output
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.readers.source import Source
from mlxq_bulk.settings import RunSettings
from mlxq_bulk.tally import Tally
from mlxq_bulk.writers.contents import Contents, Writer

log = logging.getLogger("mlxq.bulk")

EDITABLE = (".csv", ".tsv", ".xlsx")


class TableOutput(Output):
    def __init__(
        self, path: Path, writer: Writer, source: Source | None = None, sorts: bool = False
    ) -> None:
        """`source` is the input, whose columns a Parquet file may copy.

        With `sorts`, a table that was saved without any edit is written again too.
        """
        super().__init__(path)
        self._writer, self._source, self._sorts = writer, source, sorts
        self._digest: str | None = None
        self._known: Export | None = None
        """The export that has that digest, unless the file has been edited."""
        self._saved: Saved | None = None
        """What the file had then, if it holds a person's work."""

    def was_removed(self, db: Database) -> bool:
        return not self.path.exists() and bool(self._exports(db))

    def check(self, rows: int, columns: list[str]) -> None:
        self._writer.check(rows, columns)

    def open(self, view: View, settings: RunSettings | None) -> None:
        super().open(view, settings)
        self._db, self._locale = view.db, settings.job.get("locale") if settings else None
        with self._db.holding_still():
            self._take_edits()

    def finish(self, is_partial: bool = False) -> Tally:
        """With `is_partial`, the file is written even if some rows have no answer yet."""
        with self._db.holding_still():
            while True:
                self._take_edits()
                stamp, tally = self._stamp(), self._view.tally()
                if (tally.done < tally.rows and not is_partial) or self._is_current(stamp):
                    return tally
                if self._write(stamp, tally):
                    return tally

    def _name(self, db: Database) -> str:
        """The run's own output has no name, since it may be renamed together with its folder."""
        assert db.path
        if folder_of(self.path).resolve() == (folder := db.path.parent.resolve()):
            return ""
        return os.path.relpath(self.path.resolve(), folder.parent)

    def _exports(self, db: Database) -> list[Export]:
        name = self._name(db)
        return [each for each in Exports(db).all() if each.path == name]

    def _take_edits(self) -> None:
        db, digest = self._db, digest_of_file(self.path)
        if digest == self._digest:
            return
        every, own = Exports(db).all(), self._exports(db)
        known, self._saved = next((each for each in every if each.digest == digest), None), None
        if digest and (known is None or known.has_own_parts):
            editable = [
                each for each in own + [e for e in every if e not in own] if each.layout.fields
            ]
            if not (own and editable and self.path.suffix.lower() in EDITABLE):
                raise conflict(self.path)
            self._saved = take_edits(db, self._view, self.path, editable, self._locale)
        self._digest, self._known = digest, known

    def _stamp(self) -> str:
        """Return a digest of all that the file's content depends on."""
        db = self._db
        counts = db.value("SELECT revision FROM state"), db.value("SELECT max(id) FROM decisions")
        return digest_of([*counts, self._writer.choices])

    def _is_current(self, stamp: str) -> bool:
        """A table that shows what the run has is left alone, with its order and its formats."""
        if self._digest and self._known:
            return self._known.stamp == stamp
        saved = None if self._sorts else self._saved
        return bool(saved and saved.is_whole and saved.export.stamp == stamp)

    def _write(self, stamp: str, tally: Tally) -> bool:
        """Return False, and leave the file, if it has been saved again meanwhile."""
        db, exports, path = self._db, Exports(self._db), self.path
        assert db.path
        export = Export(path=self._name(db), stamp=stamp)
        is_own = not export.path
        earlier = self._exports(db)
        exports.save(export)
        source, state = self._source, db.state
        is_copied = (
            source and source.format == "parquet" and not (tally.archived or source.has_changed())
        )
        view = self._view
        plan = view.plan  # A run of embeddings has no audit.
        standing = Standing(view, Shape(plan)) if isinstance(plan, ExtractionPlan) else None
        contents = Contents(
            lambda: standing.marking(view.entries()) if standing else view.entries(),
            tally,
            state.columns,
            export,
            self._view.own_columns(),
            earlier[0].layout if earlier else None,
            self._saved,
            path if self._saved else None,
            source.path if source and is_copied else None,
            is_own,
            path.suffix.lower() in EDITABLE,
            functools.partial(exports.recording, export),
            standing.statuses() if standing else [],
        )
        draft = (
            db.path.parent / f"table{path.suffix}"
            if is_own
            else path.with_name(f".{path.name}.new")
        )
        try:
            draft.unlink(missing_ok=True)
            self._writer.write(draft, contents)
            is_copy_due = self._saved and (self.makes_backups or self._saved.needs_a_copy)
            copy = self._keep_a_copy() if is_copy_due else None
            export.digest, last = digest_of_file(draft), earlier[0] if earlier else export
            export.copied_as = copy.name if copy and export.other_sheets else last.copied_as
            exports.save(export)  # The table may be edited as soon as it is in place.

            if digest_of_file(path) != self._digest:
                return False
            if self._digest:
                shutil.copymode(path, draft)
            replace_file(draft, path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink(missing_ok=True)
        is_its_successor = self._saved and self._saved.export.number == last.number
        if not is_its_successor and (
            lost := [n for n in last.other_sheets if n not in export.other_sheets]
        ):
            message = "%s lacks the sheet(s) %s, which its last table had. They are in %s."
            log.warning(message, path, ", ".join(lost), db.path.parent / (last.copied_as or ""))
        if copy:
            log.warning(
                "%s is written again, and keeps any edits. The file as you left it is now %s.",
                path,
                copy,
            )
        self._digest, self._known, self._saved = None, None, None
        return True

    def _keep_a_copy(self) -> Path:
        assert self._db.path
        return Path(
            shutil.copyfile(self.path, free_path(self._db.path.parent, "edited", self.path.suffix))
        )


def name_other_edits(db: Database, output: Path) -> None:
    """Only the run's own table is read unasked, as an export may be changed for any purpose."""
    exports = Exports(db).all()
    digests = {each.digest for each in exports}
    for name in {each.path for each in exports if each.path.lower().endswith(EDITABLE)}:
        if digest_of_file(path := output.parent / name) not in (None, *digests):
            message = (
                "%s has changed since it was exported. To take in its edits, export to it again."
            )
            log.warning(message, path)
