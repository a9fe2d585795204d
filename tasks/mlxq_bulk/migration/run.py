"""Moves the rows, the answers and the tables of a run of version 1 into its database.

That version stored digests in place of its settings, so this takes place in the first command that
brings them. The old files go only once the database has all that they hold.
"""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.files import digest_of_file
from mlxq.text import folded
from mlxq_bulk.answer import Answer
from mlxq_bulk.database.answers import (
    Answers,
    Setup,
    StoredAnswer,
    digest_of,
    digests_of,
    tokens_of,
)
from mlxq_bulk.database.exports import APPROVED, Export, Exports, Layout
from mlxq_bulk.database.inputs import ROOM, add_row, place_row
from mlxq_bulk.database.kept import Documents, Parts
from mlxq_bulk.database.stored_rows import label_of, restored, stored
from mlxq_bulk.database.view import IS_DECIDED, Entry, View
from mlxq_bulk.decisions import review
from mlxq_bulk.edits.intake import conflict, take_edits
from mlxq_bulk.fields import fields_of
from mlxq_bulk.migration import corrections
from mlxq_bulk.migration.folder import OldFolder, OldLayout, OldLine, is_due, read_json
from mlxq_bulk.migration.inference import inferred_schema
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.readers.source import Source
from mlxq_bulk.rows import Row, digest
from mlxq_bulk.runner import Model, job_id_of
from mlxq_bulk.template import find_columns
from mlxq_bulk.writers import free_name
from mlxq_documents.conversions import Converted, Document
from mlxq_documents.pages import Page

log = logging.getLogger("mlxq.bulk")

_OF_THE_INPUT = ("input", "per", "convert", "vision")
_MAY_BE_IN_FLIGHT = 2048
_FIRST_MARKS = ("error", "cut_off", "lowest_confidence", "not_in_source")


@dataclass
class Command:
    """What the command that meets the old folder has brought."""

    source: Source
    documents: Documents
    model: Model
    redo: tuple[Any, str] | None = None
    """The conditions of its `--redo`, and the digest that the run now knows that by."""


def migrate(view: View, output: Path, command: Command | None) -> bool:
    """Return whether there was anything to do."""
    db = view.db
    if not is_due(output):
        return _take_restored_corrections(view)
    old = OldFolder(output)
    if is_fresh := db.state.setup is None and bool(old.state.settings):
        _Migration(view, old, command).run()
    old.remove()
    if is_fresh and old.state.tables and isinstance(view.plan, ExtractionPlan):
        exports, is_editable = Exports(db).all(), output.suffix.lower() in (".csv", ".tsv", ".xlsx")
        if is_editable and digest_of_file(output) not in (None, *old.state.tables):
            take_edits(db, view, output, exports, view.plan.job.locale, undoes=True)
        if count := sum(bool(each.answer.approved) for each in view.entries(IS_DECIDED)):
            log.warning(
                "%s has a column %r, which now approves a row: no update or redo changes its"
                " answer. %s row(s) say yes there, and count as approved. Clear a cell to take that"
                " back.",
                *(output, APPROVED, f"{count:,}"),
            )
    return True


def _take_restored_corrections(view: View) -> bool:
    """Version 1 set corrections aside in a file, which comes back under this name."""
    db = view.db
    if db.path and db.state.setup and (path := db.path.with_name("corrections.json")).exists():
        has_files = bool(db.value("SELECT 1 FROM rows WHERE file IS NOT NULL"))
        restored = corrections.OldCorrections.model_validate(read_json(path)).rows
        with db.durably():
            for row_id, each in corrections.rows_of(restored, view, has_files).items():
                corrections.store(view, row_id, each, None, None)
            db.save()
        path.unlink()
    return False


class _Migration:
    def __init__(self, view: View, old: OldFolder, command: Command | None) -> None:
        self._view, self._db, self._plan = view, view.db, view.plan
        self._old, self._command = old, command
        self._answers = Answers(view.db)
        self._digests = digests_of(view.plan.settings())
        self._has_files = bool(command and command.source.format == "folder")

    def run(self) -> None:
        db, old, command = self._db, self._old, self._command
        settings = dict(old.state.settings)
        if settings.get("command") != self._digests.get("command"):
            raise conflict(old.output)
        next(old.updated_answers(), None)  # It may refuse the file, and nothing has changed yet.
        if command:
            self._take_documents(command)
        with db.durably():
            self._read_input()
            of_input = {name: settings.pop(name) for name in _OF_THE_INPUT if name in settings}
            self._is_same_input = bool(
                command and of_input["input"] == digest_of(command.source.digest)
            )
            model = [settings.pop("model"), settings.pop("weights", None)]
            model_id = db.execute("INSERT INTO models VALUES (NULL, ?, ?, NULL)", model).lastrowid
            setup = self._answers.setup_for(model_id or 0, settings)
            db.save(setup=setup.id, input=of_input, has_input_changed=old.state.has_input_changed)
            count = self._take_lines(setup)
            self._take_tables()
            for key, result in old.kept("parts"):
                Parts(db).write(key, result)
            if command:
                self._take_unfinished(command, setup, count)
            if not old.is_table:
                db.state.lines = list(filter(None, [digest_of_file(old.output)]))
            db.save()

    def _take_documents(self, command: Command) -> None:
        source = command.source
        for key, converted in self._old.kept("documents"):
            command.documents[key] = Converted.model_validate_json(converted)
        # 7766342 read every file as plain text. Those that it has answered keep that text.
        is_first = self._has_files and not self._old.state.ids_follow_rows
        for cells in (json.loads(line.input) for line in self._old.lines() if is_first):
            if (path := source.path / cells["file"]).is_file() and cells["text"]:
                data = path.read_bytes()
                texts = (data.decode(name, "replace") for name in ("utf-8-sig", "cp1252", "utf-16"))
                if cells["text"].splitlines() in (text.splitlines() for text in texts):
                    key = Document(path, hashlib.sha256(data).hexdigest()).key
                    command.documents[key] = Converted(pages=[Page(cells["text"])], is_plain=True)
        source.keep_in(command.documents)

    def _read_input(self) -> None:
        """The input knows more of a row than its line does, such as its cells' types."""
        db, rows = self._db, self._command.source.rows() if self._command else ()
        db.execute("CREATE TEMP TABLE present (known, label, extra, cells)")
        for row in rows:
            _, extra, cells = stored(row)
            db.execute(
                "INSERT INTO present VALUES (?, ?, ?, ?)",
                [digest(cells.decode()), label_of(row), extra, cells],
            )
        db.execute("CREATE INDEX temp.present_by_cells ON present (known)")

    def _present(self) -> Iterator[Row]:
        query = "SELECT rowid, label, extra, cells FROM present WHERE rowid > :after ORDER BY rowid"
        return (restored(*row) for _, *row in self._db.pages(query, 0))

    def _rows(self, lines: Iterable[OldLine]) -> Iterator[tuple[int, Row, bytes]]:
        """Yield the id, the row and the answer of each line."""
        seen: Counter[bytes] = Counter()
        in_order = self._present() if self._digests.get("command") == digest_of("batch") else None
        if in_order and not self._is_same_input:
            raise SetupError(
                f"{self._old.output} was started with another input; resume it as it was"
            )
        for line in lines:
            row = next(in_order) if in_order else self._row(line)
            seen[key := stored(row)[0]] += 1
            yield add_row(self._db, row, seen[key]), row, line.answer

    def _row(self, line: OldLine) -> Row:
        shown = json.loads(line.answer).get("shown") or {}
        query = "SELECT label, extra, cells FROM present WHERE known = ? LIMIT 20"
        for found in self._db.execute(query, [digest(line.input)]).fetchall():
            if shown.items() <= (row := restored(*found)).shown.items():
                return row
        return corrections.old_row(line.input, self._has_files, shown)

    def _take_lines(self, setup: Setup) -> int:
        db, columns, count, are_present = self._db, dict[str, Any](), 0, True
        for count, (row_id, row, answer) in enumerate(self._rows(self._old.lines()), start=1):
            place_row(db, (count - 1) << ROOM, row_id, label_of(row))
            self._store(setup, row_id, row, answer)
            columns |= row.cells
            are_present &= bool(row.file and row.file.digest)
        db.state.columns = list(columns)
        if self._command and are_present and not self._old.state.ids_follow_rows:
            # 7766342 knew a folder by its files' texts, and not by their bytes.
            db.state.input["input"] = digest_of(self._command.source.digest)
        return count

    def _store(self, setup: Setup, row_id: int, row: Row, line: bytes) -> None:
        plan, answer = self._plan, self._plan.decode(line)
        is_known = {
            name: setup.digests.get(name) == self._digests.get(name)
            for name in ("prompt", "max_tokens")
        }
        has_job = is_known["prompt"] and bool(answer.shown) == bool(row.shown and answer.shown)
        job = setup.job_of(plan.task(row), row_id) if has_job else None
        tokens = tokens_of(answer, plan.max_tokens if is_known["max_tokens"] else 1 << 40)
        # A table's answers are finished again, since those of 7766342 lack `not_in_source`.
        reading = None if self._old.is_table else ""
        self._answers.store(
            [StoredAnswer(setup.id, row_id, job, tokens, setup.marks_of(answer), reading, line)]
        )

    def _take_tables(self) -> None:
        """Record what the last tables showed, and store the corrections that they had."""
        old, view, state = self._old, self._view, self._old.state
        kept = corrections.OldCorrections()
        if (path := old.path / "corrections.json").exists():
            kept = kept.model_validate(read_json(path))
        exploded = state.layout.exploded if state.layout else None
        was_read = bool(state.tables) and kept.table == state.tables[-1]
        written = corrections.rows_of(
            kept.written if was_read else kept.rows, view, self._has_files
        )
        latest = corrections.rows_of(kept.rows, view, self._has_files) if was_read else written
        for row_id, each in written.items():
            corrections.store(view, row_id, each, None, exploded)
        export = None
        for name in ("earlier.jsonl", None, "shown.jsonl") if state.tables else ():
            if name is None or (old.path / name).exists():
                layout = state.earlier_layout if name == "earlier.jsonl" else state.layout
                export = self._record(layout, name)
        if export:
            for export.digest in state.tables:  # A kill may have left either of the last two.
                Exports(self._db).save(export)
            if (own := digest_of_file(old.output)) in state.tables:
                export.digest = own
                Exports(self._db).save(export)
        if was_read and export and digest_of_file(old.output) not in state.tables:
            for row_id in written | latest:
                now = latest.get(row_id) or corrections.Correction(input={})
                corrections.store(view, row_id, now, written.get(row_id), exploded, export.number)

    def _record(self, old: OldLayout | None, lines: str | None) -> Export:
        view, exports, export = self._view, Exports(self._db), Export(path="", digest="")
        columns: dict[str, Any] = {}

        def entries() -> Iterator[Entry]:
            for row_id, row, line in self._rows(self._old.lines(lines)):
                columns.update(row.cells)
                made = view.decisions(row_id, row_id, row)
                found = review(Answer.decode(line), made, fields, lambda answer: answer)
                yield Entry(0, row_id, row_id, row, line, found, bool(made))

        schema = self._schema(old)
        fields = fields_of(schema)
        exports.save(export)
        if isinstance(self._plan, ExtractionPlan):
            export.lines = sum(1 for _ in exports.recording(export, entries()))
            export.layout = self._layout(old, list(columns), schema)
        exports.save(export)
        return export

    def _schema(self, old: OldLayout | None) -> dict[str, Any] | None:
        schema = self._plan.settings().get("schema")
        is_own = self._old.state.settings.get("schema") == digest_of(schema)
        paths = {each.path for each in fields_of(schema)}
        whole = old and old.exploded
        has_all = old and all(
            p in paths or (whole and p[: len(whole)] == whole) for p in old.fields.values()
        )
        return (
            schema
            if is_own or (has_all and (not whole or whole in paths))
            else inferred_schema(self._old)
        )

    def _layout(self, old: OldLayout | None, inputs: list[str], schema: Any) -> Layout:
        if old is None:  # 7766342 stored none.
            old = OldLayout()
            for each in fields_of(schema):
                old.fields[free_name(each.name, [*inputs, *old.fields])] = each.path
            for wish in (*_FIRST_MARKS, *(f"{name}_confidence" for name in old.fields)):
                old.marks.append(free_name(wish, [*inputs, *old.fields]))
        marks = {name: name for name in old.marks} | ({"item": old.item} if old.item else {})
        own = {name: given for name, given in old.notes.items() if folded(given) != APPROVED}
        marks[APPROVED] = next(
            iter(old.notes.keys() - own), free_name(APPROVED, [*inputs, *old.fields])
        )
        return Layout(
            columns=list(dict.fromkeys([*inputs, *old.fields, *marks.values(), *own])),
            inputs=inputs,
            in_prompt=find_columns(self._plan.template, inputs) or inputs[:1],
            fields=old.fields,
            exploded=old.exploded,
            marks=marks,
            own=own,
            json_schema=schema,
        )

    def _take_unfinished(self, command: Command, setup: Setup, done: int) -> None:
        """Keep the answers of an update, the place of a redo, and the ids of the jobs in flight."""
        db, state, model = self._db, self._old.state, command.model
        of_model = {"model": model.name} | digests_of(
            {"weights": model.weights} if model.weights else {}
        )
        of_input = digests_of({"input": command.source.digest, **command.source.settings()})
        now = self._digests | of_model | of_input
        if command.redo and state.redo == _key(now | digests_of({"redo": command.redo[0]})):
            db.state.redo = (
                command.redo[1],
                (max(state.redone_until, self._old.revised) << ROOM) - 1,
            )

        setups = {_key(state.settings, "input", "per", "convert"): setup}
        db.execute("CREATE TEMP TABLE finished (settings, cells, answer)")
        db.executemany("INSERT INTO finished VALUES (?, ?, ?)", self._old.updated_answers())
        db.execute("CREATE INDEX temp.finished_by_cells ON finished (cells)")
        if (key := _key(now, "input", "per", "convert")) not in setups and db.value(
            "SELECT 1 FROM finished"
        ):
            setups[key] = self._answers.setup_for(self._answers.model_id(model), self._digests)
        in_flight = range(done, done + _MAY_BE_IN_FLIGHT * (now == state.settings))
        seen: Counter[bytes] = Counter()
        rows = self._present() if in_flight or db.value("SELECT 1 FROM finished") else iter(())
        for index, row in enumerate(rows):
            seen[known := stored(row)[0]] += 1
            if row.problem or (row.file and row.file.is_pending):
                continue
            query = "SELECT settings, answer FROM finished WHERE cells = ? LIMIT 1 OFFSET ?"
            found = db.execute(query, [digest(json.loads(row.json)), seen[known] - 1]).fetchall()
            for own, answer in ((setups[key], answer) for key, answer in found if key in setups):
                self._store(own, add_row(db, row, seen[known]), row, answer)
            if index in in_flight:
                name, cells = (
                    f"{state.seed}{_key(now)}:{index}",
                    ascii(row.json) * state.ids_follow_rows,
                )
                ids = [job_id_of(f"{name}:{number}{cells}") for number in range(2)]
                db.state.job_ids[add_row(db, row, seen[known])] = ids


def _key(digests: dict[str, str], *without: str) -> str:
    return digest_of(sorted(pair for pair in digests.items() if pair[0] not in without))
