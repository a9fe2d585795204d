"""A bulk run, which checks its input, starts or resumes, and records each row's outcome."""

import contextlib
import json
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from mlxq.bulk.journal import Journal, Write
from mlxq.bulk.kept_parts import KeptParts
from mlxq.bulk.plan import Outcome, Plan, error_of
from mlxq.bulk.rows import Row
from mlxq.bulk.run_folder import RunFolder
from mlxq.bulk.runner import JobRunner
from mlxq.bulk.source import Source
from mlxq.bulk.tally import Tally
from mlxq.bulk.window import ROWS, Window, jobs_of
from mlxq.errors import GaveUp, JobError, SetupError

log = logging.getLogger(__name__)

EARLY_ROWS = 20
_FIXED = ("input", "schema", "confidence", "per")
"""Not even a retry may change these settings, since the output's columns follow from them."""


class _AllFailed(GaveUp):
    pass


@dataclass(frozen=True)
class RunOptions:
    retry_failed: bool = False
    keep_going: bool = False
    window: int = ROWS
    on_progress: Callable[[Tally], None] = lambda tally: None


class Table(Protocol):
    def check(self, rows: int, columns: list[str]) -> None:
        """Raise `SetupError` if the table cannot hold so many rows and these columns."""

    def write(self, journal: Journal, path: Path, tally: Tally) -> None: ...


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
    def __init__(self, source: Source, plan: Plan, target: Path, table: Table | None) -> None:
        self._source = source
        self._plan = plan
        self._table = table
        self._outlined_rows, columns = survey(source, plan)
        if table:
            table.check(self._outlined_rows, columns)
        self._folder = RunFolder(target, is_table=table is not None)
        self.journal = Journal(self._folder, source, plan)
        source.keep_in(self._folder.path)

    @property
    def _rows(self) -> int:
        return self._outlined_rows + self._source.more_rows

    def close(self) -> None:
        self._source.close()  # Nothing may write to the folder once it is unlocked.
        self._folder.close()

    def complete(self, runner: JobRunner, options: RunOptions) -> Tally:
        folder = self._folder
        identity = runner.identify(folder.state.settings.get("model"))
        settings = {"input": self._source.digest, **self._plan.settings(), **identity}
        settings = self._as_first_released(settings | self._source.settings())
        parts = KeptParts(runner, folder.path / "parts", json.dumps(identity))
        try:
            tally = self._resume(settings, runner, options)
            tally.to_run = tally.failed if options.retry_failed else tally.rows - tally.done
            if tally.to_run:
                runner.start()
                chosen = parts if "long" in settings else runner
                window = Window(self._plan, chosen, folder.seed(settings), options.window)
                self._run(window, tally, options)
                parts.clear()
            if self._table and tally.done == tally.rows:
                draft = folder.path / f"table{folder.target.suffix}"
                self._table.write(self.journal, draft, tally)
                folder.install_table(draft)
        except OSError as error:
            # The jobs in flight are left running, and the next run collects them.
            message = f"cannot write {folder.target}: {error.strerror or error}"
            raise GaveUp(f"{message}. The same command goes on from here") from None
        return tally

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
            if folder.state.settings:
                journal.clear()
            self._source.start_afresh()
            if changes:
                folder.begin(settings)
            folder.lines.touch()
            return Tally(self._rows)
        if refused := [name for name in changes if name in _FIXED or not options.retry_failed]:
            names = ", ".join("model" if name == "weights" else name for name in refused)
            raise SetupError(
                f"{folder.target} was started with another {names}. Resume it as it was, choose "
                f"another output with -o, or remove it and {folder.path} to start again"
            )
        if options.retry_failed:
            self._source.retry_failures(folder.state.settings)
        tally = self._count()
        if journal.repair() | self._revise():
            tally = self._count()
        if tally.done < tally.rows and not options.retry_failed:
            log.warning("Resuming: %s of %s rows are done.", f"{tally.done:,}", f"{tally.rows:,}")
        return tally

    def _revise(self) -> bool:
        """Apply the settings that need no model to the rows that are done."""
        if not self._plan.revises:
            return False
        with self.journal.revising() as write:
            for index, row, rest in self.journal.entries():
                if (revised := self._plan.revised(rest, row)) != rest:
                    write(index, row, revised)
        return True

    def _count(self) -> Tally:
        tally = Tally(self._rows)
        for index, _, rest in self.journal.entries():
            tally.note(index, rest)
        tally.rows = self._rows
        return tally

    def _run(self, window: Window, tally: Tally, options: RunOptions) -> None:
        is_early = not tally.done and not options.keep_going
        writing, rows = self.journal.appending, self._rows_after(tally.done)
        if options.retry_failed:
            writing, rows = self.journal.revising, self._failed_rows()
            tally.done -= tally.failed
            tally.failed, tally.first_failure = 0, None
        try:
            with writing() as write:
                outcomes = window.outcomes(rows, self._source.is_ready)
                if is_early:
                    outcomes = _stop_if_all_fail(
                        outcomes, tally.rows, "schema" in self._plan.settings()
                    )
                self._record(outcomes, write, tally, options)
        except (KeyboardInterrupt, GaveUp, SetupError) as reason:
            # If this fails, the next run collects the jobs instead.
            with contextlib.suppress(OSError):
                self._folder.renew_ids()
                window.revoke()
                if isinstance(reason, _AllFailed):  # The corrected command then starts afresh.
                    self.journal.clear()
            raise
        self._folder.renew_ids()

    def _record(
        self,
        outcomes: Iterator[tuple[int, Row, Outcome]],
        write: Write,
        tally: Tally,
        options: RunOptions,
    ) -> None:
        start = time.monotonic()
        options.on_progress(tally)
        for index, row, outcome in outcomes:
            rest = self._plan.rest(outcome, row)
            write(index, row, rest)
            tally.note(index, rest)
            tally.ran += 1
            tally.to_run, tally.rows = tally.to_run + self._rows - tally.rows, self._rows
            tally.seconds = time.monotonic() - start
            options.on_progress(tally)

    def _rows_after(self, done: int) -> Iterator[tuple[int, Row]]:
        return ((index, row) for index, row in enumerate(self._source.rows()) if index >= done)

    def _failed_rows(self) -> Iterator[tuple[int, Row]]:
        return ((i, row) for i, row, rest in self.journal.entries() if rest["error"])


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
