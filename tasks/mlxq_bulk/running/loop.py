"""The one loop of a run. It gives an answer to each row that lacks one, or that is to run again."""

import contextlib
import logging
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlxq.errors import GaveUp, SetupError
from mlxq.progress import RunProgress
from mlxq_bulk.answer import Answer
from mlxq_bulk.database.answers import Answers, Setup, StoredAnswer, tokens_of
from mlxq_bulk.database.database import Database
from mlxq_bulk.database.inputs import FIRST, ROOM, replace_stand_in
from mlxq_bulk.database.stored_rows import restored
from mlxq_bulk.database.view import Entry, Record, View
from mlxq_bulk.readers.source import Source
from mlxq_bulk.runner import JobRunner
from mlxq_bulk.running.window import CHARACTERS, ROWS, RowWork, Window
from mlxq_bulk.tally import Tally

log = logging.getLogger("mlxq.bulk")

EARLY_ROWS = 20


class AllFailed(GaveUp):
    pass


@dataclass(frozen=True)
class LoopOptions:
    keep_going: bool = False
    window: int = ROWS
    on_progress: Callable[[Tally], None] = lambda tally: None


@dataclass(frozen=True)
class Choice:
    """Which rows run, and how."""

    where: str
    """A condition in SQL. Documents that await conversion always meet it."""
    test: Callable[[Entry], bool] | None = None
    """A further condition. Approved rows never run, unless `with_approved`."""
    with_approved: bool = False
    redo: str | None = None
    """The digest of a `--redo`. Its rows run even if their job has an answer."""
    after: int = FIRST


class _Row(NamedTuple):
    place: int
    id: int
    job: bytes | None
    earlier: bytes | None
    label: str


class Loop:
    def __init__(
        self,
        db: Database,
        view: View,
        source: Source,
        runner: JobRunner,
        setup: Setup,
        options: LoopOptions,
        on_stored: Callable[[range], None],
    ) -> None:
        """The jobs run under `setup`, and their answers become those of the run's own setup.

        `on_stored` gets the span of the places of the rows that have just been stored.
        """
        self._db, self._view, self._plan, self._source = db, view, view.plan, source
        self._runner, self._options, self._on_stored = runner, options, on_stored
        self._answers = Answers(db)
        self._setup, self._own = setup, self._answers.setup(db.state.setup or 0)
        self._window = Window[_Row](runner, options.window, self._store)
        self._unstored: list[tuple[_Row, Answer, RowWork[_Row] | None]] = []
        self._met = None if db.value("SELECT 1 FROM answers") else bytearray(1 << 21)
        """It has a bit for each job that has been met, which other jobs may share."""
        self._size = self._strangers = 0
        self._started: float | None = None
        self._early: list[str] | None = None
        """The codes of the first failures, as long as no row has succeeded."""

    def run(self, choice: Choice, tally: Tally, progress: RunProgress) -> None:
        """`tally` counts the rows that are done without these, and is kept up to date."""
        self._choice, self._tally, self._progress = choice, tally, progress
        progress.rows, progress.done = tally.rows, tally.done
        is_first = self._setup.id == self._own.id and not self._answers.has_success(self._own)
        if is_first and not self._options.keep_going and not choice.test:
            self._early = []
        try:
            try:
                for work in self._window.finished(self._works()):
                    self._add(work.owner, work.value, work)
            except (OSError, sqlite3.Error, AllFailed):
                self._unstored.clear()  # The jobs stay in flight, and the next run collects them.
                raise
            finally:
                self._store()
        except (KeyboardInterrupt, GaveUp, SetupError):
            with contextlib.suppress(OSError, sqlite3.Error):
                self._renew_ids()
                self._window.revoke()
            raise
        self._renew_ids()
        if self._strangers:
            log.warning(
                "%s row(s) were answered by other weights than the run began with, under the same "
                "name. Each line of JSONL has its own `fingerprint`.",
                f"{self._strangers:,}",
            )

    def records(self, choice: Choice) -> Iterator[Record]:
        """Yield the chosen rows, without converting any document."""
        for record in self._view.records(choice.after, f"page = 0 OR ({choice.where})"):
            if record.page == 0 or not (record.is_decided or choice.test):
                yield record
            else:
                entry = self._view.entry(record)
                is_free = choice.with_approved or not entry.answer.approved
                if is_free and (choice.test is None or choice.test(entry)):
                    yield record

    def _works(self) -> Iterator[RowWork[_Row] | None]:
        last = FIRST
        for record in self.records(self._choice):
            if record.place <= last:
                continue
            records: Sequence[Record] = [record]
            if record.page == 0:
                while self._window.open and not self._source.is_ready():
                    yield None
                records, last = self._convert(record), record.place + (1 << ROOM) - 1
            yield from filter(None, map(self._work, records))

    def _convert(self, stand_in: Record) -> list[Record]:
        self._store()
        rows = self._source.convert(restored(stand_in.label, stand_in.extra, stand_in.cells))
        replace_stand_in(self._db, stand_in.place, rows)
        where = f"place < {stand_in.place + (1 << ROOM)} AND ({self._choice.where})"
        records = list(self.records(replace(self._choice, where=where, after=stand_in.place - 1)))
        records = [each for each in records if each.page]
        self._tally.rows += len(rows) - 1
        self._tally.to_run += len(records) - 1
        self._tally.done += len(rows) - len(records)
        return records

    def _work(self, record: Record) -> RowWork[_Row] | None:
        """Return None if the row's job has an answer already, which the row then takes."""
        plan, row = self._plan, restored(record.label, record.extra, record.cells)
        task = plan.task(row)
        job = self._setup.job_of(task, record.lasting)
        own = _Row(record.place, record.id, job, record.answer, record.label)
        may_be_known = own.job and not self._choice.redo and self._may_be_known(own.job)
        if may_be_known and (found := self._answers.find(own.job or b"", plan.max_tokens)):
            self._add(own, plan.finish(plan.decode(found), row), None)
            return None
        if own.job and self._started is None:
            self._runner.start()
            self._started = time.monotonic()
            self._options.on_progress(self._tally)
        state = self._db.state
        name, known = f"{state.seed}-{self._setup.id}-{record.id}", state.job_ids.get(record.id, ())

        def job_id(number: int) -> str:
            return known[number] if number < len(known) else f"{name}-{number}"

        return RowWork(task, row.size, job_id, own)

    def _may_be_known(self, job: bytes) -> bool:
        """A first run need not ask the database for a job that it has surely not met."""
        if self._met is None:
            return True
        byte, bit = divmod(int.from_bytes(job[:4]) % (8 * len(self._met)), 8)
        was_met = self._met[byte] >> bit & 1
        self._met[byte] |= 1 << bit
        return bool(was_met)

    def _add(self, row: _Row, answer: Answer, work: RowWork[_Row] | None) -> None:
        if self._early is not None and answer.model:
            self._stop_if_all_fail(self._early, answer)
        self._unstored.append((row, answer, work))
        self._size += work.size if work else 0
        # Rows that have ended together are stored together, before the loop waits for another.
        if 4 * len(self._unstored) >= self._options.window or 4 * self._size >= CHARACTERS:
            self._store()

    def _store(self) -> None:
        unstored, self._unstored, self._size = self._unstored, [], 0
        if not unstored:
            return
        last, tally = max(row.place for row, _, _ in unstored), self._tally
        with self._db.transaction():
            self._answers.store([each for r, a, _ in unstored for each in self._stored(r, a)])
            self._db.execute("UPDATE state SET revision = revision + 1")
            if self._choice.redo:
                self._db.save(redo=(self._choice.redo, last))
        self._on_stored(range(min(row.place for row, _, _ in unstored), last + 1))
        for ended in filter(None, (work for _, _, work in unstored)):
            self._window.release(ended)
        for row, answer, work in unstored:
            if answer.error:
                self._progress.fail(answer.error["code"], row.label)
            tally.done += 1
            tally.failed += bool(answer.error)
            tally.ran, tally.to_run = tally.ran + bool(work), tally.to_run - (not work)
            if self._started is not None:
                tally.seconds = time.monotonic() - self._started
                self._options.on_progress(tally)
        progress = self._progress
        progress.rows, progress.done, progress.ran = tally.rows, tally.done, tally.ran

    def _stored(self, row: _Row, answer: Answer) -> Iterator[StoredAnswer]:
        plan, setup, own = self._plan, self._setup, self._own
        tokens, is_redo = tokens_of(answer, plan.max_tokens), bool(self._choice.redo)
        if answer.fingerprint and answer.fingerprint != setup.model.fingerprint:
            if setup.model.fingerprint:
                tokens, self._strangers = None, self._strangers + 1
            else:
                setup.model = setup.model._replace(fingerprint=answer.fingerprint)
                self._answers.learn(setup.model_id, answer.fingerprint)
        if setup.id != own.id or not is_redo:
            marks = setup.marks_of(answer)
            yield StoredAnswer(
                setup.id, row.id, row.job, tokens, marks, plan.reading, plan.encode(answer)
            )
            if setup.id == own.id:
                return
        if is_redo and answer.error and row.earlier and not plan.decode(row.earlier).error:
            self._tally.kept += 1
            return
        # It stands in for the answer to the run's own job, under any `max_tokens`.
        answer = replace(answer, redone=is_redo or None)
        tokens, marks = None if answer.error else 0, own.marks_of(answer)
        yield StoredAnswer(own.id, row.id, None, tokens, marks, plan.reading, plan.encode(answer))

    def _stop_if_all_fail(self, codes: list[str], answer: Answer) -> None:
        if answer.error is None or codes[:1] not in ([], [answer.error["code"]]):
            self._early = None
            return
        codes.append(code := answer.error["code"])
        if code == "schema_refused" and self._plan.fields:
            raise AllFailed(answer.error["message"])
        if (
            len(codes) == EARLY_ROWS
            and self._tally.done + len(self._unstored) + 1 < self._tally.rows
        ):
            raise AllFailed(
                f"the first {EARLY_ROWS} rows all failed as {answer.cause}. "
                "If the rest are different, give --keep-going"
            )

    def _renew_ids(self) -> None:
        self._db.save(seed=uuid.uuid4().hex, job_ids={})
