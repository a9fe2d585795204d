"""A bulk run, which checks its input, starts or resumes, and records each row's outcome."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from mlxq.errors import GaveUp, JobError, SetupError
from mlxq_bulk.journal import Entries, Journal, Write
from mlxq_bulk.layout import Layout
from mlxq_bulk.plans.plan import Outcome, Plan, error_of, failure_of
from mlxq_bulk.readers.source import InputChanged, Source
from mlxq_bulk.rows import Row
from mlxq_bulk.run_folder import RunFolder
from mlxq_bulk.running.kept_results import KeptResults, is_of_a_part
from mlxq_bulk.running.runner import JobRunner
from mlxq_bulk.running.window import ROWS, Window, jobs_of
from mlxq_bulk.tally import Tally

log = logging.getLogger("mlxq.bulk")

EARLY_ROWS = 20
FIXED = ("input", "schema", "confidence", "per")
"""Not even a retry may change these settings, since the output's columns follow from them."""


class _AllFailed(GaveUp):
    pass


@dataclass(frozen=True)
class RunOptions:
    retry_failed: bool = False
    keep_going: bool = False
    window: int = ROWS
    on_progress: Callable[[Tally], None] = lambda tally: None


@dataclass(frozen=True)
class Work:
    """How some rows are to be run."""

    settings: dict[str, Any]
    runner: JobRunner
    options: RunOptions
    is_early: bool = False
    """No row has succeeded under these settings, so the run gives up if the first all fail."""


class Table(Protocol):
    def check(self, rows: int, columns: list[str]) -> None:
        """Raise `SetupError` if the table cannot hold so many rows and these columns."""

    def write(self, entries: Entries, path: Path, tally: Tally) -> Layout | None:
        """Return its layout, if a person's edits of it could be read."""


def survey(source: Source, plan: Plan) -> tuple[int, list[str]]:
    """Check the whole input before any model loads. Return its number of rows, and its columns."""
    count, is_usable, problem = 0, False, None
    columns: dict[str, Any] = {}
    for row in source.outline():
        count += 1
        columns.update(row.cells)
        plan.inspect(row)
        if not is_usable:
            try:
                is_usable = bool(jobs_of(plan, row))
            except JobError as error:
                problem = problem or error.message
    if not is_usable:
        raise SetupError(f"{source.name} has no row to run: {problem or 'it is empty'}")
    return count, list(columns)


class BulkRun:
    _takes_edits = False

    def __init__(self, source: Source, plan: Plan, target: Path, table: Table | None) -> None:
        self._source = source
        self._plan = plan
        self._table = table
        self._outlined_rows, columns = survey(source, plan)
        if table:
            table.check(self._outlined_rows, columns)
        self._folder = RunFolder(target, table is not None, self._takes_edits)
        self.journal = Journal(self._folder, source, plan)
        source.keep_in(self._folder.path)

    @property
    def _rows(self) -> int:
        return self._outlined_rows + self._source.more_rows

    def close(self) -> None:
        self._source.close()  # Nothing may write to the folder once it is unlocked.
        self._folder.close()

    def complete(self, runner: JobRunner, options: RunOptions, sample: Path | None = None) -> Tally:
        """`sample` is a folder in which a sample of this input may have left its results."""
        folder = self._folder
        identity = runner.identify(folder.state.settings.get("model"))
        sampled = None
        if sample and any(sample.glob("*.json")):
            runner = sampled = KeptResults(runner, sample, identity)
        settings = {"input": self._source.digest, **self._plan.settings(), **identity}
        settings = self._as_first_released(settings | self._source.settings())
        parts = KeptResults(runner, folder.path / "parts", identity, is_of_a_part)
        try:
            tally = self._answer(settings, parts if "long" in settings else runner, options)
            if tally.ran:
                parts.clear()
            if self._table and tally.done == tally.rows:
                self._write_table(self._table, tally)
        except OSError as error:
            # The jobs in flight are left running, and the next run collects them.
            message = f"cannot write {folder.target}: {error.strerror or error}"
            raise GaveUp(f"{message}. The same command goes on from here") from None
        except InputChanged as error:
            raise self._after_change(error) from None
        tally.from_sample = sampled.found if sampled else 0
        return tally

    def _answer(self, settings: dict[str, Any], runner: JobRunner, options: RunOptions) -> Tally:
        return self._go_on(self._resume(settings, runner, options), settings, runner, options)

    def _write_table(self, table: Table, tally: Tally, entries: Entries | None = None) -> None:
        draft = self._folder.path / f"table{self._folder.target.suffix}"
        layout = table.write(entries or self.journal.entries, draft, tally)
        self._folder.install_table(draft, layout)

    def _after_change(self, error: InputChanged) -> SetupError:
        return SetupError(f"{error}; put it back as it was")

    def _refusal(self, changes: list[str], advice: str = "") -> SetupError:
        names = ", ".join("model" if name == "weights" else name for name in changes)
        return SetupError(
            f"{self._folder.target} was started with another {names}. {advice or 'Resume'} it as "
            f"it was, choose another output with -o, or remove it and {self._folder.path} to start "
            "again"
        )

    def _as_first_released(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the settings with the input's digest as a run from before documents has it."""
        folder = self._folder
        if folder.state.settings and "input" in folder.changes(settings):
            earlier = settings | {"input": self._source.digest_as_text()}
            if "input" not in folder.changes(earlier):
                log.warning(
                    "This run began by reading its documents as plain text. Check those rows."
                )
                return earlier
        return settings

    def _resume(self, settings: dict[str, Any], runner: JobRunner, options: RunOptions) -> Tally:
        folder, journal = self._folder, self.journal
        changes = folder.changes(settings)
        was_removed = bool(folder.state.tables) and not folder.target.exists()
        if not journal.has_lines() or (changes and was_removed and not options.retry_failed):
            if options.retry_failed:
                raise SetupError(f"--retry-failed: {folder.target} has no earlier run")
            journal.check_start()
            if journal.has_lines():
                log.warning(
                    "%s is gone and the settings have changed: starting afresh.", folder.target
                )
            # This comes first, so that a model that does not load leaves nothing behind.
            runner.start()
            self._start_afresh()
            if changes:
                folder.begin(settings)
            folder.lines.touch()
            return Tally(self._rows)
        if refused := [name for name in changes if name in FIXED or not options.retry_failed]:
            raise self._refusal(refused)
        if options.retry_failed:
            self._source.retry_failures(folder.state.settings)
        tally = self._count()
        if journal.repair() | self._revise():
            tally = self._count()
        if tally.done < tally.rows and not options.retry_failed:
            log.warning("Resuming: %s of %s rows are done.", f"{tally.done:,}", f"{tally.rows:,}")
        return tally

    def _start_afresh(self) -> None:
        if self._folder.state.settings:
            self.journal.clear()
        self._source.start_afresh()

    def _revise(self) -> bool:
        """Apply the settings that need no model to the rows that are done."""
        if not self._plan.revises:
            return False
        with self.journal.revising() as write:
            for index, row, rest in self.journal.entries():
                if (revised := self._plan.revised(rest, row)) != rest:
                    write(index, row, revised)
        return True

    def _count(self, entries: Entries | None = None) -> Tally:
        tally = Tally(self._rows)
        for index, _, rest in (entries or self.journal.entries)():
            tally.note(index, rest)
        tally.rows = self._rows
        return tally

    def _go_on(
        self, tally: Tally, settings: dict[str, Any], runner: JobRunner, options: RunOptions
    ) -> Tally:
        """Run the rows that have no line yet or, for a retry, those that failed."""
        tally.to_run = tally.failed if options.retry_failed else tally.rows - tally.done
        if not tally.to_run:
            return tally
        is_early = not tally.done
        writing, rows = self.journal.appending, self._rows_after(tally.done)
        if options.retry_failed:
            self._folder.note(redo=None)
            writing, rows = self.journal.revising, self._failed_rows()
            tally.done -= tally.failed
            tally.failed, tally.first_failure = 0, None
        try:
            with writing() as write:
                self._run(rows, write, tally, Work(settings, runner, options, is_early))
        except _AllFailed:  # The corrected command then starts afresh.
            self.journal.clear()
            raise
        return tally

    def _run(self, rows: Iterator[tuple[int, Row]], write: Write, tally: Tally, work: Work) -> None:
        folder, options = self._folder, work.options
        work.runner.start()
        seed, by_cells = folder.seed(work.settings), folder.state.ids_follow_rows
        window = Window(self._plan, work.runner, seed, options.window, by_cells)
        outcomes = window.outcomes(rows, self._source.is_ready)
        if work.is_early and not options.keep_going:
            outcomes = _stop_if_all_fail(outcomes, tally.rows, "schema" in work.settings)
        start = time.monotonic()
        try:
            options.on_progress(tally)
            for index, row, outcome in outcomes:
                rest = self._plan.rest(outcome, row)
                write(index, row, rest)
                tally.note(index, rest)
                tally.ran += 1
                tally.to_run, tally.rows = tally.to_run + self._rows - tally.rows, self._rows
                tally.seconds = time.monotonic() - start
                options.on_progress(tally)
        except (KeyboardInterrupt, GaveUp, SetupError):
            # If this fails, the next run collects the jobs instead.
            with contextlib.suppress(OSError):
                folder.renew_ids()
                window.revoke()
            raise
        folder.renew_ids()

    def _rows_after(self, done: int) -> Iterator[tuple[int, Row]]:
        return ((index, row) for index, row in enumerate(self._source.rows()) if index >= done)

    def _failed_rows(self) -> Iterator[tuple[int, Row]]:
        return ((i, row) for i, row, rest in self.journal.entries() if failure_of(rest))


def _stop_if_all_fail(
    outcomes: Iterator[tuple[int, Row, Outcome]], rows: int, has_one_schema: bool
) -> Iterator[tuple[int, Row, Outcome]]:
    """Pass outcomes on, but give up if the first rows that reach the model all fail alike."""
    codes = []
    for index, row, outcome in outcomes:
        if isinstance(outcome, list):
            error = error_of(outcome)
            codes.append(error and error.code)
            if error is None or len(set(codes)) > 1:
                yield index, row, outcome
                yield from outcomes
                return
            if error.code == "schema_refused" and has_one_schema:
                raise _AllFailed(error.message)
            if len(codes) == EARLY_ROWS and index + 1 < rows:
                raise _AllFailed(
                    f"the first {EARLY_ROWS} rows all failed as {error.code}: {error.message}. "
                    "If the rest are different, give --keep-going"
                )
        yield index, row, outcome
