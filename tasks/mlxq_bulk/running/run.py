"""A bulk run. It takes in its input and a person's edits, runs the loop, and writes its output."""

import logging
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.progress import RunProgress, id_of_run
from mlxq_bulk import migration
from mlxq_bulk.database import pruning
from mlxq_bulk.database.answers import Answers, Mark, Setup, digest_of, digests_of
from mlxq_bulk.database.database import Database, folder_of
from mlxq_bulk.database.inputs import StagedInput, drop_archived
from mlxq_bulk.database.kept import Documents, Parts
from mlxq_bulk.database.view import View
from mlxq_bulk.outputs.output import Output
from mlxq_bulk.outputs.tables import name_other_edits
from mlxq_bulk.plans.plan import Plan, refusal_in
from mlxq_bulk.readers.converted import DOCUMENT_COLUMNS
from mlxq_bulk.readers.source import Reuse, Source
from mlxq_bulk.rows import Row
from mlxq_bulk.runner import JobRunner, Model
from mlxq_bulk.running import notices
from mlxq_bulk.running.conditions import Conditions
from mlxq_bulk.running.kept_results import KeptResults, ResultFiles, is_of_a_part
from mlxq_bulk.running.loop import AllFailed, Choice, Loop, LoopOptions
from mlxq_bulk.running.run_folder import start_afresh
from mlxq_bulk.settings import RunSettings
from mlxq_bulk.tally import Tally

log = logging.getLogger("mlxq.bulk")

FIXED = ("schema", "confidence", "per", "command", "classes", "where")
"""Not even a retry may change these settings, since the output's columns follow from them."""
_NONE_SELECTED = {"message": "--where selects none"}


@dataclass(frozen=True)
class RunOptions(LoopOptions):
    update: bool = False
    redo: Conditions | None = None
    retry_failed: bool = False
    prune: bool = False
    drop: list[str] = field(default_factory=list)
    with_approved: bool = False
    """Whether the model answers approved rows too, so that it can be scored on them."""
    name: str | None = None
    """What an operator knows the run by, unless that is the name of its output."""

    @property
    def is_partial(self) -> bool:
        """Whether its settings are for some rows alone, while the run keeps its own."""
        return bool(self.redo or self.retry_failed)


class Run:
    def __init__(
        self,
        db: Database,
        source: Source,
        plan: Plan,
        output: Output,
        options: RunOptions,
        settings: RunSettings | None = None,
    ) -> None:
        """Read and check the whole input, before any model loads. `settings` are to be stored."""
        self._db, self._source, self._plan, self._output = db, source, plan, output
        self._options, self._settings = options, settings
        self._answers, self.view = Answers(db), View(db, plan)
        self._documents, self._began = Documents(db), time.time()
        self._progress = RunProgress(id_of_run(output.path), options.name or output.path.name)
        try:
            self._stage()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._source.close()  # Its threads store documents.
        self._documents.close()

    def complete(self, runner: JobRunner, sample: Path | None = None) -> Tally:
        """`sample` is a folder in which a sample of this input may have left its results."""
        db, options, output = self._db, self._options, self._output
        model = runner.identify(self._model_name() or migration.model_name(output.path))
        redo = (options.redo.key, self._redo_key(model)) if options.redo else None
        command = migration.Command(self._source, self._documents, model, redo)
        if migration.migrate(self.view, output.path, command):
            self._stage()
        self._model, changes = model, self._changes(model)
        self._accept(changes)
        output.makes_backups = not options.prune
        output.open(self.view, self._settings)
        before = db.state
        setup = self._apply(model, changes)
        sampled = None
        if sample and any(sample.glob("*.json")):
            runner = sampled = KeptResults(runner, ResultFiles(sample), model)
        if "long" in setup.digests:
            runner = KeptResults(runner, Parts(db), model, is_of_a_part)
        work = Tally(0)
        try:
            with runner.showing(progress := self._progress):
                if progress.was_cancelled:  # The jobs that it had sent are revoked for good.
                    db.save(seed=uuid.uuid4().hex, job_ids={})
                tally = self._run(runner, setup, changes, work)
                progress.rows, progress.done = tally.rows, tally.done
        except (AllFailed, SetupError) as error:
            # If nothing could run, the corrected command goes on from what there was before.
            if isinstance(error, AllFailed):
                self._answers.forget_failures(setup)
                output.take_back()
            if isinstance(error, AllFailed) or not work.ran:
                db.save(
                    setup=before.setup or setup.id, settings=before.settings or db.state.settings
                )
            raise
        if tally.done == tally.rows:
            notices.say_what_waits(self.view, options.prune)
            if self._has_other_rows and before.setup and self._source.format == "folder":
                notices.say_what_became_of_files(self.view)
            name_other_edits(db, output.path)
            if options.prune and sample:
                shutil.rmtree(sample, ignore_errors=True)
            pruning.prune(self.view, options.prune, self._began)
        if self._source.has_changed():
            db.save(has_input_changed=True)
            log.warning(
                "%s changed during the run. The same command reads it again.", self._source.name
            )
        reused = tally.done - work.ran if options.update and not options.is_partial else None
        done = {name: getattr(work, name) for name in ("to_run", "ran", "seconds", "kept")}
        return replace(tally, **done, reused=reused, from_sample=sampled.found if sampled else 0)

    def _stage(self) -> None:
        db, source, options = self._db, self._source, self._options
        flags, before = digests_of(source.settings()), db.state.input
        is_other = bool(before) and any(flags.get(n) != before.get(n) for n in ("convert", "ocr"))
        self._has_other_flags = is_other and not options.is_partial
        retries = options.retry_failed or (self._output.was_removed(db) and not options.update)
        # A command that a retry adds is meant for the files that failed.
        converts_text = not options.retry_failed or "convert" in db.state.input
        converts_again = options.update and not options.is_partial
        reuse = Reuse(not retries, not self._has_other_flags, not converts_again, converts_text)
        source.keep_in(self._documents, reuse)
        key = self._settings.key if self._settings else []
        may_be_empty = bool(self._settings and self._settings.append and db.state.setup)
        self.input = StagedInput(db, survey(source, self._plan, may_be_empty), source.name, key)
        self._output.check(self.input.count, self.input.columns)

    def _model_name(self) -> str | None:
        setup = self._db.state.setup
        return self._answers.setup(setup).model.name if setup else None

    def _redo_key(self, model: Model) -> str:
        redo = self._options.redo
        return digest_of([model.place, digests_of(self._plan.settings()), redo and redo.key])

    def _input_digests(self) -> dict[str, str]:
        return digests_of({"input": self._source.digest, **self._source.settings()})

    def _changes(self, model: Model) -> list[str]:
        """Return the names of the settings that are not the run's."""
        state = self._db.state
        if state.setup is None:
            return []
        setup = self._answers.setup(state.setup)
        before, now = (
            state.input | setup.digests,
            self._input_digests() | digests_of(self._plan.settings()),
        )
        names = [name for name in before | now if before.get(name) != now.get(name)]
        with self._db.transaction():
            return names + ["model"] * (self._answers.model_id(model) != setup.model_id)

    def _accept(self, changes: list[str]) -> None:
        """Raise `SetupError` unless the run may go on with these changes, or start it afresh."""
        db, options, path = self._db, self._options, self._output.path
        if not db.value("SELECT 1 FROM answers UNION ALL SELECT 1 FROM decisions"):
            if options.is_partial:
                raise SetupError(
                    f"{'--redo' if options.redo else '--retry-failed'}: {path} has no earlier run"
                )
        elif options.is_partial:
            takes_input = options.retry_failed or (options.update and changes == ["input"])
            if refused := [n for n in changes if n in FIXED or (n == "input" and not takes_input)]:
                flag = "--redo" if options.redo else "--retry-failed"
                raise self._refusal(
                    refused,
                    f"{flag} cannot change that, so run --update by itself first. Or resume",
                )
        elif options.update:
            if "schema" in changes and self._plan.settings()["schema"] is None:
                raise SetupError(
                    f"{path} was made with a schema, and this command has none. `mlxq update"
                    f" {path}` runs with the stored settings. For answers in free text, choose"
                    " another -o"
                )
        elif self._output.was_removed(db) and (changes or self._output.is_the_record):
            log.warning("%s is gone, so the run starts afresh.", path)
            start_afresh(db, path)
        elif changes and not (changes == ["input"] and db.state.has_input_changed):
            what = "only the rows that have changed" if changes == ["input"] else "the rows again"
            raise self._refusal(
                changes, f"Add --update to run {what}. Or resume" if self._settings else "Resume"
            )

    def _refusal(self, changes: list[str], advice: str) -> SetupError:
        path = self._output.path
        return SetupError(
            f"{path} was started with another {', '.join(changes)}. {advice} it as it was, choose "
            f"another output with -o, or remove it and {folder_of(path)} to start again"
        )

    def _apply(self, model: Model, changes: list[str]) -> Setup:
        """Make the input and the settings the run's. Return the setup that the jobs run under."""
        db, settings, digests = self._db, self._settings, self._input_digests()
        is_new = digests["input"] != db.state.input.get("input")
        with db.holding_still(), db.transaction():
            self._has_other_rows = self.input.apply(bool(settings and settings.append), is_new)
            setup = self._answers.setup_for(
                self._answers.model_id(model), digests_of(self._plan.settings())
            )
            if self._has_other_flags:
                stale = """
                    DELETE FROM documents WHERE json_extract(converted, '$.command') IS NOT ?
                        OR json_extract(converted, '$.ocr') IS NOT ?
                """
                db.execute(stale, list(map(self._source.settings().get, ("convert", "ocr"))))
            if self._options.drop:
                drop_archived(db, self._options.drop)
            if self._has_other_rows or changes or self._options.drop:
                db.execute("UPDATE state SET revision = revision + 1")
            if self._options.is_partial:
                own, digests = db.state.settings, db.state.input | {"input": digests["input"]}
                settings = own and settings and own.shown_as(settings)
            if self._source.format == "folder":
                folder = os.path.relpath(self._source.path, self._output.path.parent.resolve())
                db.save(folders=list(dict.fromkeys([folder, *db.state.folders])))
            job_ids = {} if changes else db.state.job_ids
            own_id = db.state.setup if self._options.is_partial else setup.id
            db.save(
                settings=settings,
                setup=own_id,
                input=digests,
                has_input_changed=False,
                job_ids=job_ids,
            )
        return setup

    def _run(self, runner: JobRunner, setup: Setup, changes: list[str], work: Tally) -> Tally:
        db, options = self._db, self._options
        loop = Loop(db, self.view, self._source, runner, setup, options, self._output.advance)
        lacking = Choice("answer IS NULL", with_approved=options.with_approved)
        self._read_again()
        self._output.begin()
        if options.retry_failed:
            # A file that is converted at last has new rows, as a changed input has.
            first = 0 if "input" in changes else db.state.next_row
            failed = f"marks & {Mark.FAILED} OR (answer IS NULL AND rows.id >= {first})"
            self._loop(loop, Choice(failed, lambda entry: True), work)
        elif options.redo and not options.update and next(loop.records(lacking), None):
            raise SetupError(f"--redo: {self._output.path} is unfinished; resume it first")
        elif not options.redo or setup.id == db.state.setup:
            self._loop(loop, lacking, work, says_resuming=not options.update)
        if options.redo:
            key = self._redo_key(self._model)
            after = db.state.redo[1] if db.state.redo and db.state.redo[0] == key else lacking.after
            self._loop(
                loop, Choice("answer IS NOT NULL", options.redo.match, redo=key, after=after), work
            )
            db.save(redo=None)
        # An edit that was made meanwhile may have taken back an approval.
        while (tally := self._output.finish()).done < tally.rows and not options.is_partial:
            self._loop(loop, lacking, work)
        return tally

    def _loop(self, loop: Loop, choice: Choice, work: Tally, says_resuming: bool = False) -> None:
        view = self.view
        is_plain = not (choice.test or self._db.value("SELECT 1 FROM decisions"))
        stays_failed = f"marks & {Mark.FAILED} AND NOT ({choice.where})"
        rows, lacking, marked, chosen = view.count(
            "TRUE", "answer IS NULL", stays_failed, choice.where
        )
        self._progress.failures, failed = {}, 0
        for record in view.records(which=stays_failed) if marked else ():
            # A person may have filled the row in.
            own = view.entry(record).answer if record.is_decided else None
            if error := (own or self._plan.decode(record.answer or b"")).error:
                self._progress.fail(error["code"], record.label)
                failed += 1
        if not (count := chosen if is_plain else sum(1 for _ in loop.records(choice))):
            return
        work.rows, work.failed, work.to_run = rows, failed, work.ran + count
        work.done = max(0, rows - count - (lacking if choice.test else 0))
        if says_resuming and work.done:
            log.warning("Resuming: %s of %s rows are done.", f"{work.done:,}", f"{rows:,}")
        loop.run(choice, work, self._progress)

    def _read_again(self) -> None:
        """Apply the settings that need no model to the stored answers."""
        db, plan = self._db, self._plan
        setup, changed = self._answers.setup(db.state.setup or 0), []
        # The error of a row that cannot be sent names its place, which may have changed.
        unsent = f" OR marks & {Mark.UNSENT}" * (
            self._has_other_rows and not self._options.is_partial
        )
        stale = f"reading IS NOT '{plan.reading}'{unsent}"
        if not db.value(f"SELECT 1 FROM answers WHERE setup = ? AND ({stale})", setup.id):
            return
        for entry in self.view.entries(f"answer IS NOT NULL AND ({stale})"):
            before = plan.decode(stored := entry.stored or b"")
            answer = plan.finish(before, entry.row)
            if before.error and not before.model and unsent:
                again = refusal_in(plan.task(entry.row))
                answer = again if again and again.cause != before.cause else answer
            changed.append((entry.id, answer, stored if answer == before else plan.encode(answer)))
            if len(changed) == self._options.window:
                self._answers.revise(setup, plan.reading, changed)
                changed.clear()
        self._answers.revise(setup, plan.reading, changed)


def survey(source: Source, plan: Plan, may_be_empty: bool = False) -> Iterator[Row]:
    """Yield an input's rows, and raise `SetupError` if none of them can be run."""
    plan.boxes_of = source.boxes
    is_usable, problem = may_be_empty, None
    columns: dict[str, Any] = {}
    for row in source.rows():
        plan.inspect(row)
        if not columns.keys() >= row.cells.keys():
            columns |= dict.fromkeys([*row.cells, *(DOCUMENT_COLUMNS if row.file else ())])
        if not is_usable:
            refused = refusal_in(plan.task(row))
            is_usable = refused is None
            problem = problem or (refused and (refused.error or _NONE_SELECTED)["message"])
        yield row
    if columns:
        plan.require_columns(columns)
    if not is_usable:
        raise SetupError(f"{source.name} has no row to run: {problem or 'it is empty'}")
