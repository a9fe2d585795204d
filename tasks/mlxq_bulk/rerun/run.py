"""An extraction's run, which can also update its rows, redo some, and keep corrections."""

import contextlib
import logging
import shutil
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlxq.errors import JobError, SetupError
from mlxq.result import Error
from mlxq_bulk.fields import Field, fields_of
from mlxq_bulk.journal import Entries, Entry, line_of, stored_lines
from mlxq_bulk.layout import Layout
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.readers.source import InputChanged, Source
from mlxq_bulk.rerun.answers import Answers
from mlxq_bulk.rerun.conditions import Conditions
from mlxq_bulk.rerun.corrections import Corrections
from mlxq_bulk.rerun.edited_table import EditedTable
from mlxq_bulk.rows import Row
from mlxq_bulk.run_folder import digest_of
from mlxq_bulk.running.run import FIXED, BulkRun, RunOptions, Table, Work
from mlxq_bulk.running.runner import JobRunner
from mlxq_bulk.running.window import jobs_of
from mlxq_bulk.tally import Tally

log = logging.getLogger("mlxq.bulk")

_OF_THE_ROWS = ("input", "per", "convert")
"""These settings say which rows there are. A row's answer does not depend on them."""


@dataclass(frozen=True)
class Rerun:
    update: bool = False
    redo: Conditions | None = None
    explode: Field | None = None


class ExtractionRun(BulkRun):
    _plan: ExtractionPlan

    def __init__(
        self, source: Source, plan: ExtractionPlan, target: Path, table: Table | None, rerun: Rerun
    ) -> None:
        self._takes_edits = target.suffix.lower() in (".csv", ".tsv", ".xlsx")
        self._rerun = rerun
        self._unplaced, self._was_saved_late = 0, False
        super().__init__(source, plan, target, table)
        try:
            fields = fields_of(plan.job.json_schema)
            self._corrections = Corrections(self._folder.path, plan.template, fields)
            self._read_edits()  # A table that cannot be read is refused before any model loads.
        except BaseException:
            self.close()
            raise

    def _answer(self, settings: dict[str, Any], runner: JobRunner, options: RunOptions) -> Tally:
        folder, rerun, work = self._folder, self._rerun, Work(settings, runner, options)
        if not self.journal.has_lines():
            if rerun.redo:
                raise SetupError(f"--redo: {folder.target} has no earlier run")
            tally = super()._answer(settings, runner, options)
            return replace(tally, reused=0) if rerun.update else tally
        changes = folder.changes(settings)
        if rerun.redo:
            return self._redo(rerun.redo, changes, work)
        # A workbook's formats are in the prompts, but not in the input's digest.
        may_differ = bool(changes) or self._source.format == "xlsx"
        mends = options.retry_failed or (
            folder.state.has_input_changed and changes in ([], ["input"])
        )
        if (may_differ and rerun.update and not options.retry_failed) or (
            mends and "input" in changes
        ):
            return self._update(changes, work)
        try:
            tally = self._resume(settings, runner, options)
        except InputChanged as error:  # The input is as it was, but some lines are of other rows.
            is_unfinished = sum(1 for _ in self._lines()) < self._rows
            if not (rerun.update or mends or is_unfinished):
                raise SetupError(f"{error}; --update writes them again") from None
            return self._update(changes, work)
        tally.reused = tally.done if rerun.update and not options.retry_failed else None
        self._go_on(tally, settings, runner, options)
        folder.note(has_input_changed=False)
        return tally

    def _refusal(self, changes: list[str], advice: str = "") -> SetupError:
        what = "only the rows that have changed" if changes == ["input"] else "the rows again"
        return super()._refusal(changes, advice or f"Add --update to run {what}. Or resume")

    def _after_change(self, error: InputChanged) -> SetupError:
        self._folder.note(has_input_changed=True)
        return SetupError(
            f"{self._source.name} changed during the run. The finished rows are kept, and the same "
            "command goes on from here"
        )

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._corrections.clear()
        Answers.remove(self._folder.path)

    def _lines(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        return stored_lines(self._folder.lines, self._folder.conflict())

    def _update(self, changes: list[str], work: Work) -> Tally:
        """Run the rows that have no answer yet. The old lines stand until the new are complete."""
        folder, settings, is_retry = self._folder, work.settings, work.options.retry_failed
        if is_retry and (refused := [name for name in changes if name in FIXED[1:]]):
            raise self._refusal(refused, "Give --update in place of --retry-failed. Or resume")
        keeps_lines = is_retry or all(name in _OF_THE_ROWS for name in changes)
        if is_retry or "convert" in changes:
            self._source.start_afresh()
        for _ in self._lines():  # Another program's file is refused before it is repaired.
            pass
        self.journal.repair()
        key = digest_of({name: v for name, v in settings.items() if name not in _OF_THE_ROWS})
        try:
            answers = Answers(folder.path, key, self._plan.template, self._plan.job.is_greedy)
            with contextlib.closing(answers):
                lines = self._lines() if keeps_lines else ()
                answers.load(line for line in lines if not (is_retry and line[1]["error"]))
                tally = self._run_new_rows(answers, work)
        except sqlite3.Error as error:
            raise OSError(str(error)) from None
        # A retry's own settings hold only for its rows.
        folder.swap_in_update({"input": settings["input"]} if is_retry else settings, is_retry)
        Answers.remove(folder.path)
        self._source.forget_the_gone()
        return tally

    def _run_new_rows(self, answers: Answers, work: Work) -> Tally:
        reused = sum(answers.reuse(place, row) for place, row in enumerate(self._source.rows()))
        progress = Tally(self._rows, done=reused, to_run=self._rows - reused, reused=reused)
        if progress.to_run:
            rows = (pair for pair in enumerate(self._source.rows()) if not answers.has(pair[0]))
            self._run(rows, answers.add, progress, replace(work, is_early=not reused))
        tally, rests = Tally(self._rows), answers.in_order()
        with self._folder.updated.open("wb") as file:
            for place, row in enumerate(self._source.rows()):
                if (rest := next(rests, None)) is None:
                    raise InputChanged
                file.write(line_of(self._plan.head(place, row), rest := self._refreshed(rest, row)))
                tally.note(place, rest)
        return tally.after(progress)

    def _refreshed(self, rest: dict[str, Any], row: Row) -> dict[str, Any]:
        if rest.get("model") is None:  # Its error names its place, which may have changed.
            try:
                jobs_of(self._plan, row)
            except JobError as error:
                return self._plan.rest(Error(code=error.code, message=error.message), row)
        return self._plan.revised(rest, row) if self._plan.revises else rest

    def _redo(self, conditions: Conditions, changes: list[str], work: Work) -> Tally:
        """Run the rows that match under other settings, while the run keeps its own."""
        folder = self._folder
        if changes == ["input"] and self._rerun.update:
            self._update(changes, work)
        elif refused := [name for name in changes if name in FIXED]:
            advice = "--redo cannot change that, so run --update by itself first. Or resume"
            raise self._refusal(refused, advice)
        if (before := self._count()).done < before.rows:
            raise SetupError(f"--redo: {folder.target} is unfinished; resume it first")
        self.journal.repair()
        key = digest_of(work.settings | {"redo": conditions.key})
        first = folder.state.redone_until if folder.state.redo == key else 0
        folder.note(redo=key, redone_until=first)
        has_answer, entries = set[int](), self._corrected()

        def rows() -> Iterator[tuple[int, Row]]:
            for (place, row, rest), (_, _, own) in zip(
                entries(), self.journal.entries(), strict=True
            ):
                if place >= first and conditions.match(row, rest):
                    has_answer.update(() if own["error"] else [place])
                    yield place, row

        count = sum(1 for _ in rows())
        progress = Tally(self._rows, done=self._rows - count, to_run=count)
        with self.journal.revising() as replace_line:

            def write(place: int, row: Row, rest: dict[str, Any]) -> None:
                if rest["error"] and place in has_answer:
                    progress.kept += 1
                else:
                    replace_line(place, row, rest | {"redone": True})

            if count:
                self._run(rows(), write, progress, work)
        folder.note(redo=None, redone_until=0)
        self._revise()
        return self._count().after(progress)

    def _read_edits(self) -> None:
        folder, corrections = self._folder, self._corrections
        if not (self._takes_edits and folder.state.tables):
            return
        if (digest := folder.edited_table()) is None:
            if folder.is_last_table():
                corrections.undo(folder.state.tables[-1])
        elif digest != folder.accepted_table:
            if not folder.lines.exists():
                raise folder.conflict()
            corrections.begin_reading(folder.state.tables[-1])
            (edited := EditedTable(folder, self._plan, corrections)).save_corrections()
            folder.accepted_table, self._was_saved_late = digest, edited.evidence.is_late

    def _corrected(self) -> Entries:
        """Return what yields the journal's entries with a person's corrections laid over them."""
        corrections = self._corrections
        placed = corrections.placed(cells for cells, _ in self._lines())
        self._unplaced = len(corrections.rows) - len(placed)

        def entries() -> Iterator[Entry]:
            for place, row, rest in self.journal.entries():
                yield place, row, corrections.applied(rest, placed.get(place))

        return entries

    def _write_table(self, table: Table, tally: Tally, entries: Entries | None = None) -> None:
        folder, rerun = self._folder, self._rerun
        self._read_edits()  # The table may have been edited during the run.
        entries = self._corrected()
        if self._corrections.rows:
            vars(tally).update(vars(self._count(entries).after(tally)))
        if self._unplaced:
            log.warning(
                "%d corrected row(s) have changed or are gone. Their corrections stay in %s.",
                *(self._unplaced, folder.path / "corrections.json"),
            )
        if folder.edited_table():
            is_current = folder.shown_lines == folder.lines and not self._was_saved_late
            exploded = rerun.explode and rerun.explode.path
            is_current &= (folder.state.layout or Layout()).exploded == exploded
            if is_current and not (rerun.update or rerun.redo):
                return  # No answer has changed, so the person's order and formats are left alone.
            copy = folder.path / time.strftime(f"edited-%Y%m%d-%H%M%S{folder.target.suffix}")
            shutil.copyfile(folder.target, copy)
            log.warning("The corrections are kept. The file as you left it is now %s.", copy)
        super()._write_table(table, tally, entries)
